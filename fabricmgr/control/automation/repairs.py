"""Replace tenants' failed trays: a spare joins at once, and the failed tray leaves after the grace.

Both are ordinary operations, and `operations.repairing` decides under the tenant's lock whether each may run. Claiming
a due row only saves two replicas from both trying.
"""

import asyncio
from functools import partial

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.operations import changes, coordinator, placement
from fabricmgr.control.replica.pacing import backoff_s
from fabricmgr.control.replica.signals import REPAIRS
from fabricmgr.control.replica.tasks import Tasks, attempt, nap
from fabricmgr.control.site import health
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Contended, Rejected
from fabricmgr.domain.repairs import HALTS, MustWait, OverLimit
from fabricmgr.models import tenant_view
from fabricmgr.models.health import Repairs, RepairStatus
from fabricmgr.store.database import Database, DatabaseUnavailable
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import repairs, spares, tenants
from fabricmgr.store.operations.repairs import RepairRecord
from fabricmgr.store.paging import Paging
from fabricmgr.store.replica import replicas

_AT_ONCE = 20
_SOON_S = 0.25


class Repairer:
    def __init__(self, fencing: Fencing) -> None:
        self._fencing, self._database, self._settings = fencing, fencing.database, fencing.settings
        self._busy: set[int] = set()  # tenants' ids

    async def run(self) -> None:
        """Until cancelled. Each tenant gets a task of its own, so that a slow device delays no other."""
        tasks = Tasks()
        try:
            with self._fencing.replica.signals.alarm(REPAIRS) as alarm:
                while True:
                    due_in_s = await attempt(partial(self._take_due, tasks, alarm))
                    await nap(alarm, min(self._settings.tick_s, due_in_s or self._settings.tick_s))
        finally:
            await tasks.cancel()

    async def _take_due(self, tasks: Tasks, alarm: asyncio.Event) -> float | None:
        """Returns how long it is until the next is due."""

        async def attend(due: RepairRecord) -> None:
            await attempt(partial(self._attend, due))
            self._busy.discard(due.tenant_id)
            alarm.set()

        async with self._database.statements() as db:
            chores = await repairs.chores(db)
            room = _AT_ONCE - len(self._busy)
            if room and chores.due_in_s is not None and chores.due_in_s <= 0:
                for due in await repairs.claim_due(db, self._settings.lease_ttl_s, room, self._busy):
                    self._busy.add(due.tenant_id)
                    tasks.start(attend(due))
        if chores.review:
            async with self._database.transaction() as tx:
                await health.review(tx)
        if chores.recount:
            async with self._database.transaction() as tx:
                await placement.set_spares_aside(tx)
        return None if chores.due_in_s is None else chores.due_in_s if chores.due_in_s > 0 else _SOON_S

    async def _attend(self, due: RepairRecord) -> None:
        """Let the spare join or the tray leave, or record why not and try again later."""
        caller = Caller(f"repair:{due.id}", f"repair {due.id}", "operator")
        change = changes.for_repair(due.tenant, due.id, joining=due.state != "retiring")
        longest_s = self._settings.backoff_max_s
        try:
            operation = await coordinator.submit(self._fencing, caller, change)
        except DatabaseUnavailable:
            raise
        except (MustWait, Rejected) as refusal:
            if isinstance(refusal, Contended) or refusal.code in ("tenant_busy", "stale"):
                await self._wait(due, None, _SOON_S)
            else:
                why = refusal if isinstance(refusal, MustWait) else MustWait(refusal.code, refusal.detail)
                await self._wait(due, why, backoff_s(due.attempts, longest_s))
            return
        if error := operation.error:  # Each attempt writes to devices, so these are spaced more widely.
            await self._wait(due, MustWait(error.code, error.detail), backoff_s(due.attempts + 2, 10 * longest_s))

    async def _wait(self, due: RepairRecord, why: MustWait | None, retry_s: float) -> None:
        """Without `why`, something was merely in the way, which is no news."""
        async with self._database.transaction() as tx:
            await tenants.lock_id(tx, due.tenant_id)
            if isinstance(why, OverLimit) and await repairs.halt(tx, "limit"):
                detail = f"Automatic repairs have stopped. {HALTS['limit']}"
                await events.append(tx, [NewEvent("repair.halted", detail, "error")])
            now = next(iter(await repairs.lock_open(tx, due.tenant_id, due.id)), None)
            if now is None or now.spare != due.spare:  # Another replica has moved it on.
                return
            idle = (await tenants.policies(tx, due.tenant_id)).running is None
            await repairs.put_off(tx, due.id, retry_s, idle=idle)
            if why and idle:
                await repairs.note_wait(tx, due.id, why.code, why.detail)
                if why.code != now.waiting_code:
                    await events.append(tx, [now.news("waiting", f"waits. {why.detail}", "error")])


async def page(
    database: Database,
    caller: Caller,
    paging: Paging,
    *,
    tenant: str | None = None,
    node: str | None = None,
    open_: bool | None = None,
) -> Repairs:
    async with database.statements() as db:
        found = await repairs.page(db, paging, tenant_id=caller.tenant_id, tenant=tenant, node=node, open_=open_)
        if caller.tenant:
            return Repairs(items=[tenant_view.repair(each) for each in found.items], next=found.next)
        return Repairs(items=found.items, next=found.next, status=await repairs.status(db))


async def resume(database: Database, caller: Caller) -> RepairStatus:
    """Let automatic repairs go on. If they have not stopped, this changes nothing."""
    async with database.transaction() as tx:
        if await repairs.resume(tx):
            await events.append(tx, [NewEvent("repair.resumed", "Automatic repairs go on.", actor=caller.name)])
            await replicas.notify(tx, [REPAIRS])
        return await repairs.status(tx)


async def spares_by_rack(database: Database) -> list[spares.RackSpares]:
    async with database.statements() as db:
        return await spares.by_rack(db)
