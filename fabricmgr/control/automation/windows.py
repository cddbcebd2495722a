"""Start and end maintenance windows when they are due. That touches no device, so every replica does it."""

from functools import partial

from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import CLOCK
from fabricmgr.control.replica.tasks import attempt, nap
from fabricmgr.control.site import windows
from fabricmgr.store.database import Database
from fabricmgr.store.site.windows import next_due_s


async def keep_time(replica: Replica) -> None:
    """Until cancelled."""
    tick_s = replica.settings.tick_s
    with replica.signals.alarm(CLOCK) as alarm:
        while True:
            due_in_s = await attempt(partial(_attend, replica.database))
            await nap(alarm, tick_s if due_in_s is None else min(tick_s, max(0.02, due_in_s)))


async def _attend(database: Database) -> float | None:
    """Returns how long it is until the next is due."""
    async with database.statements() as db:
        due_in_s = await next_due_s(db)
    if due_in_s is not None and due_in_s <= 0:
        await windows.advance(database)
    return due_in_s
