"""The database's copy caught an operation midway, and that operation's tray was swapped afterwards."""

import asyncio

import pytest

from tests.support import fabric
from tests.support.api import ok, until_passes
from tests.support.waiting import until_site_is_read


@pytest.mark.parametrize("side", ["fabric", pytest.param("database", marks=pytest.mark.slow)])
async def test_a_held_tray_takes_its_new_ports_before_a_side_is_taken(serve, sim, back_up, side):
    api = await (await serve(device_timeout_s=60)).set_up(sim.site)
    ok(await api.allocate("blue", "r01-n01"))
    before, gate = await fabric.fences(sim), await sim.fault("rack00", "gate_after")
    allocating = asyncio.create_task(api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    restore = await back_up()
    await gate.release()
    operation = ok(await allocating)
    new = await sim.swap_tray("r00-n01")
    ok(await api.put("/nodes/r00-n01", json=new))
    after, since = await fabric.fences(sim), await fabric.last_write(sim)
    api = await restore(api)
    await api.until_operation(operation, "rolling_back")
    assert await api.states("r00-n01") == ["held"] * 4  # and they stay so for as long as the site is paused

    ok(await api.put("/nodes/r00-n01", json=new))
    await until_site_is_read(api)
    assert await sim.writes(since=since) == []
    async with api.plane.database.statements() as db:
        await db.run("UPDATE partitions SET unsettled_until = now() WHERE unsettled_until IS NOT NULL")

    async def decided():
        ok(await api.post("/recovery", json={"side": side, "tenants": ["blue"]}))
        ok(await api.post("/resume", json={}))

    await until_passes(decided)
    await api.until_nothing_is_held()
    assert await fabric.fences(sim) == (after if side == "fabric" else before)
    await fabric.assert_true_to_database(api, sim)
