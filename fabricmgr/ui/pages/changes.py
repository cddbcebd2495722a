"""Allocate and release. The only form that starts an operation is the one under its plan."""

from typing import Literal
from uuid import uuid4

from litestar import Response, get, post
from pydantic import BaseModel, Field

from fabricmgr.api.call import Call, needs
from fabricmgr.client.hostlist import fold_gpus
from fabricmgr.control.evidence import overview
from fabricmgr.control.operations import changes, coordinator, reserved, tenancy
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Code, Rejected
from fabricmgr.domain.placement import MAX_SEGMENT
from fabricmgr.models.base import Name, Text
from fabricmgr.models.tenants import Allocation, NodeGpus, Tenant
from fabricmgr.models.words import counted
from fabricmgr.ui import elevation, forms, plans, selection
from fabricmgr.ui.faults import Faulty, Offer, beside
from fabricmgr.ui.render import go, html, page

_RACKS_ON_A_PAGE = 12
_NO_GROUP = "-"
_ABOUT_THE_CHOICE: tuple[Code, ...] = (
    "invalid_request",
    "unknown_node",
    "unknown_gpu",
    "gpu_unavailable",
    "node_shared",
    "no_capacity",
    "quota_exceeded",
)


class Wish(BaseModel):
    kind: Literal["allocate", "release"] = "allocate"
    tenant: Name | None = None
    gpus: str = ""
    count: int | None = Field(None, ge=1, le=1_000_000)
    segment: int | None = Field(None, ge=1, le=MAX_SEGMENT)
    whole_racks: int | None = Field(None, ge=1, le=1_000_000)
    group: Text = ""  # A form cannot send an empty name, so `_NO_GROUP` stands for it.
    hosts: str = ""
    abandon: forms.Names = []


class Confirmation(Wish):
    etag: str
    key: Name


class Shown(BaseModel):
    racks: Text = ""
    page: int = Field(1, ge=1)


@get(["/allocate", "/release"], opt=needs(Right.RESIZE))
async def choose(request: Call) -> Response[str]:
    plane, caller, shown = request.plane, request.caller, await forms.filters(request, Shown)
    wish = (await forms.filters(request, Wish)).model_copy(update={"kind": request.url.path.strip("/")})
    if not caller.may(Right.OPERATE):
        return await page(
            request, "resize.html", wish=wish, tenant=await tenancy.get(plane.replica, caller, caller.tenant or "")
        )
    if wish.kind == "allocate":
        names = await overview.rack_names(plane.database, shown.racks, with_room=True)
    else:
        names = await overview.rack_names(plane.database, shown.racks, tenant=wish.tenant)
    first = (shown.page - 1) * _RACKS_ON_A_PAGE
    return await page(
        request,
        "change.html",
        wish=wish,
        shown=shown,
        ids=await overview.tenant_ids(plane.database),
        elevations=[await elevation.of(request, name) for name in names[first : first + _RACKS_ON_A_PAGE]],
        places=_RACKS_ON_A_PAGE,
        pages=-(-len(names) // _RACKS_ON_A_PAGE),
    )


@post("/changes/preview", opt=needs(Right.RESIZE))
async def preview(request: Call) -> Response[str]:
    plane, caller, wish = request.plane, request.caller, await forms.form(request, Wish)
    if not wish.tenant or not (wish.gpus or wish.count or wish.whole_racks or wish.hosts):
        return html(request, "parts/preview.html", wish=wish, plan=None)
    change = _change(request, wish)
    with beside("tenant", "not_found"):
        tenant = await tenancy.get(plane.replica, caller, wish.tenant)
    try:
        with beside(_chosen_by(wish), *_ABOUT_THE_CHOICE):
            plan = await plans.dry_run(request, change, tenant)
    except Faulty as refusal:
        if wish.gpus and refusal.code == "gpu_unavailable":
            refusal.offer = await _without_the_unavailable(request, change, tenant)
        raise
    moved = await selection.moved(plane, plan, tenant)
    if caller.may(Right.OPERATE):
        # What runs is then exactly what was shown, even if a count would be placed elsewhere by now.
        amounts = dict.fromkeys(("count", "segment", "whole_racks"))
        group = wish.group if moved.gpus and wish.kind == "allocate" else ""
        wish = wish.model_copy(update={"gpus": moved.gpus, "group": group, **amounts})
    return html(request, "parts/preview.html", wish=wish, plan=plan, moved=moved, tenant=tenant, key=uuid4())


@post("/changes", opt=needs(Right.RESIZE))
async def run(request: Call) -> Response[str]:
    asked = await forms.form(request, Confirmation)
    options = Options(wait=False, idempotency_key=asked.key, if_match=asked.etag)
    try:
        operation = await coordinator.submit(request.plane.fencing, request.caller, _change(request, asked), options)
    except Rejected as error:
        raise Faulty({"": error.detail}, error.code, Offer("Show the plan as it stands now", {})) from None
    return go(request, f"/operations/{operation.id}")


async def _without_the_unavailable(request: Call, change: Change, tenant: Tenant) -> Offer | None:
    """Offer the part of a selection that can still be had. The rest may be on racks that the page no longer shows."""
    named = await selection.gpus(request.plane, [*change.add, *change.remove])
    usable = [gpu for gpu in named if gpu.belongs_to(tenant.id)]
    if change.add:
        usable += await reserved.available(request.plane.database, tenant.id, named)
    if len(usable) == len(named):
        return None
    sizes = await overview.node_sizes(request.plane.database, {gpu.node for gpu in usable})
    title = f"Leave out {counted(len(named) - len(usable), 'GPU')}"
    return Offer(title, {"gpus": fold_gpus(NodeGpus.of(usable), sizes)})


def _chosen_by(wish: Wish) -> str:
    """The field that a refusal of the choice belongs beside. With GPUs and hosts, it could be about either."""
    filled = [field for field in ("gpus", "count", "whole_racks", "hosts") if getattr(wish, field)]
    return "" if filled[1:] else filled[0]


def _change(request: Call, wish: Wish) -> Change:
    ways = bool(wish.gpus) + bool(wish.count) + bool(wish.whole_racks)
    if not wish.tenant or ways > 1 or not (ways or wish.hosts):
        raise Rejected("invalid_request", ForAnyone("Choose a tenant, and either name the GPUs or give one number."))
    with beside("gpus"):
        named = selection.parse(wish.gpus) if wish.gpus else None
    with beside("hosts"):
        hosts = selection.hosts(wish.hosts) or None
    group = "" if wish.group == _NO_GROUP else wish.group or None
    amounts = {"count": wish.count, "segment": wish.count and wish.segment, "racks": wish.whole_racks}
    asked = forms.checked(Allocation, gpus=named, group=group, hosts=hosts, **amounts)
    if wish.kind == "allocate":
        return changes.allocate(request.caller, wish.tenant, asked)
    return changes.release(request.caller, wish.tenant, asked, wish.abandon)
