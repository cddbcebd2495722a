"""The rows that a site document's hosts and service ports stand for, and who relies on them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fabricmgr.models.site import Host, Node
from fabricmgr.store.database import Queries, Tx, as_json


async def drop_ports(tx: Tx, nodes: Sequence[Node], hosts: Sequence[Host]) -> None:
    """Delete the service and host ports that these no longer have. Another node may be about to take them."""
    await tx.run(
        """DELETE FROM ports p USING jsonb_to_recordset(:nodes) s(name text, service_ports text[])
        JOIN nodes n ON lower(n.name) = lower(s.name)
        WHERE p.service_node_id = n.id AND p.guid <> ALL(coalesce(s.service_ports, '{}'))""",
        nodes=as_json([{"name": node.name, "service_ports": node.service_ports} for node in nodes]),
    )
    await tx.run(
        """DELETE FROM ports p USING jsonb_to_recordset(:hosts) s(name text, ports text[], service_ports text[])
        JOIN hosts h ON lower(h.name) = lower(s.name)
        WHERE p.host_id = h.id AND p.guid <> ALL(s.ports || s.service_ports)""",
        hosts=as_json(hosts),
    )


async def delete_hosts(db: Queries, names: Collection[str]) -> None:
    await db.run("DELETE FROM hosts WHERE lower(name) = ANY(:names)", names=list(names))


async def put(tx: Tx, nodes: Sequence[Node], hosts: Sequence[Host]) -> None:
    """Store these hosts, and these nodes' service ports. A port that stays where it is keeps its state."""
    await tx.run(
        """INSERT INTO hosts (name) SELECT unnest(CAST(:names AS text[]))
        ON CONFLICT (lower(name)) DO UPDATE SET name = excluded.name""",
        names=[host.name for host in hosts],
    )
    owners: list[Node | Host] = [*nodes, *hosts]
    lists = [(each.name, each.service_ports, True) for each in owners] + [(h.name, h.ports, False) for h in hosts]
    ports = [
        {"name": name.lower(), "guid": guid, "position": position, "for_services": for_services}
        for name, guids, for_services in lists
        for position, guid in enumerate(guids, 1)
    ]
    await tx.run(
        """INSERT INTO ports (guid, service_node_id, host_id, position, for_services)
        SELECT guid, (SELECT id FROM nodes WHERE lower(name) = s.name),
            (SELECT id FROM hosts WHERE lower(name) = s.name), position, for_services
        FROM jsonb_to_recordset(:ports) s(name text, guid text, position int, for_services bool)
        ON CONFLICT (guid) DO UPDATE SET position = excluded.position, for_services = excluded.for_services""",
        ports=as_json(ports),
    )


class Use(NamedTuple):
    name: str
    tenant: str


async def hosts_in_use(db: Queries, names: Collection[str]) -> list[Use]:
    """Those that a tenant has, or that are held for one."""
    return await db.all(
        Use,
        """SELECT h.name, t.name AS tenant FROM hosts h JOIN tenants t ON t.id = h.tenant_id
        WHERE lower(h.name) = ANY(:names) ORDER BY h.name""",
        names=list(names),
    )


async def nodes_in_services(db: Queries, names: Collection[str]) -> list[Use]:
    """Those whose tenant uses a service, or may be about to."""
    return await db.all(
        Use,
        """SELECT DISTINCT n.name, t.name AS tenant FROM nodes n JOIN gpus g ON g.node_id = n.id
        JOIN allocations a ON a.gpu_id = g.id JOIN tenants t ON t.id = a.tenant_id
        WHERE lower(n.name) = ANY(:names) AND (t.services <> '{}'
            OR EXISTS (SELECT FROM partitions WHERE tenant_id = t.id AND service <> '' AND retired_at IS NULL))
        ORDER BY n.name""",
        names=list(names),
    )


async def services_in_use(db: Queries) -> list[Use]:
    """Each service that a tenant lists, or that a write of ours may still put its ports in."""
    return await db.all(
        Use,
        """SELECT unnest(services) AS name, name AS tenant FROM tenants WHERE deleted_at IS NULL
        UNION SELECT p.service, t.name FROM partitions p JOIN tenants t ON t.id = p.tenant_id
        WHERE p.service <> '' AND p.retired_at IS NULL ORDER BY 1, 2""",
    )


async def booked_pkeys(db: Queries, numbers: Collection[int]) -> list[Use]:
    """Those of these numbers that a living tenant has, or gets back when it next needs a PKey."""
    return await db.all(
        Use,
        """SELECT '0x' || to_hex(number) AS name, t.name AS tenant FROM pkeys JOIN tenants t ON t.id = tenant_id
        WHERE number = ANY(:numbers) AND t.deleted_at IS NULL""",
        numbers=list(numbers),
    )
