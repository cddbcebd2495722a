"""Where nodes sit: in which NVLink partition, and under which switches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fabricmgr.store.database import Queries, as_json
from fabricmgr.store.operations.availability import NAMELESS

_HOST = f"n.name, d.name AS rack, d.domain_uuid, n.switches, {NAMELESS} AS nameless"


class HostRecord(NamedTuple):
    name: str
    rack: str
    domain_uuid: str | None
    switches: Sequence[str]
    nameless: bool
    partition: int | None


async def tenant_hosts(db: Queries, tenant_id: int) -> list[HostRecord]:
    return await db.all(
        HostRecord,
        f"""SELECT {_HOST}, p.number AS partition
        FROM nodes n JOIN devices d ON d.id = n.rack_id
        LEFT JOIN partitions p ON p.device_id = d.id AND p.tenant_id = :tenant AND p.retired_at IS NULL
            AND p.group_name = (SELECT mode() WITHIN GROUP (ORDER BY group_name)
                FROM gpus JOIN allocations ON gpu_id = id WHERE node_id = n.id AND tenant_id = :tenant AND committed)
        WHERE n.id = ANY(ARRAY(
            SELECT (SELECT node_id FROM gpus WHERE id = gpu_id) FROM allocations
            WHERE tenant_id = :tenant AND committed))""",
        tenant=tenant_id,
    )


async def site_hosts(db: Queries) -> list[HostRecord]:
    """List every node with its partition.

    A split tray goes with most of its GPUs. Foreign members are not stored, so only a rack's sole one is known.
    """
    return await db.all(
        HostRecord,
        f"""
        SELECT {_HOST}, (
            SELECT mode() WITHIN GROUP (ORDER BY coalesce(
                (SELECT number FROM partitions WHERE device_id = d.id AND retired_at IS NULL
                    AND (tenant_id, group_name) =
                        (SELECT tenant_id, group_name FROM allocations WHERE gpu_id = g.id AND committed)),
                CASE WHEN g.external AND jsonb_array_length(d.foreign_partitions) = 1
                    THEN CAST(d.foreign_partitions -> 0 ->> 'id' AS int) END))
            FROM gpus g WHERE g.node_id = n.id
        ) AS partition
        FROM nodes n JOIN devices d ON d.id = n.rack_id
    """,
    )


async def failed_hosts(db: Queries, tenant_id: int | None) -> dict[str, str]:
    """The trays of a tenant, or of the site, that should get no new job.

    One that has been replaced is listed for a day, so that a scheduler hears of it however soon it left.
    """
    of_site = "SELECT node_id, 'failed' AS state FROM node_failures WHERE ended_at IS NULL"
    of_tenant = """SELECT f.node_id, 'failed' AS state
        FROM node_failures f JOIN gpus g ON g.node_id = f.node_id AND coalesce(g.index = ANY(f.indices), true)
        JOIN allocations a ON a.gpu_id = g.id AND a.committed AND a.tenant_id = :tenant WHERE f.ended_at IS NULL
        UNION ALL SELECT node_id, 'retiring' FROM repairs WHERE tenant_id = :tenant AND state = 'retiring'
        UNION ALL SELECT node_id, 'replaced' FROM repairs p
        WHERE tenant_id = :tenant AND state = 'done' AND ended_at > now() - interval '1 day' AND NOT EXISTS (
            SELECT FROM gpus JOIN allocations ON gpu_id = id AND committed WHERE node_id = p.node_id)"""
    rows = await db.rows(
        f"""SELECT n.name, max(f.state) AS state FROM ({of_site if tenant_id is None else of_tenant}) f
        JOIN nodes n ON n.id = f.node_id JOIN devices d ON d.id = n.rack_id WHERE NOT ({NAMELESS}) GROUP BY n.name""",
        **{} if tenant_id is None else {"tenant": tenant_id},
    )
    return {row["name"]: row["state"] for row in rows}


async def places(db: Queries) -> list[tuple[str | None, Sequence[str]]]:
    """Each path through the switches, with the NVLink rack that is on it."""
    rows = await db.rows("""
        SELECT (SELECT name FROM devices WHERE id = rack_id AND address IS NOT NULL) AS rack, switches
        FROM (SELECT DISTINCT rack_id, switches FROM nodes) places
    """)
    return [(row["rack"], row["switches"]) for row in rows]


async def node_ports(db: Queries) -> str:
    """JSON, to be read off the event loop: each node's id, name, and ports as [GUID, GPU, subnet, last switch]."""
    sql = """
        SELECT CAST(coalesce(json_agg(json_build_array(id, name, ports) ORDER BY id), '[]') AS text) FROM (
            SELECT n.id, n.name, (
                SELECT json_agg(json_build_array(guid, index, subnet_id, switch) ORDER BY index, position)
                FROM gpus g CROSS JOIN LATERAL (SELECT * FROM ports WHERE gpu_id = g.id OFFSET 0) p WHERE node_id = n.id
            ) AS ports FROM nodes n OFFSET 0
        ) nodes WHERE ports IS NOT NULL
    """
    return str(await db.value(sql))


async def set_paths(db: Queries, paths: Mapping[int, Sequence[str]]) -> int:
    """Store each node's switches. Returns how many have moved, not counting those seen for the first time."""
    moved = await db.value(
        """WITH changed AS (
            UPDATE nodes n SET switches = p.switches
            FROM (
                SELECT id, switches, (SELECT switches FROM nodes WHERE id = p.id) AS was
                FROM jsonb_to_recordset(:paths) p(id int, switches text[]) OFFSET 0
            ) p WHERE n.id = p.id AND p.was <> p.switches RETURNING p.was)
        SELECT count(*) FROM changed WHERE was <> '{}'""",
        paths=as_json([{"id": node_id, "switches": path} for node_id, path in paths.items()]),
    )
    return int(moved)
