"""An operator's life, through the console's forms."""

import csv
import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from fabricmgr.models.maintenance import RESTORED
from tests.support import fabric
from tests.support.api import eventually, ok
from tests.support.waiting import until_site_is_read
from tests.ui.visitor import consent, filled, held, regions, words

pytestmark = pytest.mark.slow

BROWSER = {"Accept": "text/html,*/*"}


async def test_from_addresses_and_a_sheet_to_adopted_tenants_with_no_write(serve, sim, visit):
    await sim.delete_partition("rack00", 32766)
    await sim.create_partition("rack00", "llm", ["r00-n01", "r00-n02"])
    api = await serve()
    admin, racks = await visit(api, "admin"), sim.site["racks"]
    controllers = f"{racks[1]['controller']}\r\n\r\n rack00 = {racks[0]['controller']}"
    draft = (await admin.submit("/site/discover", controllers=controllers, ufms=sim.site["subnets"][0]["url"])).text
    assert "rack01,,17," in html.unescape(draft)
    rows = [f"{rack['name']};{node['tray']};{node['name']}" for rack in racks[:2] for node in rack["nodes"]]
    sheet = "\r\n".join(["Rack;Tray;Host", *rows])
    for content, cause in ((sheet.encode("utf-16"), "not UTF-8"), (b"rack,tray,host\nrack00,18,a", "Line 2")):
        assert cause in (await admin.submit("/site/draft", {"sheet": content}, **filled(draft), step="import")).text
    form = filled(
        (await admin.submit("/site/draft", {"sheet": sheet.encode("utf-8-sig")}, **filled(draft), step="import")).text
    )
    assert "It is not encrypted" in (await admin.submit("/site/draft", **form, step="check")).text
    assert (await admin.agree("/site/draft", **form))[1].status_code == 303
    await api.ready()
    assert (await api.read("/nodes/r01-n05"))["hcas"] == racks[1]["nodes"][4]["hcas"]
    assert re.search("TLS: warning on rack0., rack0.<", await admin.page("/doctor"))
    assert "3 racks" in (await admin.submit("/site/discover", controllers=racks[2]["controller"])).text

    page = await admin.page("/adoption")
    form = filled(page)
    (row,) = (name.removeprefix("take-") for name in form if name.startswith("take-"))
    assert "default partition is on rack01" in page and form[f"name-{row}"] == "llm"
    preview, done = await admin.agree("/adoption", **form | {f"name-{row}": "Team-A"})
    assert "8 GPUs" in preview and done.status_code == 303
    assert (await api.read("/tenants/Team-A"))["gpu_count"] == 8 and await sim.writes() == []


async def test_a_tray_is_replaced_as_planned_wiped_and_taken_back(api, sim, visit):
    ok(await api.put("/site", json=sim.site | {"require_wipe": True}))
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r01-n01"))
    admin, early = await visit(api, "admin"), datetime.now(UTC)
    form = filled(await admin.page("/tenants/blue/replace?node=r00-n02")) | {"reason": "Xid 79"}
    plan = (await admin.submit("/tenants/blue/replace", **form)).text
    assert "r00-n02 will be cut off" in words(plan) and (await api.read("/maintenance"))["cordons"] == []
    form |= consent(plan)
    assert "previewed" in (await admin.submit("/tenants/blue/replace", **form | {"node": "r00-n01"})).text
    first, again = [await admin.submit("/tenants/blue/replace", **form) for _ in range(2)]
    assert first.headers["location"] == again.headers["location"]
    await api.until_operation((await api.items("/operations"))[0], "succeeded")
    assert {node for node, _ in (await fabric.fences(sim))["rack00", "blue"]} == {"r00-n01", form["chosen"]}
    assert re.search("r00-n02 Tray Xid 79 .* 4 GPUs: r00-n02:0-3", words(await admin.page("/maintenance")))

    form = filled(await admin.page("/wiped"))
    for began, status in ((early, 412), (early + timedelta(hours=1), 400), (None, 303)):
        reply = await admin.submit("/wiped", **form | {"began": f"{began:%FT%R}" if began else ""})
        assert reply.status_code == status
    for node in ("r00-n02", "r01-n01"):  # the second is in use
        new = (await sim.swap_tray(node))["hcas"]
        preview, done = await admin.agree(f"/nodes/{node}", **filled(await admin.page(f"/nodes/{node}?from_ufm=1")))
        assert new[3][0] in preview and ("Fences of blue" in preview) == (node == "r01-n01")
        assert done.headers["location"] == "/maintenance" and (await api.read(f"/nodes/{node}"))["hcas"] == new
        await until_site_is_read(api)
    found = await api.read("/maintenance")
    assert found["cordons"] == found["awaiting_wipe"] == []


async def test_cordons_pauses_and_trust(api, sim, visit):
    admin, tenant = await visit(api, "admin"), await visit(api, "tenant", "blue")
    assert (await admin.submit("/cordon", gpus="r00-n01")).status_code == 400
    await admin.submit("/cordon", gpus="r00-n01 r00-n02:0", racks="rack01, rack02", reason="ticket 7")
    assert "r00-n02:0 GPU ticket 7" in words(await admin.page("/maintenance"))
    await admin.submit("/uncordon", gpus="r00-n02:0", racks="rack02")
    cordons = (await api.read("/maintenance"))["cordons"]
    assert [each["node"] or each["rack"] for each in cordons] == ["r00-n01", "rack01"]

    assert (await admin.get("/pause?device=rack9")).status_code == 404
    await admin.submit("/pause", **filled(await admin.page("/pause?device=rack01")) | {"reason": "firmware"})
    before = await admin.page("/tenants")
    assert "whole site" not in before and "firmware" in await admin.page("/racks/rack01")
    await admin.submit("/pause", reason="for gold")
    assert regions(await admin.page("/tenants", headers=held(before))) == {"pause"}
    assert "whole site are paused" in (page := await admin.page("/doctor")) and not regions(page)
    assert "whole site are paused" in (page := await tenant.page("/usage")) and "gold" not in page
    for device in ("", "rack01"):
        await admin.submit("/resume", device=device)
    assert "Nothing is paused" in await admin.page("/maintenance")

    async def offered():
        return "/racks/rack00/trust" in await admin.page("/racks/rack00")

    assert not await offered()
    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")
    assert not await offered()
    await sim.set_domain_uuid("rack00")
    await sim.up("rack00")
    await eventually(offered)
    assert "<code>fabricmgr trust rack00</code>" in await admin.page("/racks/rack00")
    await admin.submit("/racks/rack00/trust")
    await api.until_state("rack00", "ready")
    assert not await offered()


async def test_after_a_restore_each_tenant_takes_its_own_side(api, sim, visit):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    ok(await api.post("/pause", json={"reason": RESTORED}))
    await sim.add_gpus("rack00", 1, ["r00-n02"])
    await sim.add_gpus("rack01", 1, ["r01-n02"])
    operator = await visit(api, "operator")
    shown = words(await operator.page("/recovery"))
    assert "Only on the fabric r00-n02:0-3" in shown and "Later cordons, pauses and windows may be lost" in shown
    assert "The partition 1 of rack01 is changed: it cuts off r01-n02" in shown  # what force would do
    assert (await operator.submit("/resume")).status_code == 409
    harmless = consent((await operator.submit("/recovery", side="fabric", tenant=["blue", "gold"])).text)
    assert (await operator.submit("/recovery", side="database", tenant=["blue", "gold"], **harmless)).status_code == 200
    assert "keeps r00-n02" in (await operator.agree("/recovery", side="fabric", tenant="blue"))[0]
    assert "cut off from r01-n02" in (await operator.agree("/recovery", side="database", tenant="gold"))[0]
    assert [len(members) for _, members in sorted((await fabric.fences(sim)).items())] == [8, 4]
    assert "No tenant differs" in await operator.page("/recovery")
    assert (await operator.submit("/resume")).status_code == 303


async def test_a_tenants_settings_report_and_usage(api, sim, visit):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    odd = {"a=b": "two\nlines"}
    ok(await api.patch("/tenants/blue", json={"labels": odd}))
    operator, tenant = await visit(api, "operator"), await visit(api, "tenant", "blue")
    form = filled(await operator.page("/tenants/blue/edit"))
    for labels in ("team", "a=1\na=2"):
        assert "key=value" in (await operator.submit("/tenants/blue", **form | {"labels": labels})).text
    form |= {"labels": form["labels"] + "\r\nteam = x=y", "gpu_limit": "8", "pkey_policy": "always"}
    assert "A PKey appears" in (await operator.agree("/tenants/blue", **form))[0]
    blue = await api.read("/tenants/blue")
    assert (blue["labels"], blue["gpu_limit"], bool(blue["pkey"])) == (odd | {"team": "x=y"}, 8, True)
    form = filled(await operator.page("/tenants/blue/edit")) | {"pkey_policy": ""}
    assert "will lose InfiniBand" in (await operator.submit("/tenants/blue", **form)).text

    report = await tenant.get("/tenants/blue/report")
    assert f"InfiniBand PKey {blue['pkey']}" in report.text
    assert "unsafe-inline" in report.headers["content-security-policy"]
    today = datetime.now(UTC).date()
    for visitor, until, names in (
        (operator, today, ["blue", "gold"]),
        (tenant, today, ["blue"]),
        (operator, "2020-01-31", []),
    ):
        rows = csv.DictReader((await visitor.page(f"/usage.csv?until={until}")).lstrip("\ufeff").splitlines())
        assert [row["tenant"] for row in rows] == names
    page = await operator.page("/usage?until=2020-01-31")
    assert 'formaction="/usage.csv"' in page and filled(page)["until"] == "2020-01-31"


async def test_a_mistyped_url_gets_a_page_only_in_a_browser_and_outside_the_api(serve, visit):
    visitor = await visit(await serve(reconcile=False))
    for path in ("/tenats", "/tenants/blue/edt", "/apiary"):
        reply = await visitor.get(path, headers=BROWSER)
        assert reply.status_code == 404 and "no page at this address" in reply.text
        assert (await visitor.get(path)).json()["code"] == "not_found"
    for path in ("/api", "/api/v1/tenats"):
        assert (await visitor.get(path, headers=BROWSER)).json()["code"] == "not_found"


async def test_whole_racks_are_planned_for_and_allocated(api, sim, visit):
    ok(await api.allocate("gold", "r00-n01", "r01-n01", "r02-n01"))
    operator = await visit(api, "operator")
    assert "It cannot be done now" in await operator.page("/reservations/whole-racks?racks=3")
    link = re.search(r'href="(/tenants/gold/replace[^"]+)"', await operator.page("/reservations/whole-racks"))[1]
    form = filled(await operator.page(html.unescape(link)))
    assert (await operator.agree("/tenants/gold/replace", **form))[1].status_code == 303
    await eventually(lambda: api.items("/gpus", node=form["node"], state="unavailable"))
    ok(await api.post("/uncordon", json={"gpus": [{"node": form["node"]}]}))
    plan = await operator.submit("/changes/preview", tenant="blue", whole_racks="1")
    assert filled(plan.text)["gpus"] == f"{form['node'][:3]}-n[01-18]"
