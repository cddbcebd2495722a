"""When the certificates that a connection depends on expire."""

import asyncio
import ssl
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

from cryptography import x509

from fabricmgr.domain.devices import Credentials

TLS_PORTS = {"https": 443, "grpcs": 9370}
_TIMEOUT_S = 5


async def expiries(address: str, server_name: str | None, credentials: Credentials) -> dict[str, datetime]:
    """By what each is to a person. One that cannot be read is left out: connecting says why."""
    found = {}
    with suppress(OSError, ValueError):
        found["Its certificate"] = (await _presented(address, server_name, credentials)).not_valid_after_utc
    for what, path in (("The CA certificate", credentials.ca_file), ("Our client certificate", credentials.cert_file)):
        with suppress(OSError, ValueError):
            if path:
                ends = [each.not_valid_after_utc for each in x509.load_pem_x509_certificates(path.read_bytes())]
                # A chain needs every link. A bundle of CAs is of use while any of them is.
                found[what] = min(ends) if path == credentials.cert_file else max(ends)
    return found


async def _presented(address: str, server_name: str | None, credentials: Credentials) -> x509.Certificate:
    url = urlsplit(address)
    # Unverified, so that an expired certificate can be read too. Nothing is sent after the handshake.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    if credentials.cert_file:
        context.load_cert_chain(credentials.cert_file, credentials.key_file, password="")
    async with asyncio.timeout(_TIMEOUT_S):
        _, writer = await asyncio.open_connection(
            url.hostname, url.port or TLS_PORTS[url.scheme], ssl=context, server_hostname=server_name or url.hostname
        )
    try:
        return x509.load_der_x509_certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
    finally:
        writer.transport.abort()
