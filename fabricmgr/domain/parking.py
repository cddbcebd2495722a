"""Which free trays are parked: each in an NVLink partition of its own, so that it can be tested and wiped.

A parked tray takes nothing that a tenant could want. Its partition has no multicast groups, and gives way as soon as
an operation needs its GPUs or its place among the partitions that the controller allows.
"""

import re
import secrets
from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.inventory import DeviceRecord, Fence

_NAME = re.compile("fabricmgr_parked_(.+)_[0-9a-f]{8}")


class TrayState(NamedTuple):
    node: str
    members: frozenset[Member]
    taken: bool  # A tenant has some of it, or some of it is in someone else's partition.
    held: bool  # It is joining or leaving a tenant. A wait for a wipe does not count.
    linked: bool  # The controller lists every GPU with NVLink.
    suspect: bool  # It is cordoned or not healthy, and so may be pulled.


class Moves(NamedTuple):
    park: Sequence[TrayState]
    unpark: Sequence[Fence]

    @property
    def needed(self) -> bool:
        return bool(self.park or self.unpark)


def partition_name(node: str) -> str:
    return f"fabricmgr_parked_{node[:128]}_{secrets.token_hex(4)}"


def forgotten_tray(rack: DeviceRecord, partition: Partition) -> str | None:
    """The tray that a partition parks although we have no record of it, as after a restore. None for any other."""
    match = _NAME.fullmatch(partition.name or "")
    return match[1] if match and rack.parks else None


def moves(rack: DeviceRecord, trays: Sequence[TrayState], parked: Sequence[Fence], others: Collection[int]) -> Moves:
    """What to change on a rack that has these live records of parked trays, and these other partitions' numbers.

    A tray that is joining a tenant stays on record as parked until that commits, so that a rollback parks it again.
    """
    # A tray that is swapped while it is in a partition of UIDs can cost the whole rack a factory reset.
    fit = {tray.node: tray for tray in trays if rack.parks and not tray.taken and not (rack.by_uid and tray.suspect)}
    room = max(0, rack.max_partitions - len(others)) if rack.max_partitions else len(trays) + len(parked)
    standing = [fence for fence in parked if fence.members and not fence.claimed]

    def stays(fence: Fence) -> bool:
        tray = fit.get(fence.parked)
        return bool(tray and tray.members == fence.members and fence.number not in others)

    staying = list(filter(stays, standing))[:room]
    names, members = {f.parked for f in parked}, frozenset[Member]().union(*(f.possible_members for f in parked))
    idle = (tray for tray in fit.values() if tray.linked and not tray.held)
    waiting = [tray for tray in idle if tray.node not in names and members.isdisjoint(tray.members)]
    return Moves(waiting[: max(0, room - len(parked))], [fence for fence in standing if fence not in staying])


def in_the_way(parked: Sequence[Fence], wanted: Set[Member], room: int | None) -> list[Fence]:
    """Those of a rack's parked trays that have these GPUs, and any more that must go to leave no more than `room`."""
    on_them = [fence for fence in parked if not wanted.isdisjoint(fence.possible_members)]
    others = [fence for fence in parked if fence not in on_them]
    # One that is being worked on is the last to go, since the operation would have to wait for it.
    others.sort(key=lambda fence: (not fence.claimed, not fence.members, fence.id))
    return on_them + (others[max(0, room) :] if room is not None else [])
