"""Bring one partition back to what is committed. This mends drift, finishes rollbacks and ends holds."""

import time
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from fabricmgr.control.events.incidents import note_extra_members
from fabricmgr.control.fencing.claims import Claim, Closed, Fencing, settle
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.fencing.steps import new_step, timed
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.domain.devices import DeviceError, Member, Partition, Refused
from fabricmgr.domain.errors import Contended, some
from fabricmgr.domain.incidents import Ending
from fabricmgr.domain.inventory import DeviceRecord, Fence, Service
from fabricmgr.domain.planner import Target
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events, incidents
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import parking, partitions
from fabricmgr.store.operations import operations, tenants
from fabricmgr.store.recovery import doubt
from fabricmgr.store.site import devices

log = structlog.get_logger()

# A repair is tried again anyway, so it need not keep its tenant's operations waiting for a whole deadline.
_PATIENCE_S = 3
_REFUSALS_UNTIL_STUCK = 3


@dataclass(frozen=True, slots=True)
class Job:
    fence: Fence
    seen: frozenset[Member]
    never_add: Set[Member]
    blocked: Set[Member]  # its members that sit in other partitions
    noticed_at: float
    failures: int


async def repair(fencing: Fencing, job: Job) -> bool:
    """Claim the partition, read its record and device again, and converge. Returns whether it is now as committed."""
    with fencing.claim() as claim:
        if (claimed := await _claim(fencing.database, job, claim)) is None:
            return True
        converger, contested = claimed
        device, fence = converger.device, converger.fence
        step = new_step(device, fence, "rollback", job.seen, fence.members)
        patient_until = time.monotonic() + _PATIENCE_S
        error = None
        try:
            with timed(step):
                must_return = job.blocked | contested if fence.rollback_waits else frozenset()
                target = Target(fence.members, job.never_add | contested, must_return)
                await converger.converge(
                    target, await claim.next_step(), insist=True, give_up=lambda: time.monotonic() > patient_until
                )
        except (DeviceError, Lapsed) as failure:
            log.warning("repair failed", tenant=fence.tenant, error=str(failure))
            error = failure

        async with fencing.database.transaction(by_index=True) as tx:
            claimed_still = await claim.close(tx, fence.tenant_id)
            await _note_breach(tx, converger, "repair" if converger.tried and not error else None)
            if not claimed_still:
                return False
            outcome = converger.outcome(fence.members, clean=not error, error=step.error)
            news = await settle(tx, fence.tenant_id, [outcome], rollback_waits=fence.rollback_waits, steps=[step])
            if isinstance(error, Refused) and job.failures + 1 >= _REFUSALS_UNTIL_STUCK:
                news += map(events.about, await operations.set_stuck(tx, fence.tenant_id, fence.id, step))
            if converger.written and not error:
                news.insert(0, _repaired(converger, job))
            await events.append(tx, news)
        return not (error or contested - job.never_add)  # Nothing on this device will say when they are free.


async def _note_breach(tx: Tx, converger: Converger, by: Ending | None) -> None:
    """Its own reading may have found extra members that the reconciler's lacked."""
    device, fence = converger.device, converger.fence
    if converger.extra_members:
        await events.append(
            tx, await note_extra_members(tx, device, fence, converger.extra_members, by, converger.began)
        )
    elif by:
        await incidents.credit(tx, device.id, by, partition=fence.number)


async def _claim(database: Database, job: Job, claim: Claim) -> tuple[Converger, Set[Member]] | None:
    """Also returns the members that must stay out, since a PKey would join them to a GPU that someone else runs on."""
    with suppress(Contended):
        async with database.transaction(by_index=True) as tx:
            if job.fence.tenant_id is None:
                await parking.lock(tx, job.fence.device_id)
            else:
                await tenants.lock_id(tx, job.fence.tenant_id)
            fence, device = await partitions.get(tx, job.fence.id), await devices.get(tx, job.fence.device_id)
            if fence and device and not fence.claimed:
                await claim.take(tx, [fence])
                return claim.converger(device, fence), await doubt.contested_ports(tx, fence.members - job.seen)
    return None


def _repaired(converger: Converger, job: Job) -> NewEvent:
    device, fence = converger.device, converger.fence
    if fence.parked:
        what = "parked" if fence.members else "unparked"
        detail = f"{fence.parked} is {what}: {device.spell(fence.number)}."
        return NewEvent(f"parking.{what}", detail, device=device.name, data={"node": fence.parked})
    return NewEvent(
        "repair.done",
        f"The {device.spell(fence.number)} is {'as committed' if fence.members else 'removed'}.",
        tenant_id=fence.tenant_id,
        device=device.name,
        data={"writes": [write.verb for write in converger.written], "duration_s": time.monotonic() - job.noticed_at},
    )


async def remove_default_partition(fencing: Fencing, rack: DeviceRecord, default: Partition) -> None:
    """Delete the factory default partition. It has no record to claim: deleting it twice, or late, harms nothing."""
    fence = Fence(0, rack.id, 0, "", default.number, default.name or "", possible_members=default.members)
    try:
        async with fencing.claim_on(rack) as claim:
            converger = claim.converger(rack, replace(fence, members=default.members))
            deadline = time.monotonic() + fencing.settings.device_timeout_s
            await converger.converge(Target(frozenset()), deadline, insist=True)
    except Closed:
        return
    async with fencing.database.transaction(by_index=True) as tx:
        news = NewEvent("repair.default_partition", "The factory default partition was deleted.", device=rack.name)
        await incidents.credit(tx, rack.id, "repair", partition=default.number)
        await events.append(tx, [news])


async def remove_strays(fencing: Fencing, subnet: DeviceRecord, service: Service, ports: frozenset[Member]) -> bool:
    """Take ports out of a service that none of them is to use. They have no record to claim.

    Should the removal land after one of them has been given to a tenant of the service, a repair puts it back.
    """
    share = Fence(0, subnet.id, 0, "", service.number, "", members=ports, possible_members=ports, service=service.name)
    try:
        async with fencing.claim_on(subnet) as claim:
            converger = claim.converger(subnet, share)
            deadline = time.monotonic() + fencing.settings.device_timeout_s
            await converger.converge(Target(frozenset()), deadline, insist=False)
    except (DeviceError, Lapsed) as failure:
        log.warning("repair failed", service=service.name, error=str(failure))
        return False
    if converger.written:
        detail = f"Ports that are not to use {service.name} were taken out of it: {some(sorted(ports))}."
        async with fencing.database.transaction(by_index=True) as tx:
            await events.append(tx, [NewEvent("repair.service", detail, device=subnet.name)])
    return True
