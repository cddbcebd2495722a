"""Marked words are planted wherever an operator or a device can write, and a tenant then looks everywhere."""

import asyncio
import json
import re
from uuid import uuid4

import pytest
from litestar.handlers import HTTPRouteHandler

from fabricmgr.api.app import handlers_in
from fabricmgr.api.ones import inventory, operations, tenants
from fabricmgr.control.operations import placement
from fabricmgr.domain import audience, eventtypes
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import tenant_view
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.topology.formats import FORMATS
from fabricmgr.ui import pages
from tests.support.api import Api, gpus, ok, problem
from tests.ui.visitor import Visitor

MARK = "zq7"
RIVAL = f"{MARK}-rival"
STREAMS = {"/api/v1/events", "/stream"}
# The same words in each field that an operator's own reply has, and in two that a later release might add.
PLANTED = (
    f"UPDATE devices SET warnings = '{{{MARK}}}'",
    f"UPDATE partitions SET error = '{MARK}'",
    f"""UPDATE events SET detail = detail || ' {MARK}', actor = '{MARK}', data = data || '{{"later": "{MARK}"}}'""",
    f"""UPDATE operations SET actor = '{MARK}', warnings = warnings || '{{{MARK}}}',
        error = error || '{{"detail": "{MARK}"}}',
        steps = (SELECT jsonb_agg(step || '{{"error": "{MARK}", "later": "{MARK}"}}')
            FROM jsonb_array_elements(steps) step)
    WHERE steps <> '[]'""",
)
# And in each column whose name says that an operator or a device writes it, in whatever table it is added to.
WRITTEN = """SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'
    AND data_type = 'text' AND column_name IN ('actor', 'cordon', 'created_by', 'detail', 'error', 'reason')"""


def routes_of(handlers):
    found = (each for each in handlers if isinstance(each, HTTPRouteHandler))
    return [(method, re.sub(r":\w+}", "}", path)) for h in found for path in h.paths for method in h.http_methods]


class Snoop:
    """Asks for everything as blue's admin, and keeps what it is told."""

    def __init__(self, api, browser, operations):
        self.api, self.browser, self.operations, self.told = api, browser, operations, {}

    def urls(self, path):
        path = path.replace("{fabric}", "site")
        if "/operations/" in path:
            return [re.sub(r"{\w+}", each, path) for each in self.operations]
        return [re.sub(r"{\w+}", "blue" if "{name}" in path else "1", path)]

    def keep(self, reply):
        assert reply.status_code != 500, reply.request.url
        self.told[f"{reply.request.method} {reply.request.url}"] = reply.status_code, f"{reply.headers} {reply.text}"

    async def walk(self):
        document = ok(await self.api.get(f"{self.api.url}/schema/openapi.json"))
        routes = [(method.upper(), path) for path, item in document["paths"].items() for method in item]
        ones = routes_of([*tenants.HANDLERS, *operations.HANDLERS, *inventory.HANDLERS])
        routes += [(method, f"/api/fm{path}") for method, path in ones]
        for method, path in routes:
            for url in self.urls(path) if path not in STREAMS else ():
                asked = {"json": {"count": 4}, "params": {"dry_run": True}} if "/tenants/{name}/" in path else {}
                self.keep(await self.api.request(method, self.api.url + url, **asked if method != "GET" else {}))
        for name in FORMATS:
            self.keep(await self.api.get("/tenants/blue/topology", params={"format": name}))
        for method, path in routes_of(handlers_in(pages)):
            for url in self.urls(path) if path not in STREAMS and not path.startswith("/sign-") else ():
                form = {"csrf": self.browser.csrf, "tenant": "blue", "count": 4} if method == "POST" else None
                self.keep(await self.browser.request(method, url, data=form))
        self.told["the stream"] = 200, await self.streamed()

    async def streamed(self):
        last, lines = (await self.api.read("/events/history", limit=1))["items"][0]["id"], []
        async with asyncio.timeout(45), self.api.stream("GET", "/events", headers={"Last-Event-ID": "0"}) as stream:
            async for line in stream.aiter_lines():
                lines.append(line)
                if line.startswith("data:") and json.loads(line[5:])["id"] >= last:
                    break
        return "\n".join(lines)

    def leaks(self, secrets):
        return {(where, word) for where, (_, text) in self.told.items() for word in secrets if word in text.lower()}


async def token(api, name, role, tenant=None):
    return ok(await api.post("/tokens", json={"name": name, "role": role, "tenant": tenant}))["token"]


async def test_no_route_or_page_shows_a_tenant_a_planted_word(serve, sim):
    api = await (await serve(ones_fabric="site")).set_up(sim.site, ["blue"])
    api.headers["Authorization"] = f"Bearer {await token(api, f'{MARK}-staff', 'admin')}"
    ok(await api.post("/tenants", json={"name": RIVAL, "description": MARK, "labels": {MARK: MARK}}))
    ok(await api.set(RIVAL, "r00-n02", "r01-n02", "r00-n04:0,1"))
    ok(await api.set("blue", "r00-n01", "r01-n01", "r00-n04:2,3", "r00-n05"))
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n05", "spare": "r00-n06", "reason": MARK}))
    ok(await api.post("/cordon", json=gpus("r00-n01") | {"reason": MARK}))
    refusing = await sim.fault("compute", "refuse", count=None)
    problem(await api.allocate("blue", "r00-n03"), 502, "device_failed")
    await sim.add_ports("compute", "0x101", ["r00-n02"])
    await sim.create_pkey("compute", "0x666", ["r00-n01", "r00-n02"], name=MARK)
    await api.until_event("breach", tenant="blue")
    assert await refusing.fired()

    rivals = [node for rack in sim.site["racks"] for node in rack["nodes"] if node["name"] in ("r00-n02", "r01-n02")]
    addresses = [(each["address"]).rpartition("/")[2] for each in (await api.devices()).values()]
    secrets = [MARK, "r00-n02", "r01-n02", "0x666", *addresses, *(guid for n in rivals for (guid,) in n["hcas"])]
    own = await token(api, "lead", "tenant_admin", "blue")
    operations = [each["id"] for each in await api.items("/operations")] + [str(uuid4())]

    async def walk_as_blue():
        async with api.plane.database.statements() as db:
            for table, column in (row.values() for row in await db.rows(WRITTEN)):
                await db.run(f"UPDATE {table} SET {column} = {column} || ' {MARK}' WHERE length({column}) > 0")
            for sql in PLANTED:
                await db.run(sql.replace(":", r"\:"))
        await snoop.walk()
        assert snoop.leaks(secrets) == set()
        answered = {where.removeprefix(f"GET {api.url}") for where, (status, _) in snoop.told.items() if status == 200}
        for path in ("/tenants/blue", f"/operations/{operations[0]}", "/events"):
            assert path in answered and any(each.startswith(f"/api/v1{path}") for each in answered)
        assert any(each.startswith("/api/fm/") for each in answered)
        assert "/api/v1/tenants/blue/topology?format=graph" in answered
        return snoop.told[f"POST {api.url}/api/v1/tenants/blue/release?dry_run=true"][1]

    async with Api(api.url, own) as blue, Visitor(api.url) as browser:
        snoop = Snoop(blue, await browser.sign_in(own), operations)
        await sim.down(["rack00", "rack01"])
        await api.until_state("rack00", "unavailable")
        await api.until_state("rack01", "unavailable")
        assert "device_unavailable" in await walk_as_blue()
        ok(await api.post("/pause", json={"reason": MARK}))
        assert '"paused"' in await walk_as_blue()

    # An operator is told all of it, which shows that the words were there to be found.
    for path in ("/operations", "/events/history", "/tenants/blue", "/gpus", "/audit"):
        whole = (await api.get(path)).text
        assert any(word in whole for word in secrets), path
    assert MARK in (await api.post("/tenants/blue/release", json={"count": 4})).text


async def test_what_has_no_words_for_tenants_tells_them_nothing(api, monkeypatch):
    async def refuse(*_):
        raise Rejected("a_later_code", MARK)

    monkeypatch.setattr(placement, "grow", refuse)
    blue, asked = await api.headers_for("tenant_admin", "blue"), {"json": {"count": 4}}
    assert problem(await api.post("/tenants/blue/allocate", **asked), 409, "a_later_code")["detail"] == MARK
    assert (
        MARK
        not in problem(await api.post("/tenants/blue/allocate", **asked, headers=blue), 409, "a_later_code")["detail"]
    )

    tenant_id = (await api.read("/tenants/blue"))["id"]
    async with api.plane.database.transaction() as tx:
        await events.append(tx, [NewEvent(type, MARK, tenant_id=tenant_id) for type in ("later.kind", "breach.later")])
    breach, created = ok(await api.get("/events/history", headers=blue))["items"]
    assert (breach["type"], created["type"]) == ("breach.later", "tenant.created")
    assert "breached" in breach["detail"] and MARK not in breach["detail"]
    assert MARK not in Finding.about([], "later", "breach", "rack00", MARK).detail_for_tenants
    assert MARK not in audience.refusal("paused", audience.ForAnyone("Paused: ") + MARK)


def test_each_event_with_words_for_tenants_is_one_that_is_logged():
    assert [name for name in tenant_view.EVENTS if eventtypes.why_unknown(name)] == []


async def test_a_tenant_is_told_its_own_people_and_what_was_written_for_it(api):
    blue = await api.headers_for("tenant_admin", "blue")
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 12}))
    first = ok(await api.post("/tenants/blue/allocate", json={"count": 8}, headers=blue))
    assert first["actor"] == "tenant_admin" and any("InfiniBand" in each for each in first["warnings"])
    ok(await api.post("/tenants/blue/release", json={"count": 4}))

    release, allocation = ok(await api.get("/operations", headers=blue))["items"]
    assert (release["actor"], allocation) == ("operator", first)
    told = ok(await api.get("/events/history", params={"type": "operation.succeeded"}, headers=blue))["items"]
    assert [(each["actor"], each["detail"]) for each in told] == [
        ("operator", "Release for blue: succeeded."),
        ("tenant_admin", "Allocate for blue: succeeded."),
    ]
    for verb, body, words in (
        ("allocate", {"count": 12}, "its limit is 12"),
        ("release", {"count": 12}, "cannot release 12"),
        ("allocate", {}, "count"),
    ):
        assert words in (await api.post(f"/tenants/blue/{verb}", json=body, headers=blue)).json()["detail"]


async def test_each_field_is_shown_to_a_tenant_or_withheld_by_choice(api):
    """When this fails for a new field, name it in `tenant_view`, or here if it is the operator's."""
    withheld = {"Gpu": {"obstacle", "parked"}, "Step": {"parked"}, "Tenant": {"warnings"}}
    ok(await api.allocate("blue", "r00-n01"))
    copies = {}

    def only(*arguments, **others):
        copy = real(*arguments, **others)
        copies[type(copy).__name__] = type(copy).model_fields.keys() - copy.model_fields_set
        return copy

    real, blue = tenant_view.only, await api.headers_for("tenant", "blue")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tenant_view, "only", only)
        for path in ("/tenants", "/gpus", "/operations", "/events/history"):
            ok(await api.get(path, headers=blue))
    assert {"Tenant", "TenantPartition", "Gpu", "Operation", "Step", "Event"} <= copies.keys()
    assert {name: fields for name, fields in copies.items() if fields} == withheld


async def test_a_new_tenant_inherits_nothing_with_a_name(api):
    old = ok(await api.allocate("blue", "r02-n07"))
    ok(await api.delete("/tenants/blue", params={"force": True}))
    ok(await api.post("/tenants", json={"name": "Blue"}))
    new = ok(await api.allocate("Blue", "r00-n01"))

    for path in ("/operations", "/events/history"):
        both = {old["tenant_id"], new["tenant_id"]}
        assert {each["tenant_id"] for each in await api.items(path, tenant="blue")} == both
        assert {each["tenant_id"] for each in await api.items(path, tenant_id=new["tenant_id"])} == {new["tenant_id"]}
    assert (await api.items("/operations", tenant_id=old["tenant_id"]))[-1]["id"] == old["id"]
    assert (await api.items("/events/history", tenant_id=old["tenant_id"]))[0]["type"] == "tenant.deleted"

    own = await token(api, "lead", "tenant_admin", "Blue")
    async with Api(api.url, own) as blue, Visitor(api.url) as browser:
        snoop = Snoop(blue, await browser.sign_in(own), [new["id"]])
        await snoop.walk()
        for path in ("/operations", "/events/history"):
            snoop.keep(await blue.get(path, params={"tenant_id": old["tenant_id"]}))
            snoop.keep(await blue.get(path, params={"tenant": "blue"}))
        assert snoop.leaks([old["id"], "r02-n07", "was deleted", '"deleted":true']) == set()
        problem(await blue.get(f"/operations/{old['id']}"), 404, "not_found")

        await browser.sign_in(await token(api, "staff", "viewer"))
        for path in ("/tenants/blue", "/operations?tenant=blue", "/events?tenant=blue"):
            page = await browser.page(path)
            assert new["id"] in page and old["id"] not in page
