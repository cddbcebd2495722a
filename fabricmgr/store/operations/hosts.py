"""Who has each node without GPUs. A host is held and let go as a GPU is, by `allocations.let_go`."""

from collections.abc import Collection, Mapping, Sequence, Set

from fabricmgr.domain.inventory import Host
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.operations.allocations import PORTS, with_ports

_HOST = f"""SELECT h.id, h.name AS node, h.tenant_id AS holder_id, h.committed, h.awaiting_wipe,
    (SELECT name FROM tenants WHERE id = h.tenant_id) AS holder,
    (SELECT min(table_fault) FROM ports WHERE host_id = h.id AND NOT for_services) AS table_fault,
    ({PORTS} WHERE host_id = h.id AND NOT for_services) AS ports,
    ({PORTS} WHERE host_id = h.id AND for_services) AS service_ports
    FROM hosts h"""


async def near(db: Queries, tenant_id: int | None, names: Collection[str] = ()) -> list[Host]:
    """The named hosts, and those that the tenant has or holds."""
    sql = f"{_HOST} WHERE tenant_id = :tenant OR lower(name) = ANY(:names) ORDER BY id"
    rows = await db.rows(sql, tenant=tenant_id, names=[name.lower() for name in names])
    return [Host(**with_ports(row)) for row in rows]


async def of_tenant(db: Queries, tenant_id: int) -> list[Host]:
    return [host for host in await near(db, tenant_id) if host.committed]


async def listed(
    db: Queries, after: str = "", most: int | None = None, tenant_id: int | None = None, tenant: str | None = None
) -> list[Host]:
    """List hosts in the order of their names: all of them, or those that a tenant has."""
    rows = await db.rows(
        f"""{_HOST} WHERE lower(name) > lower(:after)
            AND (CAST(:tenant_id AS int) IS NULL OR (committed AND tenant_id = :tenant_id))
            AND (CAST(:tenant AS text) IS NULL OR (committed AND tenant_id =
                (SELECT id FROM tenants WHERE lower(name) = lower(:tenant) AND deleted_at IS NULL)))
        ORDER BY lower(name) LIMIT :most""",
        after=after,
        most=most,
        tenant_id=tenant_id,
        tenant=tenant,
    )
    return [Host(**with_ports(row)) for row in rows]


async def hold(tx: Tx, tenant_id: int, held_by: Mapping[int, Collection[int]]) -> Set[int]:
    """Keep hosts for a tenant until the given partitions settle. Returns those that another tenant got first."""
    taken = await tx.values(
        """UPDATE hosts h SET tenant_id = :tenant, held_by = ARRAY(SELECT DISTINCT unnest(h.held_by || new.held_by))
        FROM jsonb_to_recordset(:holds) new(id int, held_by bigint[])
        WHERE h.id = new.id AND coalesce(h.tenant_id, :tenant) = :tenant RETURNING h.id""",
        tenant=tenant_id,
        holds=as_json([{"id": host_id, "held_by": partitions} for host_id, partitions in held_by.items()]),
    )
    return held_by.keys() - taken


async def commit(tx: Tx, joining: Collection[Host], leaving: Collection[Host]) -> None:
    await tx.run(
        """UPDATE hosts SET committed = id = ANY(:joining),
            awaiting_wipe = id = ANY(:leaving) AND (SELECT require_wipe FROM site)
        WHERE id = ANY(:joining) OR id = ANY(:leaving)""",
        joining=[host.id for host in joining],
        leaving=[host.id for host in leaving],
    )


async def mark_wiped(tx: Tx, tenant_id: int, host_ids: Collection[int]) -> Sequence[str]:
    """Returns the names of those that were waiting."""
    return await tx.values(
        """UPDATE hosts SET awaiting_wipe = false
        WHERE tenant_id = :tenant AND id = ANY(:ids) AND awaiting_wipe RETURNING name""",
        tenant=tenant_id,
        ids=list(host_ids),
    )
