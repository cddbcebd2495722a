"""The fleet, one rack, and search."""

from typing import Literal

from litestar import Response, get
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.automation import repairs
from fabricmgr.control.events import eventlog
from fabricmgr.control.evidence import audit, incidents, overview
from fabricmgr.control.operations import capacity, tenancy
from fabricmgr.domain.access import Right
from fabricmgr.domain.overview import Hit
from fabricmgr.domain.placement import LARGE_SEGMENT
from fabricmgr.models.base import Text
from fabricmgr.models.filters import EventFilters, OperationFilters
from fabricmgr.models.incidents import ending
from fabricmgr.store.paging import Paging
from fabricmgr.ui import attention, elevation, forms
from fabricmgr.ui.render import go, html, is_htmx, page

# The most racks that are drawn GPU by GPU, and tray by tray. Beyond that, each is a small tile.
_BY_GPU, _BY_TRAY = 24, 300
_MOST_REGIONS = 300  # their digests must fit in one request header


class View(BaseModel):
    show: Literal["all", "attention", "free"] = "all"
    tenant: Text = ""


class Search(BaseModel):
    q: Text = ""


@get("/", opt=needs(Right.READ_OWN))
async def fleet(request: Call) -> Response[str]:
    plane, caller, view = request.plane, request.caller, forms.query(request, View)
    if not caller.may(Right.READ_ALL):
        return go(request, f"/tenants/{caller.tenant}")
    found = await overview.fleet(plane.replica)
    if not found.racks:
        return await page(request, "welcome.html")
    verdict = await audit.standing(plane.replica)
    stuck = await tenancy.history(plane.database, caller, Paging(20), OperationFilters(state="stuck"))
    waiting = await tenancy.history(plane.database, caller, Paging(20), OperationFilters(state="rolling_back"))
    failed = await repairs.page(plane.database, caller, Paging(), open_=True)
    concerns = attention.concerns(found, verdict, stuck.items + waiting.items, failed)
    tones = {concern.device: concern.tone for concern in reversed(concerns)}
    chosen = next((each for each in found.tenants if each.name.lower() == view.tenant.lower()), None)
    racks = [
        rack
        for rack in found.racks
        if {"all": True, "attention": rack.device.name in tones, "free": rack.states["free"]}[view.show]
        and (not view.tenant or (chosen and chosen.id in rack.tenants))
    ]
    return await page(
        request,
        "fleet.html",
        fleet=found,
        view=view,
        racks=racks,
        detail="gpus" if len(racks) <= _BY_GPU else "trays" if len(racks) <= _BY_TRAY else "tiles",
        racks_in_a_region=len(racks) // _MOST_REGIONS + 1,
        names={each.id: each.name for each in found.tenants},
        shares=[(each.id, each.gpus) for each in found.tenants],
        tones=tones,
        concerns=concerns,
        audit=verdict,
        capacity=await capacity.capacity(plane.database),
        large_segment=LARGE_SEGMENT,
        incidents=await incidents.recent(plane.database, 4),
        ending=ending,
        operations=(await tenancy.history(plane.database, caller, Paging(3), OperationFilters())).items,
    )


@get("/racks/{name:str}", opt=needs(Right.READ_ALL))
async def rack(request: Call, name: FromPath[str]) -> Response[str]:
    found = await elevation.of(request, name)
    events = await eventlog.page(request.plane.database, request.caller, Paging(6), EventFilters(device=name))
    ids = await overview.tenant_ids(request.plane.database)
    return await page(request, "rack.html", elevation=found, rack=found.rack, ids=ids, events=events.items)


@get("/search", opt=needs(Right.READ_ALL))
async def search(request: Call) -> Response[str]:
    text = forms.query(request, Search).q
    hits = {hit: _link(hit) for hit in await overview.search(request.plane.database, text)} if text else {}
    if is_htmx(request):
        return html(request, "parts/hits.html", text=text, hits=hits)
    exact = [hit for hit in hits if hit.name.lower() == text.lower()] or list(hits)
    if len(exact) == 1:
        return go(request, hits[exact[0]])
    return await page(request, "search.html", text=text, hits=hits, most=overview.HITS_OF_A_KIND)


def _link(hit: Hit) -> str:
    if hit.kind == "tenant":
        return f"/tenants/{hit.name}"
    if hit.kind == "subnet":
        return "/site"
    if hit.rack is None:
        return f"/hosts#host-{hit.node}"
    return f"/racks/{hit.rack}" + (f"#node-{hit.node}" if hit.node else "")
