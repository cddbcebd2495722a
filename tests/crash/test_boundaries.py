"""kill -9 before and after every transaction and every device write of an operation.

Each boundary has a tenant of its own, whose operation is stopped there. One kill then catches them all.
"""

import asyncio
from functools import partial

import httpx
import pytest

from tests.crash import boundaries
from tests.support import fabric
from tests.support.api import eventually, ok, until_passes

ONE_EACH = {"rack00": 1, "rack01": 1, "compute": 1}
# A tenant's GPUs before and after, as rack:indices of its own tray in each rack; then transactions and writes.
CHANGES = {
    "grow": (["0:0"], ["0:0,1", "1:0"], 2, ONE_EACH),
    "shrink": (["0:0,1", "1:0"], ["0:0"], 2, ONE_EACH),
    "move": (["0:0", "1:0"], ["0:1", "2:0"], 3, {"rack00": 2, "rack01": 1, "rack02": 1, "compute": 2}),
}


def on_tray(number, specs):
    """Two tenants share each tray."""
    tray, shift = number // 2 + 1, number % 2 * 2
    return [
        f"r0{rack}-n{tray:02}:{','.join(str(int(index) + shift) for index in indices.split(','))}"
        for rack, indices in (spec.split(":") for spec in specs)
    ]


async def fences_of(sim, tenant):
    state = await sim.state()
    held = [(rack, each) for rack, found in state["racks"].items() for each in found["partitions"]]
    return [
        (place, each)
        for place, each in [*held, *state["subnets"]["compute"]["pkeys"].items()]
        if fabric.owner(each["name"]) == tenant
    ]


def boundaries_of(transactions, writes):
    steps = [f"transaction {number + 1}" for number in range(transactions)]
    steps += [f"{device} write {number + 1}" for device, count in writes.items() for number in range(count)]
    return [f"{side} {step}" for step in steps for side in ("before", "after")]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["grow", "shrink", "move"])
async def test_a_kill_at_any_boundary_leaves_all_or_nothing(launch, launch_on_short_lease, sim, change):
    before, after, transactions, writes = CHANGES[change]
    stops = {f"t{number}": point for number, point in enumerate(boundaries_of(transactions, writes), 1)}
    api = await (await launch("serve")).api.set_up(sim.site, tenants=["t0", *stops])
    for number in range(len(stops) + 1):
        ok(await api.set(f"t{number}", *on_tray(number, before)))
    earlier = {tenant: await fences_of(sim, tenant) for tenant in stops}

    victim = await launch_on_short_lease("serve", "--no-reconcile", patch=partial(boundaries.watch, stops))
    ok(await victim.api.set("t0", *on_tray(0, after)))
    assert sorted((await victim.ask(boundaries.crossed))["t0"]) == sorted(stops.values()), "a boundary is left out"

    async def has_stopped(tenant):
        return stops[tenant] in (await victim.ask(boundaries.crossed))[tenant]

    requests = []
    for number, tenant in enumerate(stops, 1):
        requests.append(asyncio.create_task(victim.api.set(tenant, *on_tray(number, after))))
        await eventually(partial(has_stopped, tenant))
    await victim.kill()
    answers = await asyncio.gather(*requests, return_exceptions=True)
    assert all(isinstance(answer, httpx.TransportError) for answer in answers), answers

    async def all_or_nothing():
        outcomes = {"before transaction 1": [], f"after transaction {transactions}": ["succeeded"]}
        for tenant, point in stops.items():
            states = [each["state"] for each in await api.items("/operations", tenant=tenant)][:-1]
            assert states == outcomes.get(point, ["rolled_back"]), point
            assert (await fences_of(sim, tenant) == earlier[tenant]) == (states != ["succeeded"]), point

    await api.until_event("replica.lost")
    await until_passes(all_or_nothing)
    await api.until_nothing_is_held()
    await fabric.assert_true_to_database(api, sim)
