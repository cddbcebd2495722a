"""One operation, from its reservation to its end.

    reserve   one transaction: take the GPUs, claim the partitions, record that writes may land
    unpark    only where free trays are parked: delete the partitions of those that are in the way
    add       all devices at once, up to before | after
    move      only for GPUs that change their group: out of the old partitions, and then into the new
    remove    all devices at once, down to after
    commit    one transaction: only now is anything released

The tenant holds both sets of GPUs until the commit, so no order of writes can mix two tenants, and adding first means
that a failed addition never disturbs a running job.

Nothing here undoes a write. Until the commit, what is committed is still the earlier state, so a rollback converges to
that, exactly as a reconciler does. It follows that stopping at any line is safe: the claim lapses, and the reconcilers
finish the rollback.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto

import structlog

from fabricmgr.control.events.incidents import note_extra_members
from fabricmgr.control.fencing.claims import Claim, settle
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.fencing.steps import new_step, timed
from fabricmgr.control.operations import booking
from fabricmgr.control.operations.planning import Plan
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.incidents import Ending
from fabricmgr.domain.inventory import Fence, Slot, Tuning
from fabricmgr.domain.kinds import Membership
from fabricmgr.domain.planner import Target, stages
from fabricmgr.models.tenants import Failure, Operation, Phase, Step
from fabricmgr.store.database import DatabaseUnavailable, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing.partitions import Outcome
from fabricmgr.store.operations import operations

log = structlog.get_logger()
_PROGRESS_S = 0.3
_TRAYS_AT_ONCE = 6  # on one rack, so that a slow controller has a whole deadline for each few


class Stage(Enum):
    UNPARK = auto()
    ADD = auto()
    MOVE_OUT = auto()
    MOVE_IN = auto()
    REMOVE = auto()
    MOVE_BACK = auto()  # Moved GPUs leave their new partitions, so that the rollback can put them in the old.
    ROLLBACK = auto()
    REPARK = auto()


_OF_TENANT = (Stage.ADD, Stage.MOVE_OUT, Stage.MOVE_IN, Stage.REMOVE)
_FORWARD: dict[Stage, Phase] = {
    Stage.UNPARK: "remove",
    Stage.ADD: "add",
    Stage.MOVE_OUT: "remove",
    Stage.MOVE_IN: "add",
    Stage.REMOVE: "remove",
}


@dataclass(slots=True)
class PartitionChange:
    """What the operation does to one partition."""

    converger: Converger
    before: frozenset[Member]
    after: frozenset[Member]
    memberships: Sequence[Membership]  # of all the tenant's holdings on that device
    moving: frozenset[Member]  # between the partitions of that device
    tuning: Tuning | None
    steps: dict[Stage, Step] = field(default_factory=dict)
    goals: dict[Stage, frozenset[Member]] = field(default_factory=dict)
    reached: frozenset[Member] | None = None  # what it was last read back as, with no write since
    error: str | None = None

    @property
    def parked(self) -> bool:
        return bool(self.converger.fence.parked)

    @property
    def is_astray(self) -> bool:
        """Whether it was written to, and has not been read back as it was."""
        return self.converger.tried and self.reached != self.before

    def plan(self, stage: Stage, start: frozenset[Member], goal: frozenset[Member]) -> Step:
        phase = _FORWARD.get(stage, "rollback")
        self.steps[stage] = new_step(self.converger.device, self.converger.fence, phase, start, goal)
        self.goals[stage] = goal
        return self.steps[stage]

    def target(self, stage: Stage) -> Target:
        members, tuning = self.goals[stage], self.tuning if stage in _FORWARD else None
        external = {each.member for each in self.memberships if each.external}
        missing = {each.member for each in self.memberships if each.missing}
        # A GPU that moves is out of its old partition by now, so its new one is not complete without it.
        required = {Stage.MOVE_IN: self.moving, Stage.ROLLBACK: self.before - self.after}.get(stage, frozenset())
        if self.converger.kind.accepts_missing:
            return Target(members, external, external & required, unlisted=missing, tuning=tuning)
        return Target(members, external | missing, external & required, tuning=tuning)


class Saga:
    def __init__(
        self, replica: Replica, plan: Plan, fences: Mapping[Slot, Fence], operation: Operation, claim: Claim
    ) -> None:
        self.operation = operation
        self._replica, self._plan, self._claim = replica, plan, claim
        self._changes = [*map(self._change, fences.values()), *map(self._unparking, plan.unparking)]
        operation.steps = [each.steps[stage] for stage in _FORWARD for each in self._changes if stage in each.steps]

    def _change(self, fence: Fence) -> PartitionChange:
        plan, slot = self._plan, fence.slot
        converger, moving = self._claim.converger(plan.devices[slot.device_id], fence), plan.moving(slot.device_id)
        change = PartitionChange(
            converger, fence.members, plan.targets[slot], plan.memberships(slot), moving, plan.tunings.get(slot)
        )
        start = change.before
        for stage, goal in zip(_OF_TENANT, stages(change.before, change.after, moving), strict=True):
            if goal != start or (stage is Stage.ADD and change.tuning):
                step = change.plan(stage, start, goal)
                step.state = "deferred" if slot.device_id in plan.deferred else step.state
            start = goal
        return change

    def _unparking(self, fence: Fence) -> PartitionChange:
        converger, nothing = self._claim.converger(self._plan.devices[fence.device_id], fence), frozenset[Member]()
        change = PartitionChange(converger, fence.members, nothing, (), nothing, None)
        change.plan(Stage.UNPARK, fence.possible_members, nothing)
        return change

    async def run(self) -> Operation:
        """Write to the devices and record the outcome. Returns once the operation has ended, or cannot end yet."""
        ended = asyncio.Event()
        self._replica.work.start(self._publish_progress(ended))
        try:
            for stage in _FORWARD:
                await self._step(stage)
            if self.operation.error:
                self._plan_move_back()
                await self._step(Stage.MOVE_BACK)
                self._plan_rollback()
                await self._step(Stage.ROLLBACK)
                self._plan_reparking()
                await self._step(Stage.REPARK)
        finally:
            ended.set()
        # If the database stays away, the claim is given up and the operation is undone like any orphan.
        with suppress(DatabaseUnavailable):
            return await self._claim.persistently(self._conclude_if_claimed)
        return self.operation.model_copy(update={"state": "running", "ended_at": None})

    async def _step(self, stage: Stage) -> None:
        changes = [
            change for change in self._changes if stage in change.steps and change.steps[stage].state == "pending"
        ]
        for wave in _waves(changes):
            await self._converge_all(wave, stage)

    async def _converge_all(self, changes: Sequence[PartitionChange], stage: Stage) -> None:
        if self.operation.error and stage in _FORWARD:
            return
        # A device that has nothing to do yet must not wait, unused, for a slow one.
        self._claim.give_back_turns(keeping=[change.converger.device.id for change in changes])
        try:
            deadline = await self._claim.next_step()
        except Lapsed:
            self.operation.error = self.operation.error or Failure(code="interrupted", detail=f"Stopped: {Lapsed()}.")
            return
        # Each change catches its own failure, so that no write in flight is ever cancelled.
        await asyncio.gather(*(self._converge(change, stage, deadline) for change in changes))

    async def _converge(self, change: PartitionChange, stage: Stage, deadline: float) -> None:
        undoing, device, target = stage not in _FORWARD, change.converger.device.name, change.target(stage)
        change.reached = None
        try:
            with timed(change.steps[stage]):
                await change.converger.converge(
                    target,
                    deadline,
                    insist=undoing,
                    give_up=lambda: not undoing and self.operation.error is not None,
                )
            change.reached, change.error = target.members, None
            change.converger.expect_echo()
        except Exception as error:
            phase = change.steps[stage].phase
            log.warning("step failed", device=device, phase=phase, error=str(error), exc_info=not _expected(error))
            change.error = str(error)
            code = "interrupted" if isinstance(error, Lapsed) else "device_failed"
            self.operation.error = self.operation.error or Failure(
                code=code, detail=f"{device}: {error}", device=device
            )

    def _plan_move_back(self) -> None:
        for change in self._changes:
            if (step := change.steps.get(Stage.MOVE_IN)) and step.started_at:
                self._plan_undoing(change, Stage.MOVE_BACK, change.before - change.moving)

    def _plan_rollback(self) -> None:
        # Where moved GPUs could not be taken out again, their old partitions are left to the reconciler.
        blocked = {each.converger.device.id for each in self._changes if Stage.MOVE_BACK in each.steps and each.error}
        for change in self._changes:
            if Stage.MOVE_BACK in change.steps and change.reached == change.before:
                continue
            if change.converger.tried and change.converger.device.id not in blocked and not change.parked:
                self._plan_undoing(change, Stage.ROLLBACK, change.before)
            if change.converger.tried:  # Its settings may have changed, even where its members have not.
                change.reached = None

    def _plan_reparking(self) -> None:
        # Where the tenant's partition may still have the GPUs, their trays are left to the reconciler.
        blocked = {each.converger.device.id for each in self._changes if each.is_astray and not each.parked}
        for change in self._changes:
            if change.parked and change.converger.tried and change.converger.device.id not in blocked:
                self._plan_undoing(change, Stage.REPARK, change.before)

    def _plan_undoing(self, change: PartitionChange, stage: Stage, goal: frozenset[Member]) -> None:
        furthest = change.reached if change.reached is not None else change.after
        self.operation.steps.append(change.plan(stage, furthest, goal))

    async def _conclude_if_claimed(self, tx: Tx) -> Operation:
        if await self._claim.close(tx, self._plan.tenant.id):
            return await self.conclude(tx)
        await events.append(tx, await self._breaches(tx))  # Nobody else may have seen them.
        # We were taken over, or an attempt whose answer was lost did commit. The record knows which.
        return await operations.get(tx, self.operation.id) or self.operation

    async def conclude(self, tx: Tx) -> Operation:
        """Commit, or record the rollback as far as it got."""
        operation, plan, failed = self.operation, self._plan, self.operation.error is not None
        outcomes: list[Outcome] = []
        of_parked: list[Outcome] = []
        waiting = []
        for change in self._changes:
            members = change.before if failed else change.after
            clean = change.reached == members
            outcome = change.converger.outcome(members, clean=clean, error=change.error)
            (of_parked if change.parked else outcomes).append(outcome)
            if failed and change.is_astray:
                waiting.append(change.converger)
        for step in operation.steps:
            step.state = "skipped" if step.state == "pending" else step.state
        operation.state = "rolling_back" if waiting else "rolled_back" if failed else "succeeded"
        operation.ended_at = None if waiting else datetime.now(UTC)
        operation.waiting_for = sorted(converger.device.name for converger in waiting)

        news = [] if failed else await booking.commit(tx, plan, operation.actor)
        news += await settle(
            tx, plan.tenant.id, outcomes, rollback_waits=any(f.rollback_waits for f in plan.fences.values())
        )
        if of_parked:
            news += await settle(tx, None, of_parked, rollback_waits=any(f.rollback_waits for f in plan.unparking))
        news = [*await self._breaches(tx), events.about(operation), *news]
        await operations.end(tx, operation, [converger.fence.id for converger in waiting], news)
        return operation

    async def _breaches(self, tx: Tx) -> Sequence[NewEvent]:
        """Record the extra members that its readings found. Devices are taken in order, since each is locked."""
        news: list[NewEvent] = []
        for change in sorted(self._changes, key=lambda change: change.converger.device.id):
            if extra := change.converger.extra_members:
                device, fence = change.converger.device, change.converger.fence
                by: Ending | None = None if change.reached is None else "operation"
                news += await note_extra_members(
                    tx, device, fence, extra, by, change.converger.began, operation=self.operation.id
                )
        return news

    async def _publish_progress(self, ended: asyncio.Event) -> None:
        """Let others watch a slow operation, without making any operation wait for the database."""
        published = [step.state for step in self.operation.steps]
        while not ended.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_PROGRESS_S):
                    await ended.wait()
            if not ended.is_set() and (states := [step.state for step in self.operation.steps]) != published:
                with suppress(DatabaseUnavailable):
                    async with self._replica.database.statements() as db:
                        await operations.set_steps(db, self._claim.id, self.operation.steps)
                    published = states


def _waves(changes: Sequence[PartitionChange]) -> list[list[PartitionChange]]:
    """Divide a stage's changes into those that run together. A tenant's own all do."""
    waves: dict[int, list[PartitionChange]] = defaultdict(list)
    trays: Counter[int] = Counter()
    for change in changes:
        waves[trays[change.converger.device.id] // _TRAYS_AT_ONCE].append(change)
        trays[change.converger.device.id] += change.parked
    return list(waves.values())


def _expected(error: Exception) -> bool:
    return isinstance(error, DeviceError | Lapsed)
