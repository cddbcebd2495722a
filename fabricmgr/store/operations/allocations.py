"""Who has each GPU, and which GPUs are held from everyone else."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from typing import NamedTuple

from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import DeviceRecord, Gpu, Port, TenantRef
from fabricmgr.domain.kinds import NVLINK, PKEY, PartitionKind
from fabricmgr.store.database import Queries, Row, Tx, as_json, matching
from fabricmgr.store.operations.availability import CORDON, GPUS, HEALTH, NAMELESS, OBSTACLE
from fabricmgr.store.recovery.doubt import CONTESTED


class MemberTable(NamedTuple):
    """Where the members of a kind of partition are stored: a table, two of its columns, and who has each member."""

    table: str
    device: str
    member: str
    owners: str  # a query of `device_id`, `member` and `tenant_id`


_GPU_OWNERS = """SELECT g.rack_id AS device_id, g.location AS member, a.tenant_id
    FROM gpus g JOIN allocations a ON a.gpu_id = g.id AND a.committed"""
# A port is a GPU's, a host's or a node's. A node's has an owner only while one tenant is on the node.
PORT_OWNERS = """SELECT p.subnet_id AS device_id, p.guid AS member, a.tenant_id
    FROM ports p JOIN allocations a ON a.gpu_id = p.gpu_id AND a.committed
    UNION ALL SELECT p.subnet_id, p.guid, h.tenant_id FROM ports p JOIN hosts h ON h.id = p.host_id AND h.committed
    UNION ALL SELECT p.subnet_id, p.guid, min(a.tenant_id)
    FROM ports p JOIN gpus g ON g.node_id = p.service_node_id JOIN allocations a ON a.gpu_id = g.id AND a.committed
    WHERE p.service_node_id IS NOT NULL GROUP BY p.subnet_id, p.guid HAVING min(a.tenant_id) = max(a.tenant_id)"""
PORTS = """SELECT coalesce(json_agg(json_build_array(guid, subnet_id, up, external, cardinality(listed_by))
    ORDER BY position), '[]') FROM ports"""

MEMBERS: Mapping[PartitionKind, MemberTable] = {
    NVLINK: MemberTable("gpus", "rack_id", "location", _GPU_OWNERS),
    PKEY: MemberTable("ports", "subnet_id", "guid", PORT_OWNERS),
}


async def gpus_near(db: Queries, tenant_id: int, nodes: Collection[str] = ()) -> list[Gpu]:
    """Every GPU of the named nodes, and of the nodes that the tenant is on."""
    rows = await db.rows(
        f"""SELECT g.id, n.name AS node, g.index, g.rack_id, g.location, n.tray IS NULL AS hgx, g.external,
            {HEALTH} AS health, coalesce(a.retiring, false) AS retiring,
            {CORDON} AS cordon, {OBSTACLE} AS obstacle, {NAMELESS} AS nameless,
            a.tenant_id AS holder_id, (SELECT name FROM tenants WHERE id = a.tenant_id) AS holder,
            coalesce(a.committed, false) AS committed, coalesce(a.awaiting_wipe, false) AS awaiting_wipe,
            coalesce(a.group_name, '') AS "group", ({PORTS} WHERE gpu_id = g.id) AS ports,
            ({PORTS} WHERE service_node_id = n.id) AS service_ports, {CONTESTED} AS contested
        FROM {GPUS}
        WHERE n.id = ANY(ARRAY(
            SELECT id FROM nodes WHERE lower(name) = ANY(:nodes)
            UNION SELECT (SELECT node_id FROM gpus WHERE id = gpu_id) FROM allocations WHERE tenant_id = :tenant))
        ORDER BY g.id""",
        tenant=tenant_id,
        nodes=[node.lower() for node in nodes],
    )
    sizes = Counter(row["node"] for row in rows)
    return [Gpu(**with_ports(row), node_gpus=sizes[row["node"]]) for row in rows]


def with_ports(row: Row) -> Row:
    return {**row, **{key: [Port(*port) for port in row[key]] for key in ("ports", "service_ports")}}


async def racks_of(db: Queries, nodes: Collection[str]) -> Mapping[str, int]:
    """The rack of each of these nodes, by the node's name in lower case."""
    sql = "SELECT lower(name) AS node, rack_id FROM nodes WHERE lower(name) = ANY(:nodes)"
    return {row["node"]: row["rack_id"] for row in await db.rows(sql, nodes=[node.lower() for node in nodes])}


async def hold(tx: Tx, tenant_id: int, held_by: Mapping[int, Collection[int]]) -> Set[int]:
    """Keep GPUs for a tenant until the given partitions settle. Returns those that another tenant got first."""
    taken = await tx.values(
        """INSERT INTO allocations AS a (gpu_id, tenant_id, held_by)
        SELECT gpu_id, :tenant, held_by FROM jsonb_to_recordset(:holds) h(gpu_id int, held_by bigint[]) ORDER BY gpu_id
        ON CONFLICT (gpu_id) DO UPDATE SET held_by = ARRAY(SELECT DISTINCT unnest(a.held_by || excluded.held_by))
        WHERE a.tenant_id = excluded.tenant_id
        RETURNING gpu_id""",
        tenant=tenant_id,
        holds=as_json([{"gpu_id": gpu_id, "held_by": partitions} for gpu_id, partitions in held_by.items()]),
    )
    return held_by.keys() - taken


async def commit(tx: Tx, tenant_id: int, having: Collection[Gpu], leaving: Collection[Gpu]) -> None:
    """`having` are those that join, or change their group. The tenant gets a new revision, and so a new ETag."""
    await tx.run(
        """WITH revised AS (UPDATE tenants SET revision = revision + 1, updated_at = now() WHERE id = :tenant)
        UPDATE allocations a SET committed = c.has, group_name = c.group_name, retiring = a.retiring AND a.committed,
            awaiting_wipe = NOT c.has AND (SELECT require_wipe FROM site)
        FROM (SELECT *, true FROM unnest(CAST(:having AS int[]), CAST(:groups AS text[]))
            UNION ALL SELECT unnest(CAST(:leaving AS int[])), '', false) c(gpu_id, group_name, has)
        WHERE a.gpu_id = c.gpu_id""",
        tenant=tenant_id,
        having=[gpu.id for gpu in having],
        groups=[gpu.group for gpu in having],
        leaving=[gpu.id for gpu in leaving],
    )


async def let_go(tx: Tx, tenant_id: int, settled: Collection[int] = ()) -> None:
    """End the holds of partitions that have settled, and free each GPU and host that nothing else holds."""
    await tx.run(
        """WITH kept AS (
            UPDATE allocations
            SET held_by = ARRAY(SELECT unnest(held_by) EXCEPT SELECT unnest(CAST(:settled AS bigint[])))
            WHERE tenant_id = :tenant AND held_by && :settled
                AND (committed OR awaiting_wipe OR NOT held_by <@ :settled)),
        hosts_let_go AS (
            UPDATE hosts SET held_by = ARRAY(SELECT unnest(held_by) EXCEPT SELECT unnest(CAST(:settled AS bigint[]))),
                tenant_id = CASE WHEN committed OR awaiting_wipe OR NOT held_by <@ :settled THEN tenant_id END
            WHERE tenant_id = :tenant)
        DELETE FROM allocations
        WHERE tenant_id = :tenant AND NOT (committed OR awaiting_wipe) AND held_by <@ :settled""",
        tenant=tenant_id,
        settled=list(settled),
    )


async def owners(db: Queries, device: DeviceRecord, members: Collection[Member]) -> Mapping[Member, TenantRef]:
    """The tenant that has each of these GPUs or ports, if any."""
    if not members:
        return {}
    rows = await db.rows(
        f"""SELECT member, t.name, t.id FROM ({MEMBERS[device.partitions].owners}) m
        JOIN tenants t ON t.id = m.tenant_id WHERE device_id = :device AND member = ANY(:members)""",
        device=device.id,
        members=list(members),
    )
    return {row["member"]: TenantRef(row["name"], row["id"]) for row in rows}


async def tenants_on(db: Queries, device: DeviceRecord) -> Sequence[TenantRef]:
    """The tenants with a GPU in this rack, or a port on this subnet."""
    return await db.all(
        TenantRef,
        f"""SELECT name, id FROM tenants WHERE id IN (
            SELECT tenant_id FROM ({MEMBERS[device.partitions].owners}) m WHERE device_id = :device) ORDER BY name""",
        device=device.id,
    )


async def ours_among(db: Queries, subnet_id: int, guids: Collection[Member]) -> frozenset[Member]:
    """Those of these ports that are on the site's own nodes, leaving out a node that someone else may be using."""
    if not guids:
        return frozenset()
    found = await db.values(
        """SELECT p.guid FROM ports p
        LEFT JOIN nodes n ON n.id = coalesce(p.service_node_id, (SELECT node_id FROM gpus WHERE id = p.gpu_id))
        LEFT JOIN devices r ON r.id = n.rack_id
        WHERE p.subnet_id = :subnet AND p.guid = ANY(:guids)
            AND coalesce(r.mode = 'manage' AND r.state = 'ready', true)
            AND NOT EXISTS (SELECT FROM ports WHERE external AND (host_id = p.host_id OR service_node_id = n.id))
            AND NOT EXISTS (SELECT FROM gpus g WHERE g.node_id = n.id
                AND (g.external OR EXISTS (SELECT FROM ports WHERE gpu_id = g.id AND external)))""",
        subnet=subnet_id,
        guids=list(guids),
    )
    return frozenset(found)


class SharedNodes(NamedTuple):
    rack: str
    tenants: Sequence[TenantRef]
    nodes: int


async def shared_nodes(db: Queries, tenant_id: int | None = None) -> list[SharedNodes]:
    """For each rack, the tenants that share a host with another, and on how many nodes."""
    own = "g.node_id IN (SELECT node_id FROM gpus JOIN allocations ON gpu_id = id WHERE tenant_id = :tenant)"
    rows = await db.rows(
        f"""WITH shared AS (
            SELECT g.rack_id, g.node_id, array_agg(a.tenant_id) AS tenant_ids
            FROM allocations a JOIN gpus g ON g.id = a.gpu_id
            WHERE a.committed AND {matching({"tenant": own}, tenant=tenant_id)}
            GROUP BY g.rack_id, g.node_id HAVING min(a.tenant_id) <> max(a.tenant_id))
        SELECT d.name AS rack, jsonb_object_agg(t.name, t.id) AS tenants, count(DISTINCT s.node_id) AS nodes
        FROM shared s JOIN devices d ON d.id = s.rack_id JOIN tenants t ON t.id = ANY(s.tenant_ids)
        WHERE coalesce(:tenant = ANY(s.tenant_ids), true) GROUP BY d.name ORDER BY d.name""",
        tenant=tenant_id,
    )
    return [SharedNodes(r["rack"], [TenantRef(*each) for each in r["tenants"].items()], r["nodes"]) for r in rows]
