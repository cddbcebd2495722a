"""Read and follow the event log."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import asdict, dataclass

from fabricmgr.control.plane import Plane
from fabricmgr.control.signals import EVENTS
from fabricmgr.control.tasks import nap
from fabricmgr.domain.access import Caller
from fabricmgr.models.base import Page
from fabricmgr.models.fleet import Event
from fabricmgr.store import events
from fabricmgr.store.database import DatabaseUnavailable
from fabricmgr.store.paging import Paging

_BATCH = 500
_POLL_S = 2
_GATHER_S = 0.05


@dataclass(frozen=True, slots=True)
class Filters:
    tenant: str | None = None
    device: str | None = None
    type: str | None = None
    severity: str | None = None


async def page(plane: Plane, caller: Caller, paging: Paging, filters: Filters) -> Page[Event]:
    """Newest first."""
    async with plane.database.statements() as tx:
        found = await events.read(
            tx, paging.fetch, before=paging.position, tenant_id=caller.tenant_id, **asdict(filters)
        )
    shown = found[: paging.limit]
    return Page(items=shown, next=str(shown[-1].id) if len(found) > len(shown) else None)


async def position(plane: Plane) -> int:
    async with plane.database.statements() as tx:
        return await events.latest_position(tx)


async def follow(plane: Plane, caller: Caller, after: int, filters: Filters) -> AsyncGenerator[list[Event], None]:
    """Every event after a position, in order, until the server stops. An empty batch every few seconds shows life."""
    with plane.signals.alarm(EVENTS) as alarm:
        while not plane.stopping.is_set():
            batch: list[Event] = []
            with suppress(DatabaseUnavailable):
                async with plane.database.statements() as tx:
                    batch = await events.read(tx, _BATCH, after=after, tenant_id=caller.tenant_id, **asdict(filters))
            yield batch
            after = batch[-1].id if batch else after
            if len(batch) < _BATCH:
                await nap(alarm, _POLL_S)
                await asyncio.sleep(_GATHER_S)
