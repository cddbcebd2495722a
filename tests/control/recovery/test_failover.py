"""A real standby is promoted under running servers. It is caught up, or it lacks commits."""

import asyncio

import pytest

from fabricmgr import server
from tests.support import fabric
from tests.support.api import eventually, ok, problem, until_passes
from tests.support.standby import Replicated

slow = pytest.mark.slow


@pytest.fixture
def cluster():
    with Replicated() as cluster:
        yield cluster


@pytest.fixture
async def api(cluster, serve, sim):
    await server.prepare(cluster.url(), migrate=True)
    api = await (await serve(url=cluster.url(), lease_ttl_s=6, device_timeout_s=30)).set_up(sim.site)
    ok(await api.set("blue", "r00-n01", "r00-n02", "r01-n01"))
    ok(await api.set("gold", "r00-n03"))
    await cluster.add_standby()
    return api


async def until_maintenance(api, **wanted):
    async def reached():
        found = await api.read("/maintenance")
        assert {key: found[key] for key in wanted} == wanted

    await until_passes(reached)


async def test_a_standby_that_lacks_commits_holds_the_site_until_a_side_is_taken(api, sim, cluster):
    await cluster.fall_behind()
    ok(await api.release("blue", "r00-n02"))
    ok(await api.allocate("gold", "r00-n02"))
    lost, last_event = await fabric.holdings(api), (await api.items("/events/history"))[0]["id"]
    since = await fabric.last_write(sim)
    await cluster.fail_over()

    async def refused():  # from the first answer on
        reply = await api.allocate("blue", "r01-n02")
        return reply.status_code != 503 and reply

    problem(await eventually(refused), 409, "paused")
    needed = await api.until_event("recovery.needed")
    assert needed["data"] == {"tenants": ["blue", "gold"]} and needed["id"] > last_event
    assert (await api.read("/audit"))["verdict"] != "isolated"
    assert "verified" not in {each["status"] for each in (await api.devices()).values()}
    assert "fabricmgr_recovery_pending 1.0" in (await api.get(f"{api.url}/metrics")).text
    assert (await api.read("/recovery"))["recovery"] == "failover"
    problem(await api.post("/resume", json={}), 409, "undecided")

    ok(await api.post("/recovery", json={"side": "fabric", "tenants": ["blue", "gold"]}))
    assert ok(await api.post("/resume", json={}))["uncompared"] == []
    assert (await fabric.holdings(api), await sim.writes(since=since)) == (lost, [])
    assert (await api.devices())["rack02"]["status"] == "verified"
    ok(await api.allocate("blue", "r01-n02"))
    await fabric.assert_true_to_database(api, sim)


@slow
async def test_a_swap_that_the_standby_lacks_can_be_recorded_before_a_side_is_taken(api, sim, cluster):
    await cluster.fall_behind()
    new = await sim.swap_tray("r00-n01")
    ok(await api.put("/nodes/r00-n01", json=new))
    ok(await api.allocate("gold", "r00-n04"))
    before, since = await fabric.fences(sim), await fabric.last_write(sim)
    await cluster.fail_over()
    await until_maintenance(api, recovery="failover")

    ok(await api.put("/nodes/r00-n01", json=new))
    names = [each["tenant"] for each in (await api.read("/recovery"))["tenants"]]
    ok(await api.post("/recovery", json={"side": "fabric", "tenants": names}))
    ok(await api.post("/resume", json={}))
    await fabric.until_true_to_database(api, sim)
    assert (await fabric.fences(sim), await sim.writes(since=since)) == (before, [])


@slow
async def test_a_standby_that_is_caught_up_goes_on_alone_with_a_write_under_way(api, sim, cluster):
    gate = await sim.fault("rack01", "gate_after")
    growing = asyncio.create_task(api.allocate("blue", "r01-n02"))
    await gate.wait_held()
    await cluster.fail_over()
    await api.until_event("recovery.compared")
    await gate.release()
    await growing
    await until_maintenance(api, paused=None, uncompared=[])
    ok(await api.allocate("gold", "r02-n01"))
    await fabric.until_true_to_database(api, sim)
    assert len(await api.items("/events/history", type="recovery.failover")) == 1
    assert await api.items("/events/history", type="recovery.needed") == []


@slow
async def test_the_comparison_waits_for_a_write_whose_record_was_lost(api, sim, cluster):
    await cluster.fall_behind()
    gate = await sim.fault("rack00", "gate_before")
    growing = asyncio.create_task(api.allocate("gold", "r00-n04"))
    await gate.wait_held()
    await cluster.fail_over()
    await api.until_event("recovery.failover")
    await asyncio.sleep(3 * api.plane.settings.tick_s)  # A comparison that did not wait would find nothing by now.
    assert len((await api.read("/maintenance"))["uncompared"]) == 4
    await gate.release()
    assert ok(await growing, 202)["state"] != "succeeded"
    assert (await api.until_event("recovery.needed"))["data"] == {"tenants": ["gold"]}


@slow
async def test_a_rack_that_is_down_waits_alone_and_its_trays_enter_no_pkey(api, sim, cluster):
    await cluster.fall_behind()
    ok(await api.release("gold", "r00-n03"))
    ok(await api.post("/tenants", json={"name": "green"}))
    ok(await api.set("green", "r00-n03"))
    await sim.down("rack00")
    await cluster.fail_over()
    await until_maintenance(api, paused=None, uncompared=["rack00"])

    ok(await api.allocate("blue", "r01-n02"))
    assert "r00-n03" in problem(await api.allocate("gold", "r02-n01"), 409, "gpu_unavailable")["detail"]
    await sim.up("rack00")
    assert (await api.until_event("recovery.needed"))["data"] == {"tenants": ["gold", "green"]}
