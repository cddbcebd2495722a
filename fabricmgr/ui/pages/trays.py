"""Swap a failed tray for a spare, and take it back once it is repaired."""

from itertools import zip_longest
from uuid import uuid4

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.operations import changes, coordinator, tenancy
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.site import maintenance, nodes
from fabricmgr.domain.access import Right
from fabricmgr.models.base import HostName, Name
from fabricmgr.models.maintenance import Replacement, Uncordon
from fabricmgr.models.site import Node
from fabricmgr.models.tenants import Selector
from fabricmgr.ui import forms, plans, selection
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, html, page

REPLACE, NODE = "/tenants/{name:str}/replace", "/nodes/{name:str}"


class Abandon(BaseModel):
    abandon: forms.Names = []


class Planned(BaseModel):
    etag: str
    key: Name
    chosen: HostName | None = None  # the spare that the plan showed


class Repair(BaseModel):
    ports: str = ""
    lift: bool = False


@get(REPLACE, opt=needs(Right.OPERATE))
async def replacement_page(request: Call, name: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    return await page(request, "replace.html", tenant=tenant, node=request.query_params.get("node"))


@post(REPLACE, opt=needs(Right.OPERATE))
async def replace_tray(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, asked = request.plane, request.caller, await forms.form(request, Replacement)
    abandon = (await forms.form(request, Abandon)).abandon
    seal = forms.seal(asked, abandon)
    with beside("spare", "unknown_node", "unknown_gpu", "gpu_unavailable", "node_shared", "no_capacity"):
        if await forms.confirmed(request, seal):
            planned = await forms.form(request, Planned)
            agreed = changes.replace_tray(
                name, asked.model_copy(update={"spare": asked.spare or planned.chosen}), abandon
            )
            options = Options(wait=False, idempotency_key=planned.key, if_match=planned.etag)
            with forms.unless_outdated(request):
                return go(
                    request, f"/operations/{(await coordinator.submit(plane.fencing, caller, agreed, options)).id}"
                )
        tenant = await tenancy.get(plane.replica, caller, name)
        if all(each.node.lower() != asked.node.lower() for each in tenant.gpus):
            raise Faulty({"node": f"{tenant.name} has no GPU on {asked.node}. Choose another tray."}, "gpu_unavailable")
        plan = await plans.dry_run(request, changes.replace_tray(name, asked, abandon), tenant)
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


@get(NODE, opt=needs(Right.ADMINISTER) | INSPECTS)
async def repair_page(request: Call, name: FromPath[str]) -> Response[str]:
    node, _ = await nodes.get(request.plane.database, name)
    from_ufm = False
    if "from_ufm" in request.query_params:
        with forms.noting_faults(request), beside("ports"):
            node, from_ufm = await nodes.draft(request.plane.readers, name), True
    return await page(request, "node.html", node=node, from_ufm=from_ufm)


@post(NODE, opt=needs(Right.ADMINISTER))
async def take_back(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, asked = request.plane, request.caller, await forms.form(request, Repair)
    old, etag = await nodes.get(plane.database, name)
    lines = filter(None, (line.replace(",", " ").split() for line in asked.ports.lower().splitlines()))
    with beside("ports"):
        node = forms.checked(Node, **{**dict(old), "hcas": [[] if guids == ["none"] else guids for guids in lines]})
    # The plan sets the ports as they are now beside the new ones, so it shows a change that someone else has made.
    confirmed = await forms.confirmed(request, seal := forms.seal(asked, old))
    with beside("ports", "invalid_request", "no_ports", "site_conflict"):
        result = await nodes.put(plane.fencing, caller, node, dry_run=not confirmed, if_match=etag)
    if not confirmed:
        pairs = enumerate(zip_longest(old.hcas, node.hcas, fillvalue=()))
        changes = [(index, had, has) for index, (had, has) in pairs if had != has]
        return html(request, "parts/ports.html", result=result, changes=changes, lift=asked.lift, seal=seal)
    if failed := [each for each in result.operations if each.state != "succeeded"]:
        return go(request, f"/operations/{failed[0].id}")
    if asked.lift:
        await maintenance.uncordon(plane.replica, caller, Uncordon(gpus=[Selector(node=node.name)]))
    return go(request, "/maintenance")
