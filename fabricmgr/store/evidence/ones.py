"""The queries behind the ONES routes."""

from collections.abc import Sequence
from typing import NamedTuple

from fabricmgr.store.database import Queries
from fabricmgr.store.operations.availability import GPU_STATE, GPUS


async def rack_count(db: Queries) -> int:
    return int(await db.value("SELECT count(*) FROM devices WHERE kind = 'rack'"))


async def free_nodes(db: Queries) -> Sequence[str]:
    """The nodes all of whose GPUs are free."""
    return await db.values(
        f"""SELECT n.name FROM {GPUS}
        GROUP BY n.id HAVING bool_and({GPU_STATE} = 'free') ORDER BY n.name COLLATE "C" """
    )


async def tray_sizes(db: Queries) -> Sequence[int]:
    """How many GPUs a tray has, by the fullest tray of each rack."""
    return await db.values(
        """SELECT DISTINCT max(gpus) FROM (SELECT rack_id, count(*) AS gpus FROM gpus
            WHERE node_id IS NOT NULL GROUP BY rack_id, node_id) trays GROUP BY rack_id"""
    )


class RackShare(NamedTuple):
    """What a tenant has in one rack."""

    tenant_id: int
    rack: str
    domain_uuid: str | None
    nodes: int
    uids: Sequence[str]


async def rack_shares(db: Queries, tenant_ids: Sequence[int]) -> dict[tuple[int, str], RackShare]:
    """By tenant and rack."""
    rows = await db.all(
        RackShare,
        f"""SELECT a.tenant_id, r.name AS rack, r.domain_uuid, count(DISTINCT n.id) AS nodes,
            array_remove(array_agg(g.uid ORDER BY n.tray, g.index), NULL) AS uids
        FROM {GPUS} WHERE a.committed AND a.tenant_id = ANY(:tenants) GROUP BY a.tenant_id, r.id""",
        tenants=list(tenant_ids),
    )
    return {(row.tenant_id, row.rack): row for row in rows}
