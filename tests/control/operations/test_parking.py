"""Free trays are parked, give way to any tenant, and are parked again by a rollback."""

import asyncio

import pytest

from fabricmgr.store.recovery import backup
from tests.support import fabric
from tests.support.api import gpus, ok, problem, until_passes
from tests.support.parking import parked, set_parking, trays, until_parked
from tests.support.waiting import stop_for_restore, until_site_is_read


@pytest.fixture
async def parking(api, sim):
    await set_parking(api, sim, require_wipe=True)
    await until_parked(api, sim, trays(sim))
    return api


async def partition_of(sim, rack, node):
    return next(each for each in await sim.partitions(rack) if [node, 0] in each["gpus"])


async def test_a_tray_is_parked_exactly_while_no_tenant_has_any_of_it(parking, sim):
    api, first = parking, await partition_of(sim, "rack00", "r00-n01")
    assert {gpu["state"] for gpu in await api.items("/gpus")} == {"free"}
    assert (await api.read("/adoption"))["tenants"] == []
    claim = {"tenants": [{"name": "new", "partitions": [{"device": "rack00", "id": first["id"]}]}]}
    problem(await api.post("/adoption", json=claim), 409, "not_adoptable")

    operation = ok(await api.allocate("blue", "r00-n01", "r01-n01:0,1"))
    assert [step["parked"] for step in operation["steps"]] == ["r00-n01", "r01-n01", None, None, None]
    told = ok(await api.get(f"/operations/{operation['id']}", headers=await api.headers_for("tenant", "blue")))
    assert len(told["steps"]) == 3
    ok(await api.post("/tenants/gold/allocate", json={"racks": 1}))
    assert (await sim.partitions("rack02"))[0]["multicast_limit"] == 1024
    left = {node for node in trays(sim, but={"r00-n01", "r01-n01"}) if not node.startswith("r02")}
    assert await parked(sim) == left
    await fabric.assert_true_to_database(api, sim)

    ok(await api.release("blue", "r00-n01", "r01-n01:0"))
    await until_parked(api, sim, left | {"r00-n01"})
    assert await api.states("r00-n01") == ["held"] * 4  # It has NVLink for the wipe that it awaits.
    assert await partition_of(sim, "rack00", "r00-n01") == first
    audit = await api.read("/audit")
    assert (audit["verdict"], audit["findings"], await api.items("/events/history", type="drift")) == (
        "isolated",
        [],
        [],
    )

    await set_parking(api, sim, on=False)
    ok(await api.allocate("blue", "r00-n18"))
    await until_parked(api, sim, set())
    await fabric.assert_true_to_database(api, sim)


@pytest.mark.slow
async def test_a_failure_of_any_write_parks_the_trays_again(parking, sim):
    api = parking
    ok(await api.set("blue", "r00-n01"))
    before, wanted = await sim.state(), ("r00-n01", "r00-n02", "r01-n01:0,1")
    for kind in ("refuse", "fail", "apply_then_fail", "partial"):
        for index in range(5):
            fault = await sim.fault(None, kind, skip=index)
            operation = problem(await api.set("blue", *wanted), 502, "device_failed")["operation"]
            assert (await fault.fired(), operation["state"]) == (1, "rolled_back"), (kind, index)
            assert await sim.state() == before, (kind, index)
    since = await fabric.last_write(sim)
    ok(await api.set("blue", *wanted))
    assert len(await sim.writes(since=since)) == 5  # So each of them was failed above.

    # A rollback that cannot park the tray yet says so, and the reconciler finishes it.
    before = await sim.state()
    fault = await sim.fault("rack02", "refuse", skip=1, count=2)
    operation = ok(await api.allocate("gold", "r02-n01"), 502)["operation"]
    assert (await fault.fired(), operation["state"], operation["waiting_for"]) == (2, "rolling_back", ["rack02"])
    await api.until_operation(operation, "rolled_back")
    assert await sim.state() == before


@pytest.mark.slow
async def test_parking_gives_way_on_a_rack_with_few_partitions_or_a_slow_controller(serve, sim):
    await sim.configure("rack00", max_partitions=3)
    await sim.latency("rack01", write_s=0.3)
    api = await (await serve()).set_up(sim.site, tenants=("blue", "gold", "teal", "rose"))
    await set_parking(api, sim)
    await api.until_event("parking.parked", device="rack01")
    whole = [f"r01-n{tray:02}" for tray in range(1, 19)]
    ok(await api.allocate("rose", *whole))  # The rest of that rack is still being parked.

    elsewhere = {node for node in trays(sim) if node.startswith("r02")}
    await until_parked(api, sim, elsewhere | {"r00-n01", "r00-n02", "r00-n03"})
    for reply in await asyncio.gather(*map(api.allocate, ("blue", "gold", "teal"), ("r00-n10", "r00-n11", "r00-n12"))):
        ok(reply)
    assert await parked(sim) == elsewhere
    problem(await api.allocate("rose", "r00-n13"), 409, "no_capacity")
    ok(await api.release("blue", "r00-n10"))
    await until_parked(api, sim, elsewhere | {"r00-n01"})
    await fabric.assert_true_to_database(api, sim)


@pytest.mark.slow
async def test_drift_is_repaired_and_other_peoples_partitions_are_left(parking, sim):
    api = parking
    ok(await api.allocate("blue", "r00-n01"))
    before = await sim.state()
    ok(await api.post("/pause", json={"device": "rack00", "reason": "to look"}))
    blues, second, third = [await partition_of(sim, "rack00", f"r00-n0{tray}") for tray in (1, 2, 3)]
    await sim.remove_gpus("rack00", blues["id"], [("r00-n01", 0)])
    await sim.add_gpus("rack00", second["id"], [("r00-n01", 0)])
    await sim.delete_partition("rack00", third["id"])
    audit = await api.read("/audit", tenant="blue")
    assert (audit["verdict"], audit["findings"][0]["code"]) == ("breached", "extra_member")

    async def shown():
        statuses = {each["node"]: each["status"] for each in (await api.read("/racks/rack00"))["parked"]}
        assert [statuses[f"r00-n0{tray}"] for tray in (2, 3, 4)] == ["breached", "drifted", "verified"]

    await until_passes(shown)
    ok(await api.post("/resume", json={"device": "rack00"}))
    await fabric.until_state_is(sim, before)
    await sim.factory_reset("rack00")
    await fabric.until_state_is(sim, before)

    ok(await api.post("/pause", json={"device": "rack00", "reason": "to make room"}))
    await sim.delete_partition("rack00", third["id"])
    await sim.create_partition("rack00", "theirs", ["r00-n03"], id=third["id"])
    adoption = {"tenants": [{"name": "theirs", "partitions": [{"device": "rack00", "id": third["id"]}]}]}
    ok(await api.post("/adoption", json=adoption))
    ok(await api.post("/resume", json={"device": "rack00"}))
    await until_parked(api, sim, trays(sim, but={"r00-n01", "r00-n03"}))
    assert (await api.read("/audit"))["findings"] == []


@pytest.mark.slow
async def test_a_tray_that_may_be_pulled_is_not_parked_by_uid(api, sim):
    racks = [rack | {"members_by": "uid"} if rack["name"] == "rack00" else rack for rack in sim.site["racks"]]
    await set_parking(api, sim, racks=racks)
    await until_site_is_read(api)
    await until_parked(api, sim, trays(sim))
    ok(await api.post("/cordon", json=gpus("r00-n01", "r01-n01") | {"reason": "to be pulled"}))
    await until_parked(api, sim, trays(sim, but={"r00-n01"}))
    for node in ("r00-n01", "r01-n01"):
        ok(await api.put(f"/nodes/{node}", json=await sim.swap_tray(node)))
    ok(await api.post("/uncordon", json=gpus("r00-n01", "r01-n01")))
    await until_parked(api, sim, trays(sim))


@pytest.mark.slow
@pytest.mark.parametrize("side", ["fabric", "database", "force"])
async def test_a_restore_meets_trays_that_were_parked_and_sold_since(api, serve, sim, database_url, tmp_path, side):
    ok(await api.allocate("blue", "r00-n01", "r00-n02"))
    await set_parking(api, sim)
    await until_parked(api, sim, trays(sim, but={"r00-n01", "r00-n02"}))
    await backup.backup(database_url, tmp_path / "backup")
    ok(await api.set("blue", "r00-n01", "r00-n03"))
    await until_parked(api, sim, trays(sim, but={"r00-n01", "r00-n03"}))
    await stop_for_restore(api, database_url)
    await backup.restore(database_url, tmp_path / "backup", "tests", replace=True)

    api = await serve()
    await api.ready()
    found = await api.read("/recovery")
    assert ([each["tenant"] for each in found["tenants"]], found["foreign"]) == (["blue"], [])
    if side != "force":
        ok(await api.post("/recovery", json={"side": side, "tenants": ["blue"]}))
        await fabric.assert_true_to_database(api, sim)
    ok(await api.post("/resume", json={"force": side == "force"}))
    await until_parked(api, sim, trays(sim, but={"r00-n01", "r00-n03" if side == "fabric" else "r00-n02"}))
    await fabric.until_true_to_database(api, sim)
