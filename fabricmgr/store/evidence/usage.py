"""GPU time, from the operations that succeeded and the deductions. Both are read only for the period asked for."""

from datetime import datetime

from fabricmgr.models.base import Page
from fabricmgr.models.evidence import TenantUsage
from fabricmgr.models.usage import Deduction
from fabricmgr.store.database import Queries
from fabricmgr.store.paging import Paging

_SKEW = "interval '1 hour'"  # the most that two replicas' clocks may differ by, for periods to add up exactly
_CHOSEN = "coalesce(t.id = :id, true) AND coalesce(lower(t.name) = lower(:name), true)"
_DEDUCTIONS = """(SELECT id, tenant_id, node, indices, kind, failure_id, cardinality(indices) AS gpus,
        greatest(since, :since) AS since, least(until, :until) AS until
    FROM deductions WHERE tstzrange(since, until) && tstzrange(:since, :until))"""


async def between(
    db: Queries, since: datetime, until: datetime, tenant_id: int | None, name: str | None
) -> list[TenantUsage]:
    """Sum GPU-hours over a period.

    A tenant has an operation's GPUs from its end until the end of its next, less those that a spare stands in for.
    Each end is by the clock of the replica that ran it, so only `position` says which came first.
    """
    rows = await db.rows(
        f"""WITH ends AS (
            SELECT t.id AS tenant_id, o.* FROM tenants t,
                LATERAL (SELECT coalesce(max(ended_at), '-infinity') AS last_before FROM operations
                    WHERE tenant_id = t.id AND state = 'succeeded'
                        AND ended_at <= CAST(:since AS timestamptz) - {_SKEW}) b,
                LATERAL (SELECT gpus_after - lag(gpus_after, 1, 0) OVER w AS more, max(ended_at) OVER w AS at
                    FROM operations WHERE tenant_id = t.id AND state = 'succeeded'
                        AND ended_at BETWEEN last_before - {_SKEW} AND CAST(:until AS timestamptz) + {_SKEW}
                    WINDOW w AS (ORDER BY position)) o
            WHERE {_CHOSEN} AND coalesce(t.deleted_at > CAST(:since AS timestamptz) - {_SKEW}, true)),
        deducted AS {_DEDUCTIONS},
        changes AS (
            SELECT tenant_id, greatest(at, :since) AS at, more, 0 AS more_failed FROM ends WHERE at < :until
            UNION ALL SELECT tenant_id, at, CASE kind WHEN 'replaced' THEN -gpus * way ELSE 0 END,
                CASE kind WHEN 'failed' THEN gpus * way ELSE 0 END
            FROM deducted, LATERAL (VALUES (since, 1), (until, -1)) edge(at, way)),
        spells AS (
            SELECT tenant_id, sum(sum(more)) OVER w AS gpus, sum(sum(more_failed)) OVER w AS failed,
                extract(epoch FROM lead(at, 1, :until) OVER w - at) AS seconds
            FROM changes GROUP BY tenant_id, at WINDOW w AS (PARTITION BY tenant_id ORDER BY at)),
        totals AS (
            SELECT tenant_id, max(gpus) AS peak_gpus, sum(gpus * seconds) AS gpu_seconds,
                sum(greatest(gpus - failed, 0) * seconds) AS healthy_gpu_seconds
            FROM spells WHERE gpus > 0 AND seconds > 0 GROUP BY tenant_id)
        SELECT totals.*, round(gpu_seconds / 3600, 6) AS gpu_hours,
            round(healthy_gpu_seconds / 3600, 6) AS healthy_gpu_hours,
            healthy_gpu_seconds / gpu_seconds AS availability,
            t.name AS tenant, t.labels, t.deleted_at IS NOT NULL AS deleted
        FROM totals JOIN tenants t ON t.id = tenant_id WHERE {_CHOSEN} ORDER BY lower(t.name), t.id""",
        since=since,
        until=until,
        id=tenant_id,
        name=name,
    )
    return [TenantUsage(**row) for row in rows]


async def deductions(
    db: Queries, paging: Paging, since: datetime, until: datetime, tenant_id: int | None, name: str | None
) -> Page[Deduction]:
    """Oldest first."""
    rows = await db.rows(
        f"""WITH d AS MATERIALIZED {_DEDUCTIONS}
        SELECT d.*, round(gpus * extract(epoch FROM until - since) / 3600, 6) AS gpu_hours, t.name AS tenant,
            f.source, f.reason
        FROM d JOIN tenants t ON t.id = d.tenant_id LEFT JOIN node_failures f ON f.id = d.failure_id
        WHERE {_CHOSEN} AND coalesce(d.id > :cursor, true) ORDER BY d.id LIMIT :fetch""",
        since=since,
        until=until,
        id=tenant_id,
        name=name,
        cursor=paging.position,
        fetch=paging.fetch,
    )
    return paging.page(rows, Deduction.model_validate, "id")


async def losses(db: Queries, since: datetime, until: datetime) -> list[tuple[datetime | None, datetime]]:
    """The stretches of this period whose records a restore or a failover may have lost."""
    rows = await db.rows(
        """SELECT since, until FROM history_gaps
        WHERE code = 'history_lost' AND until > :since AND coalesce(since < :until, true) ORDER BY until""",
        since=since,
        until=until,
    )
    return [(row["since"], row["until"]) for row in rows]
