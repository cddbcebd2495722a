"""Start and stop one replica's control plane."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from fabricmgr.control import takeover, webhooks
from fabricmgr.control.drivers import Drivers
from fabricmgr.control.lease import Lease
from fabricmgr.control.plane import Plane
from fabricmgr.control.signals import Signals
from fabricmgr.control.supervisor import Supervisor
from fabricmgr.control.tasks import Tasks, repeat
from fabricmgr.settings import Settings
from fabricmgr.store import devices, events, metrics
from fabricmgr.store.database import Database, DatabaseUnavailable


@asynccontextmanager
async def running(settings: Settings, database_url: str, *, reconcile: bool = True) -> AsyncIterator[Plane]:
    """On the way out, running operations and repairs are left to end, with the lease still being renewed."""
    ttl_s, tick_s = settings.lease_ttl_s, min(settings.lease_ttl_s / 4, 5)
    database = Database(database_url, connections=settings.database_connections, idle_timeout_s=max(ttl_s, 2))
    # The heartbeat has a connection of its own: a busy replica must not look like a dead one.
    heartbeats = Database(database_url, connections=1, timeout_s=max(ttl_s / 3, 2))
    lease = Lease(heartbeats, ttl_s, reconciles=reconcile)
    plane = Plane(settings, database, lease, Drivers(settings), Signals(database))
    receivers = webhooks.receivers(settings)
    upkeep, reconcilers = Tasks(), Tasks()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        stack.push_async_callback(heartbeats.close)
        stack.push_async_callback(plane.drivers.close)
        await lease.renew()
        stack.push_async_callback(_resign, plane)
        stack.push_async_callback(upkeep.cancel)
        stack.push_async_callback(plane.work.finish)
        stack.push_async_callback(reconcilers.cancel)
        stack.callback(plane.stopping.set)
        upkeep.start(repeat(lease.renew, tick_s))
        upkeep.start(repeat(plane.signals.listen, 0.5))
        upkeep.start(repeat(partial(takeover.recover, plane), tick_s))
        upkeep.start(repeat(partial(_tidy, plane), 4 * tick_s))
        for receiver in receivers:
            courier = webhooks.Courier(plane, receiver)
            await courier.register()
            upkeep.start(repeat(courier.run, tick_s))
        if reconcile:
            reconcilers.start(Supervisor(plane).run(tick_s))
        yield plane


async def _tidy(plane: Plane) -> None:
    connected = plane.drivers.ids()
    async with plane.database.statements() as tx:
        await metrics.tally(tx)
        await events.prune(tx, plane.settings.event_retention_days)
        plane.drivers.drop(connected.difference(await devices.existing(tx, connected)))


async def _resign(plane: Plane) -> None:
    with suppress(DatabaseUnavailable):  # the lease then runs out by itself
        await takeover.resign(plane)
