"""What a declaration of tenants is compared with, beside the tenants themselves."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fabricmgr.domain.declarations import GpuName
from fabricmgr.store.database import Queries
from fabricmgr.store.operations.availability import GPU_STATE, GPUS


class Tray(NamedTuple):
    name: str
    rack_id: int
    indices: Sequence[int]


async def trays(db: Queries) -> dict[str, Tray]:
    """Every node, by its name in lower case."""
    found = await db.all(
        Tray,
        """SELECT n.name, n.rack_id, array_remove(array_agg(g.index ORDER BY g.index), NULL) AS indices
        FROM nodes n LEFT JOIN gpus g ON g.node_id = n.id GROUP BY n.id""",
    )
    return {tray.name.lower(): tray for tray in found}


async def swaps(db: Queries) -> dict[int, list[tuple[GpuName, GpuName]]]:
    """By tenant, each GPU that a person or an automatic repair replaced, with its spare, oldest first.

    A spare that has left the tenant and joined it again is an ordinary GPU.
    """
    rows = await db.rows(
        """SELECT tenant_id, failed, added FROM (
            SELECT position, tenant_id, removed AS failed, added FROM operations
            WHERE kind = 'replace' AND state = 'succeeded'
            UNION ALL
            SELECT o.position, o.tenant_id, jsonb_build_array(jsonb_build_object('node', p.node, 'indices', p.indices)),
                o.added
            FROM repairs p JOIN operations o ON o.nodes @> ARRAY[p.spare] AND o.caller = concat('repair', chr(58), p.id)
            WHERE o.kind = 'allocate' AND o.state = 'succeeded' AND p.state <> 'cancelled') swap
        WHERE NOT EXISTS (SELECT FROM operations later WHERE later.nodes @> ARRAY[swap.added -> 0 ->> 'node']
            AND later.tenant_id = swap.tenant_id AND later.position > swap.position AND later.state = 'succeeded'
            AND later.added @> swap.added)
        ORDER BY position"""
    )
    found: dict[int, list[tuple[GpuName, GpuName]]] = defaultdict(list)
    for row in rows:
        failed, spare = (
            [GpuName(each["node"], index) for each in row[side] for index in each["indices"]]
            for side in ("failed", "added")
        )
        found[row["tenant_id"]].extend(zip(failed, spare, strict=False))
    return dict(found)


class Reserved(NamedTuple):
    reservation: int
    released_at_end: bool


async def reserved(db: Queries) -> dict[tuple[int, str], Reserved]:
    """The trays of the reservations that are running, by tenant and node."""
    rows = await db.rows(
        """SELECT r.tenant_id, n.name, r.id, r.at_end FROM reservations r
            JOIN bookings b ON b.reservation_id = r.id AND b.live JOIN nodes n ON n.id = b.node_id
        WHERE r.state = 'active'"""
    )
    return {(row["tenant_id"], row["name"]): Reserved(row["id"], row["at_end"] == "release") for row in rows}


async def free_in(db: Queries, rack_ids: Collection[int]) -> list[tuple[int, GpuName]]:
    """The free GPUs of these racks, each after its rack."""
    rows = await db.rows(
        f"""SELECT g.rack_id, n.name, g.index FROM {GPUS} WHERE g.rack_id = ANY(:racks) AND {GPU_STATE} = 'free'
        ORDER BY n.id, g.index""",
        racks=list(rack_ids),
    )
    return [(row["rack_id"], GpuName(row["name"], row["index"])) for row in rows]


async def require_wipe(db: Queries) -> bool:
    return bool(await db.value("SELECT require_wipe FROM site"))
