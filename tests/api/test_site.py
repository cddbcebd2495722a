"""Applying the site document."""

import copy

from tests.support import fabric
from tests.support.api import ok, problem
from tests.support.waiting import until_site_is_read


async def test_a_dry_run_warns_of_the_default_partition_and_changes_nothing(serve, sim):
    api = await serve()
    preview = ok(await api.put("/site?dry_run=true", json=sim.site))
    assert preview["changes"] == ["add subnet compute", *(f"add rack rack0{n} with 18 nodes" for n in range(3))]
    assert "factory default partition" in preview["warnings"][0]
    assert await api.items("/racks") == await sim.writes() == []


async def test_a_site_applies_while_its_devices_are_down(serve, sim):
    await sim.down()
    api = await serve()
    ok(await api.put("/site", json=sim.site))
    ok(await api.post("/tenants", json={"name": "blue"}))
    problem(await api.allocate("blue", "r00-n01"), 503, "device_unavailable")
    await sim.up()
    await api.ready()
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))


async def test_what_a_tenant_has_cannot_be_changed(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    etag = (await api.get("/site")).headers["ETag"]
    for edit in (
        lambda site: site["racks"].pop(0),
        lambda site: site["racks"][0]["nodes"].pop(0),
        lambda site: site["racks"][0]["nodes"][0]["hcas"][0].append("0x0000000000000001"),
        lambda site: site["racks"][0]["nodes"][0].update(tray=99),
        lambda site: site["racks"][0].update(mode="observe"),
        lambda site: site["subnets"].pop(),
        lambda site: site["subnets"][0].update(url="http://127.0.0.1:1"),
        lambda site: site["subnets"][0].update(shared_pkeys=["0x100"]),
        lambda site: site["subnets"][0].update(pkey_range=["0x200", "0x300"]),
    ):
        edit(site := copy.deepcopy(sim.site))
        assert "blue" in problem(await api.put("/site", json=site), 409, "site_conflict")["detail"]
    ok(await api.put("/site", json=sim.site | {"share_nodes": False}, headers={"If-Match": etag}))
    problem(await api.put("/site", json=sim.site, headers={"If-Match": etag}), 412, "stale")


async def test_free_nodes_can_be_renamed_swapped_and_removed(api, sim):
    ok(await api.set("blue", "r00-n18"))
    site = copy.deepcopy(sim.site)
    first, second, third, *_ = site["racks"][0]["nodes"]
    first["name"], second["name"], third["name"] = second["name"], first["name"], "renamed"
    del site["racks"][2]
    assert set(ok(await api.put("/site", json=site))["changes"]) == {
        "remove rack rack02",
        "remove node r00-n03",
        "change node r00-n01",
        "change node r00-n02",
        "add node renamed to rack00",
    }
    await until_site_is_read(api)
    ok(await api.set("gold", "r00-n02:0", "renamed:0", "r01-n01:0"))
    on_the_devices = {("r00-n01", 0), ("r00-n03", 0), ("r01-n01", 0)}
    assert (await fabric.fences(sim))["compute", "gold"] == on_the_devices
    assert (await fabric.fences(sim))["rack00", "gold"] == on_the_devices - {("r01-n01", 0)}
    assert len(await api.items("/gpus", limit=50)) == 144


async def test_spanning_racks_needs_a_subnet_and_ports_that_ufm_knows(serve, sim):
    site = copy.deepcopy(sim.site)
    del site["racks"][0]["nodes"][0]["hcas"]
    site["racks"][0]["nodes"][1]["hcas"][0] = ["0x0000000000000bad"]
    api = await (await serve()).set_up(site | {"subnets": []})
    ok(await api.allocate("blue", "r00-n01"))
    problem(await api.allocate("blue", "r01-n01"), 409, "no_subnet")
    await api.set_up(site, tenants=[])
    await until_site_is_read(api)
    assert "r00-n01:0" in problem(await api.allocate("blue", "r01-n01"), 409, "no_ports")["detail"]
    assert "0bad" in problem(await api.allocate("gold", "r00-n02", "r01-n01"), 409, "no_ports")["detail"]


async def test_the_sites_pkey_policy_reaches_tenants_that_already_have_gpus(api, sim):
    ok(await api.set("blue", "r00-n01"))
    ok(await api.patch("/tenants/gold", json={"pkey_policy": "spanning"}))
    ok(await api.set("gold", "r00-n02"))
    ok(await api.put("/site", json=sim.site | {"pkey_policy": "always"}))
    await fabric.until_true_to_database(api, sim, always={"blue"})
    await api.until_event("repair.done")
    ok(await api.put("/site", json=sim.site))
    await fabric.until_true_to_database(api, sim)
    assert await api.items("/events/history", type="breach") == []
