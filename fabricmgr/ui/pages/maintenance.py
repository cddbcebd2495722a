"""Cordons, pauses and wipes."""

from contextlib import suppress
from datetime import UTC, datetime

from litestar import Response, get, post
from pydantic import AwareDatetime, BaseModel, NaiveDatetime

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import moment
from fabricmgr.control.evidence import fleet, overview
from fabricmgr.control.recovery import resumption
from fabricmgr.control.site import maintenance, windows
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Name
from fabricmgr.models.maintenance import Cordon, Pause, Resume, Uncordon, Wipe
from fabricmgr.models.tenants import Selector
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms, selection
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, html, page

OPERATOR = needs(Right.OPERATE)


class Hardware(BaseModel):
    gpus: str = ""
    racks: forms.Names = []
    reason: str = ""

    def named(self) -> dict[str, object]:
        if not self.gpus and not self.racks:
            raise Faulty({"gpus": "Name some trays, GPUs or racks."})
        return {"gpus": self.selectors(), "racks": self.racks}

    def selectors(self) -> list[Selector]:
        with beside("gpus"):
            return selection.parse(self.gpus) if self.gpus else []


class Which(BaseModel):
    device: Name | None = None


class Wiping(BaseModel):
    gpus: str = ""
    hosts: str = ""
    began: NaiveDatetime | None = None
    shown_at: AwareDatetime


@get("/maintenance", opt=needs(Right.READ_ALL))
async def show_maintenance(request: Call) -> Response[str]:
    found, planned = (
        await maintenance.overview(request.plane.replica),
        await windows.page(request.plane.database, Paging()),
    )
    return await page(request, "maintenance.html", found=found, windows=planned.items)


@get("/cordon", opt=OPERATOR)
async def cordon_page(request: Call) -> Response[str]:
    return await page(request, "cordon.html", asked=await forms.filters(request, Hardware))


@post("/cordon", opt=OPERATOR)
async def cordon(request: Call) -> Response[str]:
    asked = await forms.form(request, Hardware)
    wanted = forms.checked(Cordon, **asked.named(), reason=asked.reason)
    with beside("gpus", "unknown_node", "unknown_gpu"), beside("racks", "not_found", "invalid_request"):
        await maintenance.cordon(request.plane.replica, request.caller, wanted)
    return go(request, "/maintenance")


@post("/cordon/tenants", opt=OPERATOR)
async def tenants_under_cordon(request: Call) -> Response[str]:
    """Who has what the form names so far. A name that is only half typed is no fault yet."""
    names = None
    with suppress(Faulty):
        asked = await forms.form(request, Hardware)
        gpus = await selection.gpus(request.plane, asked.selectors())
        racks = {name.lower() for name in await overview.rack_names(request.plane.database)}
        if (named := racks.intersection(map(str.lower, asked.racks))) or gpus:
            on_racks = await overview.tenants_on(request.plane.database, named)
            names = sorted({*on_racks, *(gpu.holder for gpu in gpus if gpu.committed and gpu.holder)})
    return html(request, "parts/affected.html", names=names, effect="They keep what they have there.")


@post("/uncordon", opt=OPERATOR, status_code=204)
async def uncordon(request: Call) -> None:
    asked = await forms.form(request, Hardware)
    await maintenance.uncordon(request.plane.replica, request.caller, forms.checked(Uncordon, **asked.named()))


@get("/pause", opt=OPERATOR)
async def pause_page(request: Call) -> Response[str]:
    asked, subnets = forms.query(request, Which), (await fleet.subnets(request.plane.replica, Paging())).items
    devices = [*(each.name for each in subnets), *await overview.rack_names(request.plane.database)]
    if asked.device and asked.device.lower() not in map(str.lower, devices):  # the form would fall back on the site
        raise Rejected("not_found", f"The site has no rack or subnet called {asked.device}.")
    return await page(request, "pause.html", asked=asked, devices=devices)


@post("/pause", opt=OPERATOR)
async def pause(request: Call) -> Response[str]:
    with beside("device", "not_found"):
        await maintenance.pause(request.plane.replica, request.caller, await forms.form(request, Pause))
    return go(request, "/maintenance")


@post("/pause/tenants", opt=OPERATOR)
async def tenants_under_pause(request: Call) -> Response[str]:
    device = (await forms.form(request, Which)).device
    names = await overview.tenants_on(request.plane.database, [device] if device else None)
    effect = "Their jobs keep running, but their GPUs there cannot change."
    return html(request, "parts/affected.html", names=names, effect=effect)


@post("/resume", opt=OPERATOR)
async def resume(request: Call) -> Response[str]:
    await resumption.resume(request.plane.fencing, request.caller, await forms.form(request, Resume))
    return go(request, "/maintenance")


@get("/wiped", opt=OPERATOR)
async def wipe_page(request: Call) -> Response[str]:
    found = await maintenance.overview(request.plane.replica)
    return await page(
        request, "wiped.html", waiting=found.awaiting_wipe, hosts=found.hosts_awaiting_wipe, shown_at=datetime.now(UTC)
    )


@post("/wiped", opt=OPERATOR)
async def confirm_wipe(request: Call) -> Response[str]:
    asked = await forms.form(request, Wiping)
    with beside("began"):
        began = moment("began", asked.began.replace(tzinfo=UTC) if asked.began else asked.shown_at)
    if began and began > datetime.now(UTC):
        raise Faulty({"began": "The wipe cannot have begun in the future. Give the time in UTC."})
    with beside("hosts"):
        hosts = selection.hosts(asked.hosts)
    with beside("gpus" if asked.gpus or not hosts else "hosts"):
        wipe = Wipe(gpus=selection.parse(asked.gpus) if asked.gpus or not hosts else [], hosts=hosts, started_at=began)
        wiped = await maintenance.confirm_wipe(request.plane.database, request.caller, wipe)
        if not (wiped.gpus or wiped.hosts):
            raise Rejected("invalid_request", "None of those is waiting for a wipe.")
    return go(request, "/maintenance")
