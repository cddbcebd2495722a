"""What one operator did is not silently undone by another, or by an older file."""

import asyncio
import copy
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import fabric
from tests.support.api import eventually, gpus, ok, problem, until_passes

pytestmark = pytest.mark.slow


async def test_a_patch_cannot_slip_in_while_a_change_of_policy_runs(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    etag = {"If-Match": (await api.get("/tenants/blue")).headers["etag"]}
    gate = await sim.fault("compute", "gate_before")
    first = {"pkey_policy": "always", "description": "first"}
    patching = asyncio.create_task(api.patch("/tenants/blue", json=first, headers=etag))
    await gate.wait_held()
    for headers in (etag, {}):
        problem(await api.patch("/tenants/blue", json={"description": "second"}, headers=headers), 409, "tenant_busy")
    await gate.release()
    assert ok(await patching)["description"] == "first"
    problem(await api.patch("/tenants/blue", json={"description": "second"}, headers=etag), 412, "stale")
    assert ("compute", "blue") in await fabric.fences(sim)


async def test_a_pause_waits_for_the_delete_of_a_default_partition(api, sim):
    gate = await sim.fault("rack00", "gate_before")
    await sim.factory_reset("rack00")
    await gate.wait_held()
    pausing = asyncio.create_task(api.post("/pause", json={"device": "rack00", "reason": "firmware"}))

    async def busy():
        return (await api.read("/maintenance"))["busy"] == ["rack00"]

    await eventually(busy, 5)
    assert not pausing.done()
    await gate.release()
    assert ok(await pausing)["busy"] == []
    assert await sim.partitions("rack00") == []


async def test_cordons_and_pauses_follow_their_hardware_through_a_renaming(api, sim):
    ok(await api.post("/cordon", json=gpus("r00-n01", "r00-n03", "r00-n04:2") | {"racks": ["rack01"], "reason": "bad"}))
    ok(await api.post("/pause", json={"device": "rack02", "reason": "firmware"}))
    site = copy.deepcopy(sim.site)
    for node, name in zip(site["racks"][0]["nodes"], ("r00-n02", "r00-n01", "third", "fourth"), strict=False):
        node["name"] = name
    site["racks"][1]["name"], site["racks"][2]["name"] = "east", "west"
    ok(await api.put("/site", json=site))

    found = await api.read("/maintenance")
    assert {(each["rack"], each["node"], each["index"], each["reason"]) for each in found["cordons"]} == {
        ("east", None, None, "bad"),
        ("rack00", "r00-n02", None, "bad"),
        ("rack00", "third", None, "bad"),
        ("rack00", "fourth", 2, "bad"),
    }
    assert [(each["device"], each["reason"]) for each in found["paused_devices"]] == [("west", "firmware")]
    since = await fabric.last_write(sim)
    assert "cordoned (bad)" in problem(await api.allocate("blue", "third"), 409, "gpu_unavailable")["detail"]
    assert await sim.writes(since=since) == []


async def test_a_window_follows_its_hardware_through_a_renaming(api, sim):
    now = datetime.now(UTC)
    period = {"starts_at": now.isoformat(), "ends_at": (now + timedelta(hours=1)).isoformat(), "reason": "firmware"}
    for target in (gpus("r00-n01"), {"racks": ["rack01"]}):
        ok(await api.post("/maintenance/windows", json=target | period))

    async def cordoned():
        return {each["node"] or each["rack"] for each in (await api.read("/maintenance"))["cordons"]}

    async def begun():
        assert await cordoned() == {"r00-n01", "rack01"}

    await until_passes(begun)
    site = copy.deepcopy(sim.site)
    site["racks"][0]["nodes"][0]["name"], site["racks"][1]["name"] = "first", "east"
    ok(await api.put("/site", json=site))
    assert await cordoned() == {"first", "east"}


async def test_a_file_from_before_a_repair_does_not_undo_it(api, sim):
    old, new = await api.read("/nodes/r00-n01"), await sim.swap_tray("r00-n01")
    result = ok(await api.put("/site", json=await sim.current_site()))
    [edit] = result["edits"]
    assert (edit["subject"], edit["field"]) == ("node r00-n01", "hcas")
    assert old["hcas"][0][0] in edit["old"] and new["hcas"][0][0] in edit["new"]

    async def last_weeks(dry_run=False):
        return await api.put("/site", json=sim.site, params={"dry_run": dry_run})

    problem(await last_weeks(dry_run=True), 409, "site_conflict")
    detail = problem(await last_weeks(), 409, "site_conflict")["detail"]
    assert old["hcas"][0][0] in detail and new["hcas"][0][0] in detail

    async def allocated():
        ok(await api.allocate("blue", "r00-n01", "r01-n01"))

    await until_passes(allocated)
    assert new["hcas"][0][0] in (await sim.pkeys())["0x100"]["members"]
    ok(await api.set("blue"))
    await api.until_nothing_is_held()
    await sim.down("compute")
    problem(await last_weeks(), 503, "device_unavailable")
    assert (await api.read("/nodes/r00-n01"))["hcas"] == new["hcas"]


async def test_ports_that_no_ufm_ever_listed_can_be_corrected_while_it_is_down(serve, sim):
    api, mistyped = await serve(), copy.deepcopy(sim.site)
    await sim.down("compute")
    mistyped["racks"][0]["nodes"][0]["hcas"][0] = ["0x1234"]
    ok(await api.put("/site", json=mistyped))
    assert ok(await api.put("/site", json=sim.site))["changes"] == ["change node r00-n01"]
