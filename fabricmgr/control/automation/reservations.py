"""Start and end reservations when they are due, and warn tenants before the end.

A start or an end happens exactly once. Its operation checks the reservation's revision under the tenant's lock, and
raises it in the transaction that commits the GPUs. Claiming a due row only saves two replicas from both trying.
"""

import asyncio
from datetime import timedelta
from functools import partial

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.operations import capacity, changes, coordinator, reserving
from fabricmgr.control.replica.pacing import backoff_s
from fabricmgr.control.replica.signals import CLOCK
from fabricmgr.control.replica.tasks import Tasks, attempt, nap
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.reservations import THEN, choose_spares, has_failed, room_for, spelt
from fabricmgr.models.filters import Severity
from fabricmgr.store.database import DatabaseUnavailable
from fabricmgr.store.events import events
from fabricmgr.store.operations import allocations, calendar, reservations, space
from fabricmgr.store.operations.reservations import ReservationRecord
from fabricmgr.store.site import site

_AT_ONCE = 20
_UNCONFIRMED = (
    "The database was restored, and an extension may have been lost. Nothing is released until an operator confirms "
    "the end, with `fabricmgr reservation update {id} --at-end release`."
)


class Timekeeper:
    def __init__(self, fencing: Fencing) -> None:
        self._fencing, self._database, self._settings = fencing, fencing.database, fencing.settings
        self._tick = timedelta(seconds=self._settings.tick_s)
        self._busy: set[int] = set()

    async def run(self) -> None:
        """Until cancelled. Each reservation gets a task of its own, so that a slow device delays no other."""
        tasks = Tasks()
        try:
            with self._fencing.replica.signals.alarm(CLOCK) as alarm:
                while True:
                    due_in_s = await attempt(partial(self._take_due, tasks, alarm))
                    await nap(alarm, min(self._settings.tick_s, max(0.02, due_in_s or self._settings.tick_s)))
        finally:
            await tasks.cancel()

    async def _take_due(self, tasks: Tasks, alarm: asyncio.Event) -> float | None:
        """Returns how long it is until the next is due."""

        async def attend(due: ReservationRecord) -> None:
            await attempt(partial(self._attend, due))
            self._busy.discard(due.id)
            alarm.set()

        async with self._database.statements() as db:
            if (due_in_s := await reservations.next_due_s(db)) is None or due_in_s > 0:
                return due_in_s
            if room := _AT_ONCE - len(self._busy):
                for due in await reservations.claim_due(db, self._settings.lease_ttl_s, room):
                    if due.id not in self._busy:
                        self._busy.add(due.id)
                        tasks.start(attend(due))
        return None

    async def _attend(self, due: ReservationRecord) -> None:
        warn_at = due.ends_at - timedelta(seconds=self._settings.reservation_notice_s)
        if due.now >= due.ends_at and due.state == "booked":
            await self._close(due, "failed", ", since its period passed before it could start", "error")
        elif due.now >= due.ends_at and due.at_end == "keep":
            await self._close(due, "ended", ". The tenant keeps its GPUs until they are released", "info")
        elif due.is_due:
            await self._operate(due)
        elif due.state == "active" and not due.warned and due.now >= warn_at:
            await self._warn(due)
        else:
            async with self._database.statements() as db:
                until = due.starts_at if due.state == "booked" else due.ends_at if due.warned else warn_at
                await reservations.put_off(db, due, until)

    async def _close(self, due: ReservationRecord, state: str, detail: str, severity: Severity) -> None:
        async with self._database.transaction() as tx:
            # A start that was begun in time is left to finish.
            starting = due.state == "booked" and await reservations.being_changed(tx, due)
            if not starting and await reservations.advance(tx, due, state):
                await events.append(tx, [reservations.news(due.id, due.tenant_id, state, detail, severity)])

    async def _warn(self, due: ReservationRecord) -> None:
        when, then = spelt(due.ends_at), THEN[due.at_end]
        news = reservations.news(
            due.id, due.tenant_id, "ending", f" at {when}. {then}", "warning", ends_at=when, at_end=due.at_end
        )
        async with self._database.transaction() as tx:
            if await reservations.note_warning(tx, due):
                await events.append(tx, [news])

    async def _operate(self, due: ReservationRecord) -> None:
        """Allocate or release the trays, or record why not and try again later."""
        caller = Caller(f"reservation:{due.id}", f"reservation {due.id}", "operator")
        if due.state == "active" and not due.confirmed:
            await self._wait(due, "unconfirmed", _UNCONFIRMED.format(id=due.id), self._settings.backoff_max_s)
            return
        change = changes.for_reservation(due.tenant, due.id, due.revision, starting=due.state == "booked")
        try:
            if due.state == "booked":
                await self._book_spares(due)
            operation = await coordinator.submit(self._fencing, caller, change)
        except DatabaseUnavailable:
            raise
        except Rejected as refusal:
            retry_s = backoff_s(due.attempts, self._settings.tick_s)
            # The reservation before this one may be ending at this very moment, which is no cause for alarm.
            handing_over = refusal.code == "gpu_unavailable" and due.now - due.starts_at < self._tick
            if handing_over or isinstance(refusal, Contended) or refusal.code in ("tenant_busy", "stale"):
                async with self._database.statements() as db:
                    await reservations.put_off(db, due, due.now + timedelta(seconds=retry_s))
            else:
                await self._wait(due, refusal.code, refusal.detail, retry_s)
            return
        if operation.error:  # Each attempt writes to devices, so these are spaced more widely.
            retry_s = backoff_s(due.attempts + 2, 10 * self._settings.backoff_max_s)
            await self._wait(due, operation.error.code, operation.error.detail, retry_s)

    async def _wait(self, due: ReservationRecord, code: str, why: str, retry_s: float) -> None:
        verb = "start" if due.state == "booked" else "end"
        news = reservations.news(due.id, due.tenant_id, "delayed", f". It cannot {verb} yet: {why}", "error")
        async with self._database.transaction() as tx:
            if await reservations.note_wait(tx, due, code, why, retry_s) and code != due.waiting_code:
                await events.append(tx, [news])

    async def _book_spares(self, due: ReservationRecord) -> None:
        """Book a free tray in place of each that has failed or has left the site."""
        async with self._database.statements() as db:
            nodes = await reservations.nodes_of(db, due.id)
            gpus = [
                gpu for gpu in await allocations.gpus_near(db, space.NOBODY, nodes) if not gpu.belongs_to(due.tenant_id)
            ]
        failed = {gpu.node for gpu in gpus if has_failed(gpu)}
        if not failed and len(nodes) == due.trays:
            return
        racks = await capacity.count_racks(self._database)
        async with self._database.statements() as db:
            booked = await calendar.trays(db, await reservations.booked_racks(db))
            own = [tray for tray in booked if tray.node in nodes]
            lacking = [tray.rack for tray in own if tray.node in failed] + [None] * (due.trays - len(nodes))
            homes = choose_spares(room_for(racks, booked, due.remaining), {tray.rack for tray in own}, lacking)
            around = await calendar.trays(db, await space.rack_ids(db, homes))
        free = [tray for tray in around if tray.free_for(due.remaining)]
        spares = [tray.node for rack, n in homes.items() for tray in [t for t in free if t.rack == rack][:n]]
        what = some(sorted(failed)) or "a tray that has left the site"
        if len(spares) < len(lacking):
            raise Rejected("no_capacity", f"No free tray can stand in for {what}, which cannot be given.")
        async with self._database.transaction() as tx:
            await site.lock(tx)
            current = await reservations.record(tx, due.id)
            trays = await reserving.trays_named(tx, [*(set(nodes) - failed), *spares], without=due.id)
            if (
                not current
                or current.revision != due.revision
                or await reservations.being_changed(tx, due)
                or await reservations.nodes_of(tx, due.id) != nodes
                or not all(tray.free_for(due.remaining) for tray in trays if tray.node in spares)
            ):
                raise Contended("stale", "The reservation or its spares have just changed.")
            await reservations.book(tx, due.id, [tray.id for tray in trays], due.remaining)
            news = reservations.news(
                due.id, due.tenant_id, "changed", f", with {some(spares)} in place of {what}", "warning"
            )
            await events.append(tx, [news])
