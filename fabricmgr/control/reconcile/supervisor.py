"""Keep one reconciler running for each device that falls to this replica."""

import asyncio
import time
from uuid import UUID

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.reconcile.reconciler import reconcile
from fabricmgr.control.replica.pacing import Pacer
from fabricmgr.control.replica.signals import DEVICES, device_topic
from fabricmgr.control.replica.tasks import Tasks, repeat
from fabricmgr.store.events import gaps
from fabricmgr.store.fencing import partitions
from fabricmgr.store.recovery import doubt
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices


class Supervisor:
    def __init__(self, fencing: Fencing) -> None:
        self._fencing, self._replica = fencing, fencing.replica
        self._pacer = Pacer(self._replica.reading_slots)
        self._tasks = Tasks()
        # By device, revision, term and timeline. A reconciler remembers what it stored, which a failover can lose.
        self._running: dict[tuple[int, int, UUID, str | None], asyncio.Task[None]] = {}
        self._observed: dict[int, float] = {}
        self._shared_at = time.monotonic()

    async def run(self, every_s: float) -> None:
        try:
            with self._replica.signals.alarm(DEVICES) as alarm:
                await repeat(self._share_out, every_s, alarm)
        finally:
            await self._tasks.cancel()

    async def _share_out(self) -> None:
        replica, term = self._replica, self._replica.lease.term.id
        async with replica.database.statements() as db:
            # After an outage of the database, or a pause of this process, nothing vouches for the time between.
            away_s = time.monotonic() - self._shared_at
            missed = await gaps.set_unwatched(db, term, away_s) if away_s > replica.settings.lease_ttl_s else ()
            self._shared_at = time.monotonic()
            timeline = await doubt.current_timeline(db)
            mine = dict.fromkeys((*each, term, timeline) for each in (await replicas.take_share(db, term)).items())
            unsettled = await partitions.devices_with_work(db)
            if ages_s := {device_id: time.monotonic() - at for device_id, at in self._observed.items()}:
                self._observed.clear()
                await devices.set_observed(db, ages_s)
        self._fencing.readers.watch(len(mine))
        for key, task in list(self._running.items()):
            if key not in mine or task.done():
                self._running.pop(key).cancel()
        for key in [key for key in mine if key not in self._running]:
            self._running[key] = self._tasks.start(reconcile(self._fencing, key[0], self._observed, self._pacer))
        for device_id in (*unsettled, *missed):  # in case a wake-up was lost, or a dead replica never sent one
            replica.signals.ring(device_topic(device_id))
