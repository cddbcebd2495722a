"""Put the folders together into one running control plane. Only the server, the API and the console hold it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from fabricmgr.control.automation import windows
from fabricmgr.control.automation.repairs import Repairer
from fabricmgr.control.automation.reservations import Timekeeper
from fabricmgr.control.events import webhooks
from fabricmgr.control.evidence import expiry
from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.fencing.connections import Connections
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.identity import access_log
from fabricmgr.control.reconcile.supervisor import Supervisor
from fabricmgr.control.recovery import failover
from fabricmgr.control.replica import lifetime
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.tasks import Tasks, repeat
from fabricmgr.settings import Settings
from fabricmgr.store.database import Database
from fabricmgr.store.events import events
from fabricmgr.store.evidence import metrics
from fabricmgr.store.identity import access_log as stored_access_log
from fabricmgr.store.operations import tidying
from fabricmgr.store.site import devices


@dataclass(frozen=True, slots=True)
class Plane:
    settings: Settings
    database: Database
    replica: Replica
    readers: Readers
    fencing: Fencing
    access_log: access_log.AccessLog


@asynccontextmanager
async def running(settings: Settings, database_url: str, *, reconcile: bool = True) -> AsyncIterator[Plane]:
    receivers, reconcilers = webhooks.receivers(settings), Tasks()
    async with (
        Connections(settings) as connections,
        lifetime.running(settings, database_url, reconciles=reconcile) as replica,
    ):
        fencing = Fencing(replica, connections)
        replica.upkeep.start(repeat(partial(_tidy, replica, connections), 4 * settings.tick_s))
        replica.upkeep.start(repeat(partial(_forget, replica.database), 3600))
        accesses = access_log.AccessLog(replica.database)
        replica.upkeep.start(repeat(accesses.write, access_log.WRITE_EVERY_S))
        for receiver in receivers:
            courier = webhooks.Courier(replica, receiver)
            await courier.register()
            replica.upkeep.start(repeat(courier.run, settings.tick_s))
        replica.upkeep.start(repeat(partial(failover.watch, fencing.readers, compares=reconcile), settings.tick_s))
        replica.upkeep.start(windows.keep_time(replica))
        if reconcile:
            reconcilers.start(repeat(partial(expiry.check_due, replica), 2 * settings.tick_s))
            reconcilers.start(Supervisor(fencing).run(settings.tick_s))
            reconcilers.start(Repairer(fencing).run())
            reconcilers.start(Timekeeper(fencing).run())
        try:
            yield Plane(settings, replica.database, replica, fencing.readers, fencing, accesses)
        finally:
            replica.stopping.set()
            await reconcilers.cancel()
            await accesses.close()


async def _tidy(replica: Replica, connections: Connections) -> None:
    connected = connections.ids()
    async with replica.database.statements() as db:
        await metrics.tally(db)
        await events.prune(db, replica.settings.event_retention_days)
        await stored_access_log.prune(db, replica.settings.access_log_retention_days)
        connections.drop(connected.difference(await devices.existing(db, connected)))
    async with replica.database.transaction() as tx:
        await tidying.merge_stale_space(tx)


async def _forget(database: Database) -> None:
    async with database.statements() as db:
        await tidying.forget_old_partitions(db)
