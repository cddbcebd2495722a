"""Draw racks against time: a lane for each tray, and a block for each stretch in which it is taken."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from fabricmgr.domain.reservations import CalendarTray, Period, spelt

WIDTH = 1000
_TICKS = 4


class Block(NamedTuple):
    x: int
    width: int
    tenant_id: int
    reservation: int | None  # None for an allocation, which has no end
    title: str


class Row(NamedTuple):
    rack: str
    trays: int
    blocks: Sequence[tuple[int, int, Block]]  # each with its first lane and its number of lanes


def rows(trays: Iterable[CalendarTray], shown: Period) -> list[Row]:
    found = []
    for rack, each in groupby(trays, lambda tray: tray.rack):
        lanes = [list(_blocks(tray, shown)) for tray in each]
        blocks, first = [], 0
        for alike, run in groupby(lanes):
            height = len(list(run))
            blocks += [(first, height, block) for block in alike]
            first += height
        found.append(Row(rack, len(lanes), blocks))
    return found


def ticks(shown: Period) -> list[datetime]:
    return [shown.start + (shown.end - shown.start) * step / _TICKS for step in range(_TICKS + 1)]


def _blocks(tray: CalendarTray, shown: Period) -> Iterator[Block]:
    def x(moment: datetime) -> int:
        return round(WIDTH * (min(max(moment, shown.start), shown.end) - shown.start) / (shown.end - shown.start))

    booked = {each.tenant_id for each in tray.bookings if each.active}
    for holder in [each for each in tray.holders if each.id not in booked][:1]:
        yield Block(0, WIDTH, holder.id, None, f"{holder.name}, with no end date")
    for each in tray.clashes(shown):
        title = f"{each.tenant}, {spelt(each.start)} to {spelt(each.end)}"
        yield Block(x(each.start), max(2, x(each.end) - x(each.start)), each.tenant_id, each.reservation, title)
