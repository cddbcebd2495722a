"""Plan the fewest tray replacements that would leave some racks whole.

Emptying a rack moves each tenant's tray to a free one elsewhere. For racks of one size, whether enough are free does
not depend on which racks are emptied, so those with the fewest trays in use are the best.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fabricmgr.domain.placement import NoCapacity, RackSpace, pools_of_racks
from fabricmgr.domain.reservations import CalendarTray
from fabricmgr.domain.sorting import natural_order


class Move(NamedTuple):
    tenant: str
    node: str
    rack: str
    spare: str
    spare_rack: str


def plan(racks: Iterable[RackSpace], trays: Iterable[CalendarTray], number: int) -> tuple[list[str], list[Move]]:
    """The racks that would be whole, and the replacements. Raises `NoCapacity`."""
    by_rack: dict[str, list[CalendarTray]] = defaultdict(list)
    for tray in trays:
        by_rack[tray.rack].append(tray)
    pools = pools_of_racks(racks)
    for emptied in range(number, 0, -1):
        if plans := [found for pool in pools if (found := _plan_in(pool, by_rack, emptied))]:
            if emptied < number:
                raise NoCapacity(f"No replacements can leave {number} racks whole. The most is {emptied}.")
            return min(plans, key=lambda each: len(each[1]))
    raise NoCapacity("No rack can be emptied: each has a tray that is faulty, booked or held, or too few are free.")


def _is_free(tray: CalendarTray) -> bool:
    return tray.sound and not (tray.holders or tray.bookings or tray.spare)


def _can_be_emptied(tray: CalendarTray) -> bool:
    return tray.sound and not tray.bookings and all(each.state == "has" for each in tray.holders)


def _plan_in(
    pool: Sequence[RackSpace], trays: Mapping[str, Sequence[CalendarTray]], number: int
) -> tuple[list[str], list[Move]] | None:
    if sum(rack.free_trays for rack in pool) < number * pool[0].trays:
        return None
    cost = {
        rack.name: sum(len(tray.holders) for tray in trays[rack.name])
        for rack in pool
        if all(map(_can_be_emptied, trays[rack.name]))
    }
    chosen = sorted(cost, key=lambda name: (cost[name], natural_order(name)))[:number]
    free = {rack.name: list(filter(_is_free, trays[rack.name])) for rack in pool if rack.name not in chosen}
    if len(chosen) < number or sum(map(len, free.values())) < sum(cost[name] for name in chosen):
        return None
    present = {(holder.name, name) for name in free for tray in trays[name] for holder in tray.holders}
    leaving: dict[tuple[str, str], list[str]] = defaultdict(list)
    for tray in (tray for name in chosen for tray in trays[name]):
        for holder in tray.holders:
            leaving[holder.name, tray.rack].append(tray.node)
    moves = []
    for (tenant, rack), nodes in sorted(leaving.items(), key=lambda each: -len(each[1])):
        while nodes:
            # Trays that share an NVLink domain stay together if any rack can take them all: best, one of the tenant's.
            room = {name: len(each) for name, each in free.items() if each}
            fitting = [name for name in room if room[name] >= len(nodes)] or [max(room, key=room.__getitem__)]
            target = min(fitting, key=lambda name: ((tenant, name) not in present, room[name], natural_order(name)))
            present.add((tenant, target))
            while nodes and free[target]:
                moves.append(Move(tenant, nodes.pop(0), rack, free[target].pop(0).node, target))
    return sorted(chosen, key=natural_order), moves
