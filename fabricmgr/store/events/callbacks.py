"""Webhooks that a request asked for, each sent once its operation has ended."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from fabricmgr.store.database import Queries, as_json

State: TypeAlias = Literal["pending", "delivered", "failed"]
_COLUMNS = "id, operation_id, body, state, due_at, attempts, latest, date_part('epoch', now() - created_at) AS age_s"


class Callback(NamedTuple):
    id: UUID
    operation_id: UUID
    body: str | None  # None if it is to be made from the operation
    state: State
    due_at: datetime
    attempts: int
    latest: Sequence[Mapping[str, Any]]  # the last few attempts
    age_s: float


async def add(db: Queries, operation_id: UUID, receiver: str, body: str | None) -> None:
    """A request that is repeated under its Idempotency-Key keeps the webhook that it has."""
    await db.run(
        """INSERT INTO callbacks (operation_id, receiver, body) VALUES (:operation, :receiver, :body)
        ON CONFLICT (operation_id) DO NOTHING""",
        operation=operation_id,
        receiver=receiver,
        body=body,
    )


async def get(db: Queries, operation_id: UUID) -> Callback | None:
    return await db.first(Callback, f"SELECT {_COLUMNS} FROM callbacks WHERE operation_id = :id", id=operation_id)


async def take_next(db: Queries, receiver: str, for_s: float) -> Callback | None:
    """Take the oldest that is due, by putting it off. If this replica dies, another takes it after that time."""
    return await db.first(
        Callback,
        f"""UPDATE callbacks SET due_at = now() + make_interval(secs => :for_s) WHERE id = (
            SELECT id FROM callbacks c WHERE receiver = :receiver AND state = 'pending' AND due_at <= now()
                AND NOT EXISTS (SELECT FROM operations WHERE id = c.operation_id AND state = 'running')
            ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING {_COLUMNS}""",
        receiver=receiver,
        for_s=for_s,
    )


async def record(db: Queries, id: UUID, state: State, latest: Sequence[Mapping[str, Any]], again_in_s: float) -> None:
    await db.run(
        """UPDATE callbacks SET state = :state, attempts = attempts + 1, latest = :latest,
            due_at = now() + make_interval(secs => :again_in_s)
        WHERE id = :id AND state = 'pending'""",
        id=id,
        state=state,
        latest=as_json(latest),
        again_in_s=again_in_s,
    )


async def prune(db: Queries, retention_days: float) -> None:
    sql = "DELETE FROM callbacks WHERE created_at < now() - make_interval(secs => :seconds)"
    await db.run(sql, seconds=retention_days * 86_400)
