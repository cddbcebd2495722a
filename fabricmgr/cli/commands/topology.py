"""Room for placement, and topology files."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from fabricmgr.cli import output
from fabricmgr.cli.app import FABRIC, TENANTS, Failed, Json, app
from fabricmgr.cli.delivery import deliver, keep_doing
from fabricmgr.client import Client
from fabricmgr.client.topology import TopologyFile
from fabricmgr.models.words import counted

Interval = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400), help="Seconds between looks.")]


@app.command(group=FABRIC)
def capacity(*, json: Json = False) -> None:
    """Show the largest request that could be placed, for each segment size."""
    with Client() as client:
        found = client.capacity()
    if json:
        output.print_json(found)
        return
    output.table(("segment", "largest request"), [(row.segment, counted(row.largest, "GPU")) for row in found.segments])
    output.say(f"{counted(found.gpus_free, 'GPU')} free on whole trays, {found.fragmentation:.0%} fragmented.")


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
        For imex: the node that will read the file.
    path
        Replace this file, atomically and only if it differs.
    watch
        Keep the file current until stopped.
    on_change
        A shell command to run after the file changes, and again until it succeeds.
    """
    if path is None and (watch or on_change):
        raise Failed("--watch and --on-change need a file: add --output FILE.")
    held: TopologyFile | None = None

    def step() -> None:
        nonlocal held
        held = client.topology(
            tenant,
            format,
            slurm_version=slurm_version,
            block_sizes=block_sizes,
            namespace=namespace,
            node=node,
            held=held,
        )
        if path is None:
            sys.stdout.write(held.text)
        else:
            deliver(held.text, path, on_change)

    with Client() as client:
        if watch:
            keep_doing(step, interval)
        step()
