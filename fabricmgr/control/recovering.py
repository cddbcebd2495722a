"""After a restore: take the fabric's side or the database's, for tenants that differ.

Nothing remembers a choice. Each is carried out on the spot, and a tenant has been decided when it no longer differs.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fabricmgr.control import adoption, booking, tenancy
from fabricmgr.control.converge import Converger
from fabricmgr.control.differences import Case, Sides, compare
from fabricmgr.control.lease import Claim, Lapsed
from fabricmgr.control.plane import Plane
from fabricmgr.domain import eligibility
from fabricmgr.domain.access import Caller
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Fence
from fabricmgr.domain.planner import Target
from fabricmgr.models.adoption import Decided, Decision
from fabricmgr.models.tenants import NewTenant
from fabricmgr.store import adoption as records
from fabricmgr.store import events, maintenance, operations, partitions, replicas, site
from fabricmgr.store.database import Tx
from fabricmgr.store.events import NewEvent


async def decide(plane: Plane, caller: Caller, decision: Decision, *, dry_run: bool = False) -> Decided:
    """It carries on if the caller hangs up."""
    return await asyncio.shield(plane.work.start(_decide(plane, caller, decision, dry_run)))


async def _decide(plane: Plane, caller: Caller, decision: Decision, dry_run: bool) -> Decided:
    async with plane.database.statements() as tx:
        revisions = await records.living(tx)
    reading = await adoption.read(plane)
    with plane.lease.claim() as claim:
        async with plane.database.transaction() as tx:
            await site.lock(tx)
            if await maintenance.site_paused(tx) is None and not plane.own_pause:
                raise Rejected("undecided", "A side can only be taken while the site is paused. Pause it first.")
            found = await compare(tx, reading)
            if set(revisions) != {case.tenant for case in found.cases.values() if case.tenant}:
                raise Rejected("tenant_busy", "A tenant changed while the fabric was being read. Look again.")
            cases = await _chosen(tx, found, decision.tenants)
            result = Decided(tenants=[found.difference(case) for case in cases], dry_run=dry_run)
            legs = []
            if decision.side == "fabric":
                await _follow_fabric(tx, caller, found, cases)
            else:
                legs = await _claim_for_database(plane, tx, claim, found, cases)
            await events.append(tx, [_news(caller, decision, case) for case in cases])
            if dry_run:
                await tx.rollback()
                return result
        if legs:
            await _impose(plane, claim, legs)
    return result


async def _chosen(tx: Tx, found: Sides, names: Sequence[str]) -> list[Case]:
    """Those of the named tenants that differ."""
    if unknown := [name for name in names if name.lower() not in found.cases]:
        raise Rejected("not_found", f"Neither the database nor the fabric has a tenant called {some(unknown)}.")
    cases = [found.cases[name] for name in sorted({name.lower() for name in names})]
    if unseen := [why for case in cases for why in found.unseen(case)]:
        raise Rejected("device_unavailable", f"{some(dict.fromkeys(unseen))}. Nothing was changed.")
    cases = [case for case in cases if any(found.details(case))]
    if moving := await records.in_motion(tx, [each for case in cases for each in case.tenant_ids()]):
        raise Rejected("tenant_busy", f"A write for {some(moving)} may still land. Retry when it has settled.")
    return cases


async def _follow_fabric(tx: Tx, caller: Caller, found: Sides, cases: Sequence[Case]) -> None:
    names = {case.name for case in cases}
    for case in cases:
        if obstacles := list(found.fabric.obstacles(case.group)):
            raise Rejected("not_adoptable", f"{case.name} cannot stay as the fabric has it: {some(obstacles)}.")
        if rivals := sorted(found.scene.rivals(case.group) - names):
            detail = f"The database gives part of what {case.name} has on the fabric to {some(rivals)}"
            raise Rejected("undecided", f"{detail}. Take the fabric's side for them together.")
    for tenant_id in (each for case in cases for each in case.tenant_ids()):
        ended = await operations.stop_waiting(tx, tenant_id, await records.clear(tx, tenant_id))
        await events.append(tx, [events.about(operation) for operation in ended])
    for case in cases:
        case.tenant = case.tenant or await tenancy.create_in(tx, caller, NewTenant(name=case.name))
        await adoption.record(tx, caller, "recover", case.tenant, found.scene, case.group, case.gpus)
        await records.hold_for_wipe(tx, case.tenant.id, case.gpus)


@dataclass(slots=True)
class _Leg:
    converger: Converger
    vanished: set[Member]
    clean: bool = False
    error: str | None = None


async def _claim_for_database(plane: Plane, tx: Tx, claim: Claim, found: Sides, cases: Sequence[Case]) -> list[_Leg]:
    chosen = {sighting for case in cases for sighting in case.group}
    fences: list[tuple[Fence, Case]] = []
    for case in cases:
        if blocking := [each for each in found.occupiers(case) if each not in chosen]:
            where = some(dict.fromkeys(found.owners.get(each) or str(each) for each in blocking))
            detail = f"On the fabric, GPUs that the database gives {case.name} are with {where}"
            raise Rejected("undecided", f"{detail}. Take the database's side for them together, or free those GPUs.")
        ids = {fence.id for fence in case.fences} | {each.fence.id for each in case.group if each.fence}
        holder = case.tenant.id if case.tenant else None
        if strays := [each for each in case.group if not each.fence]:
            if unknown := [str(each) for each in strays if found.fabric.strange_members(each)]:
                detail = f"{some(unknown)} has members that the site document lacks, and is not ours to delete"
                raise Rejected("undecided", f"{detail}. Bring the site up to date, or delete it on its device.")
            holder, condemned = await records.condemn(tx, case.name, strays)
            ids.update(condemned)
        if holder:
            await records.hold_for_wipe(tx, holder, found.fabric.gpus_in(case.group))
        fences += [(fence, case) for each in sorted(ids) if (fence := await partitions.get(tx, each))]
    if not fences:
        return []

    # The site's pause is what this works under. A device's own pause, and the server's, still hold.
    own_pauses = {each.device: each.reason for each in (await maintenance.overview(tx)).paused_devices}
    touched = (found.fabric.devices[fence.device_id] for fence, _ in fences)
    devices = {device.id: plane.here(replace(device, paused=own_pauses.get(device.name))) for device in touched}
    eligibility.check_writable(devices.values())
    if not await replicas.open_claim(tx, claim.id, claim.term.id):
        raise Rejected("database_unavailable", "This server is renewing its lease. Retry shortly.")
    await partitions.claim(tx, claim.id, [fence for fence, _ in fences], plane.lands_in_s)
    return [
        _Leg(Converger(plane, devices[fence.device_id], fence, claim), case.vanished(fence.device_id))
        for fence, case in fences
    ]


async def _impose(plane: Plane, claim: Claim, legs: Sequence[_Leg]) -> None:
    """Remove everywhere before adding anywhere: a GPU must not be back with one tenant while its port is another's."""
    for adding in (False, True):
        deadline = time.monotonic() + plane.settings.device_timeout_s
        async with plane.database.statements() as tx:
            if not await partitions.extend(tx, claim.id, plane.lands_in_s):
                break
        await asyncio.gather(*(_converge(leg, deadline, adding=adding) for leg in legs))
        if any(leg.error for leg in legs):
            break
    async with plane.database.transaction() as tx:
        await site.lock(tx)
        if await replicas.close_claims(tx, [claim.id]):
            for leg in legs:
                fence = leg.converger.fence
                outcome = leg.converger.outcome(fence.members, clean=leg.clean, error=leg.error)
                await events.append(tx, await booking.settle(tx, fence.tenant_id, [outcome]))
    if not all(leg.clean for leg in legs):
        why = some(f"{leg.converger.device.name}: {leg.error}" for leg in legs if leg.error) or str(Lapsed())
        raise Rejected("undecided", f"The database's side was taken only in part ({why}). Take it again to finish.")


async def _converge(leg: _Leg, deadline: float, *, adding: bool) -> None:
    members = leg.converger.fence.members
    try:
        await leg.converger.converge(Target(members, leg.vanished if adding else members), deadline, insist=True)
        leg.clean = adding
    except (DeviceError, Lapsed) as error:
        leg.error = str(error)


def _news(caller: Caller, decision: Decision, case: Case) -> NewEvent:
    detail = f"The {decision.side}'s side was taken for {case.name}."
    return NewEvent("recovery.decided", detail, "warning", case.tenant.id if case.tenant else None, actor=caller.name)
