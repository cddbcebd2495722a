"""Tenants, their GPUs, and the operations that change them."""

import json
from dataclasses import replace
from typing import Literal
from uuid import UUID

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath, JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.ones import views, wire
from fabricmgr.api.ones.wire import Fault, Json, success
from fabricmgr.api.problems import OperationFailed
from fabricmgr.control.operations import changes, coordinator, tenancy
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import validated
from fabricmgr.models.tenants import Allocation, NewTenant, Operation, Selector
from fabricmgr.store.paging import Paging

ALL = "/fabrics/{fabric:str}/tenants"
ONE = f"{ALL}/{{name:str}}"


@post(ALL, opt=needs(Right.OPERATE))
async def create_tenant(request: Call, data: JSONBody[wire.NewTenant]) -> Response[Json]:
    limit = None if data.max_gpus_allowed == -1 else data.max_gpus_allowed
    if limit is not None and limit < 1:
        raise Fault(400, "MAX_GPUS_INVALID", "maxGpusAllowed is 1 or more, or -1 for no limit.")
    new = NewTenant(name=data.tenant_name, description=data.description or "", gpu_limit=limit)
    tenant = await tenancy.create(request.plane.replica, request.caller, new)
    if _is_async(request):
        # Creation touches no device, so it is no operation of ours. The tenant's id, as a UUID, stands in for one.
        return _accepted(UUID(int=tenant.id), "TENANT_CREATE")
    (view,) = await views.tenants(request.plane, [tenant])
    return Response(success(f"{tenant.name} was created.", json.dumps({"tenant": view})), status_code=201)


@get(ALL, opt=needs(Right.READ_OWN))
async def list_tenants(request: Call) -> Json:
    return {"tenants": await views.tenants(request.plane, await views.visible_tenants(request))}


@get(ONE, opt=needs(Right.READ_OWN))
async def get_tenant(request: Call, name: FromPath[str]) -> Json:
    (view,) = await views.tenants(request.plane, [await tenancy.get(request.plane.replica, request.caller, name)])
    return {"tenant": view}


@delete(ONE, opt=needs(Right.OPERATE), status_code=200)
async def delete_tenant(request: Call, name: FromPath[str]) -> Response[Json]:
    validated(wire.Write, await request.json() if await request.body() else {})
    return await _run(request, changes.delete(name, force=False))


@patch(ONE, opt=needs(Right.OPERATE))
async def change_servers(request: Call, name: FromPath[str], data: JSONBody[wire.Servers]) -> Response[Json]:
    return await _run(request, _change(request, name, data.operation, data.selectors()))


@post(f"{ONE}/gpus", opt=needs(Right.OPERATE), status_code=200)
async def change_gpus(request: Call, fabric: FromPath[str], name: FromPath[str], data: JSONBody[wire.Gpus]) -> Json:
    change = _change(request, name, data.operation, data.selectors())
    operation = await coordinator.submit(request.plane.fencing, request.caller, change)
    if operation.state != "succeeded":
        raise OperationFailed(operation)
    done = {
        "success": True,
        "fabricName": fabric,
        "tenantName": operation.tenant,
        "operation": data.operation,
        "servers": data.server_names,
        "serversProcessed": len(data.server_names),
        "gpuIdsProcessed": len(data.gpu_ids) or None,
        "message": views.outcome(operation),
    }
    return success(views.outcome(operation), done)


@get("/operations/{id:uuid}", opt=needs(Right.READ_OWN))
async def get_operation(request: Call, id: FromPath[UUID]) -> Json:
    plane, caller = request.plane, request.caller
    if id.int >= 2**31:
        return views.operation(plane, await tenancy.operation(plane.database, caller, id))
    found = await tenancy.page(plane.replica, replace(caller, tenant_id=id.int), Paging(1))
    if not found.items or not caller.sees(id.int):
        raise Rejected("not_found", ForAnyone(f"There is no operation {id}."))
    tenant = found.items[0]
    creation = Operation(
        id=id,
        kind="create",
        tenant=tenant.name,
        tenant_id=tenant.id,
        state="succeeded",
        actor="",
        created_at=tenant.created_at,
        ended_at=tenant.created_at,
        added=[],
        removed=[],
        steps=[],
        warnings=[],
    )
    return views.operation(plane, creation)


def _change(request: Call, tenant: str, operation: Literal["ADD", "DELETE"], gpus: list[Selector]) -> Change:
    return (changes.allocate if operation == "ADD" else changes.release)(request.caller, tenant, Allocation(gpus=gpus))


def _is_async(request: Call) -> bool:
    return "respond-async" in request.headers.get("prefer", "").lower()


async def _run(request: Call, change: Change) -> Response[Json]:
    key = request.headers.get("idempotency-key") or None
    if key and len(key) > 255:
        raise Rejected("invalid_request", ForAnyone("An Idempotency-Key has at most 255 characters."))
    options = Options(wait=not _is_async(request), idempotency_key=key)
    operation = await coordinator.submit(request.plane.fencing, request.caller, change, options)
    if not options.wait or operation.state == "running":
        return _accepted(operation.id, views.operation_type(operation))
    if operation.state != "succeeded":
        raise OperationFailed(operation)
    message = views.outcome(operation)
    data = {"operationId": operation.id, "status": "SUCCESS", "result": message} if key else None
    return Response(success(message, data), status_code=200)


def _accepted(operation_id: UUID, kind: str) -> Response[Json]:
    data = {"operationId": operation_id, "status": "PENDING", "operationType": kind, "webhookRegistered": False}
    return Response(success("Accepted.", data), status_code=202)


HANDLERS = [create_tenant, list_tenants, get_tenant, delete_tenant, change_servers, change_gpus, get_operation]
