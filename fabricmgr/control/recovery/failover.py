"""After a failover of the database: compare each device with the records, and go on or hold still.

A promoted standby may lack commits. The database itself reports every device as paused from the instant that its
timeline changes (`store/recovery/doubt.py`), so nothing here is in a race with a write. This only lifts that pause, or
turns it into a recovery.
"""

import asyncio
import time
from collections.abc import Collection

import structlog

from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.recovery.sides import compare
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import device_topic
from fabricmgr.control.site import adoption
from fabricmgr.domain.errors import some
from fabricmgr.store.database import Database
from fabricmgr.store.events import events, gaps
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.recovery import doubt
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, maintenance, site

log = structlog.get_logger()
_LOOK_AGAIN_S = 0.1


async def watch(readers: Readers, *, compares: bool) -> None:
    """Do whatever a change of timeline calls for now. Every replica repeats this."""
    replica = readers.replica
    found = await _timelines(replica)
    if found.current is None:
        return
    if found.noticed != found.current:
        await _notice(replica.database, replica.settings.stale_after_s)
    if found.acknowledged != found.current:
        if found.uncompared:  # A replica that the standby did not know of gets one heartbeat to make itself known.
            await asyncio.sleep(replica.settings.tick_s)
        await _acknowledge(replica, found.current)
        found = await _timelines(replica)
    if compares and found.uncompared and found.by_every_replica and not found.in_recovery:
        await _compare(readers, found.uncompared, found.current)


async def _timelines(replica: Replica) -> doubt.Timelines:
    async with replica.database.statements() as db:
        return await doubt.timelines(db, replica.lease.term.id)


async def _notice(database: Database, stale_after_s: float) -> None:
    async with database.transaction() as tx:
        await site.lock(tx)
        if await doubt.notice_timeline(tx):
            await doubt.skip_lost_ids(tx)
            # Reconcilers may have written since the promotion. They record a longer loss themselves, as unwatched.
            await gaps.record_loss(tx, at_least_s=stale_after_s)
            detail = "The database has failed over, and may have lost changes. Writes wait for a comparison."
            await events.append(tx, [NewEvent("recovery.failover", detail, "warning")])
            log.warning("the database has failed over")


async def _acknowledge(replica: Replica, timeline: str) -> None:
    """Wait for this replica's work that the database has no record of, since a comparison must see what it wrote."""
    async with replica.database.statements() as db:
        unrecorded = replica.lease.claims - set(await replicas.claims_of(db, replica.lease.term.id))
    while unrecorded & replica.lease.claims:
        await asyncio.sleep(_LOOK_AGAIN_S)
    async with replica.database.statements() as db:
        await doubt.acknowledge(db, replica.lease.term.id, timeline)


async def _compare(readers: Readers, device_ids: Collection[int], timeline: str | None) -> None:
    """A device that cannot be read stays uncompared, and holds up no other."""
    async with readers.database.statements() as db:
        ready = {each.id for each in await devices.everything(db) if each.id in device_ids and each.state == "ready"}
    if not ready:
        return
    started = time.monotonic()
    reading = await adoption.read(readers, only=ready)
    async with readers.database.transaction() as tx:
        await site.lock(tx)
        if (await maintenance.site_pause(tx)).recovery:
            return
        found = await compare(tx, reading)
        # Another replica may have finished first, and work on those devices has then begun again.
        ready &= set((await doubt.timelines(tx, readers.replica.lease.term.id)).uncompared) - reading.unreadable.keys()
        differing, unclear = found.unexplained(ready, reading_age_s=time.monotonic() - started)
        if differing:
            await doubt.begin_recovery(tx, "failover", "the database failed over, and differs from the fabric")
            detail = f"The database differs from the fabric for {some(differing)}, so the site is paused."
            await events.append(tx, [NewEvent("recovery.needed", detail, "error", data={"tenants": differing})])
            log.error("the database differs from the fabric", tenants=differing)
        elif names := await doubt.set_compared(tx, ready - unclear, timeline):
            detail = f"The database agrees with {some(sorted(names))}, so writes there go on."
            await events.append(tx, [NewEvent("recovery.compared", detail)])
            await replicas.notify(tx, [device_topic(each) for each in ready - unclear])
