"""In a recovery: take the fabric's side or the database's, for tenants that differ.

Nothing remembers a choice. Each is carried out on the spot, and a tenant has been decided when it no longer differs.
"""

import asyncio
from collections.abc import Sequence

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.operations import tenancy
from fabricmgr.control.recovery import differences, imposing
from fabricmgr.control.recovery.sides import SiteSides, TenantSides, compare
from fabricmgr.control.site import adoption
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.adoption import Decided, Decision
from fabricmgr.models.tenants import NewTenant
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import operations
from fabricmgr.store.operations.tenants import living
from fabricmgr.store.site import adoption as records
from fabricmgr.store.site import maintenance, site


async def decide(fencing: Fencing, caller: Caller, decision: Decision, *, dry_run: bool = False) -> Decided:
    """Take a side for these tenants. It carries on if the caller hangs up."""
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
            result = Decided(tenants=[differences.described(found, sides) for sides in tenants], dry_run=dry_run)
            jobs = []
            if decision.side == "fabric":
                await _follow_fabric(tx, caller, found, tenants)
            else:
                _check_unoccupied(found, tenants)
                jobs = await imposing.claim_all(fencing.replica, tx, claim, found, tenants)
            await events.append(tx, [_news(caller, decision, sides) for sides in tenants])
            if dry_run:
                await tx.rollback()
                return result
        if jobs and (why := await imposing.impose(fencing.database, claim, jobs, adding=True)):
            raise Rejected("undecided", f"The database's side was taken only in part ({why}). Take it again to finish.")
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
        await adoption.record(tx, caller, "recover", sides.tenant, found.scene, sides.group, sides.gpus, sides.hosts)
        await records.hold_for_wipe(tx, sides.tenant.id, sides.gpus, sides.hosts)


def _check_unoccupied(found: SiteSides, tenants: Sequence[TenantSides]) -> None:
    chosen = {sighting for sides in tenants for sighting in sides.group}
    for sides in tenants:
        if blocking := [each for each in found.occupiers(sides) if each not in chosen]:
            where = some(dict.fromkeys(found.owners.get(each) or str(each) for each in blocking))
            detail = f"On the fabric, GPUs that the database gives {sides.name} are with {where}"
            raise Rejected("undecided", f"{detail}. Take the database's side for them together, or free those GPUs.")


def _news(caller: Caller, decision: Decision, sides: TenantSides) -> NewEvent:
    detail = f"The {decision.side}'s side was taken for {sides.name}."
    return NewEvent("recovery.decided", detail, "warning", sides.tenant.id if sides.tenant else None, actor=caller.name)
