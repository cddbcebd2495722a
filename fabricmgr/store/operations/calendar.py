"""Trays with who is on them and what they are booked for."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER
from fabricmgr.domain.reservations import Booking, CalendarTray, Holder
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import reservations, space

_HOLDERS = """SELECT g.node_id, t.id, t.name, count(*) AS gpus,
        CASE WHEN bool_and(a.awaiting_wipe) THEN 'awaiting_wipe' WHEN bool_and(a.committed) THEN 'has'
            ELSE 'moving' END AS state
    FROM gpus g JOIN allocations a ON a.gpu_id = g.id JOIN tenants t ON t.id = a.tenant_id
    WHERE g.rack_id = ANY(:racks) GROUP BY g.node_id, t.id"""


async def trays(db: Queries, rack_ids: Collection[int]) -> list[CalendarTray]:
    """Every tray of these racks, in order of position."""
    holders: dict[int, list[Holder]] = defaultdict(list)
    for row in await db.rows(_HOLDERS, racks=list(rack_ids)):
        holders[row["node_id"]].append(Holder(row["id"], row["name"], row["gpus"], row["state"]))
    bookings: dict[str, list[Booking]] = defaultdict(list)
    for booking in await reservations.bookings(db, racks=rack_ids):
        bookings[booking.node].append(booking)
    rows = await db.rows(
        f"""SELECT t.id, t.name, r.name AS rack, t.gpus, t.switches, t.spare,
            t.gpus > 0 AND t.sound_gpus = max(t.gpus) OVER (PARTITION BY t.rack_id) AND {space.RACK_IS_OPEN} AS sound
        FROM ({space.TRAYS}) t JOIN devices r ON r.id = t.rack_id ORDER BY lower(r.name), t.chassis, t.tray, t.name""",
        racks=list(rack_ids),
        tenant=space.NOBODY,
        unhealthy=UNHEALTHY_CONTROLLER,
    )
    return [
        CalendarTray(
            id=row["id"],
            node=row["name"],
            rack=row["rack"],
            gpus=row["gpus"],
            switches=tuple(row["switches"]),
            sound=row["sound"],
            holders=holders.get(row["id"], ()),
            bookings=bookings.get(row["name"], ()),
            spare=row["spare"],
        )
        for row in rows
    ]


async def rack_names(db: Queries, first: str | None, most: int) -> Sequence[str]:
    sql = (
        "SELECT name FROM devices WHERE kind = 'rack' AND lower(name) >= lower(:first) ORDER BY lower(name) LIMIT :most"
    )
    return await db.values(sql, first=first or "", most=most)
