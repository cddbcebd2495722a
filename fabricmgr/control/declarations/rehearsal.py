"""Plan the way to a declaration by rehearsing it: every step is planned, booked and committed in one transaction, as if
the devices had obeyed, and the transaction is then rolled back.

So each step passes the checks of the real operation, against the site as the steps before it would leave it. The price
is that the tenants which would change, and the racks where they would get partitions, are locked meanwhile.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fabricmgr.control.declarations.goals import Goals
from fabricmgr.control.declarations.present import Present, fields_of
from fabricmgr.control.fencing.claims import settle
from fabricmgr.control.operations import booking, changes, planning, tenancy
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.retries import retried
from fabricmgr.domain.access import Caller
from fabricmgr.domain.declarations import Goal, GpuName, Holdings, in_order
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.models.declarations import Declaration, DeclarationFault, DeclarationPlan, DeclaredTenant, PlannedStep
from fabricmgr.models.tenants import GpuSet, NewTenant, NodeGpus, Tenant, TenantPatch
from fabricmgr.store.database import DatabaseUnavailable, Tx
from fabricmgr.store.fencing.partitions import Outcome
from fabricmgr.store.operations import allocations, declarations, hosts, reservations, tenants
from fabricmgr.store.site import maintenance

_PATIENCE_S = 10


async def plan(replica: Replica, caller: Caller, declaration: Declaration, *, prune: bool) -> DeclarationPlan:
    once = partial(_plan, replica, caller, declaration.tenants, prune)
    return await retried(once, Contended, until=time.monotonic() + _PATIENCE_S, longest_wait_s=0.5)


async def _plan(replica: Replica, caller: Caller, declared: Sequence[DeclaredTenant], prune: bool) -> DeclarationPlan:
    async with replica.database.transaction() as tx:
        present = await Present.read(tx, replica.settings.stale_after_s)
        by_name = {each.name.lower(): each for each in declared}
        undeclared = [tenant for name, tenant in present.tenants.items() if name not in by_name]
        finder = Goals(tx, present, await declarations.swaps(tx))
        goals = await finder.of(declared, undeclared if prune else ())
        rehearsal = _Rehearsal(replica, tx, caller, present, by_name)
        faults = finder.faults or await rehearsal.run(goals)
        await tx.rollback()
    steps, lacking = [] if faults else rehearsal.steps, [tenant.name for tenant in undeclared]
    return DeclarationPlan(steps=steps, faults=faults, notes=finder.notes, undeclared=lacking)


class _Rehearsal:
    def __init__(
        self, replica: Replica, tx: Tx, caller: Caller, present: Present, declared: Mapping[str, DeclaredTenant]
    ) -> None:
        self._replica, self._tx, self._caller, self._present, self._declared = replica, tx, caller, present, declared
        self.steps: list[PlannedStep] = []

    async def run(self, goals: Sequence[Goal]) -> list[DeclarationFault]:
        """Returns the first refusal, since the steps after it would be refused only for its sake."""
        goals = [goal for goal in goals if self._differs(goal)]
        await self._lock([tenant for goal in goals if (tenant := self._present.tenants.get(goal.tenant.lower()))])
        for goal, final in in_order(goals, release_at_once=await declarations.require_wipe(self._tx)):
            try:
                await (self._finish(goal) if final else self._change(goal, "release", {}))
            except (Contended, DatabaseUnavailable):
                raise
            except Rejected as refusal:
                return [DeclarationFault(tenant=goal.tenant, code=refusal.code, detail=refusal.detail)]
        return []

    def _differs(self, goal: Goal) -> bool:
        declared, tenant = self._declared.get(goal.tenant.lower()), self._present.tenants.get(goal.tenant.lower())
        return not (declared and tenant) or goal.grows or goal.then != goal.now or bool(_patch(tenant, declared))

    async def _lock(self, changing: Sequence[Tenant]) -> None:
        """Take them all before anything else, as the lock order has it."""
        for tenant in sorted(changing, key=lambda tenant: tenant.id):
            if (await self._record(tenant.name)).etag != tenant.etag:
                raise _changed(tenant.name)

    async def _record(self, name: str) -> TenantRecord:
        if (found := await tenants.lock(self._tx, name)) is None:
            raise _changed(name)
        return found

    async def _finish(self, goal: Goal) -> None:
        declared, tenant = self._declared.get(goal.tenant.lower()), self._present.tenants.get(goal.tenant.lower())
        if declared is None:
            await self._delete(await self._record(goal.tenant))
            return
        if tenant is None:
            fields = _patch(TenantPatch(), declared)
            await tenancy.create_in(self._tx, self._caller, NewTenant(name=declared.name, **fields))
            self.steps.append(PlannedStep(tenant=declared.name, action="create", etag=None, fields=fields))
        if goal.grows:
            goal = await self._placed(goal, declared.segment)
        if (fields := _patch(tenant, declared) if tenant else {}) or goal.then != goal.now:
            await self._change(goal, "update", fields)

    async def _placed(self, goal: Goal, segment: int | None) -> Goal:
        """Have placement choose now, so that what is applied is what was shown. The step itself checks the limit."""
        tenant = replace(await self._record(goal.tenant), gpu_limit=None)
        asked = Change("allocate", tenant.name, grow=goal.more_gpus, segment=segment, grow_racks=goal.more_racks)
        chosen = (await planning.plan(self._replica, self._tx, tenant, asked, self._caller.name)).joining
        gpus = {**goal.then.gpus, **{GpuName(gpu.node, gpu.index): "" for gpu in chosen}}
        return Goal(goal.tenant, goal.now, Holdings(gpus, goal.then.hosts))

    async def _change(self, goal: Goal, action: str, fields: dict[str, Any]) -> None:
        record, tenant = await self._record(goal.tenant), self._present.tenants.get(goal.tenant.lower())
        step = PlannedStep(tenant=record.name, action=action, etag=record.etag if tenant else None, fields=fields)
        step.former = {name: value for name, value in fields_of(tenant).items() if name in fields} if tenant else {}
        patch = TenantPatch(**fields)
        if goal.then != goal.now:
            step.holdings = GpuSet(gpus=self._present.selectors(goal.then.gpus), hosts=sorted(goal.then.hosts))
            step.awaits_wipe = await self._wipe(record, goal.then.without(goal.now.things()))
            request = step.holdings.model_copy(update={"fields": patch if fields else None})
            await self._play(record, changes.set_gpus(record.name, request), step)
        elif fields.keys() & changes.ON_DEVICES:
            await self._play(record, changes.set_policy(record.name, patch), step)
        self.steps.append(step)

    async def _delete(self, record: TenantRecord) -> None:
        step = PlannedStep(tenant=record.name, action="delete", etag=record.etag)
        if live := await reservations.live_of(self._tx, record.id):
            step.warnings.append(f"This ends {record.name}'s reservations: {some(str(each.id) for each in live)}.")
        await self._play(record, changes.delete(record.name, force=True), step)
        self.steps.append(step)

    async def _play(self, record: TenantRecord, change: Change, step: PlannedStep) -> None:
        """Do the database's side of an operation that succeeds, and describe it in the step."""
        tx, actor = self._tx, self._caller.name
        plan = await planning.plan(self._replica, tx, record, change, actor)
        fences = await booking.book(tx, plan, None, rest_s=self._replica.settings.settle_s)
        await booking.commit(tx, plan, actor)
        obeyed = [
            Outcome(fence.id, slot.device_id, plan.targets[slot], clean=True, settled=True, earlier=None)
            for slot, fence in fences.items()
        ]
        await settle(tx, record.id, obeyed, rollback_waits=False)
        step.added, step.removed, step.moved = map(NodeGpus.of, (plan.joining, plan.leaving, plan.moved))
        step.hosts_added = [host.node for host in plan.hosts.joining]
        step.hosts_removed = [host.node for host in plan.hosts.leaving]
        step.warnings += plan.warnings

    async def _wipe(self, record: TenantRecord, joining: Holdings) -> list[str]:
        """Suppose that what another tenant has left is wiped, and return the nodes of which that was supposed."""
        tx, nodes = self._tx, set[str]()
        for gpu in await allocations.gpus_near(tx, record.id, {gpu.node for gpu in joining.gpus}):
            if gpu.awaiting_wipe and gpu.holder_id not in (None, record.id) and (gpu.node, gpu.index) in joining.gpus:
                await maintenance.mark_wiped(tx, gpu.holder_id, [gpu.id])
                await allocations.let_go(tx, gpu.holder_id)
                nodes.add(gpu.node)
        for host in await hosts.near(tx, None, joining.hosts) if joining.hosts else ():
            if host.awaiting_wipe and host.holder_id not in (None, record.id):
                await hosts.mark_wiped(tx, host.holder_id, [host.id])
                await allocations.let_go(tx, host.holder_id)
                nodes.add(host.node)
        return sorted(nodes)


def _patch(tenant: Tenant | TenantPatch, declared: DeclaredTenant) -> dict[str, Any]:
    """The declared fields that the tenant does not have."""
    now = fields_of(tenant)
    return {name: value for name, value in fields_of(declared).items() if value != now[name]}


def _changed(name: str) -> Contended:
    return Contended("collision", f"{name} keeps changing while it is compared. Ask again.")
