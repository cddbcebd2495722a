"""Nodes' failures, and which nodes flap. Whatever writes here holds the health lock."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fabricmgr.domain.health import FLAPS, PORTS, Verdict
from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER
from fabricmgr.models.base import Page
from fabricmgr.models.filters import Severity
from fabricmgr.models.health import NodeFailure, NodeHealth
from fabricmgr.store.database import Queries, Tx, as_json, matching
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.paging import Paging

FAILED = "EXISTS (SELECT FROM node_failures WHERE node_id = n.id AND ended_at IS NULL)"
"""Whether some source calls the node `n` unhealthy."""
_VERDICTS = "jsonb_to_recordset(:verdicts) v(node_id int, source text, reason text, indices int[], key text)"
_FAILURE = "id, node, rack, source, reason, indices, started_at, ended_at"
_RECOUNT = "INSERT INTO stale_space SELECT DISTINCT rack_id FROM nodes WHERE id IN (SELECT node_id FROM changed)"


class NodeRef(NamedTuple):
    id: int
    name: str
    rack: str

    def news(
        self, what: str, detail: str, severity: Severity = "info", actor: str | None = None, **data: object
    ) -> NewEvent:
        data = {"node": self.name, **data}
        return NewEvent(f"node.{what}", f"{self.name} {detail}", severity, device=self.rack, actor=actor, data=data)


async def nodes_named(db: Queries, names: Collection[str]) -> Mapping[str, NodeRef]:
    """By lower-case name."""
    found = await db.all(
        NodeRef,
        """SELECT id, name, (SELECT name FROM devices WHERE id = rack_id) AS rack FROM nodes
        WHERE lower(name) = ANY(:names)""",
        names=[name.lower() for name in names],
    )
    return {node.name.lower(): node for node in found}


async def standing(db: Queries, node_ids: Collection[int]) -> list[Verdict]:
    """The failures of these nodes that have not ended."""
    return await db.all(
        Verdict,
        """SELECT node_id, source, reason, indices, key FROM node_failures
        WHERE node_id = ANY(:nodes) AND ended_at IS NULL ORDER BY id""",
        nodes=list(node_ids),
    )


async def of_ports(db: Queries, subnet_id: int) -> list[Verdict]:
    """Judge each node that has a GPU's port down on this subnet, or had."""
    return await db.all(
        Verdict,
        f"""SELECT node_id, '{PORTS}' AS source, reason, indices, CAST(CAST(:subnet AS int) AS text) AS key
        FROM (SELECT g.node_id, 'down: ' || string_agg(p.guid, ', ' ORDER BY p.guid) AS reason,
                array_agg(DISTINCT g.index) AS indices
            FROM ports p JOIN gpus g ON g.id = p.gpu_id WHERE p.subnet_id = :subnet AND NOT p.up
                GROUP BY g.node_id) down
        FULL JOIN (SELECT node_id FROM node_failures
            WHERE ended_at IS NULL AND source = '{PORTS}' AND key = CAST(CAST(:subnet AS int) AS text)) failed
        USING (node_id)""",
        subnet=subnet_id,
    )


async def of_lost_subnets(db: Queries) -> list[Verdict]:
    """Verdicts that end the failures that were read from a subnet which has left the site."""
    return await db.all(
        Verdict,
        f"""SELECT node_id, source, NULL AS reason, key FROM node_failures
        WHERE ended_at IS NULL AND source = '{PORTS}' AND key NOT IN (SELECT CAST(id AS text) FROM devices)""",
    )


async def end_of_lost_nodes(tx: Tx) -> None:
    await tx.run("UPDATE node_failures SET ended_at = clock_timestamp() WHERE ended_at IS NULL AND node_id IS NULL")


async def put(tx: Tx, verdicts: Sequence[Verdict], actor: str | None, tenant_id: int | None) -> None:
    """Begin, reword or end a failure for each verdict."""
    await tx.run(
        f"""WITH ended AS (
            UPDATE node_failures f SET ended_at = greatest(f.started_at, clock_timestamp()) FROM {_VERDICTS}
            WHERE v.reason IS NULL AND f.ended_at IS NULL AND (f.node_id, f.source, f.key) = (v.node_id, v.source,
                v.key)
            RETURNING f.node_id),
        begun AS (
            INSERT INTO node_failures (node_id, node, rack, source, key, reason, indices, reported_by, tenant_id)
            SELECT n.id, n.name, (SELECT name FROM devices WHERE id = n.rack_id), v.source, v.key, v.reason, v.indices,
                :actor, :tenant
            FROM {_VERDICTS} JOIN nodes n ON n.id = v.node_id WHERE v.reason IS NOT NULL FOR KEY SHARE OF n
            ON CONFLICT (node_id, source, key) WHERE ended_at IS NULL
            DO UPDATE SET reason = excluded.reason, indices = excluded.indices RETURNING node_id),
        changed AS (TABLE ended UNION TABLE begun)
        {_RECOUNT}""",
        verdicts=as_json([each._asdict() for each in verdicts]),
        actor=actor,
        tenant=tenant_id,
    )


async def nodes(db: Queries, ids: Collection[int]) -> list[NodeRef]:
    sql = "SELECT id, name, (SELECT name FROM devices WHERE id = rack_id) AS rack FROM nodes WHERE id = ANY(:ids)"
    return await db.all(NodeRef, f"{sql} ORDER BY id", ids=list(ids))


async def note_flaps(tx: Tx, failed: Collection[int], recovered: Collection[int], steady_s: float) -> Sequence[int]:
    """Returns the nodes that have begun to flap. Failures that overlap count as one, whatever their sources."""
    await tx.run(
        """UPDATE flapping SET steady_at = CASE WHEN node_id = ANY(:recovered) THEN now() + make_interval(secs => :s)
            END
        WHERE node_id = ANY(:failed) OR node_id = ANY(:recovered)""",
        failed=list(failed),
        recovered=list(recovered),
        s=steady_s,
    )
    return await tx.values(
        f"""INSERT INTO flapping (node_id) SELECT node_id FROM node_failures f
        WHERE node_id = ANY(ARRAY(SELECT unnest(CAST(:failed AS int[])) EXCEPT SELECT node_id FROM flapping))
            AND started_at > now() - make_interval(secs => :s)
            AND NOT EXISTS (SELECT FROM node_failures
                WHERE node_id = f.node_id AND id < f.id AND coalesce(ended_at > f.started_at, true))
        GROUP BY node_id HAVING count(*) >= {FLAPS} RETURNING node_id""",
        failed=list(failed),
        s=steady_s,
    )


async def end_flaps(tx: Tx, pardoned: Collection[int] = ()) -> Sequence[int]:
    """Put back on sale the nodes that have been steady for long enough, and those that a person vouches for."""
    return await tx.values(
        f"""WITH changed AS (DELETE FROM flapping WHERE steady_at <= now() OR node_id = ANY(:pardoned)
            RETURNING node_id),
            recounted AS ({_RECOUNT})
        TABLE changed""",
        pardoned=list(pardoned),
    )


class Allowance(NamedTuple):
    limit: int
    used: int


async def tenant_allowance(db: Queries, tenant_id: int) -> Allowance:
    """A tenant's report counts for a day, and beyond that for as long as it stands."""
    (found,) = await db.all(
        Allowance,
        """SELECT tenant_reports_per_day AS limit, (SELECT count(*) FROM node_failures
            WHERE tenant_id = :tenant AND (ended_at IS NULL OR started_at > now() - interval '1 day')) AS used
        FROM site""",
        tenant=tenant_id,
    )
    return found


async def page(
    db: Queries,
    paging: Paging,
    stale_after_s: float,
    *,
    node: str | None = None,
    rack: str | None = None,
    troubled: bool | None = None,
    ids: Sequence[int] | None = None,
) -> Page[NodeHealth]:
    filters = {"ids": ids, "node": node, "rack": rack, "troubled": troubled, "cursor": paging.position}
    where = matching(
        {
            "ids": "n.id = ANY(:ids)",
            "node": "lower(n.name) = lower(:node)",
            "rack": "lower(r.name) = lower(:rack)",
            "troubled": f"({FAILED} OR f.node_id IS NOT NULL) = :troubled",
            "cursor": "n.id > CAST(:cursor AS bigint)",
        },
        **filters,
    )
    rows = await db.rows(
        f"""SELECT n.*,
            (SELECT coalesce(json_agg(f ORDER BY id), '[]')
                FROM (SELECT {_FAILURE} FROM node_failures WHERE node_id = n.id AND ended_at IS NULL) f) AS sources,
            (SELECT coalesce(json_agg(f ORDER BY id DESC), '[]') FROM (SELECT {_FAILURE} FROM node_failures
                WHERE node_id = n.id AND ended_at IS NOT NULL ORDER BY started_at DESC LIMIT 10) f) AS history
        FROM (SELECT n.id, n.name AS node, r.name AS rack, r.observed_at, f.node_id IS NOT NULL AS flapping,
            f.steady_at,
                EXISTS (SELECT FROM spares WHERE node_id = n.id) AS spare,
                CASE WHEN {FAILED} THEN false
                    WHEN r.address IS NULL OR (r.state = 'ready' AND r.health <> ALL(:unhealthy)
                        AND r.observed_at > now() - make_interval(secs => :stale_s) AND n.health <> 'missing'
                        AND NOT EXISTS (SELECT FROM gpus WHERE node_id = n.id AND health <> 'healthy')) THEN true
                END AS healthy
            FROM nodes n JOIN devices r ON r.id = n.rack_id LEFT JOIN flapping f ON f.node_id = n.id
            WHERE {where} ORDER BY n.id LIMIT :fetch) n ORDER BY n.id""",
        fetch=paging.fetch,
        unhealthy=UNHEALTHY_CONTROLLER,
        stale_s=stale_after_s,
        **filters,
    )
    return paging.page(rows, lambda row: NodeHealth(**row), "id")


async def history(db: Queries, paging: Paging, node: str | None = None) -> Page[NodeFailure]:
    """Newest first. It finds a node that has left the site too."""
    filters = {"node": node, "cursor": paging.position}
    where = matching({"node": "lower(node) = lower(:node)", "cursor": "id < :cursor"}, **filters)
    sql = f"SELECT {_FAILURE} FROM node_failures WHERE {where} ORDER BY id DESC LIMIT :fetch"
    return paging.page(await db.rows(sql, fetch=paging.fetch, **filters), lambda row: NodeFailure(**row), "id")


async def counts(db: Queries) -> tuple[int, int]:
    """How many nodes are unhealthy, and how many flap."""
    (row,) = await db.rows(
        """SELECT (SELECT count(DISTINCT node_id) FROM node_failures WHERE ended_at IS NULL) AS unhealthy,
            (SELECT count(*) FROM flapping) AS flapping"""
    )
    return row["unhealthy"], row["flapping"]
