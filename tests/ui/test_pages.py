import json
import re
from pathlib import Path

import httpx

from tests.support import fabric
from tests.support.api import ok
from tests.ui.visitor import consent, filled, held, hidden, regions, words

MARKUP = "<img src=x onerror=alert(1)>"
EVERYONE = ("admin", "operator", "viewer", "tenant_admin", "tenant")
WHO_MAY = {
    EVERYONE: """/operations /events /audit /tenants/blue /tenants/blue/topology/slurm-block /tenants/blue/report
        /usage /usage.csv""",
    EVERYONE[:3]: """/ /racks/rack00 /racks/rack02 /search?q=r00 /tenants /tenants/gold /site /site/site.yaml
        /audit?tenant=gold /tenants/gold/report /maintenance /adoption /recovery""",
    ("admin", "operator", "tenant_admin"): "/allocate /release?tenant=blue",
    EVERYONE[:2]: "/tenants/blue/edit /tenants/blue/delete /tenants/blue/replace /cordon /pause /wiped /doctor",
    EVERYONE[:1]: "/tokens /site/draft /nodes/r00-n01",
}
WHO_MAY_POST = {
    ("admin", "operator", "tenant_admin"): "/changes /changes/preview",
    EVERYONE[:2]: """/tenants /tenants/blue /tenants/blue/delete /tenants/blue/replace /cordon /uncordon /pause /resume
        /wiped /adoption /recovery""",
    EVERYONE[:1]: "/site /site/discover /site/draft /nodes/r00-n01 /racks/rack00/trust /tokens /tokens/1/revoke",
}


async def test_each_role_gets_its_pages_and_no_link_or_form_that_it_cannot_use(api, visit):
    ok(await api.allocate("blue", "r00-n01:0,1", "r01-n01"))
    golds = ok(await api.allocate("gold", "r00-n01:2", "r02-n07"))
    ok(await api.post("/cordon", json={"gpus": [{"node": "r00-n01"}], "racks": ["rack00"], "reason": "for gold"}))
    ok(await api.post("/pause", json={"device": "rack02", "reason": "for gold"}))
    for role in EVERYONE:
        visitor, seen = await visit(api, role, "blue" if "tenant" in role else None), ""
        for roles, paths in WHO_MAY.items():
            for path in paths.split():
                reply = await visitor.get(path)
                assert reply.status_code in ((200,) if role in roles else (303, 403, 404)), (role, path)
                assert "default-src 'none'" in reply.headers["content-security-policy"]
                seen += reply.text
        shut = {path.split("?")[0] for roles, paths in WHO_MAY.items() if role not in roles for path in paths.split()}
        assert set(re.findall('href="([^"?#]+)', seen)) & shut <= {"/", "/audit"}, role
        if role in ("viewer", "tenant"):
            assert set(re.findall('method="post" action="([^"]+)"', seen)) == {"/sign-out"}
        for path in " ".join(paths for roles, paths in WHO_MAY_POST.items() if role not in roles).split():
            assert (await visitor.submit(path)).status_code == 403, (role, path)
        if "tenant" in role:
            assert "gold" not in seen and "r02-n07" not in seen
            assert (await visitor.get(f"/operations/{golds['id']}")).status_code == 404


async def test_what_runs_is_what_was_previewed_and_it_runs_once(api, sim, visit):
    operator, before = await visit(api, "operator"), await sim.state()
    preview = (await operator.submit("/changes/preview", tenant="blue", gpus="r00-n[01-02]\nr01-n01:0-2")).text
    assert "A PKey appears" in words(preview) and "Create NVLink partition 1 with 8 GPUs" in words(preview)
    overtaken = (await operator.submit("/changes/preview", tenant="blue", count="4")).text
    assert "count" not in hidden(overtaken) and await sim.state() == before

    first, again = [await operator.submit("/changes", **hidden(preview)) for _ in range(2)]
    (operation,) = await api.items("/operations")
    assert first.headers["location"] == again.headers["location"] == f"/operations/{operation['id']}"
    await api.until_operation(operation, "succeeded")
    assert (await fabric.fences(sim))["rack01", "blue"] == {("r01-n01", index) for index in range(3)}
    assert (await operator.submit("/changes", **hidden(overtaken))).status_code == 412

    release = words((await operator.submit("/changes/preview", kind="release", tenant="blue", gpus="r01-n01")).text)
    assert "The PKey goes" in release and "r01-n01:0-2 will be cut off" in release
    assert "r00-n[01-02] will stay, but lose InfiniBand" in release


async def test_a_tenants_admin_resizes_only_its_own_tenant_and_only_by_count(api, visit):
    lead = await visit(api, "tenant_admin", "blue")
    assert (await lead.submit("/changes/preview", tenant="blue", gpus="r00-n01")).status_code == 403
    assert (await lead.submit("/changes/preview", tenant="gold", count="4")).status_code == 404
    await lead.submit("/changes", **hidden((await lead.submit("/changes/preview", tenant="blue", count="8")).text))
    await api.until_operation((await api.items("/operations"))[0], "succeeded")
    assert (await api.read("/tenants/blue"))["gpu_count"] == 8


async def test_bad_input_is_refused_with_its_cause(api, visit):
    admin = await visit(api, "admin")
    for reply, cause in [
        (await admin.submit("/changes/preview", tenant="blue", gpus="r00-n[04-01]"), "runs backward"),
        (await admin.submit("/changes/preview", tenant="blue", gpus="r00-n01", count="4"), "either name the GPUs"),
        (await admin.submit("/changes/preview", tenant="blue", gpus="r99-n01"), "no node called r99-n01"),
        (await admin.submit("/tenants", name="two words"), "is not a name"),
        (await admin.submit("/site"), "Choose a site file"),
        (await admin.submit("/site", files={"file": b"racks:\n- nme: a"}), "line 2"),
        (await admin.get("/events?cursor=x"), "cursor:"),
    ]:
        assert reply.status_code == 400 and cause in words(reply.text), cause


async def test_a_mistyped_filter_is_marked_and_lists_nothing(api, visit):
    ok(await api.allocate("blue", "r00-n01"))
    viewer = await visit(api, "viewer")
    for path, typed, fault in [
        ("/operations?since=", "yesterday", "Enter a day"),
        ("/operations?tenant=", "bleu", "no tenant called"),
        ("/operations?since=2026-02-02&until=", "2026-02-01", "cannot come before"),
        ("/events?device=", "rack9", "no rack or subnet"),
        ("/usage.csv?tenant=", "bleu", "no tenant called"),
    ]:
        page = await viewer.page(path + typed, follow_redirects=True)
        assert re.search(f'value="{typed}"[^>]* aria-invalid[^>]*>\\s*<small[^>]*>[^<]*{fault}', page), path
        assert "A filter needs correcting" in page and "<table" not in page


async def test_deleting_a_tenant_with_gpus_takes_its_name(api, sim, visit):
    ok(await api.allocate("blue", "r00-n01"))
    operator = await visit(api, "operator")
    form = hidden(await operator.page("/tenants/blue/delete"))
    replies = [await operator.submit("/tenants/blue/delete", **form, typed=typed) for typed in ("", "gold", "blue")]
    assert [reply.status_code for reply in replies] == [409, 400, 303]
    await api.until_event("tenant.deleted")
    assert "The tenant is deleted" in await operator.page(replies[-1].headers["location"])
    assert await fabric.fences(sim) == {}


async def test_a_site_file_is_applied_only_as_previewed_and_with_consent(serve, sim, visit):
    api = await serve(reconcile=False)
    admin, content = await visit(api, "admin"), Path(sim.site_file).read_bytes()
    assert "Add your racks" in await admin.page("/")
    preview = (await admin.submit("/site", files={"file": content})).text
    form = consent(preview)
    await admin.submit("/site", files={"file": content}, **form)
    other = json.dumps(sim.site | {"share_nodes": False}).encode()
    await admin.submit("/site", files={"file": other}, manage="true", **form)
    assert await api.items("/racks") == []
    assert (await admin.submit("/site", files={"file": content}, manage="true", **form)).status_code == 303
    assert "3 racks" in await admin.page("/")
    downloaded = await admin.page("/site/site.yaml")
    assert "already matches" in (await admin.submit("/site", files={"file": downloaded.encode()})).text


async def test_search_finds_a_gpu_however_its_ids_were_printed(api, sim, visit):
    viewer, gpu = await visit(api, "viewer"), (await api.items("/gpus", node="r01-n03"))[2]
    guid = gpu["hcas"][0]
    hosts = ("R01-N03", "r01-n03.dc1.example.net.", "r01-n03:2", "r01-n03.example.net:22")
    for text in (*hosts, gpu["uid"], str(int(gpu["uid"], 16)), guid.upper(), ":".join(re.findall("....", guid[2:]))):
        assert (await viewer.get("/search", params={"q": text})).headers["location"] == "/racks/rack01#node-r01-n03"
    assert (await viewer.get("/search?q=gol")).headers["location"] == "/tenants/gold"
    assert "Nothing matches" in await viewer.page("/search?q=%25")
    assert "r01-n03:2" in await viewer.page("/search?q=r01-n03:2", headers={"HX-Request": "true"})
    controller = sim.site["racks"][2]["controller"]
    for text in (controller, controller.partition("//")[2]):
        assert (await viewer.get("/search", params={"q": text})).headers["location"] == "/racks/rack02"

    await sim.swap_tray("r01-n03")
    await api.until_event("gpu.replaced")
    found = await viewer.page("/search", params={"q": gpu["uid"]}, headers={"HX-Request": "true"})
    assert f"Replaced GPU {gpu['uid']} r01-n03:2" in words(found)


async def test_an_allocation_sends_only_the_regions_that_it_changed(api, visit):
    viewer = await visit(api, "viewer")
    page, filtered = await viewer.page("/"), await viewer.page("/?tenant=blue")
    ok(await api.allocate("blue", "r01-n01"))
    assert regions(await viewer.page("/", headers=held(page))) == {"summary", "r-rack01", "tenants", "recent"}
    grown = await viewer.get("/?tenant=blue", headers=held(filtered))
    assert grown.headers["hx-retarget"] == "#content" and regions(grown.text) - regions(filtered) == {"r-rack01"}


async def test_the_audit_sets_intended_beside_observed(api, sim, visit):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    await sim.create_pkey("compute", "0x20", [["r00-n01", 3]])
    await api.until_event("breach.foreign_partition")
    viewer = await visit(api, "viewer")
    for path in ("/audit", "/audit?now=1"):
        assert re.search(
            "PKey 0x20 .* Intended: 0 Nothing Observed: 1 r00-n01:3 0x\\w+ Not intended", words(await viewer.page(path))
        )
    for path, live in (("/audit", True), ("/audit?now=1", False)):
        page = await viewer.page(path)
        assert bool(regions(page)) == live == ("does not update by itself" not in page)
    assert "Isolation is breached on compute" in await viewer.page("/")


async def test_markup_from_people_and_devices_stays_text(api, sim, visit, monkeypatch):
    admin = await visit(api, "admin")
    await admin.submit("/tenants/blue", **filled(await admin.page("/tenants/blue/edit")) | {"description": MARKUP})

    async def refuse(client, request, send=httpx.AsyncClient.send, **options):
        if "/ufmRest" in request.url.path:
            return httpx.Response(400, json={"error": MARKUP}, request=request)
        return await send(client, request, **options)

    monkeypatch.setattr(httpx.AsyncClient, "send", refuse)
    await api.until_state("compute", "unavailable")
    for path in ("/", "/site", "/events", "/audit", "/tenants", "/tenants/blue", "/tenants/blue/edit"):
        page = await admin.page(path)
        assert MARKUP not in page and "&lt;img src=x" in page, path


async def test_a_token_is_shown_once_and_can_be_revoked(api, visit):
    admin = await visit(api, "admin")
    issued = (await admin.submit("/tokens", name="ci", role="tenant", tenant="blue", days="30")).text
    secret, (token,) = re.search("fmt_[\\w-]+", issued)[0], await api.items("/tokens", tenant="blue")
    assert token["expires_at"] and secret not in await admin.page("/tenants/blue")
    async with api.plane.database.statements() as tx:
        await tx.run(
            "INSERT INTO tokens (digest, name, role, created_by, expires_at) VALUES ('x', 'old', 'viewer', 'a', now())"
        )
    assert words(await admin.page("/tokens")).count("Expired") == 1
    holder = await (await visit(api)).sign_in(secret)
    await admin.submit(f"/tokens/{token['id']}/revoke")
    assert not await holder.signed_in()
