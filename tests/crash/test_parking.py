"""kill -9 before and after each write of an allocation of parked trays."""

import pytest

from tests.support import fabric
from tests.support.api import gpus, ok
from tests.support.parking import set_parking, trays, until_parked


@pytest.mark.slow
async def test_another_replica_parks_the_trays_again(launch, launch_on_short_lease, sim):
    stops = {"rack00": ("gate_after", 0), "rack01": ("gate_before", 1), "rack02": ("gate_after", 1)}
    api = await (await launch("serve")).api.set_up(sim.site, tenants=stops)
    await set_parking(api, sim)
    await until_parked(api, sim, trays(sim))
    before, victim = await sim.state(), await launch_on_short_lease("serve", "--no-reconcile")
    operations = []
    for rack, (kind, skip) in stops.items():  # Each tenant is named after its rack.
        fault, request = await sim.fault(rack, kind, skip=skip), gpus(f"r{rack[-2:]}-n01")
        reply = await victim.api.post(f"/tenants/{rack}/allocate", json=request, headers={"Prefer": "respond-async"})
        operations.append(ok(reply, 202))
        await fault.wait_held()
    await victim.kill()
    await sim.release()
    for operation in operations:
        await api.until_operation(operation, "rolled_back")
    await fabric.until_state_is(sim, before)
    await api.until_nothing_is_held()
    assert await api.items("/events/history", type="breach") == []
