"""What a customer or an auditor is handed: the isolation report, and usage."""

from typing import Literal

from litestar import Response, get
from litestar.params import FromPath

from fabricmgr.api import printable
from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import isolation_report, usage
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.models.evidence import Usage
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import beside
from fabricmgr.ui.render import go, page


class UsageQuery(forms.Period):
    tenant: Text | None = None
    by: Text | None = None
    rows: Literal["monthly"] | None = None
    cursor: str | None = None  # of the deductions


@get("/tenants/{name:str}/report", opt=needs(Right.READ_OWN))
async def show_report(request: Call, name: FromPath[str]) -> Response[str]:
    return printable.page(await isolation_report.report(request.plane.readers, request.caller, name))


@get("/usage", opt=needs(Right.READ_OWN))
async def show_usage(request: Call) -> Response[str]:
    asked, found = await _usage(request)
    paging, period = Paging(50, asked.cursor), asked.moments()
    deductions = found and await usage.deductions(request.plane.database, request.caller, paging, *period, asked.tenant)
    return await page(request, "usage.html", usage=found, deductions=deductions, asked=asked)


@get("/usage.csv", opt=needs(Right.READ_OWN))
async def download_usage(request: Call) -> Response[str]:
    _, found = await _usage(request)
    if found is None:
        return go(request, f"/usage?{request.url.query}")
    text = usage.as_csv(found)
    return Response(text, media_type="text/csv", headers={"Content-Disposition": "attachment"})


async def _usage(request: Call) -> tuple[UsageQuery, Usage | None]:
    """The filters and, unless one is at fault, their usage."""
    asked, found = await forms.filters(request, UsageQuery), None
    if not forms.feedback(request).faults:
        with forms.noting_faults(request), beside("tenant", "not_found"), beside("since", "invalid_request"):
            found = await usage.report(
                request.plane.database,
                request.caller,
                *asked.moments(),
                asked.tenant,
                by=asked.by,
                monthly=bool(asked.rows),
            )
    return asked, found
