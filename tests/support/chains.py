"""Certificate chains with dates of our choosing at each link."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def day(days):
    return datetime.now(UTC) + timedelta(days=days)


class Cert:
    """A CA's certificate, or with `server` one for 127.0.0.1. It is valid between two days, counted from today."""

    def __init__(self, name, issuer=None, *, starts=-400, ends=365, server=False, key=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        issuer = issuer or self
        draft = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number()
        ).add_extension(x509.BasicConstraints(not server, None), True)
        if server:
            draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        signed = draft.not_valid_before(day(starts)).not_valid_after(day(ends)).sign(issuer.key, hashes.SHA256())
        self.pem = signed.public_bytes(serialization.Encoding.PEM)


def write(path, *chain, with_key=False):
    pem = b"".join(each.pem for each in chain)
    if with_key:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        pem += chain[0].key.private_bytes(*form)
    path.write_bytes(pem)
    return path
