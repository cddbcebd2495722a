"""Say what could be sold, now or for a period, and how to make racks whole."""

from collections.abc import Sequence
from datetime import datetime

from fabricmgr.control.operations.placement import counted_racks
from fabricmgr.domain import consolidation, placement
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.placement import NoCapacity, RackSpace
from fabricmgr.domain.reservations import FOREVER, CalendarTray, Period, room_for
from fabricmgr.models.topology import Capacity, ConsolidationPlan, SegmentCapacity, TrayMove
from fabricmgr.store.database import Database
from fabricmgr.store.operations import calendar, reservations, space, spares


async def count_racks(database: Database, tenant_id: int = space.NOBODY) -> Sequence[RackSpace]:
    """Each rack's room for ever. The lock is given up at once, so that what follows delays no allocation."""
    async with database.transaction() as tx:
        return await counted_racks(tx, tenant_id)


async def capacity(database: Database, at: datetime | None = None, until: datetime | None = None) -> Capacity:
    """What a tenant with no GPUs could be given, from now and for ever unless a period says otherwise."""
    racks = await count_racks(database)
    async with database.statements() as db:
        idle, _ = await reservations.idle(db)
        kept = await spares.by_rack(db)
        if at or until:
            now = await reservations.now(db)
            period = Period(max(at or now, now), until or FOREVER)
            if period.end <= period.start:
                raise Rejected("invalid_request", "until: give a time that is after `at`, and in the future.")
            racks = room_for(racks, await calendar.trays(db, await reservations.booked_racks(db)), period)
    figures = placement.capacity(racks)
    return Capacity(
        gpus_free=figures.free_gpus,
        gpus_booked=idle,
        gpus_spare=sum(rack.gpus for rack in kept),
        spare_trays=sum(rack.trays for rack in kept),
        racks_short_of_spares=[rack.rack for rack in kept if rack.trays < rack.wanted],
        racks_free=figures.whole_racks,
        largest_in_racks=figures.largest_in_racks,
        largest_in_one_rack=figures.largest_in_one_rack,
        fragmentation=round(figures.fragmentation, 4),
        segments=[SegmentCapacity(segment=segment, largest=largest) for segment, largest in figures.largest.items()],
    )


async def plan(database: Database, number: int) -> ConsolidationPlan:
    """The fewest tray replacements that would leave this many racks whole. Nothing is changed."""
    racks = await count_racks(database)
    async with database.statements() as db:
        trays = await calendar.trays(db, await space.rack_ids(db, [rack.name for rack in racks]))
    try:
        whole, moves = consolidation.plan(racks, trays, number)
    except NoCapacity as error:
        raise Rejected("no_capacity", str(error)) from None
    return ConsolidationPlan(
        racks=whole,
        replacements=[TrayMove(**move._asdict()) for move in moves],
        tenants=sorted({move.tenant for move in moves}),
    )


async def calendar_from(database: Database, first: str | None, racks: int) -> tuple[Sequence[CalendarTray], str | None]:
    """The trays of some racks, beginning with this one, and the name of the next rack."""
    async with database.statements() as db:
        names = await calendar.rack_names(db, first, racks + 1)
        return await calendar.trays(db, await space.rack_ids(db, names[:racks])), next(iter(names[racks:]), None)
