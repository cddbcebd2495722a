"""Maintenance that is coming: how placement avoids it, and what tenants are told of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import some
from fabricmgr.domain.placement import NoCapacity, RackSpace, Tray
from fabricmgr.domain.reservations import Period, spelt

Chooser: TypeAlias = Callable[[Sequence[RackSpace]], dict[str, int]]
HORIZON = timedelta(days=7)  # An allocation has no end, so it is taken to be for a job of a week.


class Work(NamedTuple):
    """One window's work on one tray or, with no node, on a whole rack."""

    rack: str
    node: str | None
    start: datetime
    end: datetime


def steer(
    racks: Sequence[RackSpace],
    choose: Chooser,
    usual: dict[str, int],
    work: Sequence[Work],
    free: Set[str],
) -> dict[str, int]:
    """Choose racks so as to avoid all of this work, or failing that its first day. `free` names the free trays.

    The `usual` choice stands if avoiding it would take more racks: a job is slower for as long as it spans them.
    """
    own, first = {rack.name for rack in racks if rack.own}, min(each.start for each in work)
    for avoided in (work, [each for each in work if each.start < first + timedelta(days=1)]):
        with suppress(NoCapacity):
            shares = choose(list(_without(racks, avoided, free)))
            if len(own.union(shares)) <= len(own.union(usual)):
                return shares
    return usual


def _without(racks: Iterable[RackSpace], work: Sequence[Work], free: Set[str]) -> Iterator[RackSpace]:
    closed = {each.rack for each in work if each.node is None}
    lost = Counter(rack for rack, _ in {(each.rack, each.node) for each in work if each.node in free})
    for rack in racks:
        if rack.name in closed:
            yield rack._replace(free_trays=0, spare_gpus=0)
        else:
            yield rack._replace(free_trays=max(0, rack.free_trays - lost[rack.name]))


def sparing(trays: Sequence[Tray], work: Iterable[Work], count: int, tray_gpus: int) -> Sequence[Tray]:
    """Leave out as many of a rack's trays that await work as `count` GPUs can do without, the soonest first."""
    whole = {tray.node for tray in trays if len(tray.usable) == tray_gpus}
    soonest = dict.fromkeys(each.node for each in sorted(work, key=lambda each: each.start) if each.node in whole)
    spared = list(soonest)[: max(0, (len(whole) * tray_gpus - count) // tray_gpus)]
    return [tray._replace(usable=()) if tray.node in spared else tray for tray in trays]


def warnings(trays: Iterable[tuple[str, str]], work: Iterable[Work]) -> Iterator[str]:
    """Say which of these trays await work. Each is given as its rack and its node."""
    periods: dict[tuple[str, str | None], list[Period]] = defaultdict(list)
    for each in work:
        periods[each.rack, each.node].append(Period(each.start, each.end))
    nodes: dict[Period, set[str]] = defaultdict(set)
    for rack, node in trays:
        for period in (*periods[rack, None], *periods[rack, node]):
            nodes[period].add(node)
    for (start, end), names in sorted(nodes.items()):
        yield ForAnyone(f"Maintenance is planned on {some(sorted(names))} from {spelt(start)} to {spelt(end)}.")


def told(state: str, period: Period, nodes: Collection[str], notice: str | None, *, pause: bool) -> str:
    """What a tenant is told of a window in this state. `nodes` are its own; work on a subnet names none."""
    where = some(nodes) or "your InfiniBand network"
    if state == "cancelled":
        return f"The maintenance on {where} that was planned for {spelt(period.start)} is cancelled."
    if state == "ended":
        return f"The maintenance on {where} is over."
    if state == "active":
        when = f"Maintenance on {where} is under way, until {spelt(period.end)}."
    else:
        when = f"Maintenance is planned on {where} from {spelt(period.start)} to {spelt(period.end)}."
    paused = " Meanwhile, GPUs that depend on it cannot be added or released." if pause else ""
    return f"{when}{paused} {notice or 'Jobs there may be interrupted.'}"
