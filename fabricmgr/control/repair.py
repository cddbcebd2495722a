"""Bring one partition back to what is committed. This mends drift, finishes rollbacks and ends holds."""

import time
from collections.abc import Set
from dataclasses import dataclass, replace

import structlog

from fabricmgr.control import booking
from fabricmgr.control.converge import Converger
from fabricmgr.control.lease import Claim, Lapsed
from fabricmgr.control.plane import Plane
from fabricmgr.control.steps import new_step, timed
from fabricmgr.domain.devices import DeviceError, Member, Partition, Refused
from fabricmgr.domain.inventory import DeviceRecord, Fence
from fabricmgr.domain.planner import Target
from fabricmgr.store import devices, events, operations, partitions, replicas, tenants
from fabricmgr.store.events import NewEvent

log = structlog.get_logger()

# A repair is tried again anyway, so it need not keep its tenant's operations waiting for a whole deadline.
_PATIENCE_S = 3
_REFUSALS_UNTIL_STUCK = 3


@dataclass(frozen=True, slots=True)
class Job:
    fence: Fence
    seen: frozenset[Member]
    excused: Set[Member]
    blocked: Set[Member]  # its members that sit in other partitions
    noticed_at: float
    failures: int


async def repair(plane: Plane, job: Job) -> bool:
    """Whether the partition is now as committed. Record and device are both read again once it is claimed."""
    with plane.lease.claim() as claim:
        deadline = time.monotonic() + plane.settings.device_timeout_s
        converger = await _claim(plane, job.fence, claim)
        if converger is None:
            return True
        device, fence = converger.device, converger.fence
        step = new_step(device, fence, "rollback", job.seen, fence.members)
        patient_until = time.monotonic() + _PATIENCE_S
        error = None
        try:
            with timed(step):
                target = Target(fence.members, job.excused, owed=job.blocked if fence.owed else frozenset())
                await converger.converge(
                    target, deadline, insist=True, give_up=lambda: time.monotonic() > patient_until
                )
        except (DeviceError, Lapsed) as failure:
            log.warning("repair failed", tenant=fence.tenant, error=str(failure))
            error = failure

        async with plane.database.transaction(by_index=True) as tx:
            if not await tenants.lock_and_close_claim(tx, fence.tenant_id, claim.id):
                return False
            outcome = converger.outcome(fence.members, clean=not error, error=step.error)
            news = await booking.settle(tx, fence.tenant_id, [outcome], owed=fence.owed, steps=[step])
            if isinstance(error, Refused) and job.failures + 1 >= _REFUSALS_UNTIL_STUCK:
                news += map(events.about, await operations.set_stuck(tx, fence.tenant_id, fence.id, step))
            if converger.written and not error:
                news.insert(0, _repaired(converger, job))
            await events.append(tx, news)
        return not error


async def _claim(plane: Plane, stale: Fence, claim: Claim) -> Converger | None:
    async with plane.database.transaction(by_index=True) as tx:
        await tenants.lock_id(tx, stale.tenant_id)
        fence, device = await partitions.get(tx, stale.id), await devices.get(tx, stale.device_id)
        if not fence or not device or fence.claimed or not await replicas.open_claim(tx, claim.id, claim.term.id):
            return None
        await partitions.claim(tx, claim.id, [fence], plane.lands_in_s)
    return Converger(plane, plane.here(device), fence, claim)


def _repaired(converger: Converger, job: Job) -> NewEvent:
    device, fence = converger.device, converger.fence
    return NewEvent(
        "repair.done",
        f"The {device.spell(fence.number)} is {'as committed' if fence.members else 'removed'}.",
        tenant_id=fence.tenant_id,
        device=device.name,
        data={"writes": [write.verb for write in converger.written], "duration_s": time.monotonic() - job.noticed_at},
    )


async def remove_default_partition(plane: Plane, rack: DeviceRecord, default: Partition) -> None:
    """It has no record and needs no claim: deleting it twice, or late, harms nothing."""
    fence = Fence(0, rack.id, 0, "", default.number, default.name or "", footprint=default.members)
    with plane.lease.claim() as claim:
        converger = Converger(plane, rack, replace(fence, members=default.members), claim)
        await converger.converge(Target(frozenset()), time.monotonic() + plane.settings.device_timeout_s, insist=True)
    async with plane.database.transaction(by_index=True) as tx:
        news = NewEvent("repair.default_partition", "The factory default partition was deleted.", device=rack.name)
        await events.append(tx, [news])
