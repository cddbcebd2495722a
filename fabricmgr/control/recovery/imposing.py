"""Rewrite tenants' partitions to what the database says, while the site is paused."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fabricmgr.control.fencing.claims import Claim, settle
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.recovery.sides import Pair, SiteSides, TenantSides
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import eligibility
from fabricmgr.domain.adoption import Sighting
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Fence
from fabricmgr.domain.planner import Target
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events
from fabricmgr.store.fencing import parking, partitions
from fabricmgr.store.site import adoption as records
from fabricmgr.store.site import maintenance, site


@dataclass(slots=True)
class Job:
    converger: Converger
    never_add: set[Member]
    done: bool = False
    error: str | None = None


async def claim_all(
    replica: Replica, tx: Tx, claim: Claim, found: SiteSides, tenants: Sequence[TenantSides]
) -> list[Job]:
    """Claim every partition of these tenants, and of the parked trays that are to be theirs again."""
    parked = {each: sides for sides in tenants for each in found.parked_on(sides)}
    unparked = [(fence, sides) for each, sides in parked.items() if (fence := await _unpark(tx, each))]
    return await _claim(replica, tx, claim, found, tenants, lambda _: True, unparked)


async def _unpark(tx: Tx, sighting: Sighting) -> Fence | None:
    node, partition = sighting.parked or "", sighting.partition
    record = sighting.fence.id if sighting.fence else await parking.condemn(tx, sighting.device.id, node, partition)
    await parking.unpark(tx, [record])
    return await partitions.get(tx, record)


async def claim_removals(
    replica: Replica, tx: Tx, claim: Claim, found: SiteSides, tenants: Sequence[TenantSides]
) -> list[Job]:
    """Claim those of their partitions that hold more than the database gives them, or that it knows as another."""
    return await _claim(replica, tx, claim, found, tenants, lambda pair: pair.has_surplus or bool(pair.replaces))


async def impose(database: Database, claim: Claim, jobs: Sequence[Job], *, adding: bool) -> str | None:
    """Remove everywhere and then, if `adding`, add. Returns why it stopped short, if it did.

    In that order, a GPU is never back with one tenant while its port is still another's.
    """
    with suppress(Lapsed):
        for adds in (False, True) if adding else (False,):
            deadline = await claim.next_step()
            await asyncio.gather(*(_converge(job, deadline, adds=adds, last=adds == adding) for job in jobs))
            if any(job.error for job in jobs):
                break
    async with database.transaction() as tx:
        await site.lock(tx)
        if await claim.close(tx, jobs[0].converger.fence.tenant_id):
            for job in jobs:
                fence = job.converger.fence
                outcome = job.converger.outcome(fence.members, clean=adding and job.done, error=job.error)
                await events.append(tx, await settle(tx, fence.tenant_id, [outcome]))
    if all(job.done for job in jobs):
        return None
    return some(f"{job.converger.device.name}: {job.error}" for job in jobs if job.error) or str(Lapsed())


async def _claim(
    replica: Replica,
    tx: Tx,
    claim: Claim,
    found: SiteSides,
    tenants: Sequence[TenantSides],
    wanted: Callable[[Pair], bool],
    more: Sequence[tuple[Fence, TenantSides]] = (),
) -> list[Job]:
    fences = [
        (fence, sides)
        for sides in tenants
        for fence in await _records(tx, found, sides, list(filter(wanted, found.pairs(sides))))
    ]
    fences += more
    if not fences:
        return []
    if busy := sorted({sides.name for fence, sides in fences if fence.claimed}):
        raise Rejected("tenant_busy", f"A partition of {some(busy)} is being worked on. Retry.")

    # The site's pause is what this works under. A device's own pause, and the server's, still hold.
    own_pauses = {each.device: each.reason for each in await maintenance.pauses(tx)}
    touched = (found.fabric.devices[fence.device_id] for fence, _ in fences)
    devices = {device.id: replica.here(replace(device, paused=own_pauses.get(device.name))) for device in touched}
    eligibility.check_writable(devices.values())
    await claim.take(tx, [fence for fence, _ in fences])
    return [
        Job(claim.converger(devices[fence.device_id], fence), sides.never_add(devices[fence.device_id]))
        for fence, sides in fences
    ]


async def _records(tx: Tx, found: SiteSides, sides: TenantSides, pairs: Sequence[Pair]) -> list[Fence]:
    """Our record of each partition, made now for any that has none. GPUs that will be freed are held for a wipe."""
    ids, holder = {each.fence.id for each in pairs if each.fence}, sides.tenant.id if sides.tenant else None
    for pair in pairs:
        if pair.replaces and pair.sighting:
            await records.move_record(tx, pair.replaces, pair.sighting)
    unrecorded = [each.sighting for each in pairs if each.sighting and not each.fence]
    if sides.tenant and (shares := [each for each in unrecorded if each.service]):
        ids.update(await records.open_shares(tx, sides.tenant, shares))
    if strays := [each for each in unrecorded if not each.service]:
        if unknown := [str(each) for each in strays if found.fabric.unknown_members(each)]:
            detail = f"{some(unknown)} has members that the site document lacks, and is not ours to delete"
            raise Rejected("undecided", f"{detail}. Bring the site up to date, or delete it on its device.")
        holder, condemned = await records.condemn(tx, sides.name, strays)
        ids.update(condemned)
    if holder:
        await records.hold_for_wipe(tx, holder, found.fabric.gpus_in(sides.group), found.fabric.hosts_in(sides.group))
    return [fence for each in sorted(ids) if (fence := await partitions.get(tx, each))]


async def _converge(job: Job, deadline: float, *, adds: bool, last: bool) -> None:
    members = job.converger.fence.members
    try:
        await job.converger.converge(Target(members, job.never_add if adds else members), deadline, insist=True)
        job.done = last
    except (DeviceError, Lapsed) as error:
        job.error = str(error)
