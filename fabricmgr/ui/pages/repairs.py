"""Failed trays and their repairs, unhealthy nodes and hot spares."""

from litestar import Response, get, post
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.automation import repairs
from fabricmgr.control.site import health
from fabricmgr.domain.access import Right
from fabricmgr.domain.repairs import HALTS
from fabricmgr.models.base import HostName, Name
from fabricmgr.models.health import HealthReport
from fabricmgr.models.maintenance import Reason
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import beside
from fabricmgr.ui.render import go, page

_SHOWN = 100


class Where(BaseModel):
    cursor: str | None = None


class Failed(BaseModel):
    node: HostName
    reason: Reason


class Withdrawn(BaseModel):
    node: HostName
    source: Name


@get("/repairs", opt=needs(Right.READ_OWN))
async def show_repairs(request: Call) -> Response[str]:
    plane, caller, asked = request.plane, request.caller, forms.query(request, Where)
    staff = caller.may(Right.READ_ALL)
    return await page(
        request,
        "repairs.html",
        going=await repairs.page(plane.database, caller, Paging(_SHOWN), open_=True),
        past=await repairs.page(plane.database, caller, Paging(20, asked.cursor), open_=False),
        nodes=await health.page(plane.replica, Paging(_SHOWN), troubled=True) if staff else None,
        spares=await repairs.spares_by_rack(plane.database) if staff else None,
        halts=HALTS,
    )


@get("/repairs/report", opt=needs(Right.RESIZE))
async def report_page(request: Call) -> Response[str]:
    return await page(request, "report_tray.html")


@post("/repairs/report", opt=needs(Right.RESIZE))
async def report_tray(request: Call) -> Response[str]:
    asked = await forms.form(request, Failed)
    with beside("node", "unknown_node", "forbidden", "quota_exceeded"):
        said = HealthReport(node=asked.node, source="operator", healthy=False, reason=asked.reason)
        await health.report(request.plane.replica, request.caller, said)
    return go(request, "/repairs")


@post("/repairs/withdraw", opt=needs(Right.RESIZE), status_code=204)
async def withdraw_report(request: Call) -> None:
    asked = await forms.form(request, Withdrawn)
    said = forms.checked(HealthReport, node=asked.node, source=asked.source, healthy=True)
    await health.report(request.plane.replica, request.caller, said)


@post("/repairs/resume", opt=needs(Right.OPERATE), status_code=204)
async def resume_repairs(request: Call) -> None:
    await repairs.resume(request.plane.database, request.caller)
