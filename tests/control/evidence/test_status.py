"""Every page, reply and metric gives the same status, and none says more than a reading showed."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import fabric
from tests.support.api import ADMIN_TOKEN, ok, until_passes
from tests.support.waiting import until_site_is_read
from tests.ui.visitor import Visitor


async def said(api):
    """The status of each tenant, each device and the site, once the API and the metrics are seen to agree."""
    found = {each["name"]: each["status"] for each in (*await api.items("/tenants"), *(await api.devices()).values())}
    families = text_string_to_metric_families((await api.get(f"{api.url}/metrics")).text)
    samples = [each for family in families for each in family.samples if each.value]
    measured = {
        each.labels.get("device") or each.labels["tenant"]: each.labels["status"]
        for each in samples
        if each.name in ("fabricmgr_device_status", "fabricmgr_tenant_status")
    }
    assert measured == {name: status for name, status in found.items() if status}
    [site] = [each.labels["verdict"] for each in samples if each.name == "fabricmgr_site_verdict"]
    return found | {"site": site}


async def until_said(api, **wanted):
    async def check():
        assert (await said(api)).items() >= wanted.items()

    await until_passes(check)


async def badges(api, path):
    """The words on a page's badges. The heading's comes first."""
    async with Visitor(api.url) as visitor:
        await visitor.sign_in(ADMIN_TOKEN)
        page = await visitor.get(path)
    return re.findall(r'<span class="badge [^>]*>(?:<svg.*?</svg>)?([^<]+)</span>', page.text, re.DOTALL)


def findings(reply):
    return {(each["code"], each["severity"]) for each in reply["findings"]}


async def test_a_breach_shows_on_each_side_even_for_a_tenant_without_a_pkey(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    ok(await api.allocate("gold", "r02-n01"))
    await until_said(api, blue="verified", gold="verified", compute="verified", site="isolated")
    ok(await api.post("/pause", json={"device": "compute", "reason": "firmware"}))
    await sim.add_ports("compute", "0x100", ["r02-n01"], name=(await sim.pkeys())["0x100"]["name"])
    ports = [rack["nodes"][0]["hcas"][0][0] for rack in sim.site["racks"][::2]]
    assert await sim.can_talk(*ports)
    await until_said(api, blue="breached", gold="breached", compute="breached", rack02="verified", site="breached")
    assert await badges(api, "/tenants") == ["Breached"] * 2
    for tenant in ("blue", "gold"):
        assert (await badges(api, f"/tenants/{tenant}"))[0] == "Breached"
        assert (await api.read(f"/tenants/{tenant}/report"))["verdict"] == "breached"
    ok(await api.post("/resume", json={"device": "compute"}))
    await until_said(api, blue="verified", gold="verified", site="isolated")
    assert not await sim.can_talk(*ports)


async def test_partitions_that_are_gone_and_a_returned_default_partition_are_not_healthy(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    ok(await api.post("/pause", json={"reason": "upgrade"}))
    await sim.factory_reset("rack00")
    await sim.delete_partition("rack01", (await sim.partitions("rack01"))[0]["id"])
    await sim.factory_reset("rack02")
    await until_said(api, blue="breached", rack00="breached", gold="drifted", rack01="drifted", rack02="drifted")

    async def partitions(rack):
        return [(p["tenant"], p["status"], p["health"]) for p in (await api.read(f"/racks/{rack}"))["partitions"]]

    assert await partitions("rack00") == [("blue", "breached", "missing"), (None, "breached", "unknown")]
    assert await partitions("rack01") == [("gold", "drifted", "missing")]
    assert await partitions("rack02") == [(None, "drifted", "unknown")]
    [own] = (await api.read("/tenants/blue"))["partitions"]
    assert (own["status"], own["state"], own["health"]) == ("breached", "drifted", "missing")
    shown = await badges(api, "/racks/rack00")
    assert [shown[0], *shown[-2:]] == ["Breached"] * 3
    assert (await badges(api, "/racks/rack01"))[-1] == "Missing"


async def test_a_stale_reading_vouches_for_nothing(serve, sim):
    watcher = await (await serve()).set_up(sim.site)
    ok(await watcher.allocate("blue", "r00-n01", "r01-n01"))
    await watcher.stop()
    api = await serve(reconcile=False)
    await sim.factory_reset("rack00")  # Nobody is there to see it.
    async with api.plane.database.statements() as db:
        await db.run("UPDATE devices SET observed_at = observed_at - interval '1 hour'")
    assert set((await said(api)).items()) == {("gold", None)} | {
        (name, "unverified") for name in ("blue", "rack00", "rack01", "rack02", "compute", "site")
    }
    rack = await api.read("/racks/rack00")
    parts = rack, *rack["partitions"], *rack["nodes"], *await api.items("/gpus", rack="rack00")
    assert {each["health"] for each in parts} == {"unknown"}
    assert set(await badges(api, "/racks/rack00")) == {"Unverified", "Unknown"}
    assert set(await badges(api, "/tenants/blue")) & {"Verified", "Unverified"} == {"Unverified"}


@pytest.mark.parametrize("nodes", [("r00-n01", "r01-n01"), ("r00-n01",)], ids=["with a PKey", "without"])
async def test_a_swapped_tray_is_unverified_until_its_ports_are_given(api, sim, nodes):
    ok(await api.allocate("blue", *nodes))
    ok(await api.allocate("gold", "r00-n02", "r01-n02"))
    new = await sim.swap_tray("r00-n01")
    await sim.create_pkey("compute", "0x20", ["r00-n01", "r02-n09"], name="burn_in")

    report = await api.read("/tenants/blue/report")
    assert (report["verdict"], findings(report)) == ("unverified", {("port_unknown", "unverified")})
    absent = [each for device in report["devices"] for each in device["members"] if not each["on_fabric"]]
    assert [(each["gpu"], each["present"]) for each in absent] == [(f"r00-n01:{index}", False) for index in range(4)]
    [finding] = (await api.read("/audit"))["findings"]
    assert finding["tenants"] == ["blue"] and "`fabricmgr node set r00-n01 --from-ufm`" in finding["detail"]
    await until_said(api, blue="unverified", gold="verified", compute="unverified", site="unverified")

    await sim.delete_pkey("compute", "0x20")
    ok(await api.put("/nodes/r00-n01", json=new))
    await until_site_is_read(api)
    await until_said(api, blue="verified", site="isolated")
    assert (await api.read("/tenants/blue/report"))["verdict"] == "isolated"
    await fabric.assert_true_to_database(api, sim)


async def test_a_port_that_is_merely_down_is_not_unknown_unless_a_stranger_may_have_its_place(api, sim):
    await sim.configure("compute", down_ports="missing")
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    await sim.set_port(sim.site["racks"][0]["nodes"][0]["hcas"][0][0], up=False)
    await api.until_event("port.down")
    assert (await api.read("/audit"))["verdict"] == "isolated"
    await sim.swap_tray("r00-n02")  # Its ports are on the same switches.
    assert findings(await api.read("/audit")) == {("port_unknown", "unverified")}
