"""The event log. An event is written in the transaction that makes it true."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fabricmgr.domain.errors import some
from fabricmgr.models.filters import Severity
from fabricmgr.models.fleet import Event
from fabricmgr.models.maintenance import Uncordon
from fabricmgr.models.tenants import Operation
from fabricmgr.store.database import Queries, Row, Tx, as_json, matching

_EVENT = """SELECT position AS id, at, type, severity, detail, device, actor, data,
    (SELECT name FROM tenants WHERE id = e.tenant_id) AS tenant FROM events e"""
APPEND = """INSERT INTO events (type, detail, severity, tenant_id, device, actor, data)
    SELECT * FROM jsonb_to_recordset(:events)
        e(type text, detail text, severity text, tenant_id int, device text, actor text, data jsonb)"""


@dataclass(frozen=True, slots=True)
class NewEvent:
    """The tenant that an event is about gets to see it, so it must say nothing of any other."""

    type: str
    detail: str
    severity: Severity = "info"
    tenant_id: int | None = None
    device: str | None = None
    actor: str | None = None
    data: Mapping[str, object] = field(default_factory=dict)


def about(operation: Operation) -> NewEvent:
    state = "started" if operation.state == "running" else operation.state
    severity: Severity = "error" if state == "stuck" else "warning" if operation.error else "info"
    return NewEvent(
        f"operation.{state}",
        f"{operation.kind.capitalize()} for {operation.tenant}: {state.replace('_', ' ')}.",
        severity,
        operation.tenant_id,
        operation.error.device if operation.error else None,
        operation.actor,
        {
            "operation": operation.id,
            "kind": operation.kind,
            "added": operation.added,
            "removed": operation.removed,
            "duration_s": operation.ended_at and (operation.ended_at - operation.created_at).total_seconds(),
        },
    )


def about_cordon(actor: str, request: Uncordon, reason: str | None) -> NewEvent:
    gpus = (f"{each.node}:{','.join(map(str, each.indices))}" if each.indices else each.node for each in request.gpus)
    what, data = some([*request.racks, *gpus]), request.model_dump(exclude_none=True)
    if reason is None:
        return NewEvent("maintenance.uncordoned", f"Uncordoned {what}.", actor=actor, data=data)
    return NewEvent("maintenance.cordoned", f"Cordoned {what}: {reason}", actor=actor, data=data)


async def append(tx: Tx, events: Sequence[NewEvent]) -> None:
    if events:
        await tx.run(APPEND, events=as_json(events))


async def latest_position(db: Queries) -> int:
    return int(await db.value("SELECT coalesce(max(position), 0) FROM events"))


async def read(
    db: Queries,
    limit: int,
    *,
    after: int | None = None,
    before: int | None = None,
    tenant_id: int | None = None,
    tenant: str | None = None,
    device: str | None = None,
    type: str | None = None,
    severity: str | None = None,
) -> list[Event]:
    """Oldest first when given `after`, else newest first. `type` also matches a family, such as `operation`."""
    values = {
        "after": after,
        "before": before,
        "tenant_id": tenant_id,
        "tenant": tenant,
        "device": device,
        "type": type,
        "severity": severity,
    }
    where = matching(
        {
            "after": "position > :after",
            "before": "position < :before",
            "tenant_id": "tenant_id = :tenant_id",
            "tenant": "tenant_id = ANY(ARRAY(SELECT id FROM tenants WHERE lower(name) = lower(:tenant)))",
            "device": "lower(device) = lower(:device)",
            "type": ":type IN (type, split_part(type, '.', 1))",
            "severity": "severity = :severity",
        },
        **values,
    )
    order = "DESC" if after is None else "ASC"
    rows: Sequence[Row] = await db.rows(
        f"{_EVENT} WHERE {where} ORDER BY position {order} LIMIT :limit", limit=limit, **values
    )
    return [Event(**row) for row in rows]


async def pruned_through(db: Queries) -> int:
    return int(await db.value("SELECT coalesce(max(position), 0) FROM cursors WHERE name = 'pruned'"))


async def prune(db: Queries, retention_days: float) -> None:
    """Only from the start of the log, so that one number tells what is gone, and a bounded batch at a time.

    The newest event stays, to mark where the log has got to. So does any that the metrics have yet to count.
    """
    await db.run(
        """WITH oldest AS (
                SELECT position, bool_and(at < now() - make_interval(secs => :seconds)) OVER (ORDER BY position) AS due
                FROM events WHERE position < (SELECT position FROM cursors WHERE name = 'tallies')
                ORDER BY position LIMIT 5000),
            gone AS (DELETE FROM events WHERE position <= (SELECT max(position) FROM oldest WHERE due)
                RETURNING position)
        INSERT INTO cursors (name, position) SELECT 'pruned', max(position) FROM gone HAVING count(*) > 0
        ON CONFLICT (name) DO UPDATE SET position = greatest(cursors.position, excluded.position)""",
        seconds=retention_days * 86_400,
    )
