"""Operations and events."""

from datetime import UTC, datetime
from typing import get_args
from uuid import UUID

from litestar import Response, get, post
from litestar.params import FromPath

from fabricmgr.api.call import Call, needs
from fabricmgr.control.events import eventlog, receivers
from fabricmgr.control.operations import tenancy
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.models.filters import EventFilters, OperationFilters, Severity
from fabricmgr.models.tenants import Operation, OperationState, Step
from fabricmgr.models.webhooks import WebhookResume
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms, selection
from fabricmgr.ui.render import go, page

_ROWS = 50


class OperationQuery(forms.Period):
    tenant: Text | None = None
    state: OperationState | None = None
    node: Text | None = None
    cursor: str | None = None


class EventQuery(forms.Period):
    tenant: Text | None = None
    device: Text | None = None
    type: Text | None = None
    severity: Severity | None = None
    cursor: str | None = None


@get("/operations", opt=needs(Right.READ_OWN))
async def operations(request: Call) -> Response[str]:
    asked = await forms.filters(request, OperationQuery)
    filters = OperationFilters(asked.tenant, asked.state, asked.node, *asked.moments())
    found = await tenancy.history(request.plane.database, request.caller, Paging(_ROWS, asked.cursor), filters)
    states = [state for state in get_args(OperationState) if state != "planned"]
    return await page(request, "operations.html", found=found, asked=asked, states=states)


@get("/operations/{id:uuid}", opt=needs(Right.READ_OWN))
async def operation(request: Call, id: FromPath[UUID]) -> Response[str]:
    found = await tenancy.operation(request.plane.database, request.caller, id)
    moved = await selection.moved(request.plane, found)
    return await page(request, "operation.html", operation=found, moved=moved, timeline=_timeline(found))


@get("/events", opt=needs(Right.READ_OWN))
async def events(request: Call) -> Response[str]:
    asked = await forms.filters(request, EventQuery)
    filters = EventFilters(asked.tenant, asked.device, asked.type, asked.severity, *asked.moments())
    found = await eventlog.page(request.plane.database, request.caller, Paging(_ROWS, asked.cursor), filters)
    webhooks = await receivers.standing(request.plane.replica) if request.caller.may(Right.READ_ALL) else []
    stopped = [each for each in webhooks if each.state == "stopped"]
    return await page(request, "events.html", found=found, asked=asked, severities=get_args(Severity), stopped=stopped)


@post("/webhooks/resume", opt=needs(Right.OPERATE))
async def resume_webhook(request: Call) -> Response[str]:
    await receivers.resume(request.plane.replica, request.caller, await forms.form(request, WebhookResume))
    return go(request, "/events")


def _timeline(operation: Operation) -> list[tuple[Step, float, float]]:
    """Each step with the start and the length of its bar, in percent."""
    began, now = operation.created_at, operation.ended_at or datetime.now(UTC)
    spans = [(step.started_at, step.ended_at or now) if step.started_at else (began, began) for step in operation.steps]
    whole = max((end - began for _, end in spans), default=None)
    return [
        (step, 100 * (start - began) / whole, 100 * (end - start) / whole) if whole else (step, 0, 0)
        for step, (start, end) in zip(operation.steps, spans, strict=True)
    ]
