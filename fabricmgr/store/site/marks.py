"""Cordons and pauses, which stay with their hardware when a site document renames it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fabricmgr.store.database import Queries, as_json
from fabricmgr.store.site.windows import IS_LIVE


class DeviceMark(NamedTuple):
    name: str
    cordon: str | None
    paused: str | None


class NodeMark(NamedTuple):
    name: str
    gpu: int | None  # None for the whole node
    cordon: str


async def of_devices(db: Queries, names: Collection[str]) -> list[DeviceMark]:
    sql = "SELECT lower(name) AS name, cordon, paused FROM devices WHERE lower(name) = ANY(:names)"
    return await db.all(DeviceMark, sql, names=list(names))


async def take_from_nodes(db: Queries, names: Collection[str]) -> list[NodeMark]:
    """Lift the cordons of these nodes and of their GPUs, and return them."""
    named = "SELECT id FROM nodes WHERE lower(name) = ANY(:names)"
    found = await db.all(
        NodeMark,
        f"""SELECT lower(n.name) AS name, c.gpu, c.cordon FROM nodes n, LATERAL (
            SELECT CAST(NULL AS int) AS gpu, n.cordon UNION ALL SELECT index, cordon FROM gpus WHERE node_id = n.id) c
        WHERE n.id IN ({named}) AND c.cordon IS NOT NULL""",
        names=list(names),
    )
    for table, node in (("nodes", "id"), ("gpus", "node_id")):
        sql = f"UPDATE {table} SET cordon = NULL WHERE cordon IS NOT NULL AND {node} IN ({named})"
        await db.run(sql, names=list(names))
    return found


async def put_on_devices(db: Queries, marks: Iterable[DeviceMark]) -> None:
    await db.run(
        """UPDATE devices d SET cordon = coalesce(m.cordon, d.cordon), paused = coalesce(m.paused, d.paused)
        FROM jsonb_to_recordset(:marks) m(name text, cordon text, paused text) WHERE lower(d.name) = m.name""",
        marks=as_json([mark._asdict() for mark in marks]),
    )


async def put_on_nodes(db: Queries, marks: Iterable[NodeMark]) -> None:
    """A GPU that is not yet known under its new name has its whole node cordoned."""
    await db.run(
        """WITH placed AS (
            SELECT n.id AS node_id, g.id AS gpu_id, m.cordon
            FROM jsonb_to_recordset(:marks) m(name text, gpu int, cordon text)
            JOIN nodes n ON lower(n.name) = m.name LEFT JOIN gpus g ON g.node_id = n.id AND g.index = m.gpu),
        on_gpus AS (UPDATE gpus SET cordon = placed.cordon FROM placed WHERE id = gpu_id)
        UPDATE nodes SET cordon = placed.cordon FROM placed WHERE id = node_id AND gpu_id IS NULL""",
        marks=as_json([mark._asdict() for mark in marks]),
    )


async def rename_in_windows(db: Queries, devices: Mapping[str, str], nodes: Mapping[str, str]) -> None:
    """Give the windows that have not ended their hardware's new names. The old ones are in lower case."""
    await db.run(
        f"""UPDATE maintenance_windows SET device = coalesce(names.devices ->> lower(device), device),
            racks = ARRAY(SELECT coalesce(names.devices ->> lower(rack), rack) FROM unnest(racks) rack),
            gpus = (SELECT coalesce(jsonb_agg(named || jsonb_strip_nulls(
                jsonb_build_object('node', names.nodes ->> lower(named ->> 'node')))), '[]')
                FROM jsonb_array_elements(gpus) named)
        FROM (SELECT CAST(:devices AS jsonb), CAST(:nodes AS jsonb)) names(devices, nodes) WHERE {IS_LIVE}""",
        devices=as_json(dict(devices)),
        nodes=as_json({old: new for old, new in nodes.items() if old != new}),
    )
