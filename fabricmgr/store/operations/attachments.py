"""The servers that a ONES client has attached to a tenant as shared. That gives no GPU, and bears on no partition."""

from collections.abc import Sequence

from fabricmgr.store.database import Queries

_NAMED = "SELECT id FROM nodes WHERE lower(name) = ANY(:names)"


async def add(db: Queries, tenant_id: int, names: Sequence[str]) -> None:
    sql = f"INSERT INTO attachments (tenant_id, node_id) SELECT :tenant, id FROM ({_NAMED}) n ON CONFLICT DO NOTHING"
    await db.run(sql, tenant=tenant_id, names=[name.lower() for name in names])


async def remove(db: Queries, tenant_id: int, names: Sequence[str]) -> None:
    sql = f"DELETE FROM attachments WHERE tenant_id = :tenant AND node_id IN ({_NAMED})"
    await db.run(sql, tenant=tenant_id, names=[name.lower() for name in names])


async def of_tenants(db: Queries, tenant_ids: Sequence[int]) -> dict[int, Sequence[str]]:
    rows = await db.rows(
        """SELECT tenant_id, array_agg(n.name ORDER BY n.name) AS names FROM attachments JOIN nodes n ON n.id = node_id
        WHERE tenant_id = ANY(:tenants) GROUP BY tenant_id""",
        tenants=list(tenant_ids),
    )
    return {row["tenant_id"]: row["names"] for row in rows}
