"""Other programs' words, made fit for an error that operators read."""

from base64 import b64encode

from fabricmgr import certificates
from fabricmgr.domain.devices import Cause, Credentials, DeviceError, Endpoint

MAX_QUOTE = 200


def basic_secret(credentials: Credentials) -> str:
    return b64encode(f"{credentials.username}:{credentials.password or ''}".encode()).decode()


def quote(text: str, credentials: Credentials) -> str:
    """One short printable line, without the secrets that a device may echo back."""
    for secret in (basic_secret(credentials), credentials.token, credentials.password):
        if secret and secret.strip():
            text = text.replace(secret.strip(), "***")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * MAX_QUOTE]).split())
    return line if len(line) <= MAX_QUOTE else line[: MAX_QUOTE - 1] + "…"


def client_files(credentials: Credentials, kind: str) -> str:
    return f"{credentials.setting(f'{kind}_CERT_FILE')} and {credentials.setting(f'{kind}_KEY_FILE')}"


def connection_cause(text: str, credentials: Credentials, kind: str, *, answered: bool) -> tuple[str, Cause | None]:
    """Why a connection failed. `kind` begins the device's settings, as NVLINK or UFM do.

    gRPC gives only words for what OpenSSL or the kernel told it. They choose the advice, and never what we do next.
    """
    ours, ca_file = client_files(credentials, kind), credentials.setting(f"{kind}_CA_FILE")
    tls, dates = Cause.TLS, Cause.CERTIFICATE_DATES
    causes: dict[tuple[str, ...], tuple[str, Cause | None]] = {
        ("alert certificate expired",): (f"it takes a certificate of our chain for expired; check {ours}", dates),
        ("certificate has expired",): ("a certificate in its TLS chain has expired", dates),
        ("certificate is not yet valid",): (
            "a certificate in its TLS chain is not valid yet; check both clocks",
            dates,
        ),
        ("hostname mismatch", "address mismatch", "hostname verification", "not in peer certificate"): (
            "its TLS certificate is for another name; dial that name, or give it as `server_name`",
            tls,
        ),
        ("certificate verify failed",): (f"its TLS certificate is not trusted; check {ca_file}", tls),
        ("certificate required", "unknown ca", "bad certificate"): (
            f"it wants a client certificate; check {ours}",
            tls,
        ),
        ("wrong version number", "record layer failure"): (
            "it does not speak TLS; check the scheme of its address",
            tls,
        ),
        ("connection refused", "connect call failed"): ("nothing accepts connections at its address", None),
        ("security connector", "security handshaker"): (
            f"TLS could not be set up; check {ca_file}, and that {ours} are a pair",
            tls,
        ),
    }
    if not answered:  # Under TLS 1.3, a server that dislikes a client's certificate may simply hang up.
        causes["socket closed", "connection reset", "broken pipe", "disconnected", "was closed"] = (
            f"it hung up at once; check the scheme of its address and, if it wants a client certificate, {ours}",
            tls,
        )
    causes["cancelling all calls", "goaway", "rst stream", "stream removed"] = ("it closed the connection", None)
    words = text.lower().replace("_", " ")
    known = (cause for signs, cause in causes.items() if any(sign in words for sign in signs))
    return next(known, None) or (quote(text, credentials), None)


async def with_certificate(error: DeviceError, endpoint: Endpoint, kind: str) -> DeviceError:
    """Name the certificate that is out of date, since OpenSSL says the same of every one in a chain."""
    if error.cause is Cause.CERTIFICATE_DATES:
        chain = await certificates.relied_on(endpoint.address, endpoint.server_name, endpoint.credentials, kind)
        if faults := [each.fault for each in chain if each.fault]:
            return type(error)(f"TLS failed: {'; '.join(faults)}", cause=error.cause)
    return error
