"""Run a change as ONES does: answered at its end, or polled, or reported to a webhook."""

from dataclasses import replace
from functools import partial
from uuid import UUID

from litestar import Response, get
from litestar.params import FromPath
from pydantic_core import to_json

from fabricmgr.api.call import Call, needs
from fabricmgr.api.ones import views, wire
from fabricmgr.api.ones.wire import Json, success
from fabricmgr.api.problems import OperationFailed
from fabricmgr.control.events import callbacks
from fabricmgr.control.events.webhooks import Receiver
from fabricmgr.control.identity.tokens import ADMIN
from fabricmgr.control.operations import coordinator, tenancy
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.tenants import Operation
from fabricmgr.store.paging import Paging

_EVENTS = {
    "create": "tenant.create",
    "delete": "tenant.delete",
    "allocate": "tenant.allocate",
    "release": "tenant.deallocate",
}
_DELIVERED = ("type", "status", "tenantName", "fabricName", "result", "errorMessage", "completedAt", "progress")


@get("/operations/{id:uuid}", opt=needs(Right.READ_OWN))
async def get_operation(request: Call, id: FromPath[UUID]) -> Json:
    plane, caller = request.plane, request.caller
    if id.int >= 2**31:
        return views.operation(plane, await tenancy.operation(plane.database, caller, id))
    found = await tenancy.page(plane.replica, replace(caller, tenant_id=id.int), Paging(1))
    if not found.items or not caller.sees(id.int):
        raise Rejected("not_found", ForAnyone(f"There is no operation {id}."))
    return await views.creation(plane, found.items[0])


@get("/operations/{id:uuid}/webhook-status", opt=needs(Right.READ_ALL))
async def webhook_status(request: Call, id: FromPath[UUID]) -> Json:
    return views.deliveries(await callbacks.of_operation(request.plane.database, id))


def is_async(request: Call) -> bool:
    return "respond-async" in request.headers.get("prefer", "").lower()


def receiver_for(request: Call, asked: wire.Write, kind: str) -> Receiver | None:
    """The receiver to tell of this kind of change, if any. Raises `Rejected` for one that is not allowed."""
    if not asked.enable_webhook:
        return None
    receiver = callbacks.receiver_at(request.plane.settings, asked.webhook_url or "")
    return receiver if not asked.webhook_events or _EVENTS[kind] in asked.webhook_events else None


async def submit(request: Call, asked: wire.Write, change: Change, *, wait: bool = False) -> Operation:
    """Start a change and register its webhook. Unless it is to be polled, raise `OperationFailed` if it fails."""
    key, receiver = request.headers.get("idempotency-key") or None, receiver_for(request, asked, change.kind)
    if key and len(key) > 255:
        raise Rejected("invalid_request", ForAnyone("An Idempotency-Key has at most 255 characters."))
    options = Options(wait=wait or not is_async(request), idempotency_key=key)
    operation = await coordinator.submit(request.plane.fencing, request.caller, change, options)
    if receiver:
        await callbacks.register(request.plane.database, operation.id, receiver)
    if options.wait and operation.state != "succeeded" and (wait or operation.state != "running"):
        raise OperationFailed(operation)
    return operation


def answer(request: Call, asked: wire.Write, operation: Operation, note: str = "") -> Response[Json]:
    if is_async(request) or operation.state == "running":
        return accepted(operation.id, views.operation_type(operation), receiver_for(request, asked, operation.kind))
    message = f"{views.outcome(operation)} {note}".rstrip()
    replayable = {"operationId": operation.id, "status": "SUCCESS", "result": message}
    return Response(success(message, replayable if request.headers.get("idempotency-key") else None), status_code=200)


def accepted(operation_id: UUID, kind: str, receiver: Receiver | None) -> Response[Json]:
    data = {"operationId": operation_id, "status": "PENDING", "operationType": kind}
    return Response(success("Accepted.", data | {"webhookRegistered": bool(receiver)}), status_code=202)


def delivery(polled: Json) -> str:
    """A webhook's body, from what polling the operation gives."""
    return to_json({"operationId": polled["id"]} | {name: polled[name] for name in _DELIVERED}).decode()


def start_delivering(plane: Plane) -> None:
    """Send the webhooks that requests ask for, until the replica stops."""
    callbacks.start(plane.replica, partial(_delivery_of, plane))


async def _delivery_of(plane: Plane, operation_id: UUID) -> str:
    return delivery(views.operation(plane, await tenancy.operation(plane.database, ADMIN, operation_id)))


HANDLERS = [get_operation, webhook_status]
