"""`python -m benchmarks.witness [CAPTURE]`: how soon an open fabric is noticed, and closed where we keep the file."""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import cyclopts
import uvloop

from benchmarks.fleet import Fleet
from benchmarks.measures import at_most
from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.simulator.fabric import sample_capture
from tests.support.api import eventually, ok


def bench(capture: Path | None = None, *, rounds: int = 5):
    """Break the partitions file behind the server's back, and give the slowest times. Exits with 1 if one is too slow.

    Parameters
    ----------
    capture
        The output of ibnetdiscover for a fabric of two racks or more. By default, eight generated racks.
    rounds
        How many times to break it, under each of UFM and OpenSM.
    """
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        if capture is None:
            capture = Path(folder, "eight-racks.ibnetdiscover")
            capture.write_text(sample_capture(8, 18).text())
        for manager in ("ufm", "opensm"):
            with Cluster(None) as cluster:
                rows += uvloop.run(_measure(cluster, capture, manager, rounds))
    for row in rows:
        print(f"{row.measure}: {row.result}; {row.target}: {'met' if row.met else 'missed'}")
    sys.exit(not all(row.met for row in rows))


async def _measure(cluster, capture, manager, rounds):
    async with AsyncExitStack() as stack:
        sim = await stack.enter_async_context(Simulator(fabric=capture, subnet_manager=manager))
        fleet = Fleet(len(sim.site["racks"]), sim, cluster.url(), {"agent_token": sim.token}, stack)
        await fleet.start()
        ok(await fleet.api.put("/site", json=sim.site))
        await fleet.ready()
        for tenant in ("blue", "gold"):
            ok(await fleet.api.post("/tenants", json={"name": tenant, "pkey_policy": "always"}))
            ok(await fleet.api.post(f"/tenants/{tenant}/allocate", json={"count": 8}))
        samples = [await _break(fleet.api, sim, ours=manager == "opensm") for _ in range(rounds)]
        return [at_most(f"{what}, under {manager}", max(s[what] for s in samples), 5, " s") for what in samples[0]]


async def _break(api, sim, *, ours):
    """Put a `;` alone on a line among the tenants' entries. The event is timed first, so that no audit helps it."""

    async def says(verdict):
        return (await api.read("/audit"))["verdict"] == verdict

    async def breaches():
        return len(await api.items("/events/history", type="breach"))

    async def break_file():
        await eventually(lambda: says("isolated"))
        await asyncio.sleep(random.uniform(4, 6))  # The reconciler has seen that too, and is at any point of its poll.
        before = await breaches()
        await sim.write_partitions("".join([*lines[:-1], ";\n", lines[-1]]))
        return before, time.monotonic()

    async def took_s(condition, since):
        await eventually(condition)
        return time.monotonic() - since

    async def logged():
        return await breaches() > before

    await eventually(lambda: says("isolated"))
    lines = Path((await sim.fabric())["partitions_file"]).read_text().splitlines(keepends=True)
    before, since = await break_file()
    times_s = {"A breach is logged": await took_s(logged, since)}
    if ours:
        times_s["The audit says isolated again"] = await took_s(lambda: says("isolated"), since)
    else:
        await sim.write_partitions("".join(lines))
    _, since = await break_file()
    times_s["The audit says breached"] = await took_s(lambda: says("breached"), since)
    if not ours:
        await sim.write_partitions("".join(lines))
    return times_s


if __name__ == "__main__":
    cyclopts.run(bench)
