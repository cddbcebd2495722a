"""The `fabricmgr-agent` program."""

import re
import socket
import ssl
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

import structlog
import uvicorn
import uvloop
from cyclopts import App, Parameter
from pydantic import SecretStr, model_validator

from fabricmgr import logs
from fabricmgr.domain.devices import Credentials, DeviceError, Endpoint
from fabricmgr.settings import Environment, SettingsError, reveal
from fabricmgr_adapters.agent.app import Parts, create_app
from fabricmgr_adapters.agent.child import Child
from fabricmgr_adapters.agent.client import Agent
from fabricmgr_adapters.agent.fabric import Fabric
from fabricmgr_adapters.agent.managers import PEER_TIMEOUT_S, Managers
from fabricmgr_adapters.agent.mkeys import KeySource
from fabricmgr_adapters.opensm.file import Daemon, PartitionsFile
from fabricmgr_adapters.opensm.keeper import Keeper

log = structlog.get_logger()
app = App(
    name="fabricmgr-agent",
    version=version("fabricmgr"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

_HEX = re.compile("0[xX][0-9a-fA-F]{1,16}")
_GUESSABLE_BELOW = 20


class AgentSettings(Environment):
    agent_token: SecretStr | None = None
    agent_tls_cert_file: Path | None = None
    agent_tls_key_file: Path | None = None
    agent_ca_file: Path | None = None  # for its peers' certificates
    agent_m_key: SecretStr | None = None
    agent_guid2mkey_file: Path | None = None
    log_format: Literal["auto", "json", "console"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def token(self) -> str:
        return (reveal(self.agent_token) or "").strip()

    @property
    def m_key(self) -> int | None:
        return int(self.agent_m_key.get_secret_value(), 16) if self.agent_m_key else None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.token:
            raise ValueError("Set FABRICMGR_AGENT_TOKEN, here and on the server. `openssl rand -hex 32` makes one.")
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("FABRICMGR_AGENT_TOKEN must be one line of ASCII.")
        if self.agent_m_key and not _HEX.fullmatch(self.agent_m_key.get_secret_value().strip()):
            raise ValueError("FABRICMGR_AGENT_M_KEY must be 0x and at most 16 hexadecimal digits.")
        if self.agent_tls_key_file and not self.agent_tls_cert_file:
            raise ValueError("FABRICMGR_AGENT_TLS_KEY_FILE needs FABRICMGR_AGENT_TLS_CERT_FILE.")
        return self


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    "The address to listen on."
    port: int = 8471
    "The port to listen on. 0 takes a free one."
    partitions: Path | None = None
    "OpenSM's partitions file, in which to keep fabricmgr's entries. Without it the agent only reads."
    pid_file: Path | None = None
    "The pid file of the OpenSM that reads that file."
    peer: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    "The address of a standby OpenSM's agent, which gets every change. Repeat it for each."
    known_sm: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    "The port GUID of a subnet manager that is expected, and whose partitions you answer for. Repeat it for each."
    spare_pkey: str = "0xff"
    "A PKey that nothing else uses. A port holds it for one sweep, which makes OpenSM write its table again."
    adapter: str | None = None
    "The adapter to query through, such as mlx5_0. By default the first with an active port."
    adapter_port: Annotated[int, Parameter(show_default=False)] = 0
    "Its port. By default the first active one."


@app.default
def serve(options: Options = Options()) -> None:
    """Read the PKey tables of an InfiniBand fabric's ports for fabricmgr, and keep its entries for OpenSM.

    FABRICMGR_AGENT_TOKEN is required. FABRICMGR_AGENT_TLS_CERT_FILE and FABRICMGR_AGENT_TLS_KEY_FILE turn on TLS.
    FABRICMGR_AGENT_M_KEY or FABRICMGR_AGENT_GUID2MKEY_FILE give the keys of a protected fabric.
    """
    settings = AgentSettings()
    _check(options)
    logs.configure(settings)
    with _listen(options.host, options.port) as listener, suppress(KeyboardInterrupt):
        uvloop.run(_run(options, settings, listener))


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments)
    except SettingsError as error:
        sys.exit(f"fabricmgr-agent: {error}")


def _check(options: Options) -> None:
    if bool(options.partitions) != bool(options.pid_file):
        raise SettingsError("--partitions and --pid-file go together.")
    if options.partitions and not options.partitions.is_file():
        # A mistyped path would give us a file that OpenSM never reads.
        raise SettingsError(f"There is no file {options.partitions}. Give the one that OpenSM reads, or create it.")
    if options.peer and not options.partitions:
        raise SettingsError("--peer needs --partitions.")
    if not all(re.fullmatch(r"https?://[^\s/@]+/?", peer) for peer in options.peer):
        raise SettingsError("Write --peer as https://HOST:PORT.")
    if not all(map(_HEX.fullmatch, options.known_sm)):
        raise SettingsError("Write --known-sm as a port's GUID, with 0x.")
    if not (_HEX.fullmatch(options.spare_pkey) and 0 < int(options.spare_pkey, 16) < 0x7FFF):
        raise SettingsError("--spare-pkey must be 0x1 to 0x7ffe.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"Cannot listen on {host} port {port}: {error}. Choose another with --port.") from None


def _assemble(options: Options, settings: AgentSettings) -> Parts:
    keys = KeySource(settings.m_key, settings.agent_guid2mkey_file)
    fabric = Fabric(Child(options.adapter, options.adapter_port), keys)
    credentials = Credentials(agent_token=settings.token, agent_ca_file=settings.agent_ca_file)
    peers = [
        Agent(Endpoint(address, credentials, read_timeout_s=PEER_TIMEOUT_S, write_timeout_s=PEER_TIMEOUT_S))
        for address in options.peer
    ]
    managers = Managers(fabric, peers, {f"0x{int(guid, 16):016x}" for guid in options.known_sm})
    if not (options.partitions and options.pid_file):
        return Parts(fabric, managers)
    file, daemon = PartitionsFile(options.partitions), Daemon(options.pid_file)
    return Parts(fabric, managers, Keeper(file, daemon, fabric, managers, int(options.spare_pkey, 16)))


async def _run(options: Options, settings: AgentSettings, listener: socket.socket) -> None:
    parts = _assemble(options, settings)
    config = uvicorn.Config(
        create_app(parts, settings.token),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
        ssl_certfile=settings.agent_tls_cert_file,
        ssl_keyfile=settings.agent_tls_key_file,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise SettingsError(f"FABRICMGR_AGENT_TLS_CERT_FILE and …_KEY_FILE cannot be used: {error}") from None
    async with AsyncExitStack() as stack:
        stack.push_async_callback(parts.fabric.close)
        stack.push_async_callback(parts.managers.close)
        await _look_around(parts)
        host, port = listener.getsockname()[:2]
        if not config.is_ssl and not ip_address(host).is_loopback:
            log.warning("the token crosses the network in clear; set FABRICMGR_AGENT_TLS_CERT_FILE and its key")
        if len(settings.token) < _GUESSABLE_BELOW:
            log.warning("FABRICMGR_AGENT_TOKEN is short enough to guess; make one with `openssl rand -hex 32`")
        shown = f"[{host}]" if ":" in host else host
        print(f"Listening on {'https' if config.is_ssl else 'http'}://{shown}:{port}", flush=True)
        await uvicorn.Server(config).serve([listener])


async def _look_around(parts: Parts) -> None:
    """Say at once what is wrong. The agent serves regardless, since a link may be up a moment later."""
    try:
        _, faults = await parts.managers.judge(parts.keeper.status() if parts.keeper else None)
        tables = await parts.fabric.tables()
    except DeviceError as error:
        log.warning("not ready", error=str(error))
        return
    log.info("fabric read", ports=len(tables.own), unreadable=len(tables.unreadable))
    for fault in faults + (parts.keeper.faults(tables) if parts.keeper else []):
        log.warning(fault.detail, code=fault.code)
