"""The records that a reading of the ports' tables is judged against."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import TenantRef
from fabricmgr.domain.porttables import SubnetPorts
from fabricmgr.store.database import Queries
from fabricmgr.store.operations.allocations import PORT_OWNERS

_OWNED_PORTS = f"""ports p LEFT JOIN ({PORT_OWNERS}) o ON o.device_id = :subnet AND o.member = p.guid
    LEFT JOIN tenants t ON t.id = o.tenant_id"""


async def subnet_ports(db: Queries, subnet_id: int, within_s: float) -> SubnetPorts:
    """Each port's tenant, and the ports whose PKeys we have changed in the last `within_s`."""
    known: set[Member] = set()
    up: set[Member] = set()
    owners: dict[Member, TenantRef] = {}
    for row in await db.rows(  # A row for each tenant is much cheaper to fetch than one for each port.
        f"""SELECT t.id, t.name, p.up, string_agg(p.guid, ' ') AS guids FROM {_OWNED_PORTS}
        WHERE p.subnet_id = :subnet GROUP BY t.id, p.up""",
        subnet=subnet_id,
    ):
        guids = row["guids"].split()
        known.update(guids)
        up.update(guids if row["up"] else ())
        if row["id"]:
            owners |= dict.fromkeys(guids, TenantRef(row["name"], row["id"]))
    return SubnetPorts(known, owners, up, await _moving(db, subnet_id, within_s))


async def _moving(db: Queries, subnet_id: int, within_s: float) -> dict[int, set[Member]]:
    """A PKey's record forgets a port that has left, so the tenant's recent operations name those."""
    moving: dict[int, set[Member]] = defaultdict(set)
    for row in await db.rows(
        """SELECT f.number, f.footprint || ARRAY(
            SELECT p.guid FROM nodes n JOIN gpus g ON g.node_id = n.id JOIN ports p ON p.gpu_id = g.id
            WHERE lower(n.name) = ANY(recent.nodes)
            UNION ALL SELECT guid FROM nodes n JOIN ports ON service_node_id = n.id
            WHERE lower(n.name) = ANY(recent.nodes)
            UNION ALL SELECT guid FROM hosts h JOIN ports ON host_id = h.id WHERE lower(h.name) = ANY(recent.nodes)
        ) AS guids
        FROM partitions f, LATERAL (SELECT ARRAY(
            SELECT unnest(o.nodes) FROM (
                SELECT nodes, ended_at FROM operations WHERE tenant_id = f.tenant_id
                ORDER BY position DESC LIMIT 1000) o
            WHERE o.ended_at IS NULL OR o.ended_at > now() - make_interval(secs => :within_s)) AS nodes OFFSET 0) recent
        WHERE f.device_id = :subnet
            AND (f.claim_id IS NOT NULL OR f.changed_at > now() - make_interval(secs => :within_s))""",
        subnet=subnet_id,
        within_s=within_s,
    ):
        moving[row["number"]].update(row["guids"])
    return moving


class NamedPort(NamedTuple):
    guid: Member
    gpu: str  # or the name of a host, or of a node for a service port
    tenant: str | None


async def named_ports(db: Queries, subnet_id: int, tenant_id: int | None) -> Sequence[NamedPort]:
    """A tenant's ports on a subnet, or all that the site has there."""
    return await db.all(
        NamedPort,
        f"""SELECT p.guid, concat(n.name, h.name, ':' || g.index) AS gpu, t.name AS tenant FROM {_OWNED_PORTS}
        LEFT JOIN gpus g ON g.id = p.gpu_id LEFT JOIN nodes n ON n.id = coalesce(g.node_id, p.service_node_id)
        LEFT JOIN hosts h ON h.id = p.host_id
        WHERE p.subnet_id = :subnet AND (CAST(:tenant AS int) IS NULL OR t.id = :tenant)
        ORDER BY g.id, n.id, h.id, p.for_services, p.position""",
        subnet=subnet_id,
        tenant=tenant_id,
    )
