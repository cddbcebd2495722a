"""The event log. An event is written in the transaction that makes it true."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from fabricmgr.domain.errors import some
from fabricmgr.models import tenant_view
from fabricmgr.models.filters import EventFilters, Severity
from fabricmgr.models.fleet import Event
from fabricmgr.models.maintenance import Uncordon
from fabricmgr.models.tenants import Operation
from fabricmgr.store.database import Queries, Tx, as_json, matching
from fabricmgr.store.operations.tenants import EVER_NAMED, LATEST_NAMED

_COLUMNS = """position AS id, at, type, severity, detail, device, actor, data, tenant_id,
    (SELECT name FROM tenants WHERE id = e.tenant_id) AS tenant"""
_TOLD_ACTOR = "(SELECT for_tenants ->> 'actor' FROM operations WHERE id = CAST(e.data ->> 'operation' AS uuid))"
APPEND = """INSERT INTO events (type, detail, severity, tenant_id, device, actor, data)
    SELECT * FROM jsonb_to_recordset(:events)
        e(type text, detail text, severity text, tenant_id int, device text, actor text, data jsonb)"""


@dataclass(frozen=True, slots=True)
class NewEvent:
    """An event in an operator's words. What its tenant is told of it is in `models/tenant_view.py`."""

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
            **{key: value for key in ("moved", "hosts_added", "hosts_removed") if (value := getattr(operation, key))},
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
    filters: EventFilters,
    *,
    after: int | None = None,
    before: int | None = None,
    seen_by: int | None = None,
) -> list[Event]:
    """Read events, oldest first when given `after` and else newest first. `seen_by` gives that tenant's copies."""
    values = asdict(filters) | {"after": after, "before": before, "seen_by": seen_by}
    where = matching(
        {
            "after": "position > :after",
            "before": "position < :before",
            "seen_by": "tenant_id = :seen_by AND (type = ANY(:told) OR split_part(type, '.', 1) = ANY(:findings))",
            "tenant_id": "tenant_id = :tenant_id",
            "tenant": f"tenant_id = {EVER_NAMED if filters.namesakes else LATEST_NAMED}",
            "device": "lower(device) = lower(:device)",
            "type": ":type IN (type, split_part(type, '.', 1))",
            "severity": "severity = :severity",
            "since": "at >= :since",
            "until": "at < :until",
        },
        **values,
    )
    page = f"FROM events e WHERE {where} ORDER BY position {'DESC' if after is None else 'ASC'} LIMIT :limit"
    if seen_by is None:
        return await db.all(Event, f"SELECT {_COLUMNS} {page}", limit=limit, **values)
    values |= {"told": list(tenant_view.EVENTS), "findings": tenant_view.FINDING_FAMILIES}
    rows = await db.rows(f"SELECT {_COLUMNS}, {_TOLD_ACTOR} AS told_actor {page}", limit=limit, **values)
    return [tenant_view.event(Event(**row), row["told_actor"]) for row in rows]


async def pruned_through(db: Queries) -> int:
    return int(await db.value("SELECT coalesce(max(position), 0) FROM cursors WHERE name = 'pruned'"))


async def prune(db: Queries, retention_days: float) -> None:
    """Delete a bounded batch of old events, from the start of the log, so that one number tells what is gone.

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
