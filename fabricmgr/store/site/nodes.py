"""A node's GPUs and ports. A change of ports goes into the site document and its rows alike."""

from collections.abc import Collection, Mapping, Sequence

from fabricmgr.domain.inventory import Gpu, Port
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.operations import allocations, space
from fabricmgr.store.recovery.doubt import RECOVERY


async def any_listed(db: Queries, guids: Collection[str]) -> bool:
    """Whether a subnet listed any of these ports at its last reading."""
    sql = "SELECT EXISTS (SELECT FROM ports WHERE guid = ANY(:guids) AND listed_by <> '{}')"
    return bool(await db.value(sql, guids=list(guids)))


async def gpus(db: Queries, names: Collection[str]) -> list[Gpu]:
    return await allocations.gpus_near(db, space.NOBODY, names)


async def places_of(db: Queries, guids: Collection[str]) -> list[tuple[str, str, int]]:
    """The GUID, node and GPU index of each of these ports that the site has."""
    rows = await db.rows(
        """SELECT guid, n.name AS node, g.index FROM ports p JOIN gpus g ON g.id = p.gpu_id
        JOIN nodes n ON n.id = g.node_id WHERE guid = ANY(:guids) ORDER BY guid""",
        guids=list(guids),
    )
    return [(row["guid"], row["node"], row["index"]) for row in rows]


async def in_use(db: Queries, node: str, indices: Collection[int]) -> bool:
    """Whether a tenant has any of these GPUs, or a partition may. Waiting for a wipe is neither.

    In a recovery only a running operation's hold counts. The others cannot end until a side is taken, and a swapped
    tray's ports must be known before that.
    """
    return bool(
        await db.value(
            f"""SELECT count(*) FROM nodes n JOIN gpus g ON g.node_id = n.id JOIN allocations a ON a.gpu_id = g.id
            WHERE lower(n.name) = lower(:node) AND g.index = ANY(:indices) AND (a.committed OR a.held_by <> '{{}}' AND (
                {RECOVERY} IS NULL
                OR EXISTS (SELECT FROM operations WHERE tenant_id = a.tenant_id AND state = 'running')))""",
            node=node,
            indices=list(indices),
        )
    )


async def set_ports(tx: Tx, node: str, ports: Mapping[int, Sequence[Port]]) -> None:
    """Store a node's ports. Each subnet gets a new revision, so that its reconciler looks for the new ports."""
    await tx.run("UPDATE site SET revision = revision + 1")  # and the row is ours until the end
    await tx.run("UPDATE devices SET revision = revision + 1 WHERE kind = 'subnet'")
    await tx.run(
        """DELETE FROM ports p USING gpus g JOIN nodes n ON n.id = g.node_id
        WHERE p.gpu_id = g.id AND n.name = :node AND g.index = ANY(:indices)""",
        node=node,
        indices=list(ports),
    )
    await tx.run(
        """INSERT INTO ports (guid, gpu_id, position, subnet_id)
        SELECT guid, g.id, position, subnet_id
        FROM jsonb_to_recordset(:ports) p(index int, position int, guid text, subnet_id int)
        JOIN gpus g USING (index) JOIN nodes n ON n.id = g.node_id WHERE n.name = :node""",
        node=node,
        ports=as_json(
            [
                {"index": index, "position": position, "guid": port.guid, "subnet_id": port.subnet_id}
                for index, each in ports.items()
                for position, port in enumerate(each, 1)
            ]
        ),
    )
    await tx.run(
        """UPDATE site SET document = (
            SELECT jsonb_set(document, ARRAY['racks', CAST(r - 1 AS text), 'nodes', CAST(n - 1 AS text), 'hcas'], (
                SELECT jsonb_agg((SELECT coalesce(jsonb_agg(guid ORDER BY position), '[]')
                    FROM ports WHERE gpu_id = g.id) ORDER BY g.index)
                FROM gpus g JOIN nodes ON nodes.id = g.node_id WHERE nodes.name = :node))
            FROM jsonb_array_elements(document -> 'racks') WITH ORDINALITY racks(rack, r),
                jsonb_array_elements(rack -> 'nodes') WITH ORDINALITY listed(node, n)
            WHERE node ->> 'name' = :node)""",
        node=node,
    )
