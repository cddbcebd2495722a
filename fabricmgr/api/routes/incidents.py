"""Incidents."""

from typing import Annotated, Literal

from litestar import get
from litestar.params import FromQuery, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged, TenantId, When, moment
from fabricmgr.control.evidence import incidents
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.incidents import Incident, IncidentFilters


@get("/incidents", opt=needs(Right.READ_OWN), tags=["evidence"])
async def list_incidents(
    request: Call,
    paging: Paged,
    tenant: FromQuery[str | None] = None,
    tenant_id: TenantId = None,
    device: FromQuery[str | None] = None,
    severity: FromQuery[Literal["breach", "unverified"] | None] = None,
    is_open: Annotated[bool | None, QueryParameter(name="open")] = None,
    since: When = None,
    until: When = None,
) -> Page[Incident]:
    """Breaches and unverified stretches, newest first. A period matches those that were open at any time in it."""
    period = moment("since", since), moment("until", until)
    wanted = IncidentFilters(tenant, tenant_id, device, severity, is_open, *period)
    return await incidents.page(request.plane.database, request.caller, paging, wanted)
