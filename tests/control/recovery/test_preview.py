"""What a recovery says before a side is taken, and what it keeps that the backup lacks."""

import copy

import pytest

from tests.support import fabric
from tests.support.api import eventually, gpus, ok, problem


def nodes(gpus):
    return [each["node"] for each in gpus]


async def test_the_preview_gives_the_effect_on_each_device(api, sim, back_up):
    ok(await api.post("/tenants", json={"name": "red"}))
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    ok(await api.set("gold", "r00-n02"))
    ok(await api.set("red", "r02-n01", "r02-n02", "r02-n03"))
    restore = await back_up()
    new = await sim.swap_tray("r00-n01")
    ok(await api.put("/nodes/r00-n01", json=new))
    ok(await api.patch("/tenants/gold", json={"pkey_policy": "always"}))
    ok(await api.release("red", "r02-n02", "r02-n03"))
    ok(await api.post("/tenants", json={"name": "green"}))
    ok(await api.set("green", "r02-n03"))
    await sim.set_tray("r02-n02", present=False)
    api = await restore(api)

    found = {each["tenant"]: each for each in (await api.read("/recovery"))["tenants"]}
    (swapped,), (gained,), (pulled,) = (found[name]["effects"] for name in ("blue", "gold", "red"))
    assert (swapped["device"], swapped["gains"]) == ("compute", [])
    assert swapped["loses_unknown"] == sorted(guid for ports in new["hcas"] for guid in ports)
    assert "cuts off 4 ports" in swapped["detail"] and "cannot get back 4 ports" in swapped["detail"]
    assert (gained["device"], gained["action"], nodes(gained["loses"])) == ("compute", "delete", ["r00-n02"])
    red = {key: nodes(found["red"][key]) for key in ("only_in_database", "missing", "unwiped")}
    assert red == {"only_in_database": ["r02-n03"], "missing": ["r02-n02"], "unwiped": ["r02-n03"]}
    assert nodes(pulled["gains"]) == ["r02-n03"]

    before = await fabric.fences(sim)
    ok(await api.post("/recovery", json={"side": "database", "tenants": ["gold", "red", "green"]}))
    after = await fabric.fences(sim)
    assert before.keys() - after.keys() == {("compute", "gold"), ("rack02", "green")}
    assert {node for node, _ in after["rack02", "red"]} == {"r02-n01", "r02-n03"}


@pytest.mark.slow
async def test_the_preview_says_that_a_rack_added_since_would_be_cut_off(serve, sim, back_up):
    api = await (await serve()).set_up(sim.site | {"racks": sim.site["racks"][:2]})
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    restore = await back_up()
    await api.set_up(sim.site, tenants=())

    async def grown():
        return (await api.allocate("blue", "r02-n01")).is_success

    await eventually(grown)
    (blue,) = (await (await restore(api)).read("/recovery"))["tenants"]
    assert [(each["device"], len(each["loses_unknown"])) for each in blue["effects"]] == [("compute", 4)]


async def test_a_restore_holds_what_may_be_unwiped_and_keeps_later_cordons_and_pauses(api, sim, back_up):
    site = copy.deepcopy(sim.site) | {"require_wipe": True}
    ok(await api.put("/site", json=site))
    ok(await api.set("blue", "r00-n01"))
    restore = await back_up()
    ok(await api.set("gold", "r00-n02"))
    ok(await api.release("gold", "r00-n02"))
    ok(await api.post("/cordon", json=gpus("r01-n01", "r01-n02:3") | {"racks": ["rack02"], "reason": "leak"}))
    later = ok(await api.post("/pause", json={"device": "rack01", "reason": "firmware"}))
    api = await restore(api)

    kept = await api.read("/maintenance")
    assert len(later["cordons"]) == 3
    assert (kept["cordons"], kept["paused_devices"]) == (later["cordons"], later["paused_devices"])
    found = await api.read("/recovery")
    assert found["tenants"] == [] and "cordons, pauses and windows" in found["unknown"][0]
    site["racks"][0]["nodes"][4] = await sim.swap_tray("r00-n05")
    await api.set_up(site, tenants=())  # A held tray does not keep the site file from being applied again.

    async def resumed():
        return (await api.post("/resume", json={})).is_success

    await eventually(resumed)
    assert await api.states("r00-n01") + await api.states("r00-n02") == ["allocated"] * 4 + ["held"] * 4
    for tenant in ("blue", "gold"):
        problem(await api.allocate(tenant, "r00-n02"), 409, "gpu_unavailable")
    ok(await api.post("/wiped", json=gpus("r00-n02")))
    ok(await api.allocate("blue", "r00-n02"))
