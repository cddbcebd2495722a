"""The event log, as a live stream or by the page."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from litestar import get
from litestar.params import FromQuery, HeaderParameter, QueryParameter
from litestar.response import ServerSentEvent, ServerSentEventMessage

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged, TenantId, When, moment
from fabricmgr.control.events import eventlog
from fabricmgr.control.evidence import filters
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.filters import EventFilters, Severity
from fabricmgr.models.fleet import Event

TAGS = ["events"]
Type = Annotated[str | None, QueryParameter(description="A type, or a family of them such as `operation`.")]


@get("/events", opt=needs(Right.READ_OWN), tags=TAGS, media_type="text/event-stream")
async def stream_events(
    request: Call,
    last_event_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0, lt=2**62)] = None,
    tenant: FromQuery[str | None] = None,
    device: FromQuery[str | None] = None,
    type: Type = None,
    severity: FromQuery[Severity | None] = None,
) -> ServerSentEvent:
    """Server-sent events after `Last-Event-ID`, or from now. Each one's data is an event as JSON.

    412 says that the log cannot be resumed from there with none lost.
    """
    plane, wanted = request.plane, EventFilters(tenant, device, type, severity, namesakes=True)
    await filters.check(plane.database, request.caller, tenant=tenant, device=device, event_type=type)
    after = await eventlog.position(plane.database) if last_event_id is None else last_event_id
    await eventlog.check_resumable(plane.database, after)

    async def messages() -> AsyncIterator[ServerSentEventMessage]:
        # A message with no data says where the stream stands, so that a client can resume even if it has had no event.
        yield ServerSentEventMessage(None, id=after)
        with suppress(eventlog.Gap):  # the client hears of it as it resumes
            async with aclosing(eventlog.batches(plane.replica, after, wanted, request.caller.tenant_id)) as batches:
                async for batch in batches:
                    if not await request.still_welcome():
                        return
                    if not batch.events:
                        yield ServerSentEventMessage(None, id=batch.through, comment="alive")
                    for event in batch.events:
                        yield ServerSentEventMessage(event.model_dump_json(), id=event.id)

    return ServerSentEvent(messages())


@get("/events/history", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_events(
    request: Call,
    paging: Paged,
    tenant: FromQuery[str | None] = None,
    device: FromQuery[str | None] = None,
    type: Type = None,
    severity: FromQuery[Severity | None] = None,
    since: When = None,
    until: When = None,
    tenant_id: TenantId = None,
) -> Page[Event]:
    """Newest first. The period includes `since`, and not `until`."""
    await filters.check(request.plane.database, request.caller, tenant=tenant, device=device, event_type=type)
    period = moment("since", since), moment("until", until)
    wanted = EventFilters(tenant, device, type, severity, *period, tenant_id, namesakes=True)
    return await eventlog.page(request.plane.database, request.caller, paging, wanted)
