"""Read and follow the event log."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import EVENTS
from fabricmgr.control.replica.tasks import nap
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Page
from fabricmgr.models.filters import EventFilters
from fabricmgr.models.fleet import Event
from fabricmgr.store.database import Database, DatabaseUnavailable
from fabricmgr.store.events import events
from fabricmgr.store.paging import Paging

_BATCH = 500
_POLL_S = 2
_GATHER_S = 0.05
_ROUNDS_PER_S = 20  # of all who follow the log together, so that many streams are slower and not dearer


@dataclass(frozen=True, slots=True)
class Batch:
    events: list[Event]
    through: int  # how far the log was read, which moves on even while no event passes the filters


class Gap(Rejected):
    def __init__(self, pruned: int) -> None:
        detail = f"Events up to {pruned} are past their retention. Read the state afresh, then resume from {pruned}."
        super().__init__("stale", ForAnyone(detail))
        self.pruned = pruned


async def page(database: Database, caller: Caller, paging: Paging, filters: EventFilters) -> Page[Event]:
    """List events, newest first."""
    async with database.statements() as db:
        found = await events.read(db, paging.fetch, filters, before=paging.position, seen_by=caller.tenant_id)
    shown = found[: paging.limit]
    return Page(items=shown, next=str(shown[-1].id) if len(found) > len(shown) else None)


async def position(database: Database) -> int:
    async with database.statements() as db:
        return await events.latest_position(db)


async def check_resumable(database: Database, after: int) -> None:
    async with database.statements() as db:
        latest, pruned = await events.latest_position(db), await events.pruned_through(db)
    if after < pruned:
        raise Gap(pruned)
    if after > latest:
        raise Rejected(
            "stale", ForAnyone(f"The log ends at {latest}, as after a restore. Read the state afresh, then go on.")
        )


async def batches(
    replica: Replica, after: int, filters: EventFilters, tenant_id: int | None
) -> AsyncGenerator[Batch, None]:
    """Every event after a position, in order, until the server stops. An empty batch every few seconds shows life."""
    with replica.signals.alarm(EVENTS) as alarm:
        while not replica.stopping.is_set():
            batch = Batch([], after)
            with suppress(DatabaseUnavailable):
                batch = await _next(replica.database, after, filters, tenant_id)
            yield batch
            after = batch.through
            if len(batch.events) < _BATCH:
                await nap(alarm, _POLL_S)
                await asyncio.sleep(min(max(_GATHER_S, replica.signals.listeners(EVENTS) / _ROUNDS_PER_S), _POLL_S))


async def _next(database: Database, after: int, filters: EventFilters, tenant_id: int | None) -> Batch:
    async with database.statements() as db:
        if (latest := await events.latest_position(db)) <= after:
            return Batch([], after)
        found = await events.read(db, _BATCH, filters, after=after, before=latest + 1, seen_by=tenant_id)
        if after < (pruned := await events.pruned_through(db)):
            raise Gap(pruned)
    return Batch(found, found[-1].id if len(found) == _BATCH else latest)
