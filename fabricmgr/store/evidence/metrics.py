"""The figures behind the metrics. Events are added to running totals once, so a scrape never reads the history."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fabricmgr.store.database import Queries
from fabricmgr.store.site.devices import PAUSED

BUCKETS_S = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 1800.0, math.inf)


async def tally(db: Queries) -> None:
    """Count a bounded batch of new events. Of two replicas that read the same batch, one moves the cursor and adds."""
    await db.run(
        """WITH was AS (SELECT coalesce(max(position), 0) AS position FROM cursors WHERE name = 'tallies'),
            batch AS (
                SELECT position, type, coalesce(data ->> 'kind', '') AS kind, CAST(data ->> 'duration_s' AS float) AS s
                FROM events WHERE position > (SELECT position FROM was) ORDER BY position LIMIT 20000),
            moved AS (
                INSERT INTO cursors (name, position) SELECT 'tallies', max(position) FROM batch HAVING count(*) > 0
                ON CONFLICT (name) DO UPDATE SET position = excluded.position
                WHERE cursors.position = (SELECT position FROM was) RETURNING true)
        INSERT INTO tallies (type, kind, within_s, count, total_s)
        SELECT type, kind,
            (SELECT min(bound) FROM unnest(CAST(:buckets AS float[])) bound WHERE bound >= coalesce(s, 0)),
            count(*), coalesce(sum(greatest(s, 0)), 0)
        FROM batch WHERE EXISTS (SELECT FROM moved) GROUP BY 1, 2, 3
        ON CONFLICT (type, kind, within_s) DO UPDATE
        SET count = tallies.count + excluded.count, total_s = tallies.total_s + excluded.total_s""",
        buckets=BUCKETS_S,
    )


class Total(NamedTuple):
    """How many events of one type and kind took up to `within_s`."""

    type: str
    kind: str
    within_s: float
    events: int
    total_s: float


async def totals(db: Queries) -> list[Total]:
    return await db.all(
        Total, "SELECT type, kind, within_s, count AS events, total_s FROM tallies ORDER BY type, kind, within_s"
    )


class DeviceStatus(NamedTuple):
    name: str
    kind: str
    state: str
    health: str | None
    paused: bool


async def devices(db: Queries) -> list[DeviceStatus]:
    return await db.all(
        DeviceStatus,
        f"SELECT name, kind, state, health, {PAUSED} IS NOT NULL AS paused FROM devices d WHERE address IS NOT NULL",
    )


class Holding(NamedTuple):
    tenant: str
    committed: bool
    awaiting_wipe: bool
    gpus: int


async def holdings(db: Queries) -> list[Holding]:
    return await db.all(
        Holding,
        """SELECT (SELECT name FROM tenants WHERE id = tenant_id) AS tenant, committed, awaiting_wipe,
            count(*) AS gpus
        FROM allocations GROUP BY tenant_id, committed, awaiting_wipe""",
    )


async def gpu_health(db: Queries) -> dict[str, int]:
    return {row["health"]: row["count"] for row in await db.rows("SELECT health, count(*) FROM gpus GROUP BY health")}


async def unfinished(db: Queries) -> dict[str, int]:
    rows = await db.rows(
        """SELECT state, count(*) FROM operations WHERE state IN ('rolling_back', 'stuck') GROUP BY state
        UNION ALL SELECT 'running', count(*) FROM operations WHERE state = 'running'"""
    )
    return {"rolling_back": 0, "stuck": 0} | {row["state"]: row["count"] for row in rows}


async def replicas(db: Queries) -> Sequence[bool]:
    """For each that is alive, whether it reconciles."""
    return await db.values("SELECT reconciles FROM replicas WHERE expires_at > now()")


async def ports_withheld(db: Queries) -> dict[tuple[str, str], int]:
    """By subnet and reason."""
    rows = await db.rows(
        """SELECT d.name, p.table_fault, count(*) FROM ports p JOIN devices d ON d.id = p.subnet_id
        WHERE p.table_fault IS NOT NULL GROUP BY d.name, p.table_fault"""
    )
    return {(row["name"], row["table_fault"]): row["count"] for row in rows}
