"""Start and stop one replica."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import structlog

from fabricmgr.control.replica import takeover
from fabricmgr.control.replica.lease import Lease, own_name
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import Signals
from fabricmgr.control.replica.tasks import repeat
from fabricmgr.settings import Settings
from fabricmgr.store.database import Database, DatabaseUnavailable

log = structlog.get_logger()
_REPEAT_AFTER_S = 5


class _CauseLog:
    """Logs why the database is failing. Every request meets the same cause, so repeats are spaced out."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}

    def __call__(self, cause: str) -> None:
        now = time.monotonic()
        self._logged_at = {each: at for each, at in self._logged_at.items() if at > now - _REPEAT_AFTER_S}
        if cause not in self._logged_at:
            self._logged_at[cause] = now
            log.warning("database trouble", cause=cause)


@asynccontextmanager
async def running(settings: Settings, database_url: str, *, reconciles: bool) -> AsyncIterator[Replica]:
    """Join the other replicas. On the way out, operations and repairs end first, with the lease still being renewed."""
    ttl_s = settings.lease_ttl_s
    database = Database(
        database_url,
        connections=settings.database_connections,
        idle_timeout_s=max(ttl_s, 2),
        report=_CauseLog(),
        replica=own_name(),
    )
    # The heartbeat has a connection of its own: a busy replica must not look like a dead one.
    heartbeats = Database(database_url, connections=1, timeout_s=max(ttl_s / 3, 2))
    replica = Replica(settings, database, Lease(heartbeats, ttl_s, reconciles=reconciles), Signals(database))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        stack.push_async_callback(heartbeats.close)
        await replica.lease.renew()
        stack.push_async_callback(_resign, replica)
        stack.push_async_callback(replica.upkeep.cancel)
        stack.push_async_callback(replica.work.finish)
        replica.upkeep.start(repeat(replica.lease.renew, settings.tick_s))
        replica.upkeep.start(repeat(replica.signals.listen, 0.5))
        replica.upkeep.start(repeat(partial(takeover.recover, replica), settings.tick_s))
        yield replica


async def _resign(replica: Replica) -> None:
    with suppress(DatabaseUnavailable):  # the lease then runs out by itself
        await takeover.resign(replica)
