"""Topology files."""

import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from fabricmgr.cli import draining, output
from fabricmgr.cli.app import TENANTS, Failed, app
from fabricmgr.cli.delivery import COMMAND_TIMEOUT_S, Delivery, keep_doing
from fabricmgr.cli.following import Follower
from fabricmgr.client import ApiError, Client
from fabricmgr.client.topology import TopologyFile
from fabricmgr.domain.imex import renumbering

Interval = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400), help="Seconds between looks.")]


@app.command(group=TENANTS)
def topology(
    tenant: str | None = None,
    /,
    *,
    format: str = "graph",
    slurm_version: str | None = None,
    block_sizes: str | None = None,
    namespace: str | None = None,
    node: str | None = None,
    path: Annotated[Path | None, Parameter(name=("--output", "-o"))] = None,
    watch: bool = False,
    on_change: str | None = None,
    on_change_timeout: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))] = COMMAND_TIMEOUT_S,
    drain: bool = False,
    interval: Interval = 2,
) -> None:
    """Print a tenant's topology as its scheduler reads it, or keep a file of it current.

    Parameters
    ----------
    tenant
        Left out, the whole site.
    format
        slurm-block, slurm-tree, slurm-yaml, slinky, k8s-labels, nfd, kueue, kai, volcano, imex or graph.
    slurm_version
        Such as 25.05. Left out, the file suits every version that has the format.
    block_sizes
        Slurm's BlockSizes, such as 18,36.
    namespace
        For slinky and nfd.
    node
        For imex: the node that will read the file. Under NVIDIA's DRA driver, which runs IMEX itself, none does.
    path
        Replace this file, atomically and only if it differs.
    watch
        Keep the file current until stopped.
    on_change
        A shell command to run after the file changes, and again until it succeeds.
    on_change_timeout
        Seconds after which that command is stopped, and counts as failed.
    drain
        Also drain failed trays in Slurm, through scontrol, and resume them when they are well.
    """
    if drain and not (path and format.startswith("slurm-")):
        raise Failed("--drain goes with keeping Slurm's file: add --output FILE and a format such as slurm-block.")
    if path is None and (watch or on_change):
        raise Failed("--watch and --on-change need a file: add --output FILE.")
    held: TopologyFile | None = None

    def fetch() -> str:
        nonlocal held
        said: Sequence[str] = held.warnings if held else ()
        held = client.topology(
            tenant,
            format,
            slurm_version=slurm_version,
            block_sizes=block_sizes,
            namespace=namespace,
            node=node,
            held=held,
        )
        for warning in (warning for warning in held.warnings if warning not in said):
            output.warn(warning)
        return held.text

    def step() -> None:
        old = delivery.write(text := fetch())
        if format == "imex" and old and (moved := renumbering(old.decode(errors="replace").split(), text.split())):
            output.warn(moved)

    with Client() as client:
        if path is None:
            sys.stdout.write(fetch())
            return
        with closing(Delivery(path, on_change, on_change_timeout)) as delivery:
            if on_change and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the command ends too
            drainer = Follower(client, tenant, draining.drain) if drain else None
            if watch:
                if drainer:  # It has a thread, so that neither a silent slurmctld nor a bad file holds up the other.
                    threading.Thread(target=_keep_draining, args=(drainer, interval), daemon=True).start()
                keep_doing(step, interval, delivery.wait)
            try:
                step()
                delivery.finish()
            finally:
                if drainer:
                    drainer.step()


def _keep_draining(drainer: Follower, interval_s: float) -> None:
    with suppress(ApiError):  # The same refusal ends the watch of the file, which reports it.
        keep_doing(drainer.step, interval_s)
