"""The record of operations."""

from typing import Annotated
from uuid import UUID

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged, TenantId, When, moment
from fabricmgr.control.evidence import filters
from fabricmgr.control.operations import tenancy
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.filters import OperationFilters
from fabricmgr.models.tenants import Operation, OperationState

TAGS = ["operations"]


@get("/operations", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_operations(
    request: Call,
    paging: Paged,
    tenant: FromQuery[str | None] = None,
    operation_state: Annotated[OperationState | None, QueryParameter(name="state")] = None,
    node: FromQuery[str | None] = None,
    since: When = None,
    until: When = None,
    tenant_id: TenantId = None,
) -> Page[Operation]:
    """Newest first. For an operator, `tenant` finds every tenant that has had the name, and `tenant_id` one."""
    await filters.check(request.plane.database, request.caller, tenant=tenant, node=node)
    period = moment("since", since), moment("until", until)
    wanted = OperationFilters(tenant, operation_state, node, *period, tenant_id, namesakes=True)
    return await tenancy.history(request.plane.database, request.caller, paging, wanted)


@get("/operations/{id:uuid}", opt=needs(Right.READ_OWN), tags=TAGS)
async def get_operation(request: Call, id: FromPath[UUID]) -> Operation:
    return await tenancy.operation(request.plane.database, request.caller, id)
