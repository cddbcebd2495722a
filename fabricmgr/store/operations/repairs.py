"""Repairs: each failed tray of a tenant, from its failure until it has left or recovered.

A repair's operations change its row under the tenant's lock. `review` skips a row that is locked, and so never waits
for them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from fabricmgr.domain.health import PORTS
from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER
from fabricmgr.domain.repairs import MANUAL, Circumstances, HaltCause, RepairState
from fabricmgr.models.base import Page
from fabricmgr.models.filters import Severity
from fabricmgr.models.health import Repair, RepairStatus
from fabricmgr.store.database import Queries, Tx, matching
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import tenants
from fabricmgr.store.operations.availability import why_cordoned
from fabricmgr.store.paging import Paging
from fabricmgr.store.recovery.doubt import why_paused

_RECORD = """p.id, p.tenant_id, (SELECT name FROM tenants WHERE id = p.tenant_id) AS tenant, p.node, p.rack, p.state,
    p.spare, p.waiting_code, p.attempts, p.leaves_at"""
# Each failure `f` that has not ended, with the allocation `a` of each GPU that it concerns.
_HARM = """node_failures f JOIN gpus g ON g.node_id = f.node_id AND coalesce(g.index = ANY(f.indices), true)
    JOIN allocations a ON a.gpu_id = g.id AND a.committed WHERE f.ended_at IS NULL"""
_STILL_FAILED = f"EXISTS (SELECT FROM {_HARM} AND f.node_id = p.node_id AND a.tenant_id = p.tenant_id)"
_HELD = """ARRAY(SELECT index FROM gpus JOIN allocations ON gpu_id = id AND committed
    WHERE node_id = p.node_id AND tenant_id = p.tenant_id ORDER BY index)"""
_THIS_HOUR = """SELECT count(*) FROM repairs
    WHERE started_at > greatest(now() - interval '1 hour', s.repairs_resumed_at)"""
_ENDED = "ended_at = clock_timestamp(), due_at = NULL, waiting_code = NULL, waiting_for = NULL"


@dataclass(frozen=True, slots=True)
class RepairRecord:
    id: int
    tenant_id: int
    tenant: str
    node: str
    rack: str
    state: RepairState
    spare: str | None
    waiting_code: str | None
    attempts: int
    leaves_at: datetime | None

    def news(self, what: str, detail: str, severity: Severity = "info", actor: str | None = None) -> NewEvent:
        leaves_at = self.leaves_at and self.leaves_at.isoformat(timespec="seconds")
        data = {"repair": self.id, "node": self.node, "spare": self.spare, "leaves_at": leaves_at}
        detail = f"{self.tenant}'s tray {self.node} {detail}"
        return NewEvent(f"tray.{what}", detail, severity, self.tenant_id, self.rack, actor, data)


async def open_new(tx: Tx) -> list[RepairRecord]:
    """Open a repair for each tenant that a failure harms, unless a spare has been given for that failure before."""
    return await tx.all(
        RepairRecord,
        f"""INSERT INTO repairs AS p (tenant_id, failure_id, node_id, node, rack, indices, waiting_code, waiting_for,
            due_at)
        SELECT p.tenant_id, p.failure_id, p.node_id, n.name, (SELECT name FROM devices WHERE id = n.rack_id), {_HELD},
            CASE t.repair WHEN 'manual' THEN 'manual' END, CASE t.repair WHEN 'manual' THEN :manual END,
            CASE t.repair WHEN 'auto' THEN now() END
        FROM (SELECT a.tenant_id, f.node_id, min(f.id) AS failure_id FROM {_HARM}
            AND NOT EXISTS (SELECT FROM repairs WHERE (tenant_id, node_id) = (a.tenant_id, f.node_id)
                AND (ended_at IS NULL OR (spare IS NOT NULL AND ended_at > f.started_at)))
            GROUP BY a.tenant_id, f.node_id) p
        JOIN nodes n ON n.id = p.node_id JOIN tenants t ON t.id = p.tenant_id ORDER BY p.failure_id, p.tenant_id
        RETURNING {_RECORD}""",
        manual=MANUAL,
    )


async def end_needless(tx: Tx) -> list[RepairRecord]:
    """End the repairs whose trays have left, and cancel those whose trays have recovered before anything moved."""
    return await tx.all(
        RepairRecord,
        f"""UPDATE repairs p SET {_ENDED}, state = CASE WHEN {_HELD} = '{{}}' THEN 'done' ELSE 'cancelled' END
        WHERE id IN (SELECT id FROM repairs p WHERE ended_at IS NULL
            AND ({_HELD} = '{{}}' OR (state = 'waiting' AND NOT {_STILL_FAILED})) FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING {_RECORD}""",
    )


async def wake_automatic(tx: Tx) -> int:
    """Make due the repairs that waited for a person, of tenants that have since asked for automatic repair."""
    return await tx.run(
        """UPDATE repairs SET due_at = now(), waiting_code = NULL, waiting_for = NULL WHERE id IN (
            SELECT p.id FROM repairs p JOIN tenants t ON t.id = p.tenant_id
            WHERE p.ended_at IS NULL AND p.due_at IS NULL AND t.repair = 'auto' FOR NO KEY UPDATE OF p SKIP LOCKED)"""
    )


class Chores(NamedTuple):
    review: bool
    recount: bool  # A rack that keeps spares has changed.
    due_in_s: float | None


async def chores(db: Queries) -> Chores:
    """What there is to do, in the one statement that an untroubled site pays for."""
    (found,) = await db.all(
        Chores,
        f"""SELECT EXISTS (SELECT FROM {_HARM}) OR EXISTS (SELECT FROM repairs WHERE ended_at IS NULL)
                OR EXISTS (SELECT FROM flapping WHERE steady_at <= now()) AS review,
            EXISTS (SELECT FROM stale_space WHERE rack_id IN (SELECT id FROM devices WHERE spare_trays > 0)
                OR rack_id IN (SELECT rack_id FROM spares)) AS recount,
            (SELECT CAST(extract(epoch FROM min(due_at) - now()) AS float) FROM repairs WHERE ended_at IS NULL)
                AS due_in_s""",
    )
    return found


async def claim_due(db: Queries, for_s: float, most: int, busy_tenants: Collection[int]) -> list[RepairRecord]:
    """Take one due repair of each tenant. Any replica takes it again after `for_s`, unless it has moved on."""
    return await db.all(
        RepairRecord,
        f"""UPDATE repairs p SET due_at = now() + make_interval(secs => :for_s) WHERE id IN (
            SELECT id FROM repairs WHERE due_at <= now() AND id IN (
                SELECT DISTINCT ON (tenant_id) id FROM repairs
                WHERE ended_at IS NULL AND due_at <= now() AND tenant_id <> ALL(:busy) ORDER BY tenant_id, due_at, id)
            ORDER BY due_at, id LIMIT :most FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING {_RECORD}""",
        for_s=for_s,
        most=most,
        busy=list(busy_tenants),
    )


async def lock_open(tx: Tx, tenant_id: int, repair_id: int | None = None) -> list[RepairRecord]:
    """A tenant's repairs that have not ended, or just this one."""
    return await tx.all(
        RepairRecord,
        f"""SELECT {_RECORD} FROM repairs p WHERE tenant_id = :tenant AND ended_at IS NULL AND coalesce(id = :id, true)
        ORDER BY id FOR NO KEY UPDATE""",
        tenant=tenant_id,
        id=repair_id,
    )


# The subnets `d` on which the ports of a node `n` are down.
_FAILED_SUBNETS = f"""node_failures f JOIN devices d ON CAST(d.id AS text) = f.key AND d.kind = 'subnet'
    AND f.node_id = n.id AND f.ended_at IS NULL AND f.source = '{PORTS}'"""


async def circumstances(db: Queries, repair_id: int) -> Circumstances:
    (found,) = await db.all(
        Circumstances,
        f"""SELECT t.repair AS policy, {_STILL_FAILED} AS failed, s.repairs_halted AS halted, s.repairs_per_hour,
            ({_THIS_HOUR} AND id <> p.id) AS others_this_hour,
            coalesce(r.state <> 'ready' OR r.health = ANY(:unhealthy), false) AS rack_down,
            coalesce({why_cordoned("r")}, 'maintenance window ' || n.cordon_window,
                (SELECT min({why_cordoned("g")}) FROM gpus g WHERE node_id = n.id AND index = ANY(p.indices)),
                (SELECT 'maintenance window ' || min(w.id) FROM {_FAILED_SUBNETS}
                    JOIN maintenance_windows w ON w.state = 'active' AND lower(w.device) = lower(d.name)),
                CASE WHEN NOT EXISTS (SELECT FROM repairs WHERE node_id = n.id AND spare IS NOT NULL
                    AND coalesce(ended_at > p.created_at, true)) THEN n.cordon END) AS cordon,
            coalesce({why_paused("r")}, (SELECT min({why_paused("d")}) FROM {_FAILED_SUBNETS})) AS paused
        FROM site s, repairs p JOIN tenants t ON t.id = p.tenant_id LEFT JOIN nodes n ON n.id = p.node_id
            LEFT JOIN devices r ON r.id = n.rack_id
        WHERE p.id = :id""",
        id=repair_id,
        unhealthy=UNHEALTHY_CONTROLLER,
    )
    return found


async def start(tx: Tx, repair_id: int) -> None:
    """Count a repair against the hourly limit, as its spare is booked."""
    await tx.run(
        f"""UPDATE repairs p SET state = 'joining', automatic = true, started_at = clock_timestamp(), indices = {_HELD}
        WHERE id = :id""",
        id=repair_id,
    )


async def begin_grace(tx: Tx, repair_id: int, spare: str) -> RepairRecord:
    (found,) = await tx.all(
        RepairRecord,
        f"""UPDATE repairs p SET state = 'retiring', spare = :spare, spare_joined_at = now(), attempts = 0,
            waiting_code = NULL, waiting_for = NULL, leaves_at = g.ends_at, due_at = g.ends_at
        FROM tenants t, LATERAL (SELECT now() + make_interval(secs => t.repair_grace_s) AS ends_at) g
        WHERE p.id = :id AND t.id = p.tenant_id RETURNING {_RECORD}""",
        id=repair_id,
        spare=spare,
    )
    return found


async def mark_retiring(tx: Tx, repair_id: int, *, retiring: bool) -> None:
    await tx.run(
        """UPDATE allocations a SET retiring = :retiring FROM repairs p JOIN gpus g ON g.node_id = p.node_id
        WHERE p.id = :id AND a.gpu_id = g.id AND a.tenant_id = p.tenant_id AND a.committed""",
        id=repair_id,
        retiring=retiring,
    )


async def end(tx: Tx, repair_id: int, state: RepairState, spare: str | None = None) -> RepairRecord:
    """`spare` is one that a person has swapped in."""
    (found,) = await tx.all(
        RepairRecord,
        f"""UPDATE repairs p SET ended_at = now.at, due_at = NULL, waiting_code = NULL, waiting_for = NULL,
            state = :state,
            spare = coalesce(:spare, spare),
            spare_joined_at = CASE WHEN CAST(:spare AS text) IS NULL THEN spare_joined_at ELSE now.at END
        FROM clock_timestamp() now(at) WHERE id = :id RETURNING {_RECORD}""",
        id=repair_id,
        state=state,
        spare=spare,
    )
    return found


async def put_off(tx: Tx, repair_id: int, retry_s: float, *, idle: bool) -> None:
    """Try again later. If its tenant is `idle`, no spare is joining, whatever the row says."""
    await tx.run(
        """UPDATE repairs SET due_at = now() + make_interval(secs => :retry_s),
            state = CASE WHEN state = 'joining' AND :idle THEN 'waiting' ELSE state END WHERE id = :id""",
        id=repair_id,
        retry_s=retry_s,
        idle=idle,
    )


async def note_wait(tx: Tx, repair_id: int, code: str, detail: str) -> None:
    await tx.run(
        """UPDATE repairs SET waiting_code = :code, waiting_for = :detail, attempts = attempts + 1,
            due_at = CASE WHEN :code <> 'manual' THEN due_at END WHERE id = :id""",
        id=repair_id,
        code=code,
        detail=detail,
    )


async def halt(tx: Tx, cause: HaltCause) -> bool:
    """Stop automatic repairs. False if they had stopped already."""
    return await tx.run("UPDATE site SET repairs_halted = :cause WHERE repairs_halted IS NULL", cause=cause) == 1


async def resume(tx: Tx) -> bool:
    """Let automatic repairs go on, with a fresh hour's allowance. False if they had not stopped."""
    sql = (
        "UPDATE site SET repairs_halted = NULL, repairs_resumed_at = clock_timestamp() WHERE repairs_halted IS NOT NULL"
    )
    if resumed := await tx.run(sql) == 1:
        await tx.run(
            """UPDATE repairs SET due_at = now(), attempts = 0, waiting_code = NULL, waiting_for = NULL WHERE id IN (
                SELECT id FROM repairs WHERE ended_at IS NULL
                    AND waiting_code = 'halted' FOR NO KEY UPDATE SKIP LOCKED)"""
        )
    return resumed


async def status(db: Queries) -> RepairStatus:
    sql = f"SELECT repairs_halted AS halted, repairs_per_hour, ({_THIS_HOUR}) AS repairs_this_hour FROM site s"
    return (await db.all(RepairStatus, sql))[0]


async def page(
    db: Queries,
    paging: Paging,
    *,
    tenant_id: int | None = None,
    tenant: str | None = None,
    node: str | None = None,
    open_: bool | None = None,
    recent: timedelta | None = None,
) -> Page[Repair]:
    """List repairs, newest first. With `recent`, leave out those that ended longer ago."""
    filters = {
        "own": tenant_id,
        "tenant": tenant,
        "node": node,
        "open": open_,
        "recent": recent,
        "cursor": paging.position,
    }
    where = matching(
        {
            "own": "p.tenant_id = :own",
            "tenant": f"p.tenant_id = {tenants.LATEST_NAMED}",
            "node": "lower(:node) IN (lower(p.node), lower(p.spare))",
            "open": "p.ended_at IS NULL" if open_ else "p.ended_at IS NOT NULL",
            "recent": "coalesce(now() - p.ended_at < :recent, true)",
            "cursor": "p.id < :cursor",
        },
        **filters,
    )
    rows = await db.rows(
        f"""SELECT p.*, f.source, f.reason, (SELECT name FROM tenants WHERE id = p.tenant_id) AS tenant
        FROM repairs p JOIN node_failures f ON f.id = p.failure_id WHERE {where} ORDER BY p.id DESC LIMIT :fetch""",
        fetch=paging.fetch,
        **filters,
    )
    in_grace = {"waiting_code": "grace", "waiting_for": "The end of the grace, or its tenant's release of the tray."}
    rows = [{**row, **in_grace} if row["state"] == "retiring" and not row["waiting_code"] else row for row in rows]
    return paging.page(rows, lambda row: Repair(**row), "id")


class OpenRepairs(NamedTuple):
    tenant: str
    waiting_code: str | None
    without_spare: bool
    repairs: int


async def open_counts(db: Queries) -> Sequence[OpenRepairs]:
    return await db.all(
        OpenRepairs,
        """SELECT t.name AS tenant, waiting_code, spare IS NULL AS without_spare, count(*) AS repairs
        FROM repairs p JOIN tenants t ON t.id = p.tenant_id WHERE ended_at IS NULL GROUP BY 1, 2, 3""",
    )
