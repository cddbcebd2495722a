"""From an endpoint to a gRPC channel. Certificates are read each time, so a new channel picks up rotated ones."""

from pathlib import Path
from urllib.parse import urlsplit

import grpc

from fabricmgr.domain.devices import Cause, Credentials, Endpoint, Unreachable

DEFAULT_PORT = 9370

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.enable_retries", 0),  # Writes are not idempotent.
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.bdp_probe", 0),  # It would ping after every heartbeat, to size a window that our replies never fill.
    ("grpc.service_config_disable_resolution", 1),
    # Channels would otherwise share connections, and a new one would inherit an old one's back-off or dead socket.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def open_channel(endpoint: Endpoint) -> grpc.aio.Channel:
    try:
        url = urlsplit(endpoint.address)
        port = url.port or DEFAULT_PORT
    except ValueError:
        raise Unreachable("the controller's address has a malformed host or port") from None
    if url.scheme not in ("grpc", "grpcs") or not url.hostname:
        raise Unreachable("the controller's address must be grpcs://HOST:PORT, or grpc://HOST:PORT for plain text")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    target = f"dns:///{host}:{port}"
    if url.scheme == "grpc":
        return grpc.aio.insecure_channel(target, _OPTIONS)
    override = [("grpc.ssl_target_name_override", endpoint.server_name)] if endpoint.server_name else []
    return grpc.aio.secure_channel(target, _tls(endpoint.credentials), [*_OPTIONS, *override])


def _tls(credentials: Credentials) -> grpc.ChannelCredentials:
    ca, cert, key = (credentials.setting(f"NVLINK_{name}_FILE") for name in ("CA", "CERT", "KEY"))
    if credentials.key_file and not credentials.cert_file:
        raise Unreachable(f"{key} is set without {cert}", cause=Cause.TLS)
    return grpc.ssl_channel_credentials(
        root_certificates=_pem(credentials.ca_file, "CERTIFICATE", ca),
        certificate_chain=_pem(credentials.cert_file, "CERTIFICATE", cert),
        private_key=_pem(
            credentials.key_file or credentials.cert_file,
            "PRIVATE KEY",
            key if credentials.key_file else f"{cert}, as {key} is not set,",
        ),
    )


def _pem(path: Path | None, label: str, setting: str) -> bytes | None:
    if path is None:
        return None
    try:
        pem = path.read_bytes()
    except OSError as error:
        raise Unreachable(f"cannot read {setting}: {error.strerror}", cause=Cause.TLS) from None
    if f"{label}-----".encode() not in pem:
        raise Unreachable(f"{setting} holds no {label.lower()} in PEM form", cause=Cause.TLS)
    return pem
