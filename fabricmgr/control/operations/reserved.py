"""How reservations bear on a change to a tenant. An allocation that meets no booked tray asks nothing here."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.placement import NoRoomForEver
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Gpu, TenantRecord
from fabricmgr.domain.reservations import against_allocation, grouped, spelt, when_to_reserve
from fabricmgr.models.tenants import Selector
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import allocations, calendar, reservations


async def choose(tx: Tx, tenant: TenantRecord, id_: int, revision: int) -> tuple[list[Selector], list[Selector]]:
    """The GPUs to add as a reservation starts, or to remove as it ends."""
    due = await reservations.record(tx, id_)
    if due is None or (due.revision, due.tenant_id) != (revision, tenant.id):
        raise Rejected("stale", f"Reservation {id_} has changed since it came due.")
    nodes = await reservations.nodes_of(tx, id_)
    gpus = [gpu for gpu in await allocations.gpus_near(tx, tenant.id, nodes) if gpu.node in nodes]
    if due.state == "booked":
        return Selector.of(gpu for gpu in gpus if not gpu.belongs_to(tenant.id)), []
    # A tenant that has renewed with a second reservation must not lose its trays for a moment in between.
    renewed = {
        each.node
        for each in await reservations.bookings(tx, nodes=nodes)
        if each.tenant_id == tenant.id and each.reservation != id_ and each.start <= due.now
    }
    return [], Selector.of(gpu for gpu in gpus if gpu.belongs_to(tenant.id) and gpu.node not in renewed)


async def admit(tx: Tx, tenant: TenantRecord, joining: Sequence[Gpu]) -> Sequence[Gpu]:
    """Refuse GPUs that another tenant has booked, and lift the obstacle from the rest."""
    if not (
        nodes := {gpu.node for gpu in joining if gpu.obstacle == "reserved" and gpu.holder_id in (None, tenant.id)}
    ):
        return joining
    now, bookings = await reservations.now(tx), await reservations.bookings(tx, nodes=nodes)
    if in_the_way := against_allocation(bookings, tenant.id, now):
        soonest, last = min(each.start for each in in_the_way.values()), max(each.end for each in bookings)
        before = f"for a period that ends by {spelt(soonest)}, or " if soonest > now else ""
        raise Rejected(
            "gpu_unavailable",
            f"{grouped((node, str(each)) for node, each in in_the_way.items())}. "
            f"Choose other GPUs, or reserve these {before}from {spelt(last)}.",
        )
    return [replace(gpu, obstacle=None) if gpu.obstacle == "reserved" else gpu for gpu in joining]


async def with_other_times(database: Database, refusal: NoRoomForEver) -> Rejected:
    """Add when the count would fit. That reads every booking, so it is done once the placement lock has been let go."""
    async with database.statements() as db:
        now, trays = await reservations.now(db), await calendar.trays(db, await reservations.booked_racks(db))
    advice = await asyncio.to_thread(when_to_reserve, refusal.racks, trays, now, refusal.fits)
    return Rejected(refusal.code, f"{refusal.detail} {advice}") if advice else refusal


async def available(database: Database, tenant_id: int, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Those of these GPUs that the tenant can be given by name: the free ones, and those that are booked for it."""
    idle = [gpu for gpu in gpus if not gpu.holder_id and gpu.obstacle in (None, "reserved")]
    async with database.statements() as db:
        bookings = await reservations.bookings(db, nodes={gpu.node for gpu in idle if gpu.obstacle})
        in_the_way = against_allocation(bookings, tenant_id, await reservations.now(db))
    return [gpu for gpu in idle if gpu.node not in in_the_way]


async def check_none(tx: Tx, tenant: TenantRecord) -> None:
    if live := await reservations.live_of(tx, tenant.id):
        raise Rejected(
            "tenant_not_empty",
            f"{tenant.name} has reservations ({some(str(each.id) for each in live)}). "
            "Cancel them, or force the deletion.",
        )


async def commit(
    tx: Tx, tenant: TenantRecord, change: Change, joining: Sequence[Gpu], actor: str
) -> Sequence[NewEvent]:
    """Record what a change that commits does to the tenant's reservations."""
    news = []
    if change.replacement and joining:
        await reservations.move(tx, tenant.id, change.replacement.node, joining[0].node)
    if change.reservation and (due := await reservations.record(tx, change.reservation[0])):
        starting = due.state == "booked"
        await reservations.advance(tx, due, "active" if starting else "ended")
        news.append(reservations.news(due.id, tenant.id, "started" if starting else "ended", actor=actor))
    for each in await reservations.live_of(tx, tenant.id) if change.delete else ():
        await reservations.advance(tx, each, "ended")
        news.append(reservations.news(each.id, tenant.id, "cancelled", ", with its tenant", actor=actor))
    return news
