"""The inventory of trays, from what the reconcilers have stored."""

from fabricmgr.models.base import Page
from fabricmgr.models.hardware import TrayInventory
from fabricmgr.store.database import Queries, Row, matching
from fabricmgr.store.operations.tenants import LATEST_NAMED
from fabricmgr.store.paging import Paging
from fabricmgr.store.site import health

_HELD_BY = """n.id IN (SELECT node_id FROM allocations JOIN gpus ON id = gpu_id WHERE committed AND tenant_id = {})"""
_PORTS = """(SELECT coalesce(json_agg(json_build_object('guid', guid, 'up', p.up,
        'subnet', (SELECT name FROM devices WHERE id = p.subnet_id),
        'switch', c.switch, 'switch_guid', coalesce(c.switch_guid, p.switch), 'switch_port', c.switch_port
    ) ORDER BY p.position), '[]') FROM ports p LEFT JOIN port_cables c USING (guid) WHERE {})"""


async def page(
    db: Queries,
    paging: Paging,
    stale_after_s: float,
    *,
    seen_by: int | None,
    node: str | None,
    rack: str | None,
    tenant: str | None,
) -> Page[TrayInventory]:
    filters = {"seen_by": seen_by, "node": node, "rack": rack, "tenant": tenant, "cursor": paging.position}
    where = matching(
        {
            "seen_by": _HELD_BY.format(":seen_by"),
            "node": "lower(n.name) = lower(:node)",
            "rack": "lower(r.name) = lower(:rack)",
            "tenant": _HELD_BY.format(LATEST_NAMED),
            "cursor": "n.id > CAST(:cursor AS bigint)",
        },
        **filters,
    )
    rows = await db.rows(
        f"""SELECT n.*, {_PORTS.format("p.service_node_id = n.id")} AS service_ports,
            (SELECT count(*) FROM node_failures WHERE lower(node) = lower(n.node)) AS failure_count,
            (SELECT coalesce(json_agg(g ORDER BY index), '[]') FROM (
                SELECT g.index, g.uid, g.location, g.health, t.name AS tenant, t.id AS tenant_id,
                    {_PORTS.format("p.gpu_id = g.id")} AS ports
                FROM gpus g LEFT JOIN allocations a ON a.gpu_id = g.id AND a.committed
                    LEFT JOIN tenants t ON t.id = a.tenant_id
                WHERE g.node_id = n.id) g) AS gpus
        FROM (SELECT n.id, n.name AS node, n.chassis, n.tray, n.added_at, r.name AS rack, r.domain_uuid,
                r.chassis_serials, r.version AS controller_version, r.observed_at
            FROM nodes n JOIN devices r ON r.id = n.rack_id WHERE {where} ORDER BY n.id LIMIT :fetch) n
        ORDER BY n.id""",
        fetch=paging.fetch,
        **filters,
    )
    found = await health.page(db, Paging(paging.fetch), stale_after_s, ids=[row["id"] for row in rows])
    healths = {each.node: each for each in found.items}

    def tray(row: Row) -> TrayInventory:
        place = next((gpu["location"].split(".") for gpu in row["gpus"] if gpu["location"]), None)
        chassis, slot = (int(place[0]), int(place[1])) if place else (row["chassis"], None)
        known = healths.get(row["node"])  # It may have left the site between the two queries.
        return TrayInventory(
            **{**row, "chassis": chassis},
            chassis_serial=row["chassis_serials"].get(str(chassis)),
            slot=slot,
            healthy=known.healthy if known else None,
            failures=[*known.sources, *known.history] if known else [],
            in_use=any(gpu["tenant"] for gpu in row["gpus"]),
            gpu_count=len(row["gpus"]),
        )

    return paging.page(rows, tray, "id")
