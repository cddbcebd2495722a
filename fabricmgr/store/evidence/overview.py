"""The fleet at a glance."""

from collections.abc import Collection, Sequence

from fabricmgr.domain.overview import DeviceSummary, Holder, TenantNode
from fabricmgr.store.database import Queries, matching
from fabricmgr.store.operations.availability import GPU_STATE, GPUS, HEALTH, why_cordoned
from fabricmgr.store.site.devices import PAUSED

# rack9 comes before rack10.
_NATURALLY = "substring(lower(d.name) FROM '^[^0-9]*'), CAST(substring(d.name FROM '[0-9]+') AS numeric), d.name"


async def devices(db: Queries) -> list[DeviceSummary]:
    return await db.all(
        DeviceSummary,
        f"""WITH trays AS (
            SELECT g.node_id, string_agg(
                CASE WHEN a.committed THEN CAST(a.tenant_id AS text) ELSE {GPU_STATE} END
                || CASE WHEN {HEALTH} = 'healthy' THEN '' ELSE '!' END, ' ' ORDER BY g.index) AS gpus
            FROM {GPUS} GROUP BY g.node_id),
        racks AS (
            SELECT rack_id, array_agg(coalesce(gpus, '') ORDER BY chassis, tray DESC, name) AS trays
            FROM nodes n LEFT JOIN trays ON node_id = n.id GROUP BY rack_id),
        down AS (SELECT subnet_id, count(*) AS ports FROM ports WHERE NOT up GROUP BY subnet_id)
        SELECT d.name, d.kind, d.mode, d.state, d.error, {PAUSED} AS paused, {why_cordoned("d")} AS cordon, d.warnings,
            coalesce(down.ports, 0) AS ports_down, coalesce(racks.trays, '{{}}') AS trays
        FROM devices d LEFT JOIN racks ON rack_id = d.id LEFT JOIN down ON subnet_id = d.id
        ORDER BY {_NATURALLY}""",
    )


async def holders(db: Queries) -> list[Holder]:
    """Every tenant, largest first."""
    return await db.all(
        Holder,
        """SELECT t.id, t.name, t.description, t.gpu_limit, coalesce(h.gpus, 0) AS gpus, coalesce(h.racks, 0) AS racks,
            (SELECT min(p.number) FROM partitions p JOIN devices d ON d.id = p.device_id
                WHERE p.tenant_id = t.id AND d.kind = 'subnet' AND p.service = ''
                    AND p.retired_at IS NULL AND p.members <> '{}') AS pkey
        FROM tenants t LEFT JOIN (
            SELECT tenant_id, count(*) AS gpus, count(DISTINCT rack_id) AS racks
            FROM allocations JOIN gpus g ON g.id = gpu_id WHERE committed GROUP BY tenant_id) h ON tenant_id = t.id
        WHERE t.deleted_at IS NULL ORDER BY gpus DESC, lower(t.name)""",
    )


async def tenant_ids(db: Queries) -> dict[str, int]:
    rows = await db.rows("SELECT name, id FROM tenants WHERE deleted_at IS NULL ORDER BY lower(name)")
    return {row["name"]: row["id"] for row in rows}


async def rack_names(db: Queries, containing: str, tenant: str | None, with_room: bool) -> Sequence[str]:
    values = {"tenant": tenant, "with_room": with_room or None}
    where = matching(
        {
            "tenant": """d.id IN (SELECT rack_id FROM allocations JOIN gpus g ON g.id = gpu_id
                JOIN tenants t ON t.id = tenant_id WHERE committed AND lower(t.name) = lower(:tenant))""",
            "with_room": f"d.id IN (SELECT g.rack_id FROM {GPUS} WHERE {GPU_STATE} = 'free')",
        },
        **values,
    )
    return await db.values(
        f"""SELECT name FROM devices d WHERE kind = 'rack' AND strpos(lower(name), lower(:part)) > 0 AND {where}
        ORDER BY {_NATURALLY}""",
        part=containing,
        tenant=tenant,
    )


async def share(db: Queries, tenant_id: int) -> list[TenantNode]:
    return await db.all(
        TenantNode,
        f"""SELECT r.name AS rack, n.name AS node, array_agg(g.index ORDER BY g.index) AS indices,
            coalesce(array_agg(g.index ORDER BY g.index) FILTER (WHERE {HEALTH} <> 'healthy'), '{{}}') AS unhealthy,
            (SELECT count(*) FROM gpus WHERE node_id = n.id) AS size, nullif(a.group_name, '') AS "group"
        FROM allocations a JOIN gpus g ON g.id = a.gpu_id JOIN nodes n ON n.id = g.node_id
            JOIN devices r ON r.id = n.rack_id
        WHERE a.tenant_id = :tenant AND a.committed GROUP BY r.id, n.id, a.group_name
        ORDER BY r.name, a.group_name, n.chassis, n.tray, n.name""",
        tenant=tenant_id,
    )


async def node_sizes(db: Queries, nodes: Collection[str]) -> dict[str, int]:
    rows = await db.rows(
        """SELECT n.name, count(*) FROM nodes n JOIN gpus g ON g.node_id = n.id
        WHERE lower(n.name) = ANY(:nodes) GROUP BY n.name""",
        nodes=[node.lower() for node in nodes],
    )
    return {row["name"]: row["count"] for row in rows}


async def member_names(db: Queries, members: Collection[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """`node:index` for each (device, GPU location or port GUID) that the site has."""
    rows = await db.rows(
        """SELECT m.device, m.member, n.name || ':' || g.index AS gpu
        FROM unnest(CAST(:devices AS text[]), CAST(:members AS text[])) m(device, member)
            JOIN devices d ON lower(d.name) = lower(m.device)
            JOIN gpus g ON g.id = coalesce((SELECT gpu_id FROM ports WHERE guid = m.member),
                (SELECT min(id) FROM gpus WHERE rack_id = d.id AND location = m.member))
            JOIN nodes n ON n.id = g.node_id""",
        devices=[device for device, _ in members],
        members=[member for _, member in members],
    )
    return {(row["device"], row["member"]): row["gpu"] for row in rows}
