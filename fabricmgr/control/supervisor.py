"""Keep one reconciler running for each device that falls to this replica."""

import asyncio
import time
from uuid import UUID

from fabricmgr.control.plane import Plane
from fabricmgr.control.reconciler import reconcile
from fabricmgr.control.signals import DEVICES, device_topic
from fabricmgr.control.tasks import Tasks, repeat
from fabricmgr.store import devices, partitions, replicas


class Supervisor:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._tasks = Tasks()
        self._running: dict[tuple[int, int, UUID], asyncio.Task[None]] = {}  # by device, revision and term
        self._observed: dict[int, float] = {}

    async def run(self, every_s: float) -> None:
        try:
            with self._plane.signals.alarm(DEVICES) as alarm:
                await repeat(self._share_out, every_s, alarm)
        finally:
            await self._tasks.cancel()

    async def _share_out(self) -> None:
        plane, term = self._plane, self._plane.lease.term.id
        async with plane.database.statements() as tx:
            mine = dict.fromkeys((*each, term) for each in (await replicas.take_share(tx, term)).items())
            unsettled = await partitions.devices_with_work(tx)
            if ages_s := {device_id: time.monotonic() - at for device_id, at in self._observed.items()}:
                self._observed.clear()
                await devices.set_observed(tx, ages_s)
        plane.drivers.watched = len(mine)
        for key, task in list(self._running.items()):
            if key not in mine or task.done():
                self._running.pop(key).cancel()
        for key in [key for key in mine if key not in self._running]:
            self._running[key] = self._tasks.start(reconcile(plane, key[0], self._observed))
        for device_id in unsettled:  # in case a wake-up was lost, or a dead replica never sent one
            plane.signals.ring(device_topic(device_id))
