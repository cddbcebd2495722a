"""Small questions that the console's pages and previews ask."""

from collections.abc import Collection, Sequence

from fabricmgr.domain.overview import DeletedTenant
from fabricmgr.store.database import Queries


async def racks_ready(db: Queries) -> dict[str, bool]:
    rows = await db.rows("SELECT name, state = 'ready' AS ready FROM devices WHERE kind = 'rack'")
    return {row["name"]: row["ready"] for row in rows}


async def tenants_on(db: Queries, devices: Collection[str] | None) -> Sequence[str]:
    return await db.values(
        """WITH chosen AS (SELECT id FROM devices WHERE CAST(:names AS text[]) IS NULL OR lower(name) = ANY(:names))
        SELECT name FROM tenants WHERE id IN (
            SELECT tenant_id FROM allocations JOIN gpus g ON g.id = gpu_id WHERE committed AND rack_id IN (TABLE chosen)
            UNION SELECT tenant_id FROM partitions
            WHERE retired_at IS NULL AND members <> '{}' AND device_id IN (TABLE chosen))
        ORDER BY lower(name)""",
        names=None if devices is None else [name.lower() for name in devices],
    )


async def deleted_tenant(db: Queries, name: str, tenant_id: int | None) -> DeletedTenant | None:
    row = await db.row(
        """SELECT id, name, description, deleted_at FROM tenants
        WHERE lower(name) = lower(:name) AND coalesce(id = :id, true) ORDER BY id DESC LIMIT 1""",
        name=name,
        id=tenant_id,
    )
    return DeletedTenant(**row) if row and row["deleted_at"] else None


async def racks_without(db: Queries, partition: int) -> list[str]:
    """The view-only racks that answer, and have no foreign partition of this number. Names are in lower case."""
    names = await db.values(
        """SELECT lower(name) FROM devices WHERE kind = 'rack' AND mode = 'observe' AND state = 'ready'
            AND read_revision = revision
            AND NOT foreign_partitions @> jsonb_build_array(jsonb_build_object('id', CAST(:partition AS int)))""",
        partition=partition,
    )
    return list(names)
