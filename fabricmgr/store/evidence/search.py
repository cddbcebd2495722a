"""Find tenants, devices, nodes, hosts, GPUs and ports."""

from collections.abc import Sequence

from fabricmgr.domain.overview import Hit
from fabricmgr.domain.search import Terms
from fabricmgr.store.database import Queries

_PLACED = "JOIN nodes n ON n.id = g.node_id JOIN devices r ON r.id = g.rack_id"
_HOST = "(lower(n.name) = ANY(:hosts) OR split_part(lower(n.name), '.', 1) = (CAST(:hosts AS text[]))[1])"


async def present(db: Queries, terms: Terms, most: int) -> list[Hit]:
    """Up to `most` of each `kind`, shortest first."""
    named = "(strpos(lower({0}), :text) > 0 OR {1}) ORDER BY length({0}), {0} LIMIT :most".format
    gpu_named = f"{_HOST} AND g.index = :index"
    node = f"{_HOST} AND NOT EXISTS (SELECT FROM gpus g WHERE g.node_id = n.id AND g.index = :index)"
    device = """substring(address FROM '://([^:/]+)') = ANY(:hosts)
        AND coalesce(CAST(substring(address FROM '://[^:/]+:([0-9]+)') AS int) = :index, true)"""
    return await db.all(
        Hit,
        f"""(SELECT 'tenant' AS kind, name, NULL AS rack, NULL AS node, CAST(NULL AS int) AS index
            FROM tenants WHERE deleted_at IS NULL AND {named("name", "false")})
        UNION ALL (SELECT kind, name, name, NULL, NULL FROM devices WHERE {named("name", device)})
        UNION ALL (SELECT 'node', n.name, r.name, n.name, NULL
            FROM nodes n JOIN devices r ON r.id = n.rack_id WHERE {named("n.name", node)})
        UNION ALL (SELECT 'host', name, NULL, name, NULL FROM hosts n WHERE {named("name", _HOST)})
        UNION ALL (SELECT 'port', p.guid, r.name, coalesce(n.name, h.name), NULL FROM ports p
            LEFT JOIN hosts h ON h.id = p.host_id LEFT JOIN nodes n ON n.id = p.service_node_id
            LEFT JOIN devices r ON r.id = n.rack_id
            WHERE (p.host_id IS NOT NULL OR p.service_node_id IS NOT NULL)
                AND (strpos(p.guid, :digits) > 0 OR p.guid = ANY(:ids)) ORDER BY p.guid LIMIT :most)
        UNION ALL (SELECT 'GPU', coalesce(g.uid, n.name), r.name, n.name, g.index FROM gpus g {_PLACED}
            WHERE strpos(g.uid, :digits) > 0 OR g.uid = ANY(:ids) OR {gpu_named} ORDER BY g.uid LIMIT :most)
        UNION ALL (SELECT 'port', p.guid, r.name, n.name, g.index FROM ports p JOIN gpus g ON g.id = p.gpu_id {_PLACED}
            WHERE strpos(p.guid, :digits) > 0 OR p.guid = ANY(:ids) ORDER BY p.guid LIMIT :most)""",
        text=terms.text,
        hosts=terms.hosts,
        index=terms.index,
        digits=terms.digits,
        ids=terms.whole_ids,
        most=most,
    )


async def replaced(db: Queries, uids: Sequence[str], most: int) -> list[Hit]:
    """Where GPUs with these UIDs sat until they were replaced, for as long as the event log remembers."""
    return await db.all(
        Hit,
        """SELECT DISTINCT 'replaced GPU' AS kind, old.uid AS name, r.name AS rack, n.name AS node,
            CAST(old.index AS int) AS index
        FROM events e CROSS JOIN jsonb_each_text(e.data -> 'former_uids') old(index, uid)
            JOIN nodes n ON lower(n.name) = lower(e.data ->> 'node') JOIN devices r ON r.id = n.rack_id
        WHERE e.type = 'gpu.replaced' AND old.uid = ANY(:uids) LIMIT :most""",
        uids=uids,
        most=most,
    )
