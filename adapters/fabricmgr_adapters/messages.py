"""Other programs' words, made fit for an error that operators read."""

from base64 import b64encode

from fabricmgr.domain.devices import Credentials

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


def connection_cause(text: str, credentials: Credentials, settings: str, *, answered: bool) -> str:
    """Why a connection failed, from the words of gRPC, OpenSSL or the kernel. `settings` is NVLINK or UFM."""
    ours = f"{settings}_CERT_FILE and {settings}_KEY_FILE"
    causes: dict[tuple[str, ...], str] = {
        ("alert certificate expired",): f"our client certificate has expired; renew {ours}",
        ("certificate has expired",): "its TLS certificate has expired",
        ("certificate is not yet valid",): "its TLS certificate is not valid yet; check both clocks",
        ("hostname mismatch", "address mismatch", "hostname verification", "not in peer certificate"): (
            "its TLS certificate is for another name; dial that name, or give it as the server name"
        ),
        ("certificate verify failed",): f"its TLS certificate is not trusted; check {settings}_CA_FILE",
        ("certificate required", "unknown ca", "bad certificate"): f"it wants a client certificate; check {ours}",
        ("wrong version number", "record layer failure"): "it does not speak TLS; check the scheme of its address",
        ("connection refused", "connect call failed"): "nothing accepts connections at its address",
        ("security connector", "security handshaker"): (
            f"TLS could not be set up; check {settings}_CA_FILE, and that {ours} are a pair"
        ),
    }
    if not answered:  # Under TLS 1.3, a server that dislikes a client's certificate may simply hang up.
        causes["socket closed", "connection reset", "broken pipe", "disconnected", "was closed"] = (
            f"it hung up at once; check the scheme of its address and, if it wants a client certificate, {ours}"
        )
    words = text.lower().replace("_", " ")
    known = (cause for signs, cause in causes.items() if any(sign in words for sign in signs))
    return next(known, None) or quote(text, credentials)
