"""Tenants and their GPUs."""

from collections.abc import Sequence
from typing import Literal

from litestar import Response, delete, get, patch, post
from litestar.params import FromPath, JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.ones import operations, views, wire
from fabricmgr.api.ones.wire import Fault, Json, success
from fabricmgr.control.events import callbacks
from fabricmgr.control.evidence import ones
from fabricmgr.control.operations import attachments, changes, tenancy
from fabricmgr.control.operations.changes import Change
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import validated
from fabricmgr.models.tenants import Allocation, NewTenant, Selector

ALL = "/fabrics/{fabric:str}/tenants"
ONE = f"{ALL}/{{name:str}}"


@post(ALL, opt=needs(Right.OPERATE))
async def create_tenant(request: Call, data: JSONBody[wire.NewTenant]) -> Response[Json]:
    limit = None if data.max_gpus_allowed == -1 else data.max_gpus_allowed
    if limit is not None and limit < 1:
        raise Fault(400, "MAX_GPUS_INVALID", "maxGpusAllowed is 1 or more, or -1 for no limit.")
    plane, receiver = request.plane, operations.receiver_for(request, data, "create")
    new = NewTenant(name=data.tenant_name, description=data.description or "", gpu_limit=limit)
    made = await views.creation(plane, await tenancy.create(plane.replica, request.caller, new))
    if receiver:
        await callbacks.register(plane.database, made["id"], receiver, operations.delivery(made))
    if operations.is_async(request):
        return operations.accepted(made["id"], made["type"], receiver)
    return Response(success(f"{new.name} was created.", made["result"]), status_code=201)


@get(ALL, opt=needs(Right.READ_OWN))
async def list_tenants(request: Call) -> Json:
    return {"tenants": await views.tenants(request.plane, await views.visible_tenants(request))}


@get(ONE, opt=needs(Right.READ_OWN))
async def get_tenant(request: Call, name: FromPath[str]) -> Json:
    (view,) = await views.tenants(request.plane, [await tenancy.get(request.plane.replica, request.caller, name)])
    return {"tenant": view}


@delete(ONE, opt=needs(Right.OPERATE), status_code=200)
async def delete_tenant(request: Call, name: FromPath[str]) -> Response[Json]:
    data = validated(wire.Write, await request.json() if await request.body() else {})
    return operations.answer(request, data, await operations.submit(request, data, changes.delete(name, force=False)))


@patch(ONE, opt=needs(Right.OPERATE))
async def change_servers(request: Call, name: FromPath[str], data: JSONBody[wire.Servers]) -> Response[Json]:
    """Give or take whole servers. One that is added as shared is only attached, and its GPUs are named later."""
    database, named = request.plane.database, [server.server_name for server in data.servers]
    if data.operation == "ADD":
        attach, detach = [server.server_name for server in data.servers if server.shared], []
        await attachments.check(database, attach)
        without_gpus = {server.lower() for server in attach}
    else:
        attach, detach, without_gpus = [], named, await _only_attached(request, name)
    whole = [Selector(node=server) for server in named if server.lower() not in without_gpus]
    operation = await operations.submit(request, data, _change(name, data.operation, whole))
    await attachments.update(database, operation.tenant_id, attach, detach)
    note = "A shared server gives no GPU until they are named in gpuAllocations." if attach else ""
    return operations.answer(request, data, operation, note)


@post(f"{ONE}/gpuAllocations", opt=needs(Right.OPERATE))
async def change_labelled_gpus(
    request: Call, name: FromPath[str], data: JSONBody[wire.GpuAllocations]
) -> Response[Json]:
    change = _change(name, data.operation, data.selectors())
    return operations.answer(request, data, await operations.submit(request, data, change))


@post(f"{ONE}/gpus", opt=needs(Right.OPERATE), status_code=200)
async def change_gpus(request: Call, fabric: FromPath[str], name: FromPath[str], data: JSONBody[wire.Gpus]) -> Json:
    operation = await operations.submit(request, data, _change(name, data.operation, data.selectors()), wait=True)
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
    return success(views.outcome(operation), done) | done  # The SDK reads `data`, and Terraform the top level.


@post("/autoAllocateGpusToTenants", opt=needs(Right.OPERATE), status_code=200)
async def choose_servers(request: Call, data: JSONBody[wire.AutoAllocation]) -> bool:
    wire.check_fabric(request.plane.settings.ones_fabric, data.fabric_name)
    if len(sizes := await ones.tray_sizes(request.plane.database)) != 1:
        raise Rejected("no_capacity", "A count of servers needs a site whose servers have one size. Name them instead.")
    wanted = Allocation(count=data.auto_allocation_devices_need * sizes[0], segment=1)
    await operations.submit(request, data, changes.allocate(request.caller, data.tenant_name, wanted), wait=True)
    return True


def _change(tenant: str, operation: Literal["ADD", "DELETE"], gpus: Sequence[Selector]) -> Change:
    return Change("allocate", tenant, add=gpus) if operation == "ADD" else Change("release", tenant, remove=gpus)


async def _only_attached(request: Call, name: str) -> set[str]:
    """The tenant's shared servers on which it has no GPU, in lower case. A release there would name another's."""
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    attached = (await attachments.of_tenants(request.plane.database, [tenant.id])).get(tenant.id, ())
    return {server.lower() for server in attached} - {each.node.lower() for each in tenant.gpus}


HANDLERS = [
    create_tenant,
    list_tenants,
    get_tenant,
    delete_tenant,
    change_servers,
    change_labelled_gpus,
    change_gpus,
    choose_servers,
]
