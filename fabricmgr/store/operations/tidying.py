"""Remove the rows that operations leave behind, and that nothing else would."""

from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx

_REMEMBERED_DAYS = 90  # far longer than any write can be late


async def merge_stale_space(tx: Tx) -> None:
    """Keep one note for each rack to count again. Only placement clears them, and a site may never use it."""
    if await tx.value("SELECT count(*) > count(DISTINCT rack_id) FROM stale_space"):
        # Without the lock, a recount could take the note that is kept, having missed the change behind a later one.
        await locks.take(tx, locks.Lock.PLACEMENT)
        await tx.run(
            """DELETE FROM stale_space s USING (SELECT rack_id, min(ctid) AS kept FROM stale_space GROUP BY rack_id) k
            WHERE s.rack_id = k.rack_id AND s.ctid <> k.kept"""
        )


async def forget_old_partitions(db: Queries) -> None:
    """Delete a bounded batch of the records of partitions that were deleted long ago."""
    await db.run(
        """DELETE FROM partitions WHERE id IN (
            SELECT p.id FROM partitions p JOIN tenants t ON t.id = p.tenant_id
            WHERE greatest(p.retired_at, p.changed_at) < now() - make_interval(days => :days)
                AND p.retired_at IS NOT NULL AND p.unsettled_until IS NULL AND p.claim_id IS NULL
            LIMIT 20000 FOR NO KEY UPDATE OF t, p SKIP LOCKED)""",
        days=_REMEMBERED_DAYS,
    )
