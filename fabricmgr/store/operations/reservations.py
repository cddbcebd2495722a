"""Reservations and the bookings of their trays. The database forbids two live bookings of a tray to overlap."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from fabricmgr.domain.reservations import AtEnd, Booking, Period
from fabricmgr.models.base import Page
from fabricmgr.models.filters import Severity
from fabricmgr.models.reservations import Reservation
from fabricmgr.store.database import Queries, Tx, matching
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import tenants
from fabricmgr.store.operations.operations import Origin
from fabricmgr.store.paging import Paging

_RECORD = """r.id, r.tenant_id, (SELECT name FROM tenants WHERE id = r.tenant_id) AS tenant, r.state, r.trays,
    r.starts_at, r.ends_at, r.at_end, r.warned, r.confirmed, r.attempts, r.waiting_code, r.revision,
    clock_timestamp() AS now"""
LIVE = ("booked", "active")


@dataclass(frozen=True, slots=True)
class ReservationRecord:
    id: int
    tenant_id: int
    tenant: str
    state: str
    trays: int  # how many were booked, whatever has left the site since
    starts_at: datetime
    ends_at: datetime
    at_end: AtEnd
    warned: bool
    confirmed: bool  # False after a restore, which may have lost an extension.
    attempts: int
    waiting_code: str | None
    revision: int  # Whatever acts on a record does so only while this still holds.
    now: datetime  # by the database's clock, when this was read

    @property
    def etag(self) -> str:
        return f'"{self.id}.{self.revision}"'

    @property
    def remaining(self) -> Period:
        return Period(max(self.starts_at, self.now), self.ends_at)

    @property
    def is_due(self) -> bool:
        return self.now >= (self.starts_at if self.state == "booked" else self.ends_at)


def news(
    id_: int,
    tenant_id: int,
    what: str,
    more: str = "",
    severity: Severity = "info",
    *,
    actor: str | None = None,
    **data: object,
) -> NewEvent:
    detail = f"Reservation {id_}: {what}{more}".removesuffix(".") + "."
    return NewEvent(f"reservation.{what}", detail, severity, tenant_id, actor=actor, data={"reservation": id_, **data})


async def now(db: Queries) -> datetime:
    moment: datetime = await db.value("SELECT clock_timestamp()")
    return moment


async def insert(tx: Tx, tenant_id: int, period: Period, at_end: AtEnd, trays: int, origin: Origin) -> int:
    reservation_id: int = await tx.value(
        """INSERT INTO reservations (tenant_id, starts_at, ends_at, at_end, trays, caller, idempotency_key, fingerprint)
        VALUES (:tenant, :start, :end, :at_end, :trays, :caller, :key, :fingerprint) RETURNING id""",
        **period._asdict(),
        tenant=tenant_id,
        at_end=at_end,
        trays=trays,
        caller=origin.caller,
        key=origin.idempotency_key,
        fingerprint=origin.fingerprint,
    )
    return reservation_id


async def with_key(db: Queries, origin: Origin) -> tuple[int, str] | None:
    """The id and fingerprint of the reservation that this Idempotency-Key has made."""
    sql = "SELECT id, fingerprint FROM reservations WHERE caller = :caller AND idempotency_key = :key"
    row = await db.row(sql, caller=origin.caller, key=origin.idempotency_key)
    return (row["id"], row["fingerprint"]) if row else None


async def record(db: Queries, reservation_id: int) -> ReservationRecord | None:
    return await db.first(ReservationRecord, f"SELECT {_RECORD} FROM reservations r WHERE id = :id", id=reservation_id)


async def book(tx: Tx, reservation_id: int, node_ids: Collection[int], period: Period) -> None:
    """Make these trays, for this period, all that the reservation has booked."""
    await tx.run("DELETE FROM bookings WHERE reservation_id = :id", id=reservation_id)
    await tx.run(
        """INSERT INTO bookings (reservation_id, node_id, period)
        SELECT :id, unnest(CAST(:nodes AS int[])), tstzrange(:start, :end)""",
        **period._asdict(),
        id=reservation_id,
        nodes=list(node_ids),
    )


async def move(tx: Tx, tenant_id: int, failed: str, spare: str) -> None:
    """Let a spare take a failed tray's place in the tenant's active reservation, unless it is booked for that time."""
    await tx.run(
        """UPDATE bookings b SET node_id = spare.id FROM nodes failed, nodes spare, reservations r
        WHERE lower(failed.name) = lower(:failed) AND lower(spare.name) = lower(:spare) AND b.node_id = failed.id
            AND b.live AND r.id = b.reservation_id AND r.tenant_id = :tenant AND r.state = 'active'
            AND NOT EXISTS (SELECT FROM bookings WHERE live AND node_id = spare.id AND period && b.period)""",
        tenant=tenant_id,
        failed=failed,
        spare=spare,
    )


async def nodes_of(db: Queries, reservation_id: int) -> Sequence[str]:
    sql = "SELECT n.name FROM bookings JOIN nodes n ON n.id = node_id WHERE reservation_id = :id ORDER BY n.id"
    return await db.values(sql, id=reservation_id)


async def bookings(db: Queries, *, racks: Collection[int] = (), nodes: Collection[str] = ()) -> list[Booking]:
    """The live bookings of these racks' trays and of these nodes, in order of time."""
    return await db.all(
        Booking,
        """SELECT n.name AS node, r.id AS reservation, r.tenant_id, t.name AS tenant, lower(b.period) AS start,
            upper(b.period) AS end, r.at_end = 'keep' AS keeps, r.state = 'active' AS active
        FROM nodes n JOIN bookings b ON b.node_id = n.id AND b.live JOIN reservations r ON r.id = b.reservation_id
            JOIN tenants t ON t.id = r.tenant_id
        WHERE n.rack_id = ANY(:racks) OR lower(n.name) = ANY(:nodes) ORDER BY lower(b.period), n.id""",
        racks=list(racks),
        nodes=[node.lower() for node in nodes],
    )


async def booked_racks(db: Queries) -> Sequence[int]:
    return await db.values("SELECT DISTINCT rack_id FROM nodes WHERE id IN (SELECT node_id FROM bookings WHERE live)")


async def idle(db: Queries) -> tuple[int, datetime | None]:
    """How many GPUs nobody has though they are booked, and when the first booking of any of them begins."""
    (row,) = await db.rows(
        """SELECT count(*) AS gpus, min(start) AS first FROM gpus g
        JOIN (SELECT node_id, min(lower(period)) AS start FROM bookings WHERE live GROUP BY node_id) b USING (node_id)
        WHERE NOT EXISTS (SELECT FROM allocations WHERE gpu_id = g.id)"""
    )
    return row["gpus"], row["first"]


async def live_of(db: Queries, tenant_id: int) -> list[ReservationRecord]:
    sql = f"SELECT {_RECORD} FROM reservations r WHERE tenant_id = :tenant AND state = ANY(:live) ORDER BY id"
    return await db.all(ReservationRecord, sql, tenant=tenant_id, live=LIVE)


async def reschedule(tx: Tx, reservation_id: int, period: Period, at_end: AtEnd) -> None:
    await tx.run(
        """UPDATE reservations SET starts_at = :start, ends_at = :end, at_end = :at_end, due_at = now(), attempts = 0,
            warned = warned AND (ends_at, at_end) = (:end, :at_end), confirmed = true, waiting_code = NULL,
            waiting_for = NULL, revision = revision + 1
        WHERE id = :id""",
        **period._asdict(),
        id=reservation_id,
        at_end=at_end,
    )


async def advance(db: Queries, seen: ReservationRecord, state: str) -> bool:
    """Move a reservation to its next state. False if it has changed since it was read."""
    moved = await db.value(
        """WITH moved AS (
            UPDATE reservations SET state = :state, revision = revision + 1, attempts = 0, waiting_code = NULL,
                waiting_for = CASE WHEN :state = 'failed' THEN waiting_for END,
                started_at = CASE WHEN :state = 'active' THEN now() ELSE started_at END,
                ended_at = CASE WHEN :state <> 'active' THEN now() END,
                due_at = CASE WHEN :state = 'active' THEN now() END
            WHERE id = :id AND revision = :revision RETURNING id),
        freed AS (UPDATE bookings SET live = false
            WHERE reservation_id IN (SELECT id FROM moved) AND :state <> 'active')
        SELECT id FROM moved""",
        id=seen.id,
        revision=seen.revision,
        state=state,
    )
    return moved is not None


async def being_changed(tx: Tx, seen: ReservationRecord) -> bool:
    """Lock its tenant, and say whether an operation is running that may be its start or its end."""
    await tenants.lock_id(tx, seen.tenant_id)
    return seen.is_due and (await tenants.policies(tx, seen.tenant_id)).running is not None


async def claim_due(db: Queries, for_s: float, most: int) -> list[ReservationRecord]:
    """Take those that are due. Any replica takes them again after `for_s`, unless they have been put off or ended."""
    return await db.all(
        ReservationRecord,
        f"""UPDATE reservations r SET due_at = now() + make_interval(secs => :for_s)
        WHERE id IN (
            SELECT id FROM reservations WHERE due_at <= now() ORDER BY due_at LIMIT :most FOR UPDATE SKIP LOCKED)
        RETURNING {_RECORD}""",
        for_s=for_s,
        most=most,
    )


async def next_due_s(db: Queries) -> float | None:
    seconds: float | None = await db.value(
        "SELECT CAST(extract(epoch FROM min(due_at) - now()) AS float) FROM reservations WHERE due_at IS NOT NULL"
    )
    return seconds


async def put_off(db: Queries, seen: ReservationRecord, until: datetime) -> None:
    sql = "UPDATE reservations SET due_at = :until WHERE id = :id AND revision = :revision"
    await db.run(sql, id=seen.id, revision=seen.revision, until=until)


async def note_wait(db: Queries, seen: ReservationRecord, code: str, detail: str, retry_s: float) -> bool:
    """Record why what is due cannot be done yet. False if the reservation has changed since it was read."""
    return (
        await db.run(
            """UPDATE reservations SET waiting_code = :code, waiting_for = :detail, attempts = attempts + 1,
            due_at = now() + make_interval(secs => :retry_s)
        WHERE id = :id AND revision = :revision""",
            id=seen.id,
            revision=seen.revision,
            code=code,
            detail=detail,
            retry_s=retry_s,
        )
        == 1
    )


async def note_warning(db: Queries, seen: ReservationRecord) -> bool:
    """False if the tenant has been warned already, or the reservation has changed since it was read."""
    sql = (
        "UPDATE reservations SET warned = true, due_at = ends_at WHERE id = :id AND revision = :revision AND NOT warned"
    )
    return await db.run(sql, id=seen.id, revision=seen.revision) == 1


async def overdue(db: Queries) -> dict[str, int]:
    """How many are waiting to start (booked) or to end (active)."""
    rows = await db.rows(
        "SELECT state, count(*) FROM reservations WHERE due_at IS NOT NULL AND waiting_code IS NOT NULL GROUP BY state"
    )
    return dict.fromkeys(LIVE, 0) | {row["state"]: row["count"] for row in rows}


async def page(
    db: Queries,
    paging: Paging,
    *,
    reservation_id: int | None = None,
    tenant_id: int | None = None,
    tenant: str | None = None,
    states: Sequence[str] | None = None,
) -> Page[Reservation]:
    filters = {"id": reservation_id, "own": tenant_id, "tenant": tenant, "states": states, "cursor": paging.position}
    where = matching(
        {
            "id": "r.id = :id",
            "own": "r.tenant_id = :own",
            "tenant": f"r.tenant_id = {tenants.LATEST_NAMED}",
            "states": "r.state = ANY(:states)",
            "cursor": "r.id > CAST(:cursor AS bigint)",
        },
        **filters,
    )
    rows = await db.rows(
        f"""SELECT r.*, g.*, (SELECT name FROM tenants WHERE id = r.tenant_id) AS tenant,
            format('"%s.%s"', r.id, r.revision) AS etag
        FROM (SELECT * FROM reservations r WHERE {where} ORDER BY id LIMIT :fetch) r, LATERAL (
            SELECT coalesce(json_agg(json_build_object('node', node, 'indices', indices) ORDER BY node), '[]') AS gpus,
                coalesce(sum(cardinality(indices)), 0) AS gpu_count, coalesce(array_agg(DISTINCT rack), '{{}}') AS racks
            FROM (SELECT n.name COLLATE "C" AS node, (SELECT name FROM devices WHERE id = n.rack_id) AS rack,
                    ARRAY(SELECT index FROM gpus WHERE node_id = n.id ORDER BY index) AS indices
                FROM bookings b JOIN nodes n ON n.id = b.node_id WHERE b.reservation_id = r.id) trays) g
        ORDER BY r.id""",
        fetch=paging.fetch,
        **filters,
    )
    return paging.page(rows, lambda row: Reservation(**row), "id")
