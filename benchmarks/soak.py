"""`make soak`: does a server that is kept gently busy grow?

Tenants come and go, a write is refused and a device restarts now and then, and clients read, audit and follow events.
Samples are taken between rounds. The first quarter of the run is warm-up; the median of the last quarter is judged
against that of the second.
"""

import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack

import cyclopts
import psutil
import uvloop

from benchmarks import probes
from benchmarks.fleet import SPARE_TRAYS, Lab, node, progress, rack_name
from fabricmgr.store.cluster import Cluster
from tests.support.api import Api, ok, problem

ALLOWED_GROWTH = {"memory, MiB": 10, "asyncio tasks": 5, "file descriptors": 5}
RACKS, SAMPLES = 8, 120


def soak(*, minutes: float = 60):
    """Keep a server busy, and judge whether its memory, tasks and file descriptors are steady."""
    with Cluster(None) as cluster:
        rounds, samples = uvloop.run(_run(cluster, minutes * 60))
    if len(samples) < 4:
        sys.exit(f"{len(samples)} samples are too few to judge by. Give more --minutes.")
    print(f"{rounds:,} rounds of four operations in {minutes:g} minutes")
    verdicts = []
    for (name, allowed), series in zip(ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True):
        early, late = early_and_late(series)
        verdicts.append(steady := late - early <= allowed)
        print(f"{name:<18}{early:>7.1f} to {late:>7.1f}, may grow by {allowed:>2}: {'steady' if steady else 'GROWING'}")
    sys.exit(not all(verdicts))


def early_and_late(series):
    quarter = len(series) // 4
    return statistics.median(series[quarter : 2 * quarter]), statistics.median(series[-quarter:])


async def _run(cluster, duration_s):
    async with AsyncExitStack() as stack:
        fleet = await Lab(cluster, stack).build(RACKS, stack)
        server, started, samples = psutil.Process(fleet.server.pid), time.monotonic(), []
        rounds = 0
        while time.monotonic() < started + duration_s:
            await _round(fleet, rounds := rounds + 1)
            await asyncio.sleep(2)
            elapsed_s = time.monotonic() - started
            if len(samples) < SAMPLES * elapsed_s / duration_s:
                tasks = await fleet.server.ask(probes.live_tasks)
                samples.append((server.memory_info().rss / 2**20, tasks, server.num_fds()))
                figures = (f"{name} {value:.0f}" for name, value in zip(ALLOWED_GROWTH, samples[-1], strict=True))
                progress.print(f"{elapsed_s:5.0f} s  " + "; ".join(figures))
        return rounds, samples


async def _round(fleet, number):
    first, second, third = (node((number + step) % RACKS, SPARE_TRAYS[0]) for step in range(3))
    tenant = await fleet.new_tenant()
    async with Api(fleet.server.url) as api, api.stream("GET", "/events") as events:
        events.raise_for_status()
        ok(await api.allocate(tenant, first, second))
        await fleet.sim.fault("compute", "refuse")
        problem(await api.allocate(tenant, third), 502, "device_failed")
        ok(await api.set(tenant, third, headers={"Idempotency-Key": tenant}))
        await api.read("/audit", tenant=tenant)
        await api.read("/gpus", tenant=tenant)
        ok(await api.delete(f"/tenants/{tenant}", params={"force": True}))
    if number % 10 == 0:
        device = [*map(rack_name, range(RACKS)), "compute"][number // 10 % (RACKS + 1)]
        await fleet.sim.down(device)
        await fleet.api.until_state(device, "unavailable")
        await fleet.sim.up(device)
        await fleet.ready()


if __name__ == "__main__":
    cyclopts.run(soak)
