"""Our tenants and operations, in ONES's words."""

import json
from collections.abc import Sequence
from uuid import UUID

from fabricmgr.api.call import Call
from fabricmgr.api.ones.wire import Json
from fabricmgr.control.events.callbacks import Callback
from fabricmgr.control.evidence import ones
from fabricmgr.control.operations import attachments, tenancy
from fabricmgr.control.plane import Plane
from fabricmgr.models.tenants import Operation, Tenant
from fabricmgr.store.paging import Paging

FAILED, APPLIED, UNDER_WAY = "0", "1", "3"
_TYPES = {"create": "TENANT_CREATE", "delete": "TENANT_DELETE", "release": "GPU_DEALLOCATE"}


async def visible_tenants(request: Call, name: str | None = None) -> list[Tenant]:
    """Every tenant that the caller may see, in one list, since ONES has no pages."""
    page = await tenancy.page(request.plane.replica, request.caller, Paging(), name)
    found = page.items
    while page.next:
        page = await tenancy.page(request.plane.replica, request.caller, Paging(cursor=page.next), name)
        found += page.items
    return found


async def tenants(plane: Plane, found: Sequence[Tenant]) -> list[Json]:
    ids = [tenant.id for tenant in found]
    shares, attached = await ones.rack_shares(plane.database, ids), await attachments.of_tenants(plane.database, ids)
    return [_tenant(plane, tenant, shares, attached.get(tenant.id, ())) for tenant in found]


def config_status(tenant: Tenant) -> str:
    states = {partition.state for partition in tenant.partitions} - {"verified"}
    return FAILED if states - {"changing"} or tenant.status == "breached" else UNDER_WAY if states else APPLIED


def _tenant(plane: Plane, tenant: Tenant, shares: ones.Shares, attached: Sequence[str]) -> Json:
    servers = dict.fromkeys([*(each.node for each in tenant.gpus), *attached])
    pkeys = [partition for partition in tenant.partitions if partition.kind == "subnet"]
    racks = [(each, share) for each in tenant.partitions if (share := shares.get((tenant.id, each.device)))]
    view = {
        "id": tenant.id,
        "name": tenant.name,
        "description": tenant.description,
        "fabricName": plane.settings.ones_fabric,
        "maxGpusAllowed": -1 if tenant.gpu_limit is None else tenant.gpu_limit,
        "gpusAllocated": tenant.gpu_count,
        "allotedGpus": ",".join(servers),  # so spelt, and servers rather than GPUs
        "config_status": config_status(tenant),
        "createdAt": int(tenant.created_at.timestamp() * 1000),
        "updatedAt": int(tenant.updated_at.timestamp() * 1000),
        "nmxcGpusAllocated": sum(partition.size for partition, _ in racks),
        "nmxcServersAllocated": sum(share.nodes for _, share in racks),
        # The SDK and Terraform read different halves of this.
        "nmxcPartitions": [
            {
                "name": partition.name,
                "domainId": share.domain_uuid or "",
                "domainName": partition.device,
                "guids": share.uids,
                "partitionId": partition.id,
                "partitionName": partition.name,
                "status": partition.state.upper(),
            }
            for partition, share in racks
        ],
    }
    if pkeys:
        view |= {
            "pkeyValue": tenant.pkey,
            "ufmPartitionName": pkeys[0].name,
            "ufmAllocatedPorts": sum(partition.size for partition in pkeys),
            "ufmAllocatedServers": len(tenant.gpus),
        }
    return view


def operation_type(found: Operation) -> str:
    return _TYPES.get(found.kind, "GPU_ALLOCATE")


def outcome(found: Operation) -> str:
    return f"{found.kind.capitalize()} for {found.tenant}: {found.state.replace('_', ' ')}."


def operation(plane: Plane, found: Operation) -> Json:
    status, code = {"running": ("RUNNING", None), "succeeded": ("SUCCESS", 200)}.get(found.state, ("FAILED", 502))
    return {
        "id": found.id,
        "type": operation_type(found),
        "status": status,
        "progress": 100 if code else 100 * sum(step.state == "done" for step in found.steps) // (len(found.steps) + 1),
        "result": outcome(found) if code else None,
        "errorMessage": found.error and found.error.detail,
        "message": found.error and found.error.detail,  # where Terraform looks for the cause
        "httpStatusCode": code,
        "tenantName": found.tenant,
        "fabricName": plane.settings.ones_fabric,
        "createdAt": found.created_at,
        "updatedAt": found.ended_at or found.created_at,
        "completedAt": found.ended_at,
    }


async def creation(plane: Plane, tenant: Tenant) -> Json:
    """Creation touches no device, so it is no operation of ours. The tenant's id, as a UUID, stands in for one."""
    stand_in = Operation(
        id=UUID(int=tenant.id),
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
    (view,) = await tenants(plane, [tenant])
    return operation(plane, stand_in) | {"result": json.dumps({"tenant": view}), "httpStatusCode": 201}


def deliveries(callback: Callback) -> Json:
    last = callback.latest[-1] if callback.latest else {}
    return {
        "operationId": callback.operation_id,
        "deliveryStatus": callback.state.upper(),
        "totalAttempts": callback.attempts,
        "lastStatusCode": last.get("status"),
        "lastErrorMessage": last.get("fault"),
        "lastAttemptedAt": last.get("at"),
        "nextRetryAt": callback.due_at if last and callback.state == "pending" else None,
        "attempts": [
            {
                "attemptNumber": each["number"],
                "status": "FAILED" if each["fault"] else "DELIVERED",
                "statusCode": each["status"],
                "errorMessage": each["fault"],
                "attemptedAt": each["at"],
            }
            for each in callback.latest
        ],
    }
