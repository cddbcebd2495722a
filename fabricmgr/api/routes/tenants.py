"""Tenants and their GPUs."""

from typing import Annotated

from litestar import Response, delete, get, patch, post, put
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, QueryParameter

from fabricmgr.api import replies
from fabricmgr.api.call import Call, needs
from fabricmgr.api.openapi import CHANGE_RESPONSES
from fabricmgr.api.params import Abandon, Asked, IfMatch, Paged
from fabricmgr.control.operations import changes, tenancy
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.tenants import Allocation, GpuSet, NewTenant, Operation, Resize, Tenant, TenantPatch

TAGS = ["tenants"]
ONE = "/tenants/{name:str}"
UNFINISHED = {202: ResponseSpec(Tenant, generate_examples=False, description="`Location` names the running operation.")}


@post("/tenants", opt=needs(Right.OPERATE), tags=TAGS)
async def create_tenant(request: Call, data: JSONBody[NewTenant]) -> Response[Tenant]:
    tenant = await tenancy.create(request.plane.replica, request.caller, data)
    return Response(tenant, headers={"ETag": tenant.etag, "Location": f"/api/v1/tenants/{tenant.name}"})


@get("/tenants", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_tenants(request: Call, paging: Paged) -> Page[Tenant]:
    return await tenancy.page(request.plane.replica, request.caller, paging)


@get(ONE, opt=needs(Right.READ_OWN), tags=TAGS)
async def get_tenant(request: Call, name: FromPath[str]) -> Response[Tenant]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    return Response(tenant, headers={"ETag": tenant.etag})


@patch(ONE, opt=needs(Right.OPERATE), tags=TAGS, responses=CHANGE_RESPONSES | UNFINISHED)
async def update_tenant(
    request: Call, name: FromPath[str], data: JSONBody[TenantPatch], if_match: IfMatch = None
) -> Response[Tenant]:
    """Change the fields given. A new `pkey_policy`, `services`, `qos` or `sharp` runs as an operation."""
    operation = await tenancy.update(request.plane.fencing, request.caller, name, data, if_match)
    outcome = operation and replies.answer(request, operation)
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    if operation:
        tenant = tenant.model_copy(update={"warnings": operation.warnings})
    if outcome and outcome.status_code == 202:
        return Response(tenant, status_code=202, headers=outcome.headers)
    return Response(tenant, headers={"ETag": tenant.etag})


@delete(
    ONE,
    opt=needs(Right.OPERATE),
    tags=TAGS,
    status_code=200,
    responses=CHANGE_RESPONSES | {204: ResponseSpec(None, description="Deleted.")},
)
async def delete_tenant(
    request: Call,
    name: FromPath[str],
    options: Asked,
    force: Annotated[bool, QueryParameter(description="Release its GPUs first.")] = False,
    abandon: Abandon = None,
) -> Response[Operation | None]:
    """Delete a tenant and end its tokens. 200 answers a dry run."""
    reply = await replies.run(request, changes.delete(name, force=force, abandon=abandon), options)
    if reply.content.state == "succeeded":
        return Response(None, status_code=204)
    return Response(reply.content, status_code=reply.status_code, headers=reply.headers)


@post(f"{ONE}/allocate", opt=needs(Right.RESIZE), tags=TAGS, status_code=200, responses=CHANGE_RESPONSES)
async def allocate(
    request: Call, name: FromPath[str], data: JSONBody[Allocation], options: Asked
) -> Response[Operation]:
    """Give the tenant more GPUs, by name or by count."""
    return await replies.run(request, changes.allocate(request.caller, name, data), options)


@post(f"{ONE}/release", opt=needs(Right.RESIZE), tags=TAGS, status_code=200, responses=CHANGE_RESPONSES)
async def release(
    request: Call, name: FromPath[str], data: JSONBody[Resize], options: Asked, abandon: Abandon = None
) -> Response[Operation]:
    """Take GPUs back, by name or by count."""
    return await replies.run(request, changes.release(request.caller, name, data, abandon), options)


@put(f"{ONE}/gpus", opt=needs(Right.OPERATE), tags=TAGS, responses=CHANGE_RESPONSES)
async def set_gpus(
    request: Call, name: FromPath[str], data: JSONBody[GpuSet], options: Asked, abandon: Abandon = None
) -> Response[Operation]:
    """Give the tenant exactly these GPUs, adding and removing in one operation."""
    return await replies.run(request, changes.set_gpus(name, data, abandon), options)
