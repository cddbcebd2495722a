"""One fabricmgr process: its database, its control plane and its HTTP server."""

import asyncio
import gc
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
import uvicorn
import uvloop
from litestar.types import ASGIApp

from fabricmgr import certificates, logs
from fabricmgr.api.app import create_app
from fabricmgr.api.ones import app as ones
from fabricmgr.api.ones.operations import start_delivering
from fabricmgr.api.requestlog import logged
from fabricmgr.api.sockets import Doorway, hanging_up_at_shutdown
from fabricmgr.api.visits import shared_fairly
from fabricmgr.control.identity import tokens
from fabricmgr.control.plane import Plane, running
from fabricmgr.control.replica.signals import EVENTS
from fabricmgr.settings import Settings, SettingsError
from fabricmgr.store import migrate as migrations
from fabricmgr.store.cluster import Cluster, running_url
from fabricmgr.store.database import Database, DatabaseUnavailable
from fabricmgr.ui import app as console

log = structlog.get_logger()
DEFAULT_PORT = 8470
_GUESSABLE_BELOW = 20


@dataclass(frozen=True, slots=True)
class Service:
    """What a process does."""

    host: str = "127.0.0.1"
    port: int | None = DEFAULT_PORT  # None serves nothing
    api: bool = True  # False serves only the probes and the metrics
    reconcile: bool = True
    migrate: bool = True
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None


def run(settings: Settings, service: Service) -> None:
    """Serve until SIGTERM or SIGINT, and then let running operations end."""
    logs.configure(settings)
    # Each rack takes a socket, and the usual soft limit is below a large site's number of racks.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Beside a thread that parses a large file, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0002)
    with database_url(settings) as url:
        uvloop.run(_until_signalled(settings, url, service))


def migrate(settings: Settings) -> bool:
    """Migrate the database. Returns whether there was anything to do."""
    with database_url(settings) as url:
        return asyncio.run(prepare(url, migrate=True))


@contextmanager
def database_url(settings: Settings) -> Iterator[str]:
    """The configured database, else the private cluster: the one that is running, or one that runs until exit."""
    if settings.database_url:
        yield settings.database_url.get_secret_value()
    elif url := running_url(settings.data_dir):
        yield url
    else:
        with Cluster(settings.data_dir) as cluster:
            yield cluster.url()


async def prepare(url: str, *, migrate: bool) -> bool:
    database = Database(url, connections=1)
    try:
        if not await database.keeps_sessions():
            raise SettingsError(
                "FABRICMGR_DATABASE_URL leads to a pooler that shares sessions between clients, and fabricmgr needs "
                "its own. Connect to PostgreSQL directly, or give PgBouncer `pool_mode = session` for this database."
            )
        if migrate:
            return await migrations.migrate(database)
        if await migrations.is_behind(database):
            raise SettingsError("The database is behind this release. Run `fabricmgr migrate` first.")
        return False
    except migrations.FirstReleaseRuns as error:
        raise SettingsError(str(error)) from None
    except DatabaseUnavailable as error:
        raise SettingsError(f"The database cannot be reached: {error.cause}. Check FABRICMGR_DATABASE_URL.") from None
    finally:
        await database.close()


async def _until_signalled(settings: Settings, url: str, service: Service) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with started(settings, url, service) as (_, address):
        if settings.admin_token and len(settings.admin_token) < _GUESSABLE_BELOW:
            log.warning("FABRICMGR_ADMIN_TOKEN is short enough to guess; make one with `openssl rand -hex 32`")
        calm_the_collector()
        log.info("serving", url=address, reconciling=service.reconcile, paused=settings.paused)
        await stop.wait()
        log.info("stopping once running operations have ended")


def calm_the_collector() -> None:
    """Collect garbage less often.

    A full collection stalls every request, and the defaults would run one for each reading of a large subnet.
    """
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@asynccontextmanager
async def started(settings: Settings, url: str, service: Service) -> AsyncIterator[tuple[Plane, str | None]]:
    """A running replica, and the address that it serves."""
    with ExitStack() as stack:
        # First of all, so that a port that is taken stops us before we have touched anything.
        listener = None if service.port is None else stack.enter_context(_listen(service.host, service.port))
        await prepare(url, migrate=service.migrate)
        async with running(settings, url, reconcile=service.reconcile) as plane:
            if settings.ones_fabric:
                start_delivering(plane)
            if listener is None:
                yield plane, None
            else:
                async with _serving(plane, service, listener) as address:
                    yield plane, address


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"Cannot listen on {host} port {port}: {error}. Choose another with --port.") from None
    # Connections inherit this. Without it, asyncio's own loop leaves each reply's body waiting 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _application(plane: Plane, service: Service) -> ASGIApp:
    app = create_app(plane, console.handlers()) if service.api else create_app(plane, api=False)
    # It is read once, as uvicorn reads it: a renewed file is served only after a restart.
    app.state.certificate_ends = certificates.chain_ends(service.tls_cert_file) if service.tls_cert_file else None
    if not service.api:
        return app
    console.catch_strays(app)
    return ones.in_front_of(app) if plane.settings.ones_fabric else app


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are ours to handle


@asynccontextmanager
async def _serving(plane: Plane, service: Service, listener: socket.socket) -> AsyncIterator[str]:
    app = await asyncio.to_thread(_application, plane, service)  # which is slow, and must not hold up the heartbeat
    config = uvicorn.Config(
        hanging_up_at_shutdown(logged(shared_fairly(app), plane.access_log, plane.settings.region)),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        forwarded_allow_ips=[str(network) for network in plane.settings.trusted_proxies],
        timeout_keep_alive=75,
        timeout_graceful_shutdown=int(3 * plane.settings.device_timeout_s) + 5,
        ssl_certfile=service.tls_cert_file,
        ssl_keyfile=service.tls_key_file,
    )
    try:
        config.load()
    except OSError as error:
        files = f"{service.tls_cert_file}, with its key in {service.tls_key_file or 'that file (see --tls-key-file)'}"
        raise SettingsError(f"The TLS certificate {files}, cannot be used: {error}") from None
    # After all that can fail, and before anyone can see that we are ready.
    if service.api and (token := await tokens.first_admin_token(plane.replica)):
        print(f"The admin token, shown this once:\n  export FABRICMGR_TOKEN={token}", flush=True)
    http = _Http(config)
    serving, doorway = asyncio.create_task(http.serve([])), Doorway(http, listener)
    doorway.open()
    host = f"[{service.host}]" if ":" in service.host else service.host
    try:
        yield f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}"
    finally:
        plane.replica.stopping.set()
        plane.replica.signals.ring(EVENTS)  # so that streams notice
        await doorway.close()
        http.should_exit = True
        await serving
