"""Cordons, pauses and wipes."""

from datetime import UTC, datetime

from litestar import Response, get, post
from pydantic import AwareDatetime, BaseModel, NaiveDatetime

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import moment
from fabricmgr.control.evidence import fleet, overview
from fabricmgr.control.recovery import resumption
from fabricmgr.control.site import maintenance
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Name
from fabricmgr.models.maintenance import Cordon, Pause, Resume, Uncordon, Wipe
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms, selection
from fabricmgr.ui.render import go, page

OPERATOR = needs(Right.OPERATE)


class Hardware(BaseModel):
    gpus: str = ""
    racks: str = ""
    reason: str = ""

    def named(self) -> dict[str, object]:
        if not self.gpus and not self.racks:
            raise Rejected("invalid_request", "Name some trays, GPUs or racks.")
        return {"gpus": selection.parse(self.gpus) if self.gpus else [], "racks": self.racks.replace(",", " ").split()}


class Which(BaseModel):
    device: Name | None = None


class Wiping(BaseModel):
    gpus: str
    began: NaiveDatetime | None = None
    shown_at: AwareDatetime


@get("/maintenance", opt=needs(Right.READ_ALL))
async def show_maintenance(request: Call) -> Response[str]:
    return await page(request, "maintenance.html", found=await maintenance.overview(request.plane.replica))


@get("/cordon", opt=OPERATOR)
async def cordon_page(request: Call) -> Response[str]:
    return await page(request, "cordon.html", asked=forms.query(request, Hardware))


@post("/cordon", opt=OPERATOR)
async def cordon(request: Call) -> Response[str]:
    asked = await forms.form(request, Hardware)
    await maintenance.cordon(
        request.plane.replica, request.caller, forms.checked(Cordon, **asked.named(), reason=asked.reason)
    )
    return go(request, "/maintenance")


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
    await maintenance.pause(request.plane.replica, request.caller, await forms.form(request, Pause))
    return go(request, "/maintenance")


@post("/resume", opt=OPERATOR)
async def resume(request: Call) -> Response[str]:
    await resumption.resume(request.plane.fencing, request.caller, await forms.form(request, Resume))
    return go(request, "/maintenance")


@get("/wiped", opt=OPERATOR)
async def wipe_page(request: Call) -> Response[str]:
    waiting = (await maintenance.overview(request.plane.replica)).awaiting_wipe
    return await page(request, "wiped.html", waiting=waiting, shown_at=datetime.now(UTC))


@post("/wiped", opt=OPERATOR)
async def confirm_wipe(request: Call) -> Response[str]:
    asked = await forms.form(request, Wiping)
    began = moment("began", asked.began.replace(tzinfo=UTC) if asked.began else asked.shown_at)
    if began and began > datetime.now(UTC):
        raise Rejected("invalid_request", "The wipe cannot have begun in the future. Give the time in UTC.")
    wipe = Wipe(gpus=selection.parse(asked.gpus), started_at=began)
    if not (await maintenance.confirm_wipe(request.plane.database, request.caller, wipe)).gpus:
        raise Rejected("invalid_request", "None of those is waiting for a wipe.")
    return go(request, "/maintenance")
