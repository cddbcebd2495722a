"""Allocating and releasing when nothing goes wrong, judged from the devices' side."""

import asyncio

from tests.support import fabric
from tests.support.api import eventually, ok, problem


def tray(node):
    return {(node, index) for index in range(4)}


async def test_managing_a_rack_removes_its_default_partition_and_frees_its_gpus(api, sim):
    assert await sim.partitions("rack00") == []
    rack = await api.read("/racks/rack00")
    assert (rack["mode"], rack["gpus_total"], rack["gpus_free"], len(rack["nodes"])) == ("manage", 72, 72, 18)
    gpu = (await api.items("/gpus", node="r00-n01"))[2]
    assert (gpu["index"], gpu["healthy"], gpu["tenant"], gpu["state"]) == (2, True, None, "free")
    assert gpu["hcas"] == sim.site["racks"][0]["nodes"][0]["hcas"][2]
    assert gpu["uid"] == (await sim.hardware("r00-n01"))["gpus"][2]["uid"]


async def test_the_pkey_comes_with_the_second_rack_and_goes_with_it(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    assert await fabric.fences(sim) == {("rack00", "blue"): tray("r00-n01")}
    assert await sim.writes("compute") == []

    grown = ok(await api.allocate("blue", "r01-n01:0,2"))
    assert (grown["state"], grown["added"]) == ("succeeded", [{"node": "r01-n01", "indices": [0, 2]}])
    assert [(step["device"], step["effect"], step["state"]) for step in grown["steps"]] == [
        ("compute", "create", "done"),
        ("rack01", "create", "done"),
    ]
    await fabric.assert_true_to_database(api, sim)
    blue = await api.read("/tenants/blue")
    assert (blue["racks"], blue["pkey"], list(await sim.pkeys())) == (["rack00", "rack01"], "0x100", ["0x100"])

    ok(await api.release("blue", "r01-n01"))
    assert await fabric.fences(sim) == {("rack00", "blue"): tray("r00-n01")}
    assert (await api.read("/tenants/blue"))["pkey"] is None
    assert await api.states("r01-n01") == ["free"] * 4

    ok(await api.set("gold", "r01-n02", "r02-n02"))
    ok(await api.allocate("blue", "r02-n01"))
    assert [tenant["pkey"] for tenant in await api.items("/tenants")] == ["0x100", "0x101"]
    assert (await api.read("/audit"))["verdict"] == "isolated"


async def test_asking_for_what_is_already_so_writes_nothing(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    since = await fabric.last_write(sim)
    for reply in (await api.allocate("blue", "r00-n01"), await api.release("blue", "r02-n05")):
        assert [ok(reply)[key] for key in ("state", "added", "removed", "steps")] == ["succeeded", [], [], []]
    assert await sim.writes(since=since) == []


async def test_a_dry_run_plans_and_changes_nothing(api, sim):
    since = await fabric.last_write(sim)
    plan = ok(await api.allocate("blue", "r00-n01", "r01-n01:1", params={"dry_run": True}))
    assert (plan["state"], len(plan["steps"])) == ("planned", 3)
    assert any("Split trays (r01-n01)" in warning for warning in plan["warnings"])
    assert await sim.writes(since=since) == await api.items("/operations") == []
    assert await api.states("r00-n01") == ["free"] * 4
    done = ok(await api.allocate("blue", "r00-n01", "r01-n01:1"))
    assert [step["partition"] for step in done["steps"]] == [step["partition"] for step in plan["steps"]]


async def test_an_idempotency_key_repeats_the_answer_and_not_the_work(api, sim):
    key = {"Idempotency-Key": "k1"}
    problem(await api.allocate("blue", "nowhere", headers=key), 400, "unknown_node")
    gate = await sim.fault("rack00", "gate_before")
    accepted = await api.allocate("blue", "r00-n01", headers=key | {"Prefer": "respond-async"})
    operation = ok(accepted, 202)
    assert accepted.headers["Location"] == f"/api/v1/operations/{operation['id']}"
    await gate.wait_held()
    assert ok(await api.allocate("blue", "r00-n01", headers=key), 202)["id"] == operation["id"]
    problem(await api.allocate("blue", "r00-n02"), 409, "tenant_busy")

    async def step_shows():
        return (await api.read(f"/operations/{operation['id']}"))["steps"][0]["state"] == "running"

    await eventually(step_shows)
    await gate.release()
    await api.until_operation(operation, "succeeded")
    ok(await api.release("blue", "r00-n01"))
    assert ok(await api.allocate("blue", "r00-n01", headers=key), 200)["id"] == operation["id"]
    assert await fabric.fences(sim) == {}
    problem(await api.allocate("gold", "r00-n01", headers=key), 409, "idempotency_conflict")
    other_caller = key | await api.headers_for("operator")
    assert ok(await api.allocate("gold", "r00-n01", headers=other_caller))["id"] != operation["id"]


async def test_an_idempotency_key_is_forgotten_after_a_day(api):
    key = {"Idempotency-Key": "k1"}
    first = ok(await api.allocate("blue", "r00-n01", headers=key))
    async with api.plane.database.transaction() as tx:
        await tx.run("UPDATE operations SET created_at = created_at - interval '25 hours'")
    assert ok(await api.allocate("blue", "r00-n02", headers=key))["id"] != first["id"]


async def test_an_operation_carries_on_when_its_caller_hangs_up(api, sim):
    gate = await sim.fault("rack00", "gate_before")
    request = asyncio.create_task(api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    request.cancel()
    await asyncio.wait([request])
    await gate.release()
    await api.until_operation((await api.items("/operations"))[0], "succeeded")
    await fabric.assert_true_to_database(api, sim)


async def test_a_stale_etag_is_refused(api):
    etag = (await api.get("/tenants/blue")).headers["ETag"]
    ok(await api.allocate("blue", "r00-n01", headers={"If-Match": etag}))
    problem(await api.set("blue", headers={"If-Match": etag}), 412, "stale")
    problem(await api.patch("/tenants/blue", json={"description": "x"}, headers={"If-Match": etag}), 412, "stale")
    assert await api.states("r00-n01") == ["allocated"] * 4


async def test_deleting_a_tenant(api, sim):
    blue = await api.read("/tenants/blue")
    token = await api.headers_for("tenant", "blue")
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    problem(await api.delete("/tenants/blue"), 409, "tenant_not_empty")
    assert ok(await api.delete("/tenants/blue?force=true&dry_run=true"), 200)["state"] == "planned"
    ok(await api.delete("/tenants/blue?force=true"), 204)
    assert await fabric.fences(sim) == {}
    problem(await api.get("/tenants/blue"), 404, "not_found")
    problem(await api.get("/tenants", headers=token), 401, "unauthenticated")
    assert ok(await api.post("/tenants", json={"name": "BLUE"}))["id"] != blue["id"]
    problem(await api.post("/tenants", json={"name": "blue"}), 409, "tenant_exists")
    assert [each["kind"] for each in await api.items("/operations", tenant="blue")] == ["delete", "allocate"]
    ok(await api.delete("/tenants/gold"), 204)


async def test_a_tenants_pkey_policy_makes_and_removes_its_pkey(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    blue = ok(await api.patch("/tenants/blue", json={"pkey_policy": "always", "labels": {"team": "a"}}))
    assert (blue["pkey"], blue["labels"]) == ("0x100", {"team": "a"})
    await fabric.assert_true_to_database(api, sim, always={"blue"})
    refusal = await sim.fault("compute", "refuse")
    problem(await api.patch("/tenants/blue", json={"pkey_policy": None}), 502, "device_failed")
    assert (await refusal.fired(), (await api.read("/tenants/blue"))["pkey_policy"]) == (1, "always")
    assert ok(await api.patch("/tenants/blue", json={"pkey_policy": None}))["labels"] == {"team": "a"}
    assert await sim.pkeys() == {}


async def test_multicast_groups_are_shared_by_size(api, sim):
    ok(await api.allocate("blue", *(f"r00-n{n:02}" for n in range(1, 10))))
    ok(await api.allocate("gold", "r00-n10:0"))
    assert [each["multicast_limit"] for each in await sim.partitions("rack00")] == [512, 12]


async def test_partition_numbers_are_not_reused_while_fresh_ones_remain(api, sim):
    for _ in range(2):
        ok(await api.set("blue", "r00-n01"))
        ok(await api.set("blue"))
    ok(await api.set("blue", "r00-n01"))
    assert [each["id"] for each in await sim.partitions("rack00")] == [3]
    async with api.plane.database.transaction() as tx:
        await tx.run("UPDATE partitions SET number = 32765 WHERE number = 2")
    ok(await api.set("gold", "r00-n02"))
    assert [each["id"] for each in await sim.partitions("rack00")] == [1, 3]


async def test_a_deleted_tenants_pkey_is_reused_last(serve, sim):
    site = sim.site | {"subnets": [sim.site["subnets"][0] | {"pkey_range": ["0x10", "0x12"]}]}
    await sim.create_pkey("compute", "0x11", ["r02-n18"])
    api = await (await serve()).set_up(site, tenants=["a", "b", "c", "d"])
    ok(await api.set("a", "r00-n01", "r01-n01"))
    ok(await api.delete("/tenants/a?force=true"))
    ok(await api.set("b", "r00-n01", "r01-n01"))
    ok(await api.set("c", "r00-n02", "r01-n02"))
    problem(await api.set("d", "r00-n03", "r01-n03"), 409, "no_capacity")
    assert [tenant["pkey"] for tenant in await api.items("/tenants")] == ["0x12", "0x10", None]


async def test_a_whole_large_tenant_leaves_its_pkey_in_several_calls(api, sim):
    nodes = [node["name"] for rack in sim.site["racks"] for node in rack["nodes"]]
    ok(await api.set("blue", *nodes))
    ok(await api.set("blue", "r00-n01:0", "r01-n01:0"))
    assert [len(write["members"]) for write in await sim.writes("compute")] == [216, 200, 14]
    await fabric.assert_true_to_database(api, sim)


async def test_operations_are_listed_newest_first_and_filtered(api):
    first = ok(await api.allocate("blue", "r00-n01"))
    second = ok(await api.allocate("gold", "r00-n02"))

    async def ids(**filters):
        return [each["id"] for each in await api.items("/operations", **filters)]

    assert await ids(limit=1) == [second["id"], first["id"]]
    assert (
        await ids(tenant="blue") == await ids(node="R00-N01") == await ids(until=second["created_at"]) == [first["id"]]
    )
    assert await ids(since=second["created_at"], state="succeeded") == [second["id"]]
    assert await ids(state="rolled_back") == []
    assert await api.read(f"/operations/{first['id']}") == first
