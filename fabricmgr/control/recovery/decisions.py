"""After a restore: take the fabric's side or the database's, for tenants that differ.

Nothing remembers a choice. Each is carried out on the spot, and a tenant has been decided when it no longer differs.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fabricmgr.control.fencing.claims import Claim, Fencing, settle
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.operations import tenancy
from fabricmgr.control.recovery.differences import SiteSides, TenantSides, compare
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.site import adoption
from fabricmgr.domain import eligibility
from fabricmgr.domain.access import Caller
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Fence
from fabricmgr.domain.planner import Target
from fabricmgr.models.adoption import Decided, Decision
from fabricmgr.models.tenants import NewTenant
from fabricmgr.store.database import Database, Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import operations
from fabricmgr.store.operations.tenants import living
from fabricmgr.store.site import adoption as records
from fabricmgr.store.site import maintenance, site


async def decide(fencing: Fencing, caller: Caller, decision: Decision, *, dry_run: bool = False) -> Decided:
    """It carries on if the caller hangs up."""
    return await asyncio.shield(fencing.replica.work.start(_decide(fencing, caller, decision, dry_run)))


async def _decide(fencing: Fencing, caller: Caller, decision: Decision, dry_run: bool) -> Decided:
    async with fencing.database.statements() as db:
        revisions = await living(db)
    reading = await adoption.read(fencing.readers)
    with fencing.claim() as claim:
        async with fencing.database.transaction() as tx:
            await site.lock(tx)
            if await maintenance.site_paused(tx) is None and not fencing.settings.own_pause:
                raise Rejected("undecided", "A side can only be taken while the site is paused. Pause it first.")
            found = await compare(tx, reading)
            if set(revisions) != {sides.tenant for sides in found.tenants.values() if sides.tenant}:
                raise Rejected("tenant_busy", "A tenant changed while the fabric was being read. Look again.")
            tenants = await _chosen(tx, found, decision.tenants)
            result = Decided(tenants=[found.difference(sides) for sides in tenants], dry_run=dry_run)
            jobs = []
            if decision.side == "fabric":
                await _follow_fabric(tx, caller, found, tenants)
            else:
                jobs = await _claim_for_database(fencing.replica, tx, claim, found, tenants)
            await events.append(tx, [_news(caller, decision, sides) for sides in tenants])
            if dry_run:
                await tx.rollback()
                return result
        if jobs:
            await _impose(fencing.database, claim, jobs)
    return result


async def _chosen(db: Queries, found: SiteSides, names: Sequence[str]) -> list[TenantSides]:
    """Those of the named tenants that differ."""
    if unknown := [name for name in names if name.lower() not in found.tenants]:
        raise Rejected("not_found", f"Neither the database nor the fabric has a tenant called {some(unknown)}.")
    tenants = [found.tenants[name] for name in sorted({name.lower() for name in names})]
    if unseen := [why for sides in tenants for why in found.unseen(sides)]:
        raise Rejected("device_unavailable", f"{some(dict.fromkeys(unseen))}. Nothing was changed.")
    tenants = [sides for sides in tenants if any(found.details(sides))]
    if moving := await records.in_motion(db, [each for sides in tenants for each in sides.tenant_ids()]):
        raise Rejected("tenant_busy", f"A write for {some(moving)} may still land. Retry when it has settled.")
    return tenants


async def _follow_fabric(tx: Tx, caller: Caller, found: SiteSides, tenants: Sequence[TenantSides]) -> None:
    names = {sides.name for sides in tenants}
    for sides in tenants:
        if obstacles := list(found.fabric.obstacles(sides.group)):
            raise Rejected("not_adoptable", f"{sides.name} cannot stay as the fabric has it: {some(obstacles)}.")
        if rivals := sorted(found.scene.rivals(sides.group) - names):
            detail = f"The database gives part of what {sides.name} has on the fabric to {some(rivals)}"
            raise Rejected("undecided", f"{detail}. Take the fabric's side for them together.")
    for tenant_id in (each for sides in tenants for each in sides.tenant_ids()):
        ended = await operations.stop_waiting(tx, tenant_id, await records.clear(tx, tenant_id))
        await events.append(tx, [events.about(operation) for operation in ended])
    for sides in tenants:
        sides.tenant = sides.tenant or await tenancy.create_in(tx, caller, NewTenant(name=sides.name))
        await adoption.record(tx, caller, "recover", sides.tenant, found.scene, sides.group, sides.gpus)
        await records.hold_for_wipe(tx, sides.tenant.id, sides.gpus)


@dataclass(slots=True)
class _Restoring:
    converger: Converger
    missing: set[Member]
    clean: bool = False
    error: str | None = None


async def _claim_for_database(
    replica: Replica, tx: Tx, claim: Claim, found: SiteSides, tenants: Sequence[TenantSides]
) -> list[_Restoring]:
    chosen = {sighting for sides in tenants for sighting in sides.group}
    fences: list[tuple[Fence, TenantSides]] = []
    for sides in tenants:
        if blocking := [each for each in found.occupiers(sides) if each not in chosen]:
            where = some(dict.fromkeys(found.owners.get(each) or str(each) for each in blocking))
            detail = f"On the fabric, GPUs that the database gives {sides.name} are with {where}"
            raise Rejected("undecided", f"{detail}. Take the database's side for them together, or free those GPUs.")
        ids = {fence.id for fence in sides.fences} | {each.fence.id for each in sides.group if each.fence}
        holder = sides.tenant.id if sides.tenant else None
        if strays := [each for each in sides.group if not each.fence]:
            if unknown := [str(each) for each in strays if found.fabric.unknown_members(each)]:
                detail = f"{some(unknown)} has members that the site document lacks, and is not ours to delete"
                raise Rejected("undecided", f"{detail}. Bring the site up to date, or delete it on its device.")
            holder, condemned = await records.condemn(tx, sides.name, strays)
            ids.update(condemned)
        if holder:
            await records.hold_for_wipe(tx, holder, found.fabric.gpus_in(sides.group))
        fences += [(fence, sides) for each in sorted(ids) if (fence := await partitions.get(tx, each))]
    if not fences:
        return []

    # The site's pause is what this works under. A device's own pause, and the server's, still hold.
    own_pauses = {each.device: each.reason for each in (await maintenance.overview(tx)).paused_devices}
    touched = (found.fabric.devices[fence.device_id] for fence, _ in fences)
    devices = {device.id: replica.here(replace(device, paused=own_pauses.get(device.name))) for device in touched}
    eligibility.check_writable(devices.values())
    await claim.take(tx, [fence for fence, _ in fences])
    return [
        _Restoring(claim.converger(devices[fence.device_id], fence), sides.missing(fence.device_id))
        for fence, sides in fences
    ]


async def _impose(database: Database, claim: Claim, jobs: Sequence[_Restoring]) -> None:
    """Remove everywhere before adding anywhere: a GPU must not be back with one tenant while its port is another's."""
    with suppress(Lapsed):
        for adding in (False, True):
            deadline = await claim.next_step()
            await asyncio.gather(*(_converge(job, deadline, adding=adding) for job in jobs))
            if any(job.error for job in jobs):
                break
    async with database.transaction() as tx:
        await site.lock(tx)
        if await claim.close(tx, jobs[0].converger.fence.tenant_id):
            for job in jobs:
                fence = job.converger.fence
                outcome = job.converger.outcome(fence.members, clean=job.clean, error=job.error)
                await events.append(tx, await settle(tx, fence.tenant_id, [outcome]))
    if not all(job.clean for job in jobs):
        why = some(f"{job.converger.device.name}: {job.error}" for job in jobs if job.error) or str(Lapsed())
        raise Rejected("undecided", f"The database's side was taken only in part ({why}). Take it again to finish.")


async def _converge(job: _Restoring, deadline: float, *, adding: bool) -> None:
    members = job.converger.fence.members
    try:
        await job.converger.converge(Target(members, job.missing if adding else members), deadline, insist=True)
        job.clean = adding
    except (DeviceError, Lapsed) as error:
        job.error = str(error)


def _news(caller: Caller, decision: Decision, sides: TenantSides) -> NewEvent:
    detail = f"The {decision.side}'s side was taken for {sides.name}."
    return NewEvent("recovery.decided", detail, "warning", sides.tenant.id if sides.tenant else None, actor=caller.name)
