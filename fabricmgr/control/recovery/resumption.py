"""Lift a pause. That of a recovery is lifted only once the reconcilers can do no harm."""

import asyncio
from collections.abc import Iterator, Sequence

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.recovery import effects, imposing
from fabricmgr.control.recovery.sides import SiteSides, TenantSides, compare
from fabricmgr.control.site import adoption
from fabricmgr.control.site import maintenance as pauses
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.adoption import Affected, Resumed
from fabricmgr.models.maintenance import Resume
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.recovery import doubt
from fabricmgr.store.site import site


async def resume(fencing: Fencing, caller: Caller, request: Resume, *, dry_run: bool = False) -> Resumed:
    """Resume the site after a recovery. It carries on if the caller hangs up."""
    replica = fencing.replica
    affected: list[Affected] = []
    pauses.check_resumable(replica)
    if not request.device and (await pauses.site_pause(replica)).recovery:
        affected = await asyncio.shield(replica.work.start(_end_recovery(fencing, caller, request, dry_run)))
    else:
        async with fencing.database.transaction() as tx:
            await pauses.resume(tx, caller, request)
            if dry_run:
                await tx.rollback()
    return Resumed(**dict(await pauses.overview(replica)), affected=affected, dry_run=dry_run)


async def _end_recovery(fencing: Fencing, caller: Caller, request: Resume, dry_run: bool) -> list[Affected]:
    """Take out of known tenants' partitions all that the database does not give them, then leave the rest to repairs.

    The reconcilers work on each device separately. Were the removals left to them too, a GPU could be back in one
    tenant's partition while its port was still in another's PKey.
    """
    async with fencing.database.statements() as db:
        timeline = await doubt.current_timeline(db)
    reading = await adoption.read(fencing.readers)
    with fencing.claim() as claim:
        async with fencing.database.transaction() as tx:
            await site.lock(tx)
            found = await compare(tx, reading)
            differing = found.differing
            if not request.force:
                _check_agreed(differing, [each.device for each in reading.failures()])
            known = [sides for sides in differing if sides.tenant_ids()]
            if faults := list(_half_taken(found, known)):
                raise Rejected("undecided", f"{some(faults)}. Take a side for it first: force would mix the two.")
            affected = [Affected(tenant=sides.name, effects=effects.of_force(found, sides)) for sides in differing]
            jobs = await imposing.claim_removals(fencing.replica, tx, claim, found, known)
            if dry_run:
                await tx.rollback()
                return affected
            await events.append(tx, [_news(caller, *each) for each in zip(differing, affected, strict=True)])
        if jobs and (why := await imposing.impose(fencing.database, claim, jobs, adding=False)):
            raise Rejected("undecided", f"The site stays paused, since a removal failed ({why}). Resume again.")
    async with fencing.database.transaction() as tx:
        await pauses.resume(tx, caller, request, [each.tenant for each in affected])
        await _record_reading(tx, found, timeline)
    return affected


def _check_agreed(differing: Sequence[TenantSides], unreadable: Sequence[str]) -> None:
    if faults := [f"{each.name} differs" for each in differing] + [f"{each} cannot be read" for each in unreadable]:
        advice = "take a side for each tenant" if differing else "bring the devices back"
        detail = f"The database may have lost changes, and {some(faults)}. See `fabricmgr recovery show`, and {advice}."
        raise Rejected("undecided", detail)


def _half_taken(found: SiteSides, known: Sequence[TenantSides]) -> Iterator[str]:
    """Find GPUs of which an unknown tenant has the ports alone, so that nothing on their racks would stop a repair."""
    for gpu in (gpu for sides in known for gpu in sides.gpus if gpu.location):
        staying = [each for each in found.fabric.around([gpu]) if each not in found.rewritten_by_force]
        if all(each.device.id != gpu.rack_id for each in staying):
            yield from (f"{found.owners[each]} has the ports of {gpu}" for each in staying if each in found.owners)


async def _record_reading(tx: Tx, found: SiteSides, timeline: str | None) -> None:
    """Store what keeps repairs away from GPUs that others run on, and from devices that nobody has seen."""
    fabric, rewritten = found.fabric, found.rewritten_by_force
    await doubt.set_compared(tx, fabric.devices.keys() - fabric.unreadable.keys(), timeline)
    await doubt.set_uncompared(tx, fabric.unreadable)
    others = (each for each in fabric.sightings if not (each.fence or each.is_pkey or each in rewritten))
    await doubt.set_external(tx, [gpu.id for gpu in fabric.gpus_in(others)])


def _news(caller: Caller, sides: TenantSides, affected: Affected) -> NewEvent:
    detail = f"Writes resume by force although {sides.name} differs. {' '.join(affected.effects)}"
    return NewEvent("recovery.forced", detail, "warning", sides.tenant.id if sides.tenant else None, actor=caller.name)
