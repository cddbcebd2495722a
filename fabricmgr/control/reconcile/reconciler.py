"""One task for each device: listen to it, read it, report it, and start repairs.

An event only wakes the loop. Every pass reads the device and our records afresh, so start-up, takeover, recovery and
ordinary running are all the same path.
"""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Set
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

import structlog

from fabricmgr.control.evidence.readings import Inspection, inspect
from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.fencing.drivers import has_witness
from fabricmgr.control.reconcile import parking, repair
from fabricmgr.control.reconcile.recording import Reporter, Superseded
from fabricmgr.control.reconcile.tablewatch import TableWatch, Watched
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.pacing import Pacer, backoff_s, in_step
from fabricmgr.control.replica.signals import device_topic
from fabricmgr.control.replica.tasks import attempt, nap
from fabricmgr.control.site import cabling
from fabricmgr.domain.devices import STARTING, AnotherRack, Change, DeviceError, Member, Polling, Unreachable
from fabricmgr.domain.inventory import DeviceRecord, Fence, Service
from fabricmgr.domain.planner import Target, diff
from fabricmgr.store.database import DatabaseUnavailable
from fabricmgr.store.site import devices

log = structlog.get_logger()

_GATHER_S = 0.1  # events come in bursts
_ECHO_S = 0.4  # one just after our own write is likely its echo, and a pass before the commit would need another
_LOOK_AGAIN_S = 0.5
_PARKED_AT_ONCE = 3  # An operation that needs one of these trays has to wait, and gets in between two batches.
_LONGEST_REST_S = {"rack": 0.25, "subnet": 1}


@dataclass(slots=True)
class _Trouble:
    """A partition that needs a repair."""

    noticed_at: float
    failures: int = 0
    retry_at: float = 0
    running: bool = False


class Reconciler:
    def __init__(
        self, fencing: Fencing, device: DeviceRecord, reporter: Reporter, observed: dict[int, float], pacer: Pacer
    ) -> None:
        self._fencing, self._readers, self._replica = fencing, fencing.readers, fencing.replica
        self._pacer = pacer
        self._device = device
        self._reporter = reporter
        self._observed = observed  # when each device was last read; stored in batches
        self._troubles: dict[int, _Trouble] = {}
        self._failures = 0
        self._survey_at = 0.0
        self._polled_every_s = math.inf
        self._mapper = cabling.Mapper(fencing.readers, device)
        self._tables = TableWatch(fencing, device) if has_witness(device) else None

    async def run(self, alarm: asyncio.Event) -> None:
        while True:
            try:
                await self._serve(alarm)
            except Superseded:
                raise
            except Exception as error:
                if not isinstance(error, DeviceError):
                    log.exception("reconciler failed")
                self._failures += 1
                delay_s = in_step(backoff_s(self._failures, self._replica.settings.backoff_max_s))
                retry_at = time.monotonic() + delay_s
                with suppress(DatabaseUnavailable):
                    why = str(error) or type(error).__name__
                    await self._reporter.unavailable(why, delay_s, identity_changed=isinstance(error, AnotherRack))
                await asyncio.sleep(retry_at - time.monotonic())

    async def _serve(self, alarm: asyncio.Event) -> None:
        """Connect, and make passes until an error ends the connection."""
        if self._device.kind == "rack":  # subnets are few, and most allocations need them
            await self._pacer.turn()
        async with aclosing(self._readers.device(self._device).changes()) as changes:
            await anext(changes)  # listen before the first reading, so that no change falls between the two
            self._reporter.polled, self._polled_every_s = None, math.inf
            self._hardware_changed()
            jobs = [self._tables.run(alarm)] if self._tables else []
            tasks = list(map(asyncio.create_task, [*jobs, self._listen(changes, alarm), self._keep_true(alarm)]))
            try:
                await next(asyncio.as_completed(tasks))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, self._mapper.stop(), return_exceptions=True)

    async def _listen(self, changes: AsyncIterator[Change | Polling], alarm: asyncio.Event) -> None:
        async for change in changes:
            if isinstance(change, Polling):
                self._reporter.polled, self._polled_every_s = change.reason, change.every_s
            elif change is Change.HARDWARE:
                self._hardware_changed()
            alarm.set()
        raise Unreachable("its event stream ended")

    def _hardware_changed(self) -> None:
        self._survey_at = self._mapper.due_at = 0

    async def _keep_true(self, alarm: asyncio.Event) -> None:
        while True:
            alarm.clear()
            started = time.monotonic()
            try:
                again_in_s = await self._pass(alarm)
            except (DatabaseUnavailable, Lapsed):  # no fault of the device's
                self._survey_at = 0
                await self._replica.lease.next_renewal()
                await asyncio.sleep(random.uniform(0, _LOOK_AGAIN_S))
                continue
            # A pass over a large subnet is costly, and every operation on it asks for another.
            rest_until = time.monotonic() + min(3 * (time.monotonic() - started), _LONGEST_REST_S[self._device.kind])
            # Two polls look alike if somebody undoes a write of ours between them, so a polled rack is read each time.
            await nap(alarm, min(again_in_s, self._polled_every_s, self._survey_at - time.monotonic()))
            await asyncio.sleep(max(_GATHER_S, rest_until - time.monotonic()))
            await asyncio.sleep(self._readers.operated_at(self._device) + _ECHO_S - time.monotonic())

    async def _pass(self, alarm: asyncio.Event) -> float:
        """Read, record and repair once. Returns how soon another pass is needed if nothing happens."""
        if time.monotonic() >= self._survey_at:
            await self._survey()
        testimony = await self._tables.testimony() if self._tables else None  # before our records are fetched
        inspection = await inspect(self._readers, self._device, self._reporter.unknown_ports)
        comparison, device = inspection.comparison, inspection.comparison.device
        if device.revision != self._device.revision:
            raise Superseded
        if inspection.doubtful or (not inspection.trusted and self._reporter.had_foreign):
            await self._reporter.unavailable(STARTING, 1)
            return _LOOK_AGAIN_S
        writable = device.mode == "manage" and device.paused is None
        if writable and (default := comparison.default_partition):
            await self._reporter.partitions(inspection, "connecting", Watched())
            await repair.remove_default_partition(self._fencing, device, default)
            return 0
        watched = await self._tables.judge(testimony, comparison) if self._tables else Watched()
        await self._reporter.partitions(inspection, "ready", watched)
        if self._tables and writable:
            self._tables.mend_if_due(watched, device)
        self._observed[device.id], self._failures = inspection.read_at, 0
        # This comes before the repairs, which must not park a tray that a recovery has given to a tenant.
        if writable and inspection.trusted and await parking.review(self._replica, comparison):
            alarm.set()
        again_in_s = min(self._start_repairs(inspection, alarm, writable=writable), watched.again_in_s)
        return again_in_s if inspection.trusted else min(again_in_s, self._replica.settings.warmup_s)

    async def _survey(self) -> None:
        soonest = 0.9 if self._survey_at else 0.5  # devices that were woken together are spread out again
        self._survey_at = time.monotonic() + in_step(self._replica.settings.resync_s * random.uniform(soonest, 1))
        if self._device.kind == "rack":
            await self._reporter.hardware(await self._readers.controller(self._device).survey())
        else:
            if await self._reporter.hardware(await self._readers.subnet_manager(self._device).survey()):
                self._mapper.due_at = 0
            await self._mapper.start_if_due()

    def _start_repairs(self, inspection: Inspection, alarm: asyncio.Event, *, writable: bool) -> float:
        comparison, now = inspection.comparison, time.monotonic()
        device, external = comparison.device, comparison.external
        never_add = external | comparison.unclear | self._reporter.vanished
        waits = [_LOOK_AGAIN_S] if comparison.changed else []
        unresolved = {fence.id for fence, _ in comparison.changed}
        # A move between groups that is being undone leaves GPUs in the wrong one of our own partitions.
        misplaced = frozenset[Member]().union(
            *(seen.members - f.members for f, seen in comparison.ours if seen and device.partitions.one_at_a_time)
        )

        def start(key: int, work: Callable[[_Trouble], Awaitable[bool]]) -> None:
            unresolved.add(key)
            trouble = self._troubles.setdefault(key, _Trouble(inspection.read_at))
            if now < trouble.retry_at:
                waits.append(trouble.retry_at - now)
            elif not trouble.running:
                trouble.running = True
                self._replica.work.start(self._attempt(key, trouble, work, alarm))

        parked = [fence.id for fence, _ in (*comparison.ours, *comparison.changed) if fence.parked]
        room_to_park = 0 if any(self._is_running(key) for key in parked) else _PARKED_AT_ONCE
        for fence, seen in comparison.ours:
            members = seen.members if seen else frozenset()
            waits_for_room = members <= fence.members and not misplaced.isdisjoint(fence.members - external)
            if fence.claimed or (waits_for_room and writable):
                unresolved.add(fence.id)
                waits.append(_LOOK_AGAIN_S)
                continue
            writes = diff(Target(fence.members, never_add), seen, shared=device.kind_of(fence.slot).shared)
            to_park = bool(fence.parked and fence.members and not seen)
            if to_park and not room_to_park:
                unresolved.add(fence.id)
            elif writable if fence.unseen or writes else fence.due or fence.rollback_waits or fence.error:
                start(fence.id, partial(self._repair, fence, members, never_add, external - members))
                room_to_park -= to_park and self._is_running(fence.id)
            elif fence.settles_in_s and not fence.due:
                waits.append(fence.settles_in_s)
        for service in device.services if writable else ():
            if strays := inspection.strays.get(service.number):
                start(-service.number, partial(self._remove_strays, device, service, strays))  # no record has this id
        self._troubles = {key: each for key, each in self._troubles.items() if key in unresolved or each.running}
        return min(waits, default=self._replica.settings.resync_s)

    def _is_running(self, key: int) -> bool:
        return key in self._troubles and self._troubles[key].running

    async def _repair(
        self, fence: Fence, seen: frozenset[Member], never_add: Set[Member], blocked: Set[Member], trouble: _Trouble
    ) -> bool:
        job = repair.Job(fence, seen, never_add, blocked, trouble.noticed_at, trouble.failures)
        return await repair.repair(self._fencing, job)

    async def _remove_strays(
        self, subnet: DeviceRecord, service: Service, ports: frozenset[Member], _: _Trouble
    ) -> bool:
        return await repair.remove_strays(self._fencing, subnet, service, ports)

    async def _attempt(
        self, key: int, trouble: _Trouble, work: Callable[[_Trouble], Awaitable[bool]], alarm: asyncio.Event
    ) -> None:
        if await attempt(lambda: work(trouble)):
            self._troubles.pop(key, None)
        else:
            trouble.failures += 1
            trouble.retry_at = time.monotonic() + backoff_s(trouble.failures, self._replica.settings.backoff_max_s)
        trouble.running = False
        alarm.set()


async def reconcile(fencing: Fencing, device_id: int, observed: dict[int, float], pacer: Pacer) -> None:
    """Keep one device true, until it changes in the site or is no longer this replica's."""
    replica = fencing.replica
    with suppress(Superseded, DatabaseUnavailable), replica.signals.alarm(device_topic(device_id)) as alarm:
        async with replica.reading_slots, replica.database.statements() as db:
            device, last = await devices.get(db, device_id), await devices.last_report(db, device_id)
        if device:
            structlog.contextvars.bind_contextvars(device=device.name)
            await Reconciler(fencing, device, Reporter(replica, device, *last), observed, pacer).run(alarm)
