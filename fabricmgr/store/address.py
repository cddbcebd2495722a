"""Read a database URL as libpq does. asyncpg knows only some of its parameters, and tries its hosts in turn."""

import ssl
from dataclasses import dataclass
from itertools import cycle
from urllib.parse import unquote, urlsplit

from fabricmgr.settings import SettingsError

LONGEST_CONNECT_S = 5
# These only tune libpq, or ask for what we do anyway. The pool finds a dead connection sooner than keepalives would.
_NEEDLESS = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("client_encoding", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni"),
    *("min_protocol_version", "max_protocol_version"),
}
# These can demand a protection that asyncpg lacks. Each is listed with the values that demand nothing.
_UNSUPPORTED: dict[str, tuple[str, ...]] = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
}


@dataclass(frozen=True, slots=True, repr=False)  # The URLs hold the password.
class Address:
    urls: tuple[str, ...]  # one for each host, as asyncpg takes it
    connect_s: float
    tls: ssl.SSLContext | None  # in place of the one that asyncpg would make from the URL


def parse(url: str) -> Address:
    """A parameter that libpq does not know either is passed on to the server, as one of its settings."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _fault("it is not a URL") from None
    pairs = (each.partition("=") for each in parts.query.split("&"))
    given = {unquote(name): value for name, _, value in pairs if value and name not in _NEEDLESS}  # still quoted
    for name, harmless in _UNSUPPORTED.items():
        if name in given and given.pop(name) not in harmless:
            raise _fault(f"fabricmgr cannot honour its {name}. Remove that, and consider sslmode=verify-full")
    connect_s, tls = _connect_s(given), _tls(given)
    user, at, listed = parts.netloc.rpartition("@")
    hosts = _hosts(listed, given)
    if len(hosts) > 1 and given.get("target_session_attrs", "any") == "any":
        given["target_session_attrs"] = "read-write"
    query = "&".join(f"{name}={value}" for name, value in given.items())
    return Address(tuple(f"{parts.scheme}://{user}{at}{host}{parts.path}?{query}" for host in hosts), connect_s, tls)


def _hosts(listed: str, given: dict[str, str]) -> list[str]:
    """Each host with its port, from before the path or from the parameters, which win."""
    if "hostaddr" in given and given.get("sslmode") == "verify-full":
        raise _fault("a certificate cannot be verified through hostaddr. Name the host alone")
    hosts, ports = [], []
    for each in listed.split(","):
        host, colon, port = each.rpartition(":")
        has_port = colon and not each.endswith("]")
        hosts.append(host if has_port else each)
        ports.append(port if has_port else "")
    if named := given.get("hostaddr") or given.get("host"):
        hosts = [f"[{host}]" if ":" in host else host.replace("/", "%2F") for host in unquote(named).split(",")]
    if "port" in given:
        ports = unquote(given["port"]).split(",")
    if len(ports) not in (1, len(hosts)) or not all(port.isdecimal() and int(port) < 65_536 for port in ports if port):
        raise _fault("give one port up to 65535, or one for each host. In a password, write / as %2F")
    if hosts == [""]:  # asyncpg then takes the host from the environment, and the port from the parameters
        given |= {"port": ports[0]} if ports[0] else {}
        return hosts
    for name in ("host", "hostaddr", "port"):
        given.pop(name, None)
    return [f"{host}:{port}" if port else host for host, port in zip(hosts, cycle(ports))]


def _connect_s(given: dict[str, str]) -> float:
    """No longer than a request can wait. As in libpq, zero sets no limit and one second counts as two."""
    try:
        seconds = int(given.pop("connect_timeout", "0"))
    except ValueError:
        raise _fault("connect_timeout must be a whole number of seconds") from None
    return min(max(seconds, 2), LONGEST_CONNECT_S) if seconds > 0 else LONGEST_CONNECT_S


def _tls(given: dict[str, str]) -> ssl.SSLContext | None:
    binding = given.pop("channel_binding", "prefer")
    if binding not in ("disable", "prefer", "require"):
        raise _fault("channel_binding must be disable, prefer or require")
    # asyncpg cannot bind the channel. Verifying the server's certificate shuts out the same impostor.
    if binding == "require" and given.get("sslmode") != "verify-full":
        given["sslmode"] = "verify-full"
        given.setdefault("sslrootcert", "system")
    if given.get("sslrootcert") != "system":
        return None
    del given["sslrootcert"]
    given["sslmode"] = "verify-full"
    context = ssl.create_default_context()
    if "sslcert" in given:
        key, password = (given.get(name) and unquote(given[name]) for name in ("sslkey", "sslpassword"))
        try:
            context.load_cert_chain(unquote(given["sslcert"]), key, password or "")
        except OSError as error:
            raise _fault(f"its sslcert and sslkey cannot be used: {error}") from None
    return context


def _fault(why: str) -> SettingsError:
    return SettingsError(f"FABRICMGR_DATABASE_URL cannot be used: {why}.")
