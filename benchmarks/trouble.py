"""How quickly faults are mended, and what they cost everyone else. All on the largest fleet."""

import asyncio
import random
import time
from collections import Counter
from functools import partial

from benchmarks.allocation import across
from benchmarks.fleet import SPARE_TRAYS, node, rack_name, timed
from benchmarks.measures import at_most, medians, ratio
from tests.support.api import eventually, ok, until_passes
from tests.support.fabric import last_write


async def drift(lab):
    """From an edit that takes a member out to the write that puts it back, by the simulator's log; the slowest."""
    fleet = await lab.fleet(lab.sizes[-1])
    sim, gpu = fleet.sim, (node(0, 1), 0)
    ids = {each["device"]: each["id"] for each in (await fleet.api.read("/tenants/wide_0"))["partitions"]}

    async def repair_s(device, remove):
        await asyncio.sleep(random.uniform(1, 2))  # at any point of UFM's poll
        since = await last_write(sim)
        await remove(device, ids[device], [gpu])

        async def repaired():
            applied = [w["applied_at"] for w in await sim.writes(device, since=since, outside=True) if w["applied_at"]]
            return len(applied) > 1 and applied

        return (applied := await eventually(repaired, 120))[1] - applied[0]

    for name, device, remove, limit_s in (
        ("a rack", rack_name(0), sim.remove_gpus, 1),
        ("UFM", "compute", sim.remove_ports, 3),
    ):
        slowest_s = max([await repair_s(device, remove) for _ in range(lab.scaled(10, 2))])
        yield at_most(f"Drift on {name} repaired, among {fleet}", slowest_s, limit_s, " s")


async def refusal(lab):
    """An allocation on a rack that is known to be down, against GET of that tenant."""
    fleet = await lab.fleet(lab.sizes[-1])
    api, tenant = fleet.api, await fleet.new_tenant()
    await fleet.sim.down(rack_name(0))
    await _until_unavailable(fleet, 1)
    times_s = await medians(
        lab.scaled(200, 10),
        lambda: timed(api.allocate(tenant, *across(1)), 503),
        lambda: timed(api.get(f"/tenants/{tenant}")),
    )
    await fleet.sim.up(rack_name(0))
    await fleet.ready()
    yield ratio(f"Refusal for a rack that is down against a GET, among {fleet}", *times_s, 3)


async def hanging(lab):
    """The two-rack allocation at zero latency once the other half of the racks hang, against just before and after."""
    fleet = await lab.fleet(lab.sizes[-1])
    half = [rack_name(rack) for rack in range(fleet.racks // 2, fleet.racks)]
    median_s = partial(medians, lab.scaled(300, 5), partial(fleet.allocation_s, await fleet.new_tenant(), *across(2)))
    [before_s] = await median_s()
    await fleet.sim.hang(half)
    await _until_unavailable(fleet, len(half))
    [during_s] = await median_s()
    await fleet.sim.up(half)
    await fleet.ready()
    [after_s] = await median_s()
    yield ratio(f"Allocation with half of {fleet} hanging", during_s, (before_s + after_s) / 2, 1.2)


async def restart(lab):
    """Every controller restarts at once. Until all are followed again, a client allocates on racks drawn at random.

    A refusal, which says that the rack is not ready, is no failure. A stampede would show as repeated greetings.
    """
    fleet = await lab.fleet(lab.sizes[-1])
    sim, tenant, statuses = fleet.sim, await fleet.new_tenant(), Counter()
    racks = [rack_name(rack) for rack in range(fleet.racks)]
    before = await sim.counts(racks)
    await sim.restart(racks)
    started = time.perf_counter()

    async def recover():
        while not all(each["streams"] for each in (await sim.counts(racks)).values()):
            await asyncio.sleep(0.5)
        await fleet.ready()
        return time.perf_counter() - started

    async def released():
        ok(await fleet.api.set(tenant))

    recovery = asyncio.create_task(recover())
    while not recovery.done() or not statuses[200]:
        reply = await fleet.api.allocate(tenant, node(random.randrange(fleet.racks), SPARE_TRAYS[0]))
        statuses[reply.status_code] += 1
        if reply.is_success:
            await until_passes(released, 300)  # the rack may have been found unavailable since
        await asyncio.sleep(0.05)
    after = await sim.counts(racks)
    failed, note = statuses.total() - statuses[200] - statuses[503], f"({statuses[200]} done, {statuses[503]} refused)"
    yield at_most(f"All of {fleet} restart: failed allocations", failed, 0, note=note)
    greetings = max(after[rack]["calls"]["Hello"] - before[rack]["calls"]["Hello"] for rack in racks)
    note = f"(all ready in {recovery.result():.1f} s)"
    yield at_most(f"All of {fleet} restart: most greetings to one", greetings, 2, note=note)


async def _until_unavailable(fleet, racks):
    async def known():
        await asyncio.sleep(0.2)
        return len(await fleet.query("SELECT FROM devices WHERE state = 'unavailable'")) >= racks

    await eventually(known, 300)
