"""How far each reader of the event log has got: every webhook, the metrics (`tallies`) and retention (`pruned`)."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from fabricmgr.store.database import Queries


async def start(db: Queries, name: str) -> None:
    """Create a cursor at the end of the log, unless it exists."""
    await db.run(
        """INSERT INTO cursors (name, position) SELECT :name, coalesce(max(position), 0) FROM events
        ON CONFLICT DO NOTHING""",
        name=name,
    )


async def take(db: Queries, name: str, replica: UUID) -> int | None:
    """Its position, or None while another replica has it or it is stopped."""
    position: int | None = await db.value(
        """UPDATE cursors SET replica_id = r.id FROM (SELECT id FROM replicas WHERE id = :replica FOR KEY SHARE) r
        WHERE name = :name AND stopped_at IS NULL AND coalesce(replica_id = r.id, true) RETURNING position""",
        name=name,
        replica=replica,
    )
    return position


async def advance(db: Queries, name: str, replica: UUID, position: int) -> bool:
    """Move a cursor on. False if another replica has taken it over."""
    sql = "UPDATE cursors SET position = :position WHERE name = :name AND replica_id = :replica"
    return await db.run(sql, name=name, replica=replica, position=position) == 1


async def stop(db: Queries, name: str, replica: UUID) -> bool:
    """Keep its place, and let no replica take it. False once it has been taken over."""
    sql = "UPDATE cursors SET stopped_at = now(), replica_id = NULL WHERE name = :name AND replica_id = :replica"
    return await db.run(sql, name=name, replica=replica) == 1


async def resume(db: Queries, name: str, *, from_now: bool) -> bool:
    """False unless it was stopped."""
    sql = """UPDATE cursors SET stopped_at = NULL,
            position = greatest(position, (SELECT max(position) FROM events WHERE :from_now))
        WHERE name = :name AND stopped_at IS NOT NULL"""
    return await db.run(sql, name=name, from_now=from_now) == 1


class Place(NamedTuple):
    name: str
    stopped_at: datetime | None
    delay_s: float  # the age of the first event that it has yet to pass


async def places(db: Queries, names: Collection[str]) -> list[Place]:
    """In the order of the names."""
    return await db.all(
        Place,
        """SELECT name, stopped_at, coalesce((SELECT date_part('epoch', clock_timestamp() - at) FROM events e
            WHERE e.position > c.position ORDER BY e.position LIMIT 1), 0) AS delay_s
        FROM cursors c WHERE name = ANY(:names) ORDER BY array_position(:names, name)""",
        names=list(names),
    )
