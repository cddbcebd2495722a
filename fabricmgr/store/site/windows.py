"""Maintenance windows.

A window names its hardware, so it outlasts a tray's removal from the site, and a restore. While it is active, that
hardware carries its id in `cordon_window` and `pause_window`. People's cordons and pauses are in other columns, so
neither can lift the other's.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from fabricmgr.domain.reservations import Period
from fabricmgr.domain.windows import Work
from fabricmgr.models.base import Page
from fabricmgr.models.windows import NewWindow, Window, WindowState
from fabricmgr.store.database import Queries, Tx, as_json, matching
from fabricmgr.store.operations.operations import Origin
from fabricmgr.store.paging import Paging

IS_LIVE = "state IN ('scheduled', 'active')"
_DUE_AT = "CASE state WHEN 'scheduled' THEN starts_at ELSE ends_at END"
_COLUMNS = "racks, gpus, device, starts_at, ends_at, reason, notice, pause"

# What a window `w` names: a row for each device, and one for each node, which has NULL for `indices` if it is whole.
_TARGETS = """LATERAL (
    SELECT d.id AS device_id, d.kind, d.name AS device, CAST(NULL AS int) AS node_id, NULL AS node,
        CAST(NULL AS int[]) AS indices
    FROM unnest(w.racks || w.device) named JOIN devices d ON lower(d.name) = lower(named)
    UNION ALL SELECT d.id, d.kind, d.name, n.id, n.name, named.indices
    FROM jsonb_to_recordset(w.gpus) named(node text, indices int[])
        JOIN nodes n ON lower(n.name) = lower(named.node) JOIN devices d ON d.id = n.rack_id) t"""
_ACTIVE = f"(SELECT w.id, w.pause, t.* FROM maintenance_windows w, {_TARGETS} WHERE w.state = 'active') a"
_MARKS = (
    ("devices", "pause_window", f"SELECT device_id, a.id FROM {_ACTIVE} WHERE pause"),
    ("devices", "cordon_window", f"SELECT device_id, a.id FROM {_ACTIVE} WHERE kind = 'rack' AND node_id IS NULL"),
    ("nodes", "cordon_window", f"SELECT node_id, a.id FROM {_ACTIVE} WHERE node_id IS NOT NULL AND indices IS NULL"),
    (
        "gpus",
        "cordon_window",
        f"SELECT g.id, a.id FROM {_ACTIVE} JOIN gpus g ON g.node_id = a.node_id AND g.index = ANY(a.indices)",
    ),
)

# Whom a window `w` affects, and on which GPUs: those that have them or have booked them for that time. On a subnet it
# is the tenants with a PKey or a service there, and no GPU is named.
_AFFECTED = f"""LATERAL (
    SELECT holder.tenant_id, g.node_id, g.index FROM {_TARGETS}
    JOIN gpus g ON g.rack_id = t.device_id AND coalesce(g.node_id = t.node_id, true)
        AND coalesce(g.index = ANY(t.indices), true)
    CROSS JOIN LATERAL (
        SELECT tenant_id FROM allocations WHERE gpu_id = g.id AND committed
        UNION SELECT r.tenant_id FROM bookings b JOIN reservations r ON r.id = b.reservation_id
        WHERE b.node_id = g.node_id AND b.live AND r.state = 'booked' AND b.period && tstzrange(w.starts_at, w.ends_at)
    ) holder
    UNION SELECT p.tenant_id, NULL, NULL FROM devices d JOIN partitions p ON p.device_id = d.id
    WHERE lower(d.name) = lower(w.device) AND d.kind = 'subnet' AND p.retired_at IS NULL AND p.members <> '{{}}'
) affected"""


class Affected(NamedTuple):
    """One window as it concerns one tenant."""

    window: int
    state: str
    starts_at: datetime
    ends_at: datetime
    notice: str | None
    pause: bool
    tenant_id: int
    gpus: Sequence[tuple[str, list[int]]]  # None are named for a subnet.


class Due(NamedTuple):
    id: int
    over: bool


async def insert(tx: Tx, window: NewWindow, origin: Origin, actor: str) -> int:
    """Store a window whose start and `pause` have been settled."""
    window_id: int = await tx.value(
        f"""INSERT INTO maintenance_windows ({_COLUMNS}, created_by, caller, idempotency_key, fingerprint)
        SELECT {_COLUMNS}, :actor, :caller, :key, :fingerprint
        FROM jsonb_populate_record(CAST(NULL AS maintenance_windows), :window) RETURNING id""",
        window=window.model_dump_json(exclude={"gpus": {"__all__": {"group"}}}),
        actor=actor,
        caller=origin.caller,
        key=origin.idempotency_key,
        fingerprint=origin.fingerprint,
    )
    return window_id


async def with_key(db: Queries, origin: Origin) -> tuple[int, str] | None:
    """The id and fingerprint of the window that this Idempotency-Key has made."""
    sql = "SELECT id, fingerprint FROM maintenance_windows WHERE caller = :caller AND idempotency_key = :key"
    row = await db.row(sql, caller=origin.caller, key=origin.idempotency_key)
    return (row["id"], row["fingerprint"]) if row else None


async def next_due_s(db: Queries) -> float | None:
    seconds: float | None = await db.value(
        f"SELECT CAST(extract(epoch FROM min({_DUE_AT}) - now()) AS float) FROM maintenance_windows WHERE {IS_LIVE}"
    )
    return seconds


async def due(db: Queries) -> list[Due]:
    return await db.all(
        Due,
        f"""SELECT id, ends_at <= clock_timestamp() AS over FROM maintenance_windows
        WHERE {IS_LIVE} AND {_DUE_AT} <= clock_timestamp() ORDER BY {_DUE_AT}, id""",
    )


async def set_state(tx: Tx, window_id: int, state: WindowState) -> None:
    """The caller holds the site lock, and calls `mark` before it commits."""
    await tx.run(
        """UPDATE maintenance_windows SET state = :state,
            started_at = CASE WHEN :state = 'active' THEN clock_timestamp() ELSE started_at END,
            ended_at = CASE WHEN :state <> 'active' THEN clock_timestamp() END
        WHERE id = :id""",
        id=window_id,
        state=state,
    )


async def devices_of(db: Queries, window_ids: Collection[int]) -> Sequence[int]:
    sql = f"SELECT DISTINCT t.device_id FROM maintenance_windows w, {_TARGETS} WHERE w.id = ANY(:ids)"
    return await db.values(sql, ids=list(window_ids))


async def mark(tx: Tx) -> None:
    """Cordon and pause exactly what the active windows name."""
    for table, column, named in _MARKS:
        await tx.run(
            f"""WITH wanted AS (SELECT id, min(window_id) AS window_id FROM ({named}) m(id, window_id) GROUP BY id)
            UPDATE {table} x SET {column} = wanted.window_id
            FROM wanted FULL JOIN (SELECT id FROM {table} WHERE {column} IS NOT NULL) marked USING (id)
            WHERE x.id = coalesce(wanted.id, marked.id) AND x.{column} IS DISTINCT FROM wanted.window_id"""
        )


async def rename(tx: Tx, devices: Mapping[str, str], nodes: Mapping[str, str]) -> int:
    """Give the live windows their hardware's new names, which are keyed in lower case. Returns how many are live."""
    return await tx.run(
        f"""UPDATE maintenance_windows SET device = coalesce(CAST(:devices AS jsonb) ->> lower(device), device),
            racks = ARRAY(SELECT coalesce(CAST(:devices AS jsonb) ->> lower(rack), rack) FROM unnest(racks) rack),
            gpus = to_jsonb(ARRAY(
                SELECT jsonb_set(gpu, '{{node}}',
                    coalesce(CAST(:nodes AS jsonb) -> lower(gpu ->> 'node'), gpu -> 'node'))
                FROM jsonb_array_elements(gpus) gpu))
        WHERE {IS_LIVE}""",
        devices=as_json(devices),
        nodes=as_json(nodes),
    )


async def work_within(db: Queries, span: timedelta) -> list[Work]:
    return await _work(db, "w.starts_at < now() + :span", span=span)


async def work_during(db: Queries, period: Period) -> list[Work]:
    return await _work(db, "w.starts_at < :end AND w.ends_at > :start", **period._asdict())


async def _work(db: Queries, when: str, **values: object) -> list[Work]:
    return await db.all(
        Work,
        f"""SELECT t.device AS rack, t.node, w.starts_at AS start, w.ends_at AS end
        FROM maintenance_windows w, {_TARGETS} WHERE w.{IS_LIVE} AND {when} AND t.kind = 'rack'""",
        **values,
    )


async def affected(db: Queries, *, window_id: int | None = None, tenant_id: int | None = None) -> list[Affected]:
    """Each tenant's part in one window, or one tenant's part in each that is not over."""
    values = {"window": window_id, "tenant": tenant_id}
    where = matching({"window": "w.id = :window", "tenant": f"w.{IS_LIVE} AND tenant_id = :tenant"}, **values)
    return await db.all(
        Affected,
        f"""SELECT w.id AS window, w.state, w.starts_at, w.ends_at, w.notice, w.pause, tenant_id,
            coalesce(json_agg(json_build_array(n.name, indices) ORDER BY n.name) FILTER (WHERE n.id IS NOT NULL), '[]')
                AS gpus
        FROM (SELECT w.id, tenant_id, node_id, array_agg(index ORDER BY index) AS indices
            FROM maintenance_windows w, {_AFFECTED} WHERE {where} GROUP BY w.id, tenant_id, node_id) part
        JOIN maintenance_windows w ON w.id = part.id LEFT JOIN nodes n ON n.id = node_id
        GROUP BY w.id, tenant_id ORDER BY w.starts_at, w.id, tenant_id""",
        **values,
    )


async def page(
    db: Queries, paging: Paging, *, window_id: int | None = None, states: Sequence[str] | None = None
) -> Page[Window]:
    values = {"id": window_id, "states": states, "cursor": paging.position}
    where = matching(
        {"id": "id = :id", "states": "state = ANY(:states)", "cursor": "id > CAST(:cursor AS bigint)"}, **values
    )
    rows = await db.rows(
        f"""SELECT w.*, ARRAY(SELECT name FROM tenants WHERE w.{IS_LIVE} AND id IN (SELECT tenant_id FROM {_AFFECTED})
            ORDER BY lower(name)) AS tenants
        FROM (SELECT * FROM maintenance_windows WHERE {where} ORDER BY id LIMIT :fetch) w ORDER BY id""",
        fetch=paging.fetch,
        **values,
    )
    return paging.page(rows, lambda row: Window(**row), "id")


async def to_carry(db: Queries) -> Sequence[object]:
    """Every window of a database that a restore is about to replace. It may be of a release that had none."""
    if await db.value("SELECT to_regclass('maintenance_windows') IS NULL"):
        return ()
    return await db.values("SELECT to_jsonb(w) FROM maintenance_windows w")


async def carry(tx: Tx, later: Sequence[object]) -> None:
    """Add the windows that were scheduled after the backup, and bring those that it knows up to date."""
    await tx.run(
        """INSERT INTO maintenance_windows AS w
        SELECT * FROM jsonb_populate_recordset(CAST(NULL AS maintenance_windows), :later)
        ON CONFLICT (id) DO UPDATE
        SET (state, started_at, ended_at) = (excluded.state, excluded.started_at, excluded.ended_at)
        WHERE w.created_at = excluded.created_at""",
        later=as_json(later),
    )
    await tx.run(
        """SELECT setval(counter, greatest(nextval(counter), (SELECT max(id) FROM maintenance_windows)))
        FROM pg_get_serial_sequence('maintenance_windows', 'id') counter"""
    )
    await mark(tx)
