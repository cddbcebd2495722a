"""What a tenant should know is coming or has happened: maintenance, failed trays, repairs and reservations that end.

Notices are worked out as they are read, so they follow what the tenant has now. No operator's text is in them, apart
from a window's `notice`.
"""

from datetime import UTC, datetime, timedelta

from fabricmgr.domain import windows as words
from fabricmgr.domain.access import Caller
from fabricmgr.domain.checks import visible
from fabricmgr.domain.reservations import THEN, Period, spelt
from fabricmgr.models.base import Page
from fabricmgr.models.health import Repair, told
from fabricmgr.models.reservations import Reservation
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.models.windows import Notice
from fabricmgr.store.database import Database
from fabricmgr.store.operations import repairs, reservations, tenants
from fabricmgr.store.paging import Paging
from fabricmgr.store.site import windows

_REPAIRS_SHOWN_FOR = timedelta(days=7)


async def page(database: Database, caller: Caller, name: str, paging: Paging) -> Page[Notice]:
    """In order of time: what has happened or is under way comes before what is planned."""
    async with database.statements() as db:
        tenant = visible(caller, name, await tenants.find(db, name))
        active = await reservations.page(db, Paging(), tenant_id=tenant.id, states=["active"])
        found = [*map(of_window, await windows.affected(db, tenant_id=tenant.id)), *map(_of_reservation, active.items)]
        found += map(
            _of_repair, (await repairs.page(db, Paging(), tenant_id=tenant.id, recent=_REPAIRS_SHOWN_FOR)).items
        )
    found.sort(key=lambda notice: notice.starts_at or notice.ends_at or datetime.now(UTC))
    first = paging.position or 0
    last = first + paging.limit
    return Page(items=found[first:last], next=str(last) if found[last:] else None)


def of_window(part: windows.Affected) -> Notice:
    period, nodes = Period(part.starts_at, part.ends_at), [node for node, _ in part.gpus]
    return Notice(
        kind="maintenance",
        id=part.window,
        text=words.told(part.state, period, nodes, part.notice, pause=part.pause),
        gpus=[NodeGpus(node=node, indices=indices) for node, indices in part.gpus],
        starts_at=part.starts_at,
        ends_at=part.ends_at,
    )


def _of_repair(repair: Repair) -> Notice:
    leaves_at = repair.leaves_at if repair.state == "retiring" else None
    return Notice(
        kind="failed_tray" if repair.state in ("waiting", "joining") else "repair",
        id=repair.id,
        text=told(repair) + (f" Move your work off it by {spelt(leaves_at)}." if leaves_at else ""),
        gpus=[NodeGpus(node=repair.node, indices=repair.indices)],
        starts_at=repair.created_at,
        ends_at=repair.ended_at or leaves_at,
    )


def _of_reservation(reservation: Reservation) -> Notice:
    text = f"Reservation {reservation.id} ends at {spelt(reservation.ends_at)}. {THEN[reservation.at_end]}"
    return Notice(
        kind="reservation_ending",
        id=reservation.id,
        text=text,
        gpus=reservation.gpus,
        starts_at=None,
        ends_at=reservation.ends_at,
    )
