"""The records of parked trays: rows of `partitions` with no tenant.

Whoever changes or claims one holds its rack's lock, where for any other row it would hold the tenant's.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fabricmgr.domain.devices import Partition
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.domain.parking import TrayState
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.operations.availability import CORDON, GPUS
from fabricmgr.store.site import site

_FOREIGN = """SELECT f.id FROM devices d, jsonb_to_recordset(d.foreign_partitions) f(id int) WHERE d.id = :rack"""


async def lock(tx: Tx, rack_id: int) -> None:
    await site.keep(tx)
    await locks.take(tx, locks.Lock.RACK, [rack_id])


async def trays(db: Queries, rack_id: int) -> list[TrayState]:
    rows = await db.rows(
        f"""SELECT n.name AS node, array_remove(array_agg(g.location), NULL) AS members,
            bool_or(g.external OR a.committed IS TRUE) AS taken,
            bool_or(a.gpu_id IS NOT NULL AND NOT (a.awaiting_wipe AND a.held_by = '{{}}')) AS held,
            every(g.location IS NOT NULL AND g.health NOT IN ('missing', 'no_nvlink', 'unknown')) AS linked,
            bool_or(g.health <> 'healthy' OR {CORDON} IS NOT NULL)
                OR EXISTS (SELECT FROM node_failures WHERE node_id = n.id AND ended_at IS NULL) AS suspect
        FROM {GPUS} WHERE g.rack_id = :rack GROUP BY n.id ORDER BY n.chassis, n.tray""",
        rack=rack_id,
    )
    return [TrayState(**{**row, "members": frozenset(row["members"])}) for row in rows]


async def other_numbers(db: Queries, rack_id: int) -> Sequence[int]:
    """The numbers of a rack's tenants' partitions, and of its foreign ones."""
    return await db.values(
        f"""SELECT number FROM partitions WHERE device_id = :rack AND retired_at IS NULL AND parked = ''
        UNION ALL {_FOREIGN}""",
        rack=rack_id,
    )


async def park_again(tx: Tx, rack: DeviceRecord, tray: TrayState) -> bool:
    """Revive the tray's earlier record, so that the table does not grow with each release. False if none will do."""
    changed = await tx.run(
        f"""UPDATE partitions SET members = :members, footprint = :members, retired_at = NULL, by_uid = :by_uid,
            unsettled_until = now(), changed_at = clock_timestamp(), health = 'healthy'
        WHERE id = (SELECT max(id) FROM partitions p
            WHERE device_id = :rack AND parked = :node AND unsettled_until IS NULL AND number NOT IN ({_FOREIGN})
                AND NOT EXISTS (SELECT FROM partitions WHERE device_id = :rack AND number = p.number
                    AND (retired_at IS NULL OR unsettled_until IS NOT NULL)))""",
        rack=rack.id,
        by_uid=rack.by_uid,
        node=tray.node,
        members=sorted(tray.members),
    )
    return changed == 1


async def park(tx: Tx, rack: DeviceRecord, tray: TrayState, number: int, name: str) -> None:
    """Record a tray as parked. It is unsettled until a repair has made it so."""
    await tx.run(
        """INSERT INTO partitions (device_id, parked, number, name, by_uid, members, footprint, unsettled_until)
        VALUES (:rack, :node, :number, :name, :by_uid, :members, :members, now())""",
        rack=rack.id,
        by_uid=rack.by_uid,
        node=tray.node,
        members=sorted(tray.members),
        number=number,
        name=name,
    )


async def unpark(tx: Tx, ids: Collection[int]) -> None:
    await tx.run(
        """UPDATE partitions SET members = '{}', changed_at = clock_timestamp(),
            unsettled_until = coalesce(unsettled_until, now())
        WHERE id = ANY(:ids) AND claim_id IS NULL""",
        ids=list(ids),
    )


async def condemn(tx: Tx, rack_id: int, node: str, partition: Partition) -> int:
    """Record a parking partition that we had forgotten as one of ours that is to be deleted."""
    partition_id: int = await tx.value(
        """INSERT INTO partitions (device_id, parked, number, name, adopted, footprint, retired_at, unsettled_until)
        VALUES (:rack, :node, :number, :name, true, :members, now(), now()) RETURNING id""",
        rack=rack_id,
        node=node,
        number=partition.number,
        name=partition.name,
        members=sorted(partition.members),
    )
    return partition_id


class Parked(NamedTuple):
    rack: str
    node: str
    number: int
    settled: bool
    error: str | None


async def on_racks(db: Queries, names: Collection[str]) -> list[Parked]:
    return await db.all(
        Parked,
        """SELECT d.name AS rack, p.parked AS node, p.number, p.unsettled_until IS NULL AS settled, p.error
        FROM devices d JOIN partitions p ON p.device_id = d.id
        WHERE d.name = ANY(:names) AND p.parked <> '' AND p.retired_at IS NULL AND p.members <> '{}'
        ORDER BY p.parked""",
        names=list(names),
    )
