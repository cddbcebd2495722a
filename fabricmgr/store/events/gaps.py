"""When nobody was watching a device, and which stretches of the history are not known at all."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from fabricmgr.store.database import Queries, Tx


@dataclass(frozen=True, slots=True)
class Watch:
    now: datetime
    observed_at: datetime | None
    unwatched_since: datetime | None
    monotonic_now: float = field(default_factory=time.monotonic)

    def at(self, moment: float) -> datetime:
        """A moment of the monotonic clock, by the database's."""
        return self.now - timedelta(seconds=self.monotonic_now - moment)


async def watch_on(tx: Tx, device_id: int) -> Watch:
    """Lock a device's row, and say when it was last read."""
    # The clock is read outside the locking query, which would read it before it waits for the lock.
    sql = """WITH locked AS MATERIALIZED (
            SELECT observed_at, unwatched_since FROM devices WHERE id = :id FOR NO KEY UPDATE)
        SELECT clock_timestamp() AS now, * FROM locked"""
    [watch] = await tx.all(Watch, sql, id=device_id)
    return watch


async def review_due(db: Queries, device_id: int) -> bool:
    """Whether something other than its reconciler has left a gap or an incident for the next reading to end."""
    return bool(await db.value("SELECT review_due FROM devices WHERE id = :id", id=device_id))


async def set_review_due(tx: Tx, device_id: int) -> None:
    await tx.run("UPDATE devices SET review_due = true WHERE id = :id", id=device_id)


async def set_reviewed(tx: Tx, device_id: int) -> None:
    sql = """UPDATE devices SET review_due = false, unwatched_since = NULL
        WHERE id = :id AND (review_due OR unwatched_since IS NOT NULL)"""
    await tx.run(sql, id=device_id)


async def set_unwatched(db: Queries, replica: UUID, for_s: float) -> Sequence[int]:
    """Record that a replica has not been watching its devices. Returns their ids."""
    return await db.values(
        """UPDATE devices SET review_due = true,
            unwatched_since = least(unwatched_since, now() - make_interval(secs => :for_s))
        WHERE replica_id = :replica RETURNING id""",
        replica=replica,
        for_s=for_s,
    )


async def record_loss(tx: Tx, at_least_s: float = 0) -> None:
    """Record that commits may have been lost since the last that the database has. Call it before logging anything."""
    await tx.run(
        """INSERT INTO history_gaps (code, since, until)
        SELECT 'history_lost', least(last_known, now() - make_interval(secs => :at_least_s)), now()
        FROM greatest((SELECT max(at) FROM events), (SELECT max(observed_at) FROM devices)) last_known""",
        at_least_s=at_least_s,
    )
    # Reports that were handed out name incidents that are lost, and no id may come to mean another.
    await tx.run(
        """SELECT setval(counter, greatest(nextval(counter), CAST(seconds AS bigint) * 1000))
        FROM pg_get_serial_sequence('incidents', 'id') counter, extract(epoch FROM now() - '2025-01-01Z') seconds"""
    )
