"""The certificates that a connection to a device depends on, each with the name that an operator knows it by."""

import asyncio
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from fabricmgr.domain.devices import Credentials

TLS_PORTS = {"https": 443, "grpcs": 9370, "opensm+https": 443}
SETTINGS = {"https": "UFM", "grpcs": "NVLINK", "opensm+https": "AGENT"}  # what their variables begin with
_TIMEOUT_S = 5


@dataclass(frozen=True, slots=True)
class Certificate:
    what: str  # such as "its intermediate certificate CN=issuing"
    starts: datetime
    ends: datetime
    presented: bool = False  # It is the device's own, so the device answered.

    @property
    def fault(self) -> str | None:
        """Why it cannot be used today, if it cannot."""
        now = datetime.now(UTC)
        if now > self.ends:
            return f"{self.what} has expired, on {self.ends:%Y-%m-%d}"
        if now < self.starts:
            return f"{self.what} is not valid yet, until {self.starts:%Y-%m-%d %H:%M} UTC; check both clocks"
        return None


async def relied_on(address: str, server_name: str | None, credentials: Credentials, kind: str) -> list[Certificate]:
    """The device's certificate and its issuers up to the CA, then our own chain. `kind` is NVLINK, UFM or AGENT.

    What cannot be read is left out, since connecting says why.
    """
    found = []

    def add(what: str, certificate: x509.Certificate, *, presented: bool = False) -> None:
        found.append(Certificate(what, certificate.not_valid_before_utc, certificate.not_valid_after_utc, presented))

    if kind == "AGENT":  # It has a CA of its own, and takes no client certificate.
        credentials = replace(credentials, ca_file=credentials.agent_ca_file, cert_file=None, key_file=None)
    trusted = _load(credentials.ca_file)
    if presented := await _presented(address, server_name, credentials):
        add("its TLS certificate", presented[0], presented=True)
        for issuer in _issuers(presented[0], [*trusted, *presented]):
            if issuer in trusted:
                add(f"the CA certificate {_subject(issuer)} in {credentials.setting(f'{kind}_CA_FILE')}", issuer)
            else:
                add(f"its intermediate certificate {_subject(issuer)}", issuer)
    elif trusted:  # Nothing says which CA of a bundle matters, and the bundle is of use while any is.
        last = max(trusted, key=lambda each: each.not_valid_after_utc)
        add(f"the CA certificate {_subject(last)} in {credentials.setting(f'{kind}_CA_FILE')}", last)
    if ours := _load(credentials.cert_file):
        setting = credentials.setting(f"{kind}_CERT_FILE")
        add(f"our client certificate in {setting}", ours[0])
        for issuer in _issuers(ours[0], ours):
            add(f"our intermediate certificate {_subject(issuer)} in {setting}", issuer)
    return found


def chain_ends(file: Path) -> datetime | None:
    """When the first of a file's certificate and its issuers there expires."""
    chain = _load(file)
    return min(each.not_valid_after_utc for each in (chain[0], *_issuers(chain[0], chain))) if chain else None


def _issuers(certificate: x509.Certificate, pool: Sequence[x509.Certificate]) -> Iterator[x509.Certificate]:
    """Follow signatures upward. Certificates off that path, and the old copy of a renewed one, do no harm."""
    now, path = datetime.now(UTC), [certificate]
    while path[-1].issuer != path[-1].subject:
        signers = [each for each in pool if each not in path and _signed(path[-1], each)]
        if not signers:
            return
        path.append(max(signers, key=lambda each: (each.not_valid_before_utc <= now, each.not_valid_after_utc)))
        yield path[-1]


def _signed(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _subject(certificate: x509.Certificate) -> str:
    return repr(certificate.subject.rfc4514_string()[:100])  # The device chooses it, so it is quoted and bounded.


def _load(path: Path | None) -> list[x509.Certificate]:
    with suppress(OSError, ValueError):
        return x509.load_pem_x509_certificates(path.read_bytes()) if path else []
    return []


async def _presented(address: str, server_name: str | None, credentials: Credentials) -> list[x509.Certificate]:
    url = urlsplit(address)
    # It is not verified, so that an expired certificate can be read too. Nothing is sent after the handshake.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(OSError, ValueError):
        if credentials.cert_file:
            context.load_cert_chain(credentials.cert_file, credentials.key_file, password="")
        port, name = url.port or TLS_PORTS[url.scheme], server_name or url.hostname
        async with asyncio.timeout(_TIMEOUT_S):
            _, writer = await asyncio.open_connection(url.hostname, port, ssl=context, server_hostname=name)
        try:
            # Python 3.13 makes this call public, on the SSLObject itself.
            chain = writer.get_extra_info("ssl_object")._sslobj.get_unverified_chain() or ()
            return [x509.load_pem_x509_certificate(each.public_bytes().encode()) for each in chain]
        finally:
            writer.transport.abort()
    return []
