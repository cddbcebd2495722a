"""Racks, subnets and GPUs, as people and programs list them."""

from dataclasses import asdict

from fabricmgr.models.base import Page
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Gpu, Rack, RackDetail, Subnet
from fabricmgr.store.database import Queries, matching
from fabricmgr.store.operations.availability import CORDON, GPU_STATE, GPUS, HEALTH, OBSTACLE, why_cordoned
from fabricmgr.store.paging import Paging
from fabricmgr.store.site.devices import PAUSED

_DEVICE = f"""d.name, d.address, d.mode, d.state, d.error, d.observed_at, d.next_attempt_at, d.version,
    array_remove(d.warnings || ('It is polled, so changes are noticed later: ' || d.polled || '.'), NULL) AS warnings,
    d.polled IS NOT NULL AS polled,
    {PAUSED} AS paused"""
_RACK = f"""{_DEVICE}, d.domain_uuid, d.health, {why_cordoned("d")} AS cordon, counts.*,
    d.state = 'unavailable' AND d.identity_changed AS identity_changed"""
_COUNTS = f"""LATERAL (SELECT count(*) AS gpus_total, count(*) FILTER (WHERE {GPU_STATE} = 'free') AS gpus_free
    FROM {GPUS} WHERE g.rack_id = d.id) counts"""
_PAGE = """(SELECT * FROM devices WHERE kind = :kind AND lower(name) > lower(:cursor)
    ORDER BY lower(name) LIMIT :fetch) d"""


async def racks(db: Queries, paging: Paging) -> Page[Rack]:
    sql = f"SELECT {_RACK} FROM {_PAGE}, {_COUNTS} ORDER BY lower(d.name)"
    rows = await db.rows(sql, kind="rack", cursor=paging.cursor or "", fetch=paging.fetch)
    return paging.page(rows, lambda row: Rack(**row), "name")


async def rack(db: Queries, name: str) -> RackDetail | None:
    row = await db.row(
        f"""SELECT {_RACK},
            (SELECT coalesce(json_agg(n ORDER BY chassis, tray, name), '[]')
                FROM (SELECT name, chassis, tray, health, {why_cordoned("n")} AS cordon
                    FROM nodes n WHERE rack_id = d.id) n) AS nodes,
            (SELECT coalesce(jsonb_agg(p ORDER BY p.id), '[]') FROM (
                SELECT p.number AS id, p.name, t.name AS tenant, cardinality(p.members) AS size, p.health,
                    p.multicast_limit
                FROM partitions p JOIN tenants t ON t.id = p.tenant_id
                WHERE p.device_id = d.id AND p.retired_at IS NULL AND p.members <> '{{}}') p
            ) || d.foreign_partitions AS partitions
        FROM devices d, {_COUNTS} WHERE d.kind = 'rack' AND lower(d.name) = lower(:name)""",
        name=name,
    )
    return RackDetail(**row) if row else None


async def subnets(db: Queries, paging: Paging) -> Page[Subnet]:
    rows = await db.rows(
        f"""SELECT {_DEVICE}, d.foreign_partitions AS foreign_pkeys, counts.* FROM {_PAGE},
            LATERAL (SELECT count(*) AS ports_total, count(*) FILTER (WHERE up IS NOT TRUE) AS ports_down
                FROM ports WHERE subnet_id = d.id) counts
        ORDER BY lower(d.name)""",
        kind="subnet",
        cursor=paging.cursor or "",
        fetch=paging.fetch,
    )
    return paging.page(rows, lambda row: Subnet(**row), "name")


async def gpus(db: Queries, paging: Paging, filters: GpuFilters, tenant_id: int | None) -> Page[Gpu]:
    """List GPUs, in the order in which their nodes entered the site."""
    values = asdict(filters) | {"tenant_id": tenant_id, "cursor": paging.position}
    where = matching(
        {
            "rack": "lower(r.name) = lower(:rack)",
            "node": "lower(n.name) = lower(:node)",
            "tenant_id": "a.committed AND a.tenant_id = :tenant_id",
            "tenant": """a.committed AND a.tenant_id =
                (SELECT id FROM tenants WHERE lower(name) = lower(:tenant) AND deleted_at IS NULL)""",
            "state": f"{GPU_STATE} = :state",
            "cursor": "(g.node_id, g.index) > (CAST(:cursor AS bigint) / 100, CAST(:cursor AS bigint) % 100)",
        },
        **values,
    )
    rows = await db.rows(
        f"""SELECT g.*, g.health = 'healthy' AS healthy,
            ARRAY(SELECT guid FROM ports WHERE gpu_id = g.id ORDER BY position) AS hcas,
            ARRAY(SELECT guid FROM ports WHERE gpu_id = g.id AND NOT up ORDER BY position) AS ports_down,
            (SELECT name FROM tenants WHERE id = g.tenant_id AND g.state = 'allocated') AS tenant,
            (SELECT name FROM tenants WHERE id = g.tenant_id AND g.state = 'held') AS held_for
        FROM (SELECT g.id, CAST(g.node_id AS bigint) * 100 + g.index AS position, n.name AS node, g.index,
                r.name AS rack, g.uid, g.location, {HEALTH} AS health, a.tenant_id, {GPU_STATE} AS state,
                nullif(a.group_name, '') AS "group",
                CASE WHEN a.gpu_id IS NULL THEN {OBSTACLE} END AS obstacle,
                coalesce(a.awaiting_wipe, false) AS awaiting_wipe, {CORDON} AS cordon
            FROM {GPUS} WHERE {where} ORDER BY g.node_id, g.index LIMIT :fetch) g
        ORDER BY position""",
        fetch=paging.fetch,
        **values,
    )
    return paging.page(rows, lambda row: Gpu(**row), "position")
