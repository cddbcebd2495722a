"""Decide which of a rack's trays are parked. That changes only our records, and ordinary repairs then follow them."""

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import parking as rules
from fabricmgr.domain.audit import Comparison
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.store.database import Queries
from fabricmgr.store.fencing import parking, partitions
from fabricmgr.store.operations import numbers
from fabricmgr.store.site import devices


async def review(replica: Replica, comparison: Comparison) -> bool:
    """Returns whether a record has changed. Where parking is not used, it makes no query."""
    rack = comparison.device
    if not (rack.parks or any(fence.parked for fence, _ in comparison.ours)):
        return False
    forgotten = [(node, each) for each in comparison.foreign if (node := rules.forgotten_tray(rack, each))]
    async with replica.reading_slots, replica.database.statements() as db:
        if not (forgotten or (await _moves(db, rack)).needed):
            return False
    async with replica.reading_slots, replica.database.transaction() as tx:
        await parking.lock(tx, rack.id)
        current = await devices.get(tx, rack.id)
        if current is None or current.paused is not None or current.revision != rack.revision:
            return False
        for node, partition in forgotten:
            await parking.condemn(tx, rack.id, node, partition)
        moves = await _moves(tx, current)
        await parking.unpark(tx, [fence.id for fence in moves.unpark])
        for tray in moves.park:
            if await parking.park_again(tx, current, tray):
                continue
            if (number := (await numbers.rack_vacancies(tx, [rack.id]))[rack.id].number) is None:
                return False
            await parking.park(tx, current, tray, number, rules.partition_name(tray.node))
    return True


async def _moves(db: Queries, rack: DeviceRecord) -> rules.Moves:
    trays, parked = await parking.trays(db, rack.id), await partitions.parked_on(db, [rack.id])
    return rules.moves(rack, trays, parked, await parking.other_numbers(db, rack.id))
