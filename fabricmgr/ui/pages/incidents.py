"""Incidents, and a tenant's report for a past period."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from litestar import Response, get
from pydantic import Field

from fabricmgr.api import printable
from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import incidents, period_report
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.models.incidents import IncidentFilters, ending
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, page

_ROWS = 50


class IncidentQuery(forms.Period):
    tenant: Text | None = None
    tenant_id: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    device: Text | None = None
    severity: Literal["breach", "unverified"] | None = None
    state: Literal["open", "ended"] | None = None
    show: Literal["list", "report"] = "list"
    cursor: str | None = None


@get("/incidents", opt=needs(Right.READ_OWN))
async def show_incidents(request: Call) -> Response[str]:
    """The list, or the printable report for its tenant and days. A field at fault is shown above the list."""
    asked = await forms.filters(request, IncidentQuery)
    if asked.show == "report" and not forms.feedback(request).faults:
        with forms.noting_faults(request), beside("tenant", "not_found"), beside("since", "invalid_request"):
            return await _report(request, asked)
    is_open = None if asked.state is None else asked.state == "open"
    wanted = IncidentFilters(asked.tenant, asked.tenant_id, asked.device, asked.severity, is_open, *asked.moments())
    found = await incidents.page(request.plane.database, request.caller, Paging(_ROWS, asked.cursor), wanted)
    return await page(request, "incidents.html", found=found, asked=asked, ending=ending)


@get("/incidents/report", opt=needs(Right.READ_OWN))
async def ask_for_report(request: Call) -> Response[str]:
    """The target of the form's second button, which can change the path but cannot add a field."""
    return go(request, f"/incidents?{urlencode({**request.query_params, 'show': 'report'})}")


async def _report(request: Call, asked: IncidentQuery) -> Response[str]:
    if not (name := asked.tenant or request.caller.tenant):
        raise Faulty({"tenant": "Name the tenant to report on. A deleted one will do."})
    found = await period_report.report(request.plane.replica, request.caller, name, *asked.moments(), asked.tenant_id)
    return printable.page(found)
