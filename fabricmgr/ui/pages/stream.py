"""Tell open pages when to look again."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from litestar import get
from litestar.response import ServerSentEvent, ServerSentEventMessage

from fabricmgr.api.call import Call, needs
from fabricmgr.control.events import eventlog
from fabricmgr.control.identity import sessions
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.filters import EventFilters
from fabricmgr.ui.security import COOKIE


@get("/stream", opt=needs(Right.READ_OWN))
async def stream(request: Call) -> ServerSentEvent:
    """`changed` or `quiet`, every few seconds at least. Silence tells a page that it has lost the server."""
    after = await eventlog.position(request.plane.database)

    async def messages() -> AsyncIterator[ServerSentEventMessage]:
        async with aclosing(
            eventlog.batches(request.plane.replica, after, EventFilters(), request.caller.tenant_id)
        ) as batches:
            async for batch in batches:
                try:
                    await sessions.resume(request.plane.replica, request.cookies[COOKIE])
                except Rejected:
                    yield ServerSentEventMessage("ended")
                    return
                yield ServerSentEventMessage("changed" if batch.events else "quiet")

    return ServerSentEvent(messages(), headers={"X-Accel-Buffering": "no"})
