"""The record of each operation."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from uuid import UUID

from fabricmgr.models.base import Page
from fabricmgr.models.filters import OperationFilters
from fabricmgr.models.tenant_view import ForTenants, OperationRecord
from fabricmgr.models.tenants import Failure, Operation, Step
from fabricmgr.store.database import Queries, Row, Tx, as_json, matching
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations.tenants import EVER_NAMED, LATEST_NAMED
from fabricmgr.store.paging import Paging

_COLUMNS = """o.id, o.position, o.kind, o.tenant_id, o.state, o.actor, o.created_at, o.ended_at, o.added, o.removed,
    o.moved, o.hosts_added, o.hosts_removed, o.steps, o.warnings, o.error, o.for_tenants, o.fingerprint,
    (SELECT name FROM tenants WHERE id = o.tenant_id) AS tenant,
    ARRAY(SELECT d.name FROM partitions p JOIN devices d ON d.id = p.device_id
        WHERE o.state IN ('rolling_back', 'stuck') AND p.id = ANY(o.waiting_on) ORDER BY d.name) AS waiting_for"""


@dataclass(frozen=True, slots=True)
class Origin:
    """Who asked, and how a repeat of the request is recognised."""

    caller: str
    idempotency_key: str | None = None
    fingerprint: str | None = None


def _operation(row: Row) -> Operation:
    return OperationRecord(**row)


def _whose(tenant_id: int | None) -> str:
    return matching({"tenant": "tenant_id = :tenant"}, tenant=tenant_id)


async def insert(
    db: Queries, operation: Operation, origin: Origin, gpus_after: int, claim: UUID | None, partitions: Collection[int]
) -> bool:
    """Store an operation.

    False if the idempotency key is in use. One with a claim has work ahead, and is logged as started.
    """
    inserted = await db.run(
        f"""WITH logged AS ({events.APPEND})
        INSERT INTO operations (id, tenant_id, kind, state, actor, created_at, ended_at, added, removed, steps,
            moved, hosts_added, hosts_removed,
            warnings, for_tenants, nodes, gpus_after, claim_id, waiting_on, caller, idempotency_key, fingerprint)
        SELECT id, tenant_id, kind, state, actor, created_at, ended_at, added, removed, steps,
            moved, hosts_added, hosts_removed,
            warnings, :for_tenants, :nodes, :gpus_after, :claim, :partitions, :caller, :idempotency_key, :fingerprint
        FROM jsonb_populate_record(CAST(NULL AS operations), :operation)
        ON CONFLICT (caller, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING""",
        operation=as_json(operation),
        for_tenants=as_json(ForTenants.within(operation)),
        events=as_json([events.about(operation)] if claim else []),
        nodes=[node.lower() for node in operation.nodes()],
        gpus_after=gpus_after,
        claim=claim,
        partitions=list(partitions),
        **asdict(origin),
    )
    return inserted == 1


async def set_steps(db: Queries, claim: UUID, steps: Sequence[Step]) -> None:
    await db.run("UPDATE operations SET steps = :steps WHERE claim_id = :claim", claim=claim, steps=as_json(steps))


async def end(db: Queries, operation: Operation, waiting_on: Collection[int], news: Sequence[NewEvent]) -> None:
    await db.run(
        f"""WITH logged AS ({events.APPEND})
        UPDATE operations SET state = :state, ended_at = :ended_at, steps = :steps, error = :error,
            waiting_on = :waiting_on
        WHERE id = :id""",
        id=operation.id,
        state=operation.state,
        ended_at=operation.ended_at,
        steps=as_json(operation.steps),
        error=operation.error and as_json(operation.error),
        waiting_on=list(waiting_on),
        events=as_json(news),
    )


async def disown_orphans(db: Queries, error: Failure) -> list[Operation]:
    """Start the rollback of every running operation that has lost its claim."""
    rows = await db.rows(
        f"""UPDATE operations o SET state = 'rolling_back', error = :error, steps = (
            SELECT coalesce(jsonb_agg(CASE WHEN step ->> 'state' IN ('pending', 'running')
                THEN step || '{{"state": "interrupted"}}' ELSE step END), '[]') FROM jsonb_array_elements(steps) step)
        WHERE state = 'running' AND claim_id IS NULL RETURNING {_COLUMNS}""",
        error=as_json(error),
    )
    return [_operation(row) for row in rows]


async def stop_waiting(
    tx: Tx, tenant_id: int | None, clean: Collection[int], steps: Sequence[Step] = ()
) -> list[Operation]:
    """Tell the tenant's rollbacks that these partitions read clean. Returns those that are thereby complete.

    Parked trays have no tenant, and any tenant's rollback may wait for one.
    """
    rows = await tx.rows(
        f"""UPDATE operations o SET steps = steps || :steps,
            waiting_on = ARRAY(SELECT unnest(waiting_on) EXCEPT SELECT unnest(CAST(:clean AS bigint[]))),
            state = CASE WHEN waiting_on <@ :clean THEN 'rolled_back' ELSE 'rolling_back' END,
            ended_at = CASE WHEN waiting_on <@ :clean THEN now() END
        WHERE {_whose(tenant_id)} AND state IN ('rolling_back', 'stuck') AND waiting_on && :clean
        RETURNING {_COLUMNS}""",
        tenant=tenant_id,
        clean=list(clean),
        steps=as_json(steps),
    )
    return [_operation(row) for row in rows if row["state"] == "rolled_back"]


async def set_stuck(db: Queries, tenant_id: int | None, partition_id: int, step: Step) -> list[Operation]:
    rows = await db.rows(
        f"""UPDATE operations o SET state = 'stuck', steps = steps || :steps
        WHERE {_whose(tenant_id)} AND state = 'rolling_back' AND :partition = ANY(waiting_on)
        RETURNING {_COLUMNS}""",
        tenant=tenant_id,
        partition=partition_id,
        steps=as_json([step]),
    )
    return [_operation(row) for row in rows]


async def get(db: Queries, operation_id: UUID) -> Operation | None:
    row = await db.row(f"SELECT {_COLUMNS} FROM operations o WHERE id = :id", id=operation_id)
    return _operation(row) if row else None


async def with_key(db: Queries, origin: Origin) -> tuple[Operation, str] | None:
    """The operation that this caller's key started within the last 24 hours, and its request's fingerprint."""
    row = await db.row(
        f"""WITH expired AS (UPDATE operations SET idempotency_key = NULL
            WHERE caller = :caller AND idempotency_key = :key AND created_at <= now() - interval '24 hours')
        SELECT {_COLUMNS} FROM operations o
        WHERE caller = :caller AND idempotency_key = :key AND created_at > now() - interval '24 hours'""",
        caller=origin.caller,
        key=origin.idempotency_key,
    )
    return (_operation(row), row["fingerprint"]) if row else None


async def page(db: Queries, paging: Paging, filters: OperationFilters, seen_by: int | None) -> Page[Operation]:
    """List operations, newest first. A name finds a deleted tenant too."""
    values = asdict(filters) | {"seen_by": seen_by, "cursor": paging.position}
    where = matching(
        {
            "seen_by": "tenant_id = :seen_by",
            "tenant_id": "tenant_id = :tenant_id",
            "tenant": f"tenant_id = {EVER_NAMED if filters.namesakes else LATEST_NAMED}",
            "state": "state = :state" + " AND state <> 'succeeded'" * (filters.state != "succeeded"),
            "node": "nodes @> ARRAY[lower(:node)]",
            "since": "created_at >= :since",
            "until": "created_at < :until",
            "cursor": "position < :cursor",
        },
        **values,
    )
    sql = f"SELECT {_COLUMNS} FROM operations o WHERE {where} ORDER BY position DESC LIMIT :fetch"
    return paging.page(await db.rows(sql, fetch=paging.fetch, **values), _operation, "position")
