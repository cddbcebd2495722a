"""Running the server, and the demo of it."""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from fabricmgr.cli import output
from fabricmgr.cli.app import SERVER, Failed, app
from fabricmgr.settings import Settings

Host = Annotated[str, Parameter(help="The address to listen on.")]
_PORT = Parameter(validator=validators.Number(gte=0, lte=65_535))
NoMigrate = Annotated[bool, Parameter(help="Refuse a database that is behind, rather than migrate it.")]


@app.command(group=SERVER)
def serve(
    *,
    host: Host = "127.0.0.1",
    port: Annotated[int, _PORT, Parameter(help="0 takes any free one.")] = 8470,
    no_migrate: NoMigrate = False,
    no_reconcile: Annotated[bool, Parameter(help="Leave watching the devices to `fabricmgr reconcile`.")] = False,
    tls_cert_file: Annotated[Path | None, Parameter(help="Serve HTTPS with this certificate chain.")] = None,
    tls_key_file: Annotated[Path | None, Parameter(help="Its key, unless that file holds it too.")] = None,
    exit_with_stdin: Annotated[bool, Parameter(help="Stop when standard input closes.")] = False,
) -> None:
    """Run the API, the console and the reconcilers."""
    if tls_key_file and not tls_cert_file:
        raise Failed("--tls-key-file needs --tls-cert-file.")
    _check_host(host)
    settings = Settings()
    if exit_with_stdin:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    from fabricmgr import server

    service = server.Service(
        host,
        port,
        reconcile=not no_reconcile,
        migrate=not no_migrate,
        tls_cert_file=tls_cert_file,
        tls_key_file=tls_key_file,
    )
    server.run(settings, service)


@app.command(group=SERVER)
def reconcile(
    *,
    host: Host = "127.0.0.1",
    port: Annotated[int | None, _PORT, Parameter(help="Serve the probes and the metrics here.")] = None,
    no_migrate: NoMigrate = False,
) -> None:
    """Run the reconcilers alone."""
    _check_host(host)
    settings = Settings()
    from fabricmgr import server

    server.run(settings, server.Service(host, port, api=False, migrate=not no_migrate))


@app.command(group=SERVER)
def migrate() -> None:
    """Bring the database up to this release."""
    settings = Settings()
    from fabricmgr import server

    output.say("The database has been migrated." if server.migrate(settings) else "The database is up to date.")


@app.command(group=SERVER)
def demo(
    *,
    once: Annotated[bool, Parameter(help="Exit after the tour.")] = False,
    port: Annotated[int, _PORT, Parameter(help="The console's port. 0 takes any free one.")] = 0,
    fabric: Annotated[
        Path | None, Parameter(help="Play on real OpenSM, with this ibnetdiscover capture. `sample` is a made-up one.")
    ] = None,
) -> None:
    """Play a tour on simulated racks, then leave a site to explore. It touches nothing of yours."""
    from fabricmgr.cli.demo import play, play_on_fabric

    if fabric:
        play_on_fabric(fabric.expanduser(), once=once, port=port)
    else:
        play(once=once, port=port)


def _check_host(host: str) -> None:
    # To a socket, an empty host is every interface. An unset shell variable must not open the server to them.
    if not host.strip():
        raise Failed("--host is empty. To listen on every interface, give 0.0.0.0.")


def _stop_when_stdin_closes() -> None:
    with suppress(OSError):
        while os.read(0, 4096):
            pass
    os.kill(os.getpid(), signal.SIGTERM)
