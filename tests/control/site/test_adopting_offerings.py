"""Adoption and recovery of tenants with groups, services and hosts."""

import pytest

from tests.control.recovery.conftest import back_up as back_up
from tests.control.site.test_adoption import request
from tests.support import fabric
from tests.support.api import ok, problem
from tests.support.offerings import STORAGE, assert_clean, grouped, members, ports_of, with_offerings
from tests.support.waiting import until_site_is_read


async def test_customers_with_two_partitions_in_a_rack_login_nodes_and_storage_are_adopted_without_a_write(serve, sim):
    site, servers = with_offerings(sim.site)
    for rack in ("rack00", "rack01", "rack02"):
        await sim.delete_partition(rack, 32766)
    await sim.create_partition("rack00", "acme train", ["r00-n01", "r00-n02"], id=1)
    await sim.create_partition("rack00", "acme serve", ["r00-n03"], id=2)
    await sim.create_pkey("compute", "0x20", ["r00-n01", "r00-n02", "r00-n03"], name="acme")
    await sim.create_partition("rack01", "bolt", ["r01-n01"], id=1)
    await sim.create_pkey("compute", "0x21", guids=sorted(ports_of(site, "r01-n01", "login1")), name="bolt")
    await sim.create_pkey("compute", STORAGE, guids=servers, membership="full")
    await sim.add_ports("compute", STORAGE, ["r01-n01"], membership="limited")
    api = await (await serve(resync_s=1)).set_up(site, tenants=())
    assert "only in part in the service storage" in (await api.read("/adoption"))["tenants"][1]["obstacles"][0]

    await sim.add_ports("compute", STORAGE, guids=sorted(ports_of(site, "login1")), membership="limited")
    before, found = await sim.state(), (await api.read("/adoption"))["tenants"]
    assert [([p["group"] for p in t["partitions"]], t["hosts"], t["services"], t["obstacles"]) for t in found] == [
        (["acme-train", None, "acme-serve"], [], [], []),
        ([None, None], ["login1"], ["storage"], []),
    ]
    asked = request(found)
    asked["tenants"][0]["name"], asked["tenants"][0]["partitions"][0]["group"] = "acme", "train"
    ok(await api.post("/adoption", json=asked))
    acme, bolt = await api.items("/tenants")
    assert (list(acme["groups"]), acme["pkey_policy"]) == (["acme-serve", "train"], "always")
    assert (bolt["hosts"], bolt["services"], bolt["pkey_policy"]) == (["login1"], ["storage"], None)
    await until_site_is_read(api)
    await assert_clean(api)
    for name, node in (("acme", "r00-n03"), ("bolt", "r01-n01")):
        assert ok(await api.allocate(name, node))["steps"] == []
    assert (await sim.writes(), await sim.state()) == ([], before)

    ok(await api.release("bolt", "r01-n01"))
    assert (await members(sim)).keys() == {*servers, *ports_of(site, "login1")}


@pytest.mark.slow
@pytest.mark.parametrize("side", ["fabric", "database"])
async def test_either_side_can_be_taken_after_a_restore(serve, sim, back_up, side):
    site, servers = with_offerings(sim.site)
    await sim.create_pkey("compute", STORAGE, guids=servers, membership="full")
    api = await (await serve()).set_up(site, tenants=("blue", "gold", "red", "calm"))

    async def records():
        return [[t[key] for key in ("gpus", "hosts", "services")] for t in await api.items("/tenants")]

    for name in ("blue", "red", "calm"):
        ok(await api.patch(f"/tenants/{name}", json={"services": ["storage"]}))
    ok(await api.put("/tenants/blue/gpus", json=grouped(a="r00-n01 r00-n02", b="r00-n03") | {"hosts": ["login1"]}))
    for name, node in (("gold", "r01-n01"), ("red", "r01-n02"), ("calm", "r01-n03")):
        ok(await api.set(name, node))
    restore, then = await back_up(), (await sim.state(), await records())

    later = grouped(a="r00-n01", b="r00-n02", c="r00-n03") | {"hosts": ["login2"]}
    ok(await api.put("/tenants/blue/gpus", json=later))
    ok(await api.patch("/tenants/gold", json={"services": ["storage"]}))
    ok(await api.patch("/tenants/red", json={"services": []}))
    now, since = (await sim.state(), await records()), await fabric.last_write(sim)
    api = await restore(api)

    differing = [each["tenant"] for each in (await api.read("/recovery"))["tenants"]]
    assert differing == ["blue", "gold", "red"]
    problem(await api.post("/resume", json={}), 409, "undecided")
    ok(await api.post("/recovery", json={"side": side, "tenants": differing}))
    ok(await api.post("/resume", json={}))
    state, recorded = now if side == "fabric" else then
    await fabric.until_state_is(sim, state)
    assert await records() == recorded
    await until_site_is_read(api)
    await assert_clean(api)
    if side == "fabric":
        assert list((await api.read("/tenants/blue"))["groups"]) == ["a", "b", "p3"]
        assert await sim.writes(since=since) == []
