"""GPU time, from the operations that succeeded."""

from datetime import datetime

from fabricmgr.models.evidence import TenantUsage
from fabricmgr.store.database import Queries


async def between(
    db: Queries, since: datetime, until: datetime, tenant_id: int | None, name: str | None
) -> list[TenantUsage]:
    """Sum GPU-hours over a period. A tenant has an operation's GPUs from its end until the end of its next.

    Each end is by the clock of the replica that ran it, so only `position` says which came first.
    """
    rows = await db.rows(
        """WITH ends AS (
            SELECT tenant_id, position, gpus_after, max(ended_at) OVER (PARTITION BY tenant_id ORDER BY position) AS at
            FROM operations WHERE state = 'succeeded' AND tenant_id IN (
                SELECT id FROM tenants WHERE coalesce(id = :id, true) AND coalesce(lower(name) = lower(:name), true))),
        spells AS (
            SELECT tenant_id, gpus_after AS gpus, greatest(at, :since) AS start,
                least(lead(at) OVER (PARTITION BY tenant_id ORDER BY position), :until) AS stop
            FROM ends),
        totals AS (
            SELECT tenant_id, sum(gpus * extract(epoch FROM stop - start)) AS gpu_seconds, max(gpus) AS peak_gpus
            FROM spells WHERE gpus > 0 AND start < stop GROUP BY tenant_id)
        SELECT totals.*, round(CAST(gpu_seconds AS numeric) / 3600, 6) AS gpu_hours,
            t.name AS tenant, t.deleted_at IS NOT NULL AS deleted
        FROM totals JOIN tenants t ON t.id = tenant_id ORDER BY lower(t.name), t.id""",
        since=since,
        until=until,
        id=tenant_id,
        name=name,
    )
    return [TenantUsage(**row) for row in rows]
