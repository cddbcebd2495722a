"""Cordons, pauses, failed trays and wipes, judged from the devices' side."""

import asyncio
from datetime import UTC, datetime

from tests.support import fabric
from tests.support.api import eventually, gpus, ok, problem, until_passes
from tests.support.waiting import until_site_is_read


async def until_health(api, node, health):
    async def reached():
        assert {gpu["health"] for gpu in await api.items("/gpus", node=node)} == {health}

    await until_passes(reached)


async def test_a_cordon_keeps_gpus_from_newcomers_and_leaves_their_owner_alone(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    since = await fabric.last_write(sim)
    body = gpus("r00-n01", "r00-n02:1") | {"racks": ["rack01"], "reason": "ticket 12"}
    found = ok(await api.post("/cordon", json=body))["cordons"]
    assert [(each["rack"], each["node"], each["index"]) for each in found] == [
        ("rack00", "r00-n01", None),
        ("rack00", "r00-n02", 1),
        ("rack01", None, None),
    ]
    assert (await api.states("r00-n01"), await sim.writes(since=since)) == (["allocated"] * 4, [])
    for spec in ("r00-n02", "r01-n05"):
        assert "ticket 12" in problem(await api.allocate("gold", spec), 409, "gpu_unavailable")["detail"]
    ok(await api.allocate("gold", "r00-n02:0"))
    assert (await api.until_event("maintenance.cordoned"))["actor"] == "admin"

    problem(await api.post("/uncordon", json=gpus("r00-n01", "nowhere")), 400, "unknown_node")
    problem(await api.post("/cordon", json=gpus("r00-n03:9") | {"reason": "x"}), 400, "unknown_gpu")
    assert (await api.read("/maintenance"))["cordons"] == found
    assert ok(await api.post("/uncordon", json=gpus("r00-n01", "r00-n02") | {"racks": ["rack01"]}))["cordons"] == []
    ok(await api.allocate("gold", "r00-n02", "r01-n05"))


async def test_a_failed_tray_is_replaced_in_its_rack_and_comes_back_repaired(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r01-n01"))
    ok(await api.allocate("gold", "r00-n03", "r01-n02"))
    await sim.set_tray("r00-n02", present=False)
    await until_health(api, "r00-n02", "missing")

    replaced = ok(await api.post("/tenants/blue/replace", json={"node": "r00-n02"}))
    assert [each["node"] for each in replaced["removed"] + replaced["added"]] == ["r00-n02", "r00-n04"]
    await fabric.assert_true_to_database(api, sim)
    assert (await api.read("/audit"))["verdict"] == "isolated"

    await sim.set_tray("r00-n02", present=True)
    repaired = await sim.swap_tray("r00-n02")
    assert await api.read("/nodes/r00-n02/draft") == repaired | {"chassis": None}
    await api.until_nothing_is_held()
    ok(await api.put("/nodes/r00-n02", json=repaired))
    await until_site_is_read(api)
    await until_health(api, "r00-n02", "healthy")
    assert "cordoned" in problem(await api.allocate("gold", "r00-n02"), 409, "gpu_unavailable")["detail"]
    ok(await api.post("/uncordon", json=gpus("r00-n02")))
    ok(await api.allocate("gold", "r00-n02"))
    hardware = await sim.hardware("r00-n02")
    assert [gpu["uid"] for gpu in await api.items("/gpus", node="r00-n02")] == [g["uid"] for g in hardware["gpus"]]
    await fabric.assert_true_to_database(api, sim)
    assert await sim.violations() == []


async def test_a_replacement_leaves_a_full_rack_or_fails_whole(api, sim):
    ok(await api.allocate("blue", *(f"r00-n{n:02}" for n in range(1, 19))))
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 72}))
    before = await sim.state()
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n01"}, params={"dry_run": True}))
    for body in ({"node": "r00-n01", "spare": "r00-n02"}, {"node": "r01-n01"}):
        problem(await api.post("/tenants/blue/replace", json=body), 409, "gpu_unavailable")
    assert (await api.read("/maintenance"))["cordons"] == []

    fault = await sim.fault("compute", "refuse")
    problem(await api.post("/tenants/blue/replace", json={"node": "r00-n01"}), 502, "device_failed")
    assert (await fault.fired(), await sim.state()) == (1, before)
    assert [(each["node"], each["reason"]) for each in (await api.read("/maintenance"))["cordons"]] == [
        ("r00-n01", "failed")  # It must not say that the tray was replaced.
    ]
    await api.until_nothing_is_held()
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n01"}))
    blue = await api.read("/tenants/blue")
    assert (blue["gpu_count"], blue["racks"], blue["pkey"]) == (72, ["rack00", "rack01"], "0x100")
    await fabric.assert_true_to_database(api, sim)


async def test_new_ports_of_a_shared_tray_enter_each_tenants_pkey(api, sim):
    ok(await api.allocate("blue", "r00-n01:0,1", "r01-n01"))
    ok(await api.allocate("gold", "r00-n01:2", "r01-n02"))
    old = await api.read("/nodes/r00-n01")
    unlisted = old | {"hcas": [["0x1234"], *old["hcas"][1:]]}
    problem(await api.put("/nodes/r00-n01", json=unlisted), 409, "no_ports")
    traded = old | {"hcas": old["hcas"][::-1]}
    problem(await api.put("/nodes/r00-n01", json=traded), 409, "site_conflict")
    problem(await api.put("/nodes/r00-n01", json=old | {"tray": 30}), 409, "site_conflict")

    new = await sim.swap_tray("r00-n01")
    fault = await sim.fault("compute", "refuse")
    problem(await api.put("/nodes/r00-n01", json=new), 502, "device_failed")
    assert (await fault.fired(), await api.read("/nodes/r00-n01")) == (1, old)

    result = ok(await api.put("/nodes/r00-n01", json=new))
    assert [(each["tenant"], each["state"]) for each in result["operations"]] == [
        ("blue", "succeeded"),
        ("gold", "succeeded"),
    ]
    members = {key: set(pkey["members"]) for key, pkey in (await sim.pkeys()).items()}
    ports = [guid for (guid,) in new["hcas"]]
    assert [members[key] & {*ports, *(guid for (guid,) in old["hcas"])} for key in ("0x100", "0x101")] == [
        set(ports[:2]),
        {ports[2]},
    ]
    assert [gpu["hcas"] for gpu in await api.items("/gpus", node="r00-n01")] == new["hcas"]
    assert ok(await api.put("/site", json=await sim.current_site()))["changes"] == []
    await until_site_is_read(api)
    ok(await api.allocate("gold", "r00-n01:3"))
    await fabric.assert_true_to_database(api, sim)


async def test_a_node_is_added_to_the_rack_that_is_named(serve, sim):
    site = await sim.current_site()
    last = site["racks"][0]["nodes"].pop()
    api = await (await serve()).set_up(site)
    problem(await api.put("/nodes/r00-n18", json=last), 404, "not_found")
    problem(await api.put("/nodes/r00-n17", json=last), 400, "invalid_request")
    clash = problem(await api.put("/nodes/r00-n18?rack=rack00", json=last | {"tray": 0}), 400, "invalid_request")
    assert "tray 0 appears twice" in clash["detail"]
    problem(await api.put("/nodes/r00-n18?rack=rack00", json=last, headers={"If-Match": '"0"'}), 412, "stale")
    assert ok(await api.put("/nodes/r00-n18?rack=rack00", json=last))["changes"] == ["add node r00-n18 to rack00"]
    await until_site_is_read(api)
    await until_health(api, "r00-n18", "healthy")
    ok(await api.allocate("blue", "r00-n18", "r01-n01"))


async def test_a_pause_waits_for_writes_under_way_and_holds_repairs_until_resumed(serve, sim):
    api = await (await serve(device_timeout_s=120)).set_up(sim.site)
    gate = await sim.fault("rack00", "gate_before")
    allocating = asyncio.create_task(api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    pausing = asyncio.create_task(api.post("/pause", json={"device": "rack00", "reason": "firmware"}))

    async def busy():
        return (await api.read("/maintenance"))["busy"] == ["rack00"]

    await eventually(busy)
    assert not pausing.done()
    await gate.release()
    assert (ok(await allocating)["state"], ok(await pausing)["busy"]) == ("succeeded", [])

    since = await fabric.last_write(sim)
    assert "firmware" in problem(await api.allocate("gold", "r00-n02"), 409, "paused")["detail"]
    ok(await api.allocate("gold", "r01-n02"))
    await sim.factory_reset("rack00")
    await api.until_event("breach.default_partition")
    assert await sim.writes("rack00", since=since) == []
    ok(await api.post("/resume", json={"device": "rack00"}))
    await fabric.until_true_to_database(api, sim)

    assert ok(await api.post("/pause", json={"reason": "upgrade"}))["paused"] == "upgrade"
    problem(await api.release("gold", "r01-n02"), 409, "paused")
    assert ok(await api.post("/resume", json={}))["paused"] is None
    ok(await api.release("gold", "r01-n02"))


async def test_released_gpus_wait_for_their_wipe(serve, sim):
    api = await (await serve()).set_up(sim.site | {"require_wipe": True})
    ok(await api.allocate("blue", "r00-n01"))
    too_early = datetime.now(UTC).isoformat()
    ok(await api.release("blue", "r00-n01:0,1"))
    assert (await api.read("/maintenance"))["awaiting_wipe"] == [{"node": "r00-n01", "indices": [0, 1]}]
    problem(await api.allocate("gold", "r00-n01:0"), 409, "gpu_unavailable")
    problem(await api.post("/wiped", json=gpus("r00-n01") | {"started_at": too_early}), 412, "stale")
    assert await api.states("r00-n01") == ["held", "held", "allocated", "allocated"]

    new = await sim.swap_tray("r00-n01")  # half in use without a PKey, and half waiting
    assert [each["steps"] for each in ok(await api.put("/nodes/r00-n01", json=new))["operations"]] == [[]]
    assert (await api.read("/nodes/r00-n01"))["hcas"] == new["hcas"]

    await until_site_is_read(api)
    wipe = gpus("r00-n01") | {"started_at": datetime.now(UTC).isoformat()}
    assert ok(await api.post("/wiped", json=wipe))["gpus"] == [{"node": "r00-n01", "indices": [0, 1]}]
    assert ok(await api.post("/wiped", json=wipe))["gpus"] == []
    ok(await api.allocate("gold", "r00-n01:0"))

    ok(await api.delete("/tenants/blue", params={"force": True}))
    assert await api.states("r00-n01") == ["allocated", "free", "held", "held"]
    ok(await api.post("/wiped", json=gpus("r00-n01")))
    assert await api.states("r00-n01") == ["allocated", "free", "free", "free"]


async def test_new_ports_that_are_in_someone_elses_pkey_stay_out_of_a_tenants(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    new = await sim.swap_tray("r00-n01")
    await sim.create_pkey("compute", "0x7000", ["r00-n01"], name="storage", membership="limited")
    await sim.create_pkey("compute", "0x20", [("r00-n01", 2)], name="burn_in")
    since = await fabric.last_write(sim)
    for dry_run in (True, False):
        refusal = problem(await api.put("/nodes/r00-n01", json=new, params={"dry_run": dry_run}), 409, "site_conflict")
        assert f"{new['hcas'][2][0]} is in PKey 0x20" in refusal["detail"]
    assert await sim.writes(since=since) == []

    await sim.delete_pkey("compute", "0x20")
    ok(await api.put("/nodes/r00-n01", json=new))
    assert {guid for (guid,) in new["hcas"]} < (await sim.pkeys())["0x100"]["members"].keys()
