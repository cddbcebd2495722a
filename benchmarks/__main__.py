"""`make bench`. Each section's docstring gives its method."""

import sys
from contextlib import AsyncExitStack
from typing import Annotated, Literal

import cyclopts
import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks import allocation, flood, placement, repairs, reservations, slow_devices, startup, trouble, upkeep
from benchmarks.fleet import Lab, progress
from fabricmgr.store.cluster import Cluster

SECTIONS = {
    section.__name__: section
    for section in (
        upkeep.idle,
        allocation.bare,
        allocation.flat,
        allocation.counts,
        reservations.booked,
        allocation.throughput,
        trouble.drift,
        repairs.repair,
        trouble.refusal,
        trouble.hanging,
        trouble.restart,
        slow_devices.serial,
        flood.flood,
        upkeep.linear,
        allocation.history,
        allocation.giant,
        startup.commands,
    )
}
NAMES = (*SECTIONS, "placement")


def bench(
    *sections: Literal[NAMES],
    racks: Annotated[list[int] | None, cyclopts.Parameter(consume_multiple=True)] = None,
    quick: bool = False,
):
    """Measure the real server, PostgreSQL and simulator. The exit status is 1 if a target is missed.

    Parameters
    ----------
    sections
        Which to run; all by default.
    racks
        The fleets' sizes: 8, 278 and 1400 by default.
    quick
        Small fleets and few samples, which show only that the benchmarks run.
    """
    sizes = tuple(sorted(set(racks or ((8, 16) if quick else (8, 278, 1400)))))
    if len(sizes) < 2 or sizes[0] < 8:
        sys.exit("--racks takes two or more sizes, each at least 8.")
    names, rows = sections or NAMES, []
    try:
        with Cluster(None) as cluster:
            uvloop.run(_measure([name for name in names if name in SECTIONS], cluster, sizes, quick, rows))
    finally:  # A section that fails does not cost the results of those before it.
        table = Table("measure", "result", "target", "", box=None)
        for row in rows:
            table.add_row(*row[:3], "[green]met" if row.met else "[red]missed")
        Console(width=150).print(table)
    if "placement" in names:
        placement.main()
    sys.exit(not all(row.met for row in rows))


async def _measure(names, cluster, sizes, quick, rows):
    async with AsyncExitStack() as stack:
        lab = Lab(cluster, stack, sizes, quick)
        for name in names:
            progress.print(f"Measuring {name}")
            async for row in SECTIONS[name](lab):
                progress.print(f"  {row.measure}: {row.result}", markup=False, soft_wrap=True)
                rows.append(row)


if __name__ == "__main__":
    cyclopts.run(bench)
