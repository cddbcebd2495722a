"""kill -9 at every boundary of a reservation's start and of its end, with two replicas left to finish it."""

from functools import partial

import pytest

from tests.crash import boundaries
from tests.crash.test_boundaries import ONE_EACH, boundaries_of
from tests.support import fabric
from tests.support.api import eventually, ok
from tests.support.reserving import day, reserve, soon, until_reservation


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["start", "end"])
async def test_a_start_and_an_end_each_happen_exactly_once(launch, launch_on_short_lease, sim, moment):
    stops = {f"t{number}": point for number, point in enumerate(boundaries_of(2, ONE_EACH), 1)}
    first = await launch_on_short_lease("serve")
    api = await first.api.set_up(sim.site, tenants=stops)
    booked = {}
    for number, tenant in enumerate(stops, 1):
        start, nodes = day(1) if moment == "start" else None, (f"r00-n{number:02}", f"r01-n{number:02}")
        booked[tenant] = ok(await reserve(api, tenant, start, day(2), *nodes, at_end="release"))
        await until_reservation(api, booked[tenant], state="booked" if moment == "start" else "active")
    await first.kill()

    victim = await launch_on_short_lease("serve", patch=partial(boundaries.watch, stops))
    await victim.api.ready()

    async def has_stopped(tenant):
        return stops[tenant] in (await victim.ask(boundaries.crossed))[tenant]

    for tenant, reservation in booked.items():
        ok(await victim.api.patch(f"/reservations/{reservation['id']}", json={f"{moment}s_at": soon(0.5)}))
        await eventually(partial(has_stopped, tenant))
    await victim.kill()

    api, _ = (await launch("serve")).api, await launch("serve")
    for tenant, reservation in booked.items():
        await until_reservation(api, reservation, state="active" if moment == "start" else "ended")
        done = [each["kind"] for each in await api.items("/operations", tenant=tenant, state="succeeded")]
        assert done == (["allocate"] if moment == "start" else ["release", "allocate"])
        assert len(await api.items("/events/history", tenant=tenant, type=f"reservation.{moment}ed")) == 1
    await fabric.until_true_to_database(api, sim)
    assert len(await sim.pkeys()) == (len(stops) if moment == "start" else 0)
