"""One operation, from its reservation to its end.

    reserve   one transaction: take the GPUs, claim the partitions, mark them unsettled   (coordinator.py)
    add       all devices at once, up to before | after
    remove    all devices at once, down to after
    commit    one transaction: only now is anything released

The tenant holds both sets of GPUs until the commit, so no order of writes can mix two tenants, and adding first means
that a failed addition never disturbs a running job.

Nothing here undoes a write. Until the commit, what is committed is still the earlier state, so a rollback converges to
that, exactly as a reconciler does. It follows that stopping at any line is safe: the claim lapses, and the reconcilers
finish the rollback.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from fabricmgr.control.fencing.claims import Claim, settle
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.fencing.steps import new_step, timed
from fabricmgr.control.operations import booking
from fabricmgr.control.operations.planning import Plan
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.inventory import Fence
from fabricmgr.domain.planner import Target
from fabricmgr.models.tenants import Failure, Operation, Phase, Step
from fabricmgr.store.database import DatabaseUnavailable, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import operations

log = structlog.get_logger()
_PROGRESS_S = 0.3


@dataclass(slots=True)
class Leg:
    """The operation's business with one partition."""

    converger: Converger
    before: frozenset[Member]
    after: frozenset[Member]
    external: frozenset[Member]
    vanished: frozenset[Member]
    steps: dict[Phase, Step]
    reached: frozenset[Member] | None = None  # what it was last read back as, with no write since
    error: str | None = None

    def target(self, phase: Phase) -> Target:
        members = {"add": self.before | self.after, "remove": self.after, "rollback": self.before}[phase]
        owed = self.external & (self.before - self.after) if phase == "rollback" else frozenset()
        if self.converger.device.kind == "subnet":  # a port that is merely down can be missing from UFM's list
            return Target(members, self.external, owed, doubted=self.vanished)
        return Target(members, self.external | self.vanished, owed)


class Saga:
    def __init__(
        self, replica: Replica, plan: Plan, fences: Mapping[int, Fence], operation: Operation, claim: Claim
    ) -> None:
        self.operation = operation
        self._replica, self._plan, self._claim = replica, plan, claim
        self._legs = [self._leg(fence) for fence in fences.values()]
        operation.steps = [leg.steps[phase] for phase in ("add", "remove") for leg in self._legs if phase in leg.steps]

    def _leg(self, fence: Fence) -> Leg:
        device, before, after = self._plan.devices[fence.device_id], fence.members, self._plan.targets[fence.device_id]
        steps: dict[Phase, Step] = {}
        if after - before:
            steps["add"] = new_step(device, fence, "add", before, before | after)
        if before - after:
            steps["remove"] = new_step(device, fence, "remove", before | after, after)
        if device.id in self._plan.deferred:
            for step in steps.values():
                step.state = "deferred"
        return Leg(self._claim.converger(device, fence), before, after, *self._plan.odd_members(device.id), steps)

    async def run(self) -> Operation:
        """Returns the operation as it stands once it has ended or cannot end yet."""
        ended = asyncio.Event()
        self._replica.work.start(self._publish_progress(ended))
        try:
            for phase in ("add", "remove"):
                await self._step(phase)
            if self.operation.error:
                self._plan_rollback()
                await self._step("rollback")
        finally:
            ended.set()
        # If the database stays away, the claim is given up and the operation is undone like any orphan.
        with suppress(DatabaseUnavailable):
            return await self._claim.persistently(self._conclude_if_claimed)
        return self.operation.model_copy(update={"state": "running", "ended_at": None})

    async def _step(self, phase: Phase) -> None:
        legs = [leg for leg in self._legs if phase in leg.steps and leg.steps[phase].state == "pending"]
        if not legs or (self.operation.error and phase != "rollback"):
            return
        try:
            deadline = await self._claim.next_step()
        except (Lapsed, DatabaseUnavailable):
            self.operation.error = self.operation.error or Failure(code="interrupted", detail=f"Stopped: {Lapsed()}.")
            return
        # Each leg catches its own failure, so that no write in flight is ever cancelled.
        await asyncio.gather(*(self._converge(leg, phase, deadline) for leg in legs))

    async def _converge(self, leg: Leg, phase: Phase, deadline: float) -> None:
        undoing, device, target = phase == "rollback", leg.converger.device.name, leg.target(phase)
        leg.reached = None
        try:
            with timed(leg.steps[phase]):
                await leg.converger.converge(
                    target,
                    deadline,
                    insist=undoing,
                    give_up=lambda: not undoing and self.operation.error is not None,
                )
            leg.reached, leg.error = target.members, None
            leg.converger.expect_echo()
        except Exception as error:
            log.warning("step failed", device=device, phase=phase, error=str(error), exc_info=not _expected(error))
            leg.error = str(error)
            code = "interrupted" if isinstance(error, Lapsed) else "device_failed"
            self.operation.error = self.operation.error or Failure(
                code=code, detail=f"{device}: {error}", device=device
            )

    def _plan_rollback(self) -> None:
        for leg in self._legs:
            if leg.converger.tried:
                device, fence = leg.converger.device, leg.converger.fence
                furthest = leg.reached if leg.reached is not None else leg.after
                leg.steps["rollback"] = new_step(device, fence, "rollback", furthest, leg.before)
                self.operation.steps.append(leg.steps["rollback"])

    async def _conclude_if_claimed(self, tx: Tx) -> Operation:
        if await self._claim.close(tx, self._plan.tenant.id):
            return await self.conclude(tx)
        # We were taken over, or an attempt whose answer was lost did commit. The record knows which.
        return await operations.get(tx, self.operation.id) or self.operation

    async def conclude(self, tx: Tx) -> Operation:
        """Commit, or record the rollback as far as it got."""
        operation, plan, failed = self.operation, self._plan, self.operation.error is not None
        outcomes, waiting = [], []
        for leg in self._legs:
            members = leg.before if failed else leg.after
            clean = leg.reached == members
            outcomes.append(leg.converger.outcome(members, clean=clean, error=leg.error))
            if failed and leg.converger.tried and not clean:
                waiting.append(leg.converger)
        for step in operation.steps:
            step.state = "skipped" if step.state == "pending" else step.state
        operation.state = "rolling_back" if waiting else "rolled_back" if failed else "succeeded"
        operation.ended_at = None if waiting else datetime.now(UTC)
        operation.waiting_for = sorted(converger.device.name for converger in waiting)

        news = [] if failed else await booking.commit(tx, plan, operation.actor)
        news += await settle(tx, plan.tenant.id, outcomes, owed=any(f.owed for f in plan.fences.values()))
        news = [*self._breaches(), events.about(operation), *news]
        await operations.end(tx, operation, [converger.fence.id for converger in waiting], news)
        return operation

    def _breaches(self) -> Sequence[NewEvent]:
        return [
            NewEvent(
                "breach.extra_member",
                f"The {each.device.spell(each.fence.number)} had {len(each.strangers)} members too many.",
                "error",
                each.fence.tenant_id,
                each.device.name,
                data={"operation": self.operation.id},
            )
            for each in (leg.converger for leg in self._legs)
            if each.strangers
        ]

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


def _expected(error: Exception) -> bool:
    return isinstance(error, DeviceError | Lapsed)
