"""What a fleet costs when nobody asks for anything."""

import asyncio
import signal
import time

import psutil

from benchmarks.fleet import timed
from benchmarks.measures import at_most, ratio
from tests.support.fabric import last_write

INVENTORY = ("nodes", "gpus", "ports", "cabling", "partitions", "allocations")


async def idle(lab):
    """The largest fleet's server over two minutes, in which each device is read in full at least twice.

    An inventory write is a row of hardware, partitions or allocations that is new, changed or gone. Heartbeats and the
    time of each device's last reading are not inventory.
    """
    fleet = await lab.fleet(lab.sizes[-1])
    server = psutil.Process(fleet.server.pid)

    async def versions():
        return {row for table in INVENTORY for row in await fleet.query(f"SELECT '{table}', ctid, xmin FROM {table}")}

    await asyncio.sleep(lab.scaled(10, 2))  # for the echoes of earlier sections
    rows, since, connections = await versions(), await last_write(fleet.sim), 0
    server.cpu_percent()
    for _ in range(lab.scaled(24, 1)):
        await asyncio.sleep(5)
        sql = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'fabricmgr'"
        connections = max(connections, len(await fleet.query(sql)))
    yield at_most(f"Idle, {fleet}: share of a core", server.cpu_percent(), 10, "%")
    yield at_most(f"Idle, {fleet}: memory", server.memory_info().rss >> 20, 1024, " MiB")
    yield at_most(f"Idle, {fleet}: database connections", connections, 30)
    later = await versions()
    yield at_most(f"Idle, {fleet}: inventory writes", max(len(rows - later), len(later - rows)), 0)
    yield at_most(f"Idle, {fleet}: device writes", len(await fleet.sim.writes(since=since)), 0)


async def linear(lab):
    """Time per rack on the largest fleet against the one before, once each: linear is taken as at most 1.5 times.

    A start leaves out Python's imports, and lasts until every device has been read. Meanwhile, and during the audit, a
    client asks for a tenant ten times a second.
    """
    smaller, larger = fleets = [await lab.fleet(racks) for racks in lab.sizes[-2:]]
    for name, job in (("Start to all racks ready", _read_everything), ("Full audit", _audit)):
        per_rack_s = []
        for fleet in fleets:
            if job is _read_everything:
                fleet.server.signal(signal.SIGTERM)
                await fleet.server.ended()
                await fleet.start()
            running, waits_s = asyncio.create_task(job(fleet)), []
            while not running.done():
                waits_s.append(await timed(fleet.api.get("/tenants/local_0")))
                await asyncio.sleep(0.1)
            per_rack_s.append(running.result() / fleet.racks)
        yield ratio(f"{name}, per rack: {larger} against {smaller.racks}", *reversed(per_rack_s), 1.5)
        yield at_most(f"{name}, {larger}: slowest answer", max(waits_s), 2, " s", f"(in {running.result():.1f} s)")


async def _read_everything(fleet):
    first_read = {}
    while len(first_read) <= fleet.racks:
        await asyncio.sleep(0.5)
        sql = f"SELECT id, observed_at FROM devices WHERE state = 'ready' AND observed_at > '{fleet.started_at}'"
        first_read = dict(await fleet.query(sql)) | first_read
    return (max(first_read.values()) - fleet.started_at).total_seconds()


async def _audit(fleet):
    started = time.perf_counter()
    audit = await fleet.api.read("/audit")
    assert audit["verdict"] == "isolated", audit["findings"][:3]
    return time.perf_counter() - started
