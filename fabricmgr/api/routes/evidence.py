"""Isolation reports and usage."""

from typing import Annotated

from litestar import Response, get
from litestar.params import FromPath, QueryParameter

from fabricmgr.api import printable
from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import A_TIME, Paged, TenantId, moment
from fabricmgr.control.evidence import filters, isolation_report, period_report, usage
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.evidence import IsolationReport, Usage
from fabricmgr.models.incidents import PeriodReport
from fabricmgr.models.usage import Deduction

TAGS = ["evidence"]
Since = Annotated[
    str | None, QueryParameter(schema_extra=A_TIME, description="Left out, the start of the month, in UTC.")
]
Start = Annotated[str | None, QueryParameter(schema_extra=A_TIME, description="Left out, the tenant's creation.")]
Until = Annotated[str | None, QueryParameter(schema_extra=A_TIME, description="Not included. Left out, now.")]
Whose = Annotated[str | None, QueryParameter(description="Also finds deleted tenants of that name.")]
By = Annotated[str | None, QueryParameter(description="A label of the tenants, to sum over.")]
Monthly = Annotated[bool, QueryParameter(description="A row for each calendar month, in UTC.")]


@get("/tenants/{name:str}/report", opt=needs(Right.READ_OWN), tags=TAGS)
async def get_isolation_report(
    request: Call, name: FromPath[str], since: Start = None, until: Until = None, tenant_id: TenantId = None
) -> PeriodReport | IsolationReport:  # A generated client takes the first that fits, so the fuller one leads.
    """Read the tenant's devices now or, with any parameter, report on a past period. It names no other tenant."""
    return await _report(request, name, since, until, tenant_id)


@get("/tenants/{name:str}/report.html", opt=needs(Right.READ_OWN), tags=TAGS, media_type="text/html")
async def get_isolation_page(
    request: Call, name: FromPath[str], since: Start = None, until: Until = None, tenant_id: TenantId = None
) -> Response[str]:
    """The isolation report as one printable page."""
    return printable.page(await _report(request, name, since, until, tenant_id))


async def _report(
    request: Call, name: str, since: str | None, until: str | None, tenant_id: int | None
) -> IsolationReport:
    if (since, until, tenant_id) == (None, None, None):
        return await isolation_report.report(request.plane.readers, request.caller, name)
    period = moment("since", since), moment("until", until)
    return await period_report.report(request.plane.replica, request.caller, name, *period, tenant_id)


@get("/usage", opt=needs(Right.READ_OWN), tags=TAGS)
async def get_usage(
    request: Call,
    since: Since = None,
    until: Until = None,
    tenant: Whose = None,
    by: By = None,
    monthly: Monthly = False,
) -> Usage:
    """GPU-hours for each tenant, and how many of them were healthy."""
    return await _usage(request, since, until, tenant, by, monthly)


@get("/usage.csv", opt=needs(Right.READ_OWN), tags=TAGS, media_type="text/csv")
async def get_usage_csv(
    request: Call,
    since: Since = None,
    until: Until = None,
    tenant: Whose = None,
    by: By = None,
    monthly: Monthly = False,
) -> str:
    """GPU-hours for each tenant or, with `by`, for each value of that label, for a spreadsheet."""
    return usage.as_csv(await _usage(request, since, until, tenant, by, monthly))


@get("/usage/deductions", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_deductions(
    request: Call, paging: Paged, since: Since = None, until: Until = None, tenant: Whose = None
) -> Page[Deduction]:
    """What a period's usage leaves out, each with the failure that caused it, oldest first."""
    await filters.check(request.plane.database, request.caller, tenant=tenant)
    period = moment("since", since), moment("until", until)
    return await usage.deductions(request.plane.database, request.caller, paging, *period, tenant)


async def _usage(
    request: Call, since: str | None, until: str | None, tenant: str | None, by: str | None, monthly: bool
) -> Usage:
    await filters.check(request.plane.database, request.caller, tenant=tenant)
    period = moment("since", since), moment("until", until)
    return await usage.report(request.plane.database, request.caller, *period, tenant, by=by, monthly=monthly)
