"""Allocation by name, placement and every count agree on which GPUs can be given."""

import pytest

from fabricmgr.control.evidence import overview
from tests.support import fabric
from tests.support.api import eventually, gpus, ok, problem


async def close_rack01(api, sim, obstacle):
    if obstacle == "rack_down":
        await sim.down("rack01")
        await api.until_state("rack01", "unavailable")
    elif obstacle == "paused":
        ok(await api.post("/pause", json={"device": "rack01", "reason": "firmware"}))
    elif obstacle == "cordoned":
        ok(await api.post("/cordon", json={"racks": ["rack01"], "reason": "leak"}))
    else:
        racks = [rack | {"mode": "observe"} if rack["name"] == "rack01" else rack for rack in sim.site["racks"]]
        ok(await api.put("/site", json=sim.site | {"racks": racks}))
        await api.ready()


@pytest.mark.parametrize("obstacle", ["rack_down", "paused", "cordoned", "view_only"])
async def test_a_rack_that_cannot_be_sold_is_free_nowhere(api, sim, obstacle):
    await close_rack01(api, sim, obstacle)
    assert [rack["gpus_free"] for rack in await api.items("/racks")] == [72, 0, 72]
    assert (await api.read("/capacity"))["gpus_free"] == len(await api.items("/gpus", state="free")) == 144
    listed = await api.items("/gpus", rack="rack01")
    assert {(gpu["state"], gpu["obstacle"]) for gpu in listed} == {("unavailable", obstacle)}
    assert await overview.rack_names(api.plane.database, with_room=True) == ["rack00", "rack02"]
    assert (await overview.fleet(api.plane.replica)).states["free"] == 144
    assert not (await api.allocate("blue", "r01-n01")).is_success


async def test_gpus_that_await_a_wipe_count_against_the_limit(serve, sim):
    api = await (await serve()).set_up(sim.site | {"require_wipe": True})
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 8}))
    ok(await api.allocate("blue", "r00-n01", "r00-n02"))
    problem(await api.set("blue", "r00-n01", "r00-n03"), 409, "quota_exceeded")
    ok(await api.release("blue", "r00-n01"))
    refusal = problem(await api.post("/tenants/blue/allocate", json={"count": 4}), 409, "quota_exceeded")
    assert "4 more that await a wipe" in refusal["detail"]
    problem(await api.allocate("blue", "r00-n03"), 409, "quota_exceeded")

    ok(await api.allocate("blue", "r00-n01"))  # Its own GPUs do not count twice.
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n01"}))  # Nor does its limit stop a repair.
    ok(await api.release("blue", "r00-n02"))
    ok(await api.post("/wiped", json=gpus("r00-n01", "r00-n02")))
    ok(await api.post("/tenants/blue/allocate", json={"count": 4}))


async def until_health(api, health):
    async def reached():
        return (await api.read("/racks/rack00"))["health"] == health

    await eventually(reached)


@pytest.mark.parametrize("health", ["unhealthy", "unhealthy_db_corrupted"])
async def test_an_unhealthy_controller_is_told_of_avoided_and_not_believed(api, sim, health):
    await sim.configure("rack00", controller_health=health)
    assert (await api.until_event("device.health"))["data"] == {"now": health}
    assert 'fabricmgr_controller_healthy{device="rack00"} 0.0' in (await api.get(f"{api.url}/metrics")).text
    ok(await api.post("/tenants/blue/allocate", json={"count": 8}))
    assert list(await fabric.fences(sim)) == [("rack01", "blue")]

    await sim.set_gpu_health("r00-n02", 0, "no_nvlink")
    await sim.create_partition("rack00", "phantom", ["r00-n03"], id=99)
    assert "reports itself unhealthy" in ok(await api.allocate("gold", "r00-n01"))["warnings"][0]
    await api.until_event("drift.controller_unhealthy", tenant="gold")
    assert (await api.read("/audit", tenant="gold"))["verdict"] == "unverified"
    assert await api.states("r00-n02") + await api.states("r00-n03") == ["free"] * 8

    await sim.configure("rack00", controller_health="healthy")

    async def believed_again():
        return [(await api.states(node))[0] for node in ("r00-n02", "r00-n03")] == ["unavailable", "external"]

    await eventually(believed_again)
    assert (await api.read("/audit", tenant="gold"))["verdict"] == "isolated"


async def test_the_identity_that_an_unhealthy_controller_gives_is_not_kept(serve, sim):
    await sim.configure("rack00", controller_health="unhealthy_db_corrupted")
    api = await serve()
    ok(await api.put("/site", json=sim.site))
    rack = await api.until_state("rack00", "unavailable")
    assert (rack["domain_uuid"], rack["identity_changed"]) == (None, False) and "unhealthy" in rack["error"]

    true_identity = await sim.set_domain_uuid("rack00")
    await sim.configure("rack00", controller_health="healthy")
    assert (await api.until_state("rack00", "ready"))["domain_uuid"] == true_identity
