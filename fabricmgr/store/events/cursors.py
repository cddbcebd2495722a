"""How far each reader of the event log has got: every webhook, the metrics (`tallies`) and retention (`pruned`)."""

from collections.abc import Collection
from uuid import UUID

from fabricmgr.store.database import Queries


async def start(db: Queries, name: str) -> None:
    """At the end of the log, unless it exists."""
    await db.run(
        """INSERT INTO cursors (name, position) SELECT :name, coalesce(max(position), 0) FROM events
        ON CONFLICT DO NOTHING""",
        name=name,
    )


async def take(db: Queries, name: str, replica: UUID) -> int | None:
    """Its position, or None while another replica has it."""
    position: int | None = await db.value(
        """UPDATE cursors SET replica_id = r.id FROM (SELECT id FROM replicas WHERE id = :replica FOR KEY SHARE) r
        WHERE name = :name AND coalesce(replica_id = r.id, true) RETURNING position""",
        name=name,
        replica=replica,
    )
    return position


async def advance(db: Queries, name: str, replica: UUID, position: int) -> bool:
    """False once it has been taken over."""
    sql = "UPDATE cursors SET position = :position WHERE name = :name AND replica_id = :replica"
    return await db.run(sql, name=name, replica=replica, position=position) == 1


async def delays_s(db: Queries, names: Collection[str]) -> dict[str, float]:
    """The age of the first event that each has yet to pass."""
    rows = await db.rows(
        """SELECT name, (SELECT extract(epoch FROM clock_timestamp() - at) FROM events e
            WHERE e.position > c.position ORDER BY e.position LIMIT 1) AS delay_s
        FROM cursors c WHERE name = ANY(:names)""",
        names=list(names),
    )
    return {row["name"]: float(row["delay_s"] or 0) for row in rows}
