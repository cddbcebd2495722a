"""Plan a maintenance window, and end one. The maintenance page lists them."""

from datetime import UTC
from typing import Annotated

from litestar import Response, get, post
from litestar.params import PathParameter
from pydantic import AfterValidator, NaiveDatetime

from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import fleet, overview
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.site import windows
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Name
from fabricmgr.models.windows import NewWindow
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.pages.maintenance import Hardware
from fabricmgr.ui.render import go, html, page

OPERATOR = needs(Right.OPERATE)
Utc = Annotated[NaiveDatetime, AfterValidator(lambda moment: moment.replace(tzinfo=UTC))]


class Planned(Hardware):
    device: Name | None = None
    starts_at: Utc | None = None
    ends_at: Utc
    notice: str | None = None
    pause: bool = False


@get("/maintenance/windows/new", opt=OPERATOR)
async def new_window(request: Call) -> Response[str]:
    subnets = (await fleet.subnets(request.plane.replica, Paging())).items
    devices = [*(each.name for each in subnets), *await overview.rack_names(request.plane.database)]
    return await page(request, "window_new.html", asked=await forms.filters(request, Hardware), devices=devices)


@post("/maintenance/windows/new", opt=OPERATOR)
async def schedule_window(request: Call) -> Response[str]:
    asked, database = await forms.form(request, Planned), request.plane.database
    if asked.device and (asked.gpus or asked.racks):
        raise Faulty({"device": "Choose a device, or name trays and racks, but not both."})
    where = {} if asked.device else asked.named()
    wanted = forms.checked(NewWindow, **asked.model_dump(exclude={"gpus", "racks"}), **where)
    with beside("gpus", "unknown_node", "unknown_gpu"), beside("device" if asked.device else "racks", "not_found"):
        planned = await windows.schedule(database, request.caller, wanted, Options(dry_run=True))
    seal = forms.seal(wanted, planned.tenants)
    if not await forms.confirmed(request, seal):
        return html(request, "parts/window.html", planned=planned, seal=seal)
    await windows.schedule(database, request.caller, wanted, Options())
    return go(request, "/maintenance")


@post("/maintenance/windows/{id:int}/end", opt=OPERATOR, status_code=204)
async def end_window(request: Call, id: Annotated[int, PathParameter(ge=1, lt=2**31)]) -> None:
    await windows.close(request.plane.database, request.caller, id)
