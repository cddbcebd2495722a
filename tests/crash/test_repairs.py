"""kill -9 at every boundary of a spare's joining, with two replicas left to finish the repair."""

from functools import partial

import pytest

from tests.crash import boundaries
from tests.crash.test_boundaries import boundaries_of
from tests.support import fabric
from tests.support.api import eventually, ok
from tests.support.repairing import automatic, nodes_of, report, until_repair


@pytest.mark.slow
async def test_each_failed_tray_gets_exactly_one_spare(launch, launch_on_short_lease, sim):
    stops = {f"t{number}": point for number, point in enumerate(boundaries_of(2, {"rack00": 1}), 1)}
    trays = {tenant: f"r00-n{number:02}" for number, tenant in enumerate(stops, 1)}
    first = await launch_on_short_lease("serve")
    api = await first.api.set_up(sim.site | {"repairs_per_hour": len(stops)}, tenants=stops)
    for tenant, tray in trays.items():
        ok(await api.allocate(tenant, tray))
        await automatic(api, tenant, grace_s=0)
    await first.kill()

    victim = await launch_on_short_lease("serve", patch=partial(boundaries.watch, stops))
    await victim.api.ready()

    async def has_stopped(tenant):
        return stops[tenant] in (await victim.ask(boundaries.crossed))[tenant]

    for tenant, tray in trays.items():
        ok(await report(victim.api, tray))
        await eventually(partial(has_stopped, tenant))
    await victim.kill()

    api, _ = (await launch("serve")).api, await launch("serve")
    for tenant, tray in trays.items():
        repair = await until_repair(api, tray, state="done")
        done = [each["kind"] for each in await api.items("/operations", tenant=tenant, state="succeeded")]
        assert (done, await nodes_of(api, tenant)) == (["release", "allocate", "allocate"], [repair["spare"]])
    await fabric.until_true_to_database(api, sim)
