"""Swap a failed tray for a spare, and take it back once it is repaired."""

from itertools import zip_longest
from uuid import uuid4

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.operations import changes, coordinator, tenancy
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.site import maintenance, nodes
from fabricmgr.domain.access import Right
from fabricmgr.models.base import HostName, Name
from fabricmgr.models.maintenance import Replacement, Uncordon
from fabricmgr.models.site import Node
from fabricmgr.models.tenants import Selector
from fabricmgr.ui import forms, selection
from fabricmgr.ui.render import go, html, page

REPLACE, NODE = "/tenants/{name:str}/replace", "/nodes/{name:str}"


class Abandon(BaseModel):
    abandon: Name | None = None


class Planned(BaseModel):
    etag: str
    key: Name
    chosen: HostName | None = None  # the spare that the plan showed


class Repair(BaseModel):
    ports: str = ""
    lift: bool = False
    etag: str


@get(REPLACE, opt=needs(Right.OPERATE))
async def replacement_page(request: Call, name: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    return await page(request, "replace.html", tenant=tenant, node=request.query_params.get("node"))


@post(REPLACE, opt=needs(Right.OPERATE))
async def replace_tray(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, asked = request.plane, request.caller, await forms.form(request, Replacement)
    dead = (await forms.form(request, Abandon)).abandon
    abandon, seal = [dead] if dead else [], forms.seal(asked, dead)
    if await forms.confirmed(request, seal):
        planned = await forms.form(request, Planned)
        asked.spare = asked.spare or planned.chosen
        options = Options(wait=False, idempotency_key=planned.key, if_match=planned.etag)
        started = await coordinator.submit(plane.fencing, caller, changes.replace_tray(name, asked, abandon), options)
        return go(request, f"/operations/{started.id}")
    tenant = await tenancy.get(plane.replica, caller, name)
    change = changes.replace_tray(name, asked, abandon)
    plan = await coordinator.submit(plane.fencing, caller, change, Options(dry_run=True, if_match=tenant.etag))
    # A named spare gives the same indices as the failed tray, so other choices cannot be held to.
    alike = [each.indices for each in plan.added] == [each.indices for each in plan.removed]
    return html(
        request,
        "parts/plan.html",
        plan=plan,
        moved=await selection.moved(plane, plan, tenant),
        note=f"{asked.node} is cordoned, even if this rolls back."
        + ("" if alike else " The spare GPUs are chosen again when you confirm."),
        fields={"etag": tenant.etag, "key": uuid4(), "chosen": alike and plan.added[0].node},
        action=f"Replace {asked.node}",
        seal=seal,
    )


@get(NODE, opt=needs(Right.ADMINISTER))
async def repair_page(request: Call, name: FromPath[str]) -> Response[str]:
    node, etag = await nodes.get(request.plane.database, name)
    if from_ufm := "from_ufm" in request.query_params:
        node = await nodes.draft(request.plane.readers, name)
    return await page(request, "node.html", node=node, etag=etag, from_ufm=from_ufm)


@post(NODE, opt=needs(Right.ADMINISTER))
async def take_back(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, asked = request.plane, request.caller, await forms.form(request, Repair)
    old, _ = await nodes.get(plane.database, name)
    lines = filter(None, (line.replace(",", " ").split() for line in asked.ports.lower().splitlines()))
    node = forms.checked(Node, **{**dict(old), "hcas": [[] if guids == ["none"] else guids for guids in lines]})
    confirmed = await forms.confirmed(request, seal := forms.seal(asked))
    result = await nodes.put(plane.fencing, caller, node, dry_run=not confirmed, if_match=asked.etag)
    if not confirmed:
        pairs = enumerate(zip_longest(old.hcas, node.hcas, fillvalue=()))
        changes = [(index, had, has) for index, (had, has) in pairs if had != has]
        return html(request, "parts/ports.html", result=result, changes=changes, lift=asked.lift, seal=seal)
    if failed := [each for each in result.operations if each.state != "succeeded"]:
        return go(request, f"/operations/{failed[0].id}")
    if asked.lift:
        await maintenance.uncordon(plane.replica, caller, Uncordon(gpus=[Selector(node=node.name)]))
    return go(request, "/maintenance")
