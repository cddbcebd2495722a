"""Choose GPUs for a request by count.

There are two steps, so that the caller need only count the trays of a large site and list those of the racks chosen:
`choose_racks`, then `choose_gpus` for each. Both prefer, in this order, where the tenant already is, the fewest racks
(or leaves), the nearest switches, and the tightest fit, which keeps large holes whole. Equal inputs give equal answers.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.sorting import natural_order

MAX_SEGMENT = 18
LARGE_SEGMENT = 16
LARGE_REQUEST_GPUS = 128


class BadCount(ValueError):
    """The count cannot be meant, however much is free: for one, it does not divide into segments."""


class NoCapacity(Exception):
    """There is no room for the request. The message says what would fit."""


class RackSpace(NamedTuple):
    """What one rack offers one tenant. A rack that is down but holds the tenant is listed, with nothing free."""

    name: str
    free_trays: int  # trays with every GPU usable
    trays: int = 18
    tray_gpus: int = 4
    spare_gpus: int = 0  # the most usable GPUs on one other tray, of those that no other tenant is on
    own: bool = False  # the tenant is already here
    switches: tuple[str, ...] = ()  # switch groups, nearest first
    fabric: str | None = ""  # racks with the same value can reach each other; None reaches nothing
    whole_nodes: bool = False  # an HGX group

    @property
    def is_whole(self) -> bool:
        """Whether it is an NVLink domain with every tray free, apart from its hot spares."""
        return self.free_trays >= self.trays and not self.whole_nodes


class Tray(NamedTuple):
    """A tray that no other tenant is on."""

    node: str
    usable: Sequence[int]  # GPU indices
    own: bool = False
    switches: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Capacity:
    free_gpus: int  # on whole trays
    largest: dict[int, int]  # by segment size, the most GPUs that one request can get
    whole_racks: int
    largest_in_racks: int  # the most whole racks that one request can get
    largest_in_one_rack: int  # in GPUs
    fragmentation: float  # the share of free trays that lie in racks too full for a large segment


class _Bin(NamedTuple):
    """A rack or a leaf, as the packing sees it. Bins sort tightest first."""

    room: int  # in segments
    free: int  # in trays
    switches: tuple[str, ...]
    name: str
    own: bool


def choose_racks(
    racks: Iterable[RackSpace], count: int, segment: int | None = None, *, whole_trays: bool = False
) -> dict[str, int]:
    """How many GPUs to take from which racks. Raises `BadCount` or `NoCapacity`."""
    found = pools(racks)
    even = [pool for pool in found if _divides(pool[0], count, segment, whole_trays)]
    if found and not even:
        raise BadCount(_why_uneven(found[0][0], count, segment))
    placements = [(pool[0].whole_nodes, shares) for pool in even if (shares := _place(pool, count, segment))]
    if not placements:
        raise NoCapacity(_what_would_fit(even, count, segment))
    return min(placements, key=lambda placement: (placement[0], len(placement[1])))[1]


def choose_whole_racks(racks: Iterable[RackSpace], number: int) -> dict[str, int]:
    """Choose whole racks of one size under the nearest switches, and give their GPUs. Raises `NoCapacity`."""
    found = pools_of_racks(racks)
    for pool in found:
        bins = sorted(_Bin(1, 0, rack.switches, rack.name, False) for rack in pool if rack.is_whole)
        if chosen := _nearest(bins, number, {rack.switches for rack in pool if rack.own}):
            return {bin.name: pool[0].trays * pool[0].tray_gpus for bin, _ in chosen}
    asked = "a whole rack" if number == 1 else f"{number} whole racks"
    raise NoCapacity(f"There is no room for {asked}. The most that would fit is {_most_racks(found)}.")


def as_whole_racks(racks: Sequence[RackSpace], count: int) -> int | None:
    """How many whole racks would give exactly this count, if that many are free."""
    for pool in pools_of_racks(racks):
        number, rest = divmod(count, pool[0].trays * pool[0].tray_gpus)
        if not rest and number <= _most_racks([pool]):
            return number
    return None


def choose_gpus(trays: Sequence[Tray], count: int, tray_gpus: int) -> dict[str, list[int]]:
    """Which GPUs make up one rack's share. Among equals, trays are taken in the order given."""
    needed, rest = divmod(count, tray_gpus)
    chosen: dict[str, list[int]] = {}
    if rest and (broken := [tray for tray in trays if rest <= len(tray.usable) < tray_gpus]):
        tray = min(broken, key=lambda tray: (not tray.own, len(tray.usable)))
        chosen[tray.node] = sorted(tray.usable)[:rest]
        count -= rest
    elif rest:
        needed += 1

    leaves: dict[tuple[str, ...], list[Tray]] = defaultdict(list)
    for tray in trays:
        if len(tray.usable) == tray_gpus:
            leaves[tray.switches].append(tray)
    home = {tray.switches for tray in trays if tray.own}
    bins = [_Bin(len(free), len(free), path, "", path in home) for path, free in leaves.items()]
    for leaf, taken in _pack(bins, needed, home):
        for tray in leaves[leaf.switches][:taken]:
            chosen[tray.node] = sorted(tray.usable)[:count]
            count -= len(chosen[tray.node])
    if count:
        raise NoCapacity("The rack has fewer free GPUs than were counted a moment ago. Try again.")
    return chosen


def choose_release(own: Sequence[Gpu], count: int, down: Set[int] = frozenset()) -> list[Gpu]:
    """Which of a tenant's GPUs to give back. Faulty trays go first, then its smallest racks, and racks `down` last."""
    if count > len(own):
        raise BadCount(f"The tenant has {len(own)} GPUs, so it cannot release {count}.")
    trays: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in own:
        trays[gpu.node].append(gpu)
    rack_sizes = Counter(gpu.rack_id for gpu in own)
    full = max(map(len, trays.values()))

    def keenness(tray: list[Gpu]) -> tuple[object, ...]:
        rack = tray[0].rack_id
        # Odd counts come off split trays, and even ones off whole trays, so that no more are split than must be.
        suits = (len(tray) < full) == bool(count % full)
        faulty = any(map(_is_faulty, tray))
        return rack not in down, suits, tray[0].retiring, faulty, -rack_sizes[rack], rack, natural_order(tray[0].node)

    leaving: list[Gpu] = []
    for tray in sorted(trays.values(), key=keenness, reverse=True):
        taken = sorted(tray, key=lambda gpu: (gpu.health == "healthy", -gpu.index))[: count - len(leaving)]
        if tray[0].hgx and 0 < len(taken) < len(tray):
            raise BadCount(f"HGX nodes are released whole. Release {len(leaving) + len(tray)} GPUs.")
        leaving += taken
    return leaving


def choose_racks_to_release(own: Sequence[Gpu], sizes: Mapping[int, int], number: int, down: Set[int]) -> list[Gpu]:
    """Which of a tenant's whole racks to give back, of these `sizes`. Faulty ones go first, and those `down` last."""
    racks: dict[int, list[Gpu]] = defaultdict(list)
    for gpu in own:
        racks[gpu.rack_id].append(gpu)
    whole = [rack for rack, gpus in racks.items() if len(gpus) >= sizes[rack] and not gpus[0].hgx]
    if number > len(whole):
        raise BadCount(f"The tenant has {len(whole)} whole racks, so it cannot release {number}. Give a count instead.")
    whole.sort(key=lambda rack: (rack in down, not any(map(_is_faulty, racks[rack])), -rack))
    return [gpu for rack in whole[:number] for gpu in racks[rack]]


def _is_faulty(gpu: Gpu) -> bool:
    return gpu.health != "healthy" or gpu.cordon is not None


def capacity(racks: Sequence[RackSpace]) -> Capacity:
    found = pools(racks)
    free = sum(rack.free_trays for rack in racks)
    scattered = sum(rack.free_trays for rack in racks if rack.free_trays < min(rack.trays, LARGE_SEGMENT))
    return Capacity(
        free_gpus=sum(rack.free_trays * rack.tray_gpus for rack in racks),
        largest={segment: _largest(found, segment) for segment in range(1, MAX_SEGMENT + 1)},
        whole_racks=sum(rack.is_whole for rack in racks),
        largest_in_racks=_most_racks(pools_of_racks(racks)),
        largest_in_one_rack=max(
            (rack.free_trays * rack.tray_gpus for rack in racks if not rack.whole_nodes), default=0
        ),
        fragmentation=scattered / free if free else 0,
    )


def pools(racks: Iterable[RackSpace]) -> list[list[RackSpace]]:
    """Sets of racks that one job could span: like hardware on one fabric. A tenant stays in the sets it is in."""
    alike: dict[object, list[RackSpace]] = defaultdict(list)
    for rack in racks:
        alike[rack.name if rack.fabric is None else (rack.fabric, rack.tray_gpus, rack.whole_nodes)].append(rack)
    if len(alike) == 1:
        return list(alike.values())
    found = [pool for pool in alike.values() if any(rack.own for rack in pool)] or list(alike.values())
    return sorted(found, key=lambda pool: (sum(rack.free_trays for rack in pool), min(rack.name for rack in pool)))


def pools_of_racks(racks: Iterable[RackSpace]) -> list[list[RackSpace]]:
    """The pools of NVLink racks, split by size of rack. The largest size comes first, since "a rack" means that."""
    sized: dict[tuple[int, int], list[RackSpace]] = defaultdict(list)
    for position, pool in enumerate(pools(racks)):
        for rack in () if pool[0].whole_nodes else pool:
            sized[-rack.trays * rack.tray_gpus, position].append(rack)
    return [sized[key] for key in sorted(sized)]


def _most_racks(found: Iterable[Sequence[RackSpace]]) -> int:
    return max((sum(rack.is_whole for rack in pool) for pool in found), default=0)


def _trays_for(count: int, rack: RackSpace) -> int:
    return -(-count // rack.tray_gpus)


def _divides(rack: RackSpace, count: int, segment: int | None, whole_trays: bool = False) -> bool:
    splits = (whole_trays or rack.whole_nodes) and count % rack.tray_gpus
    return _trays_for(count, rack) % (segment or 1) == 0 and not splits


def _default_segment(rack: RackSpace, count: int) -> int:
    large = count >= LARGE_REQUEST_GPUS and count % (LARGE_SEGMENT * rack.tray_gpus) == 0
    return LARGE_SEGMENT if large and not rack.whole_nodes else 1


def _segment_in(pool: Sequence[RackSpace], count: int, segment: int | None) -> int:
    if segment is None and max(rack.trays for rack in pool) >= LARGE_SEGMENT:
        return _default_segment(pool[0], count)
    return segment or 1


def _place(pool: Sequence[RackSpace], count: int, segment: int | None) -> dict[str, int]:
    trays = _trays_for(count, pool[0])
    tray_gpus = pool[0].tray_gpus
    rest = count % tray_gpus
    home = {rack.switches for rack in pool if rack.own}
    # The odd GPUs of a request can go on a tray that is already broken into, which then counts as free.
    roomier = {rack.name for rack in pool if rest <= rack.spare_gpus} if rest else set()

    def pack(size: int, roomier: set[str]) -> dict[str, int]:
        bins = [
            _Bin(free // size, free, rack.switches, rack.name, rack.own)
            for rack in pool
            if (free := rack.free_trays + (rack.name in roomier)) >= size
        ]
        return {rack.name: taken * size * tray_gpus for rack, taken in _pack(bins, trays // size, home)}

    size = _segment_in(pool, count, segment)
    shares = pack(trays, roomier) if size == trays or (segment is None and count < LARGE_REQUEST_GPUS) else {}
    if not shares:
        # Only one rack can take the odd GPUs: best, one where that completes a segment.
        candidates = (rack for rack in pool if rack.name in roomier and (rack.free_trays + 1) % size == 0)
        best = max(candidates, key=lambda rack: (rack.own, rack.free_trays, rack.name), default=None)
        roomier = {best.name} if best else set()
        shares = pack(size, roomier)
    if shares and rest:
        shares[min(shares, key=lambda name: (name not in roomier, shares[name], name))] -= tray_gpus - rest
    return shares


def _pack(bins: Sequence[_Bin], needed: int, home: set[tuple[str, ...]]) -> list[tuple[_Bin, int]]:
    """How much to take from which bins; nothing if they cannot hold it. `home` has the tenant's switches."""
    own = sorted(bin for bin in bins if bin.own)
    own_room = sum(bin.room for bin in own)
    if own_room >= needed:
        return _nearest(own, needed, set()) if needed else []
    others = _nearest(sorted(bin for bin in bins if not bin.own), needed - own_room, home)
    return [(bin, bin.room) for bin in own] + others if others else []


def _nearest(bins: list[_Bin], needed: int, home: set[tuple[str, ...]]) -> list[tuple[_Bin, int]]:
    """Of the ways to use the fewest of these sorted bins, the one under the lowest switch."""
    totals = accumulate(bin.room for bin in reversed(bins))
    fewest = next((number for number, total in enumerate(totals, 1) if total >= needed), 0)
    if not fewest:
        return []

    def suffices(group: list[_Bin]) -> bool:
        return sum(bin.room for bin in group[-fewest:]) >= needed

    tiers = range(max(len(bin.switches) for bin in bins))
    for tier in tiers if home else ():
        ours = {path[tier : tier + 1] for path in home} - {()}
        if suffices(near := [bin for bin in bins if bin.switches[tier : tier + 1] in ours]):
            bins = near
            break

    def looseness(option: tuple[list[_Bin], list[tuple[_Bin, int]]]) -> tuple[int, int]:
        group, taken = option
        return sum(bin.free for bin, _ in taken), sum(bin.free for bin in group)

    if fewest == 1:
        return _tightest(bins, needed, 1)
    for tier in tiers:
        groups = filter(suffices, _under_each_switch(bins, tier))
        if options := [(group, _tightest(group, needed, fewest)) for group in groups]:
            return min(options, key=looseness)[1]
    return _tightest(bins, needed, fewest)


def _under_each_switch(bins: Iterable[_Bin], tier: int) -> Iterator[list[_Bin]]:
    groups: dict[tuple[str, ...], list[_Bin]] = defaultdict(list)
    for bin in bins:
        groups[bin.switches[tier : tier + 1]].append(bin)
    return (group for switch, group in groups.items() if switch)


def _tightest(bins: list[_Bin], needed: int, number: int) -> list[tuple[_Bin, int]]:
    """Start from the `number` largest of these sorted bins, and trade each for the smallest that still suffices."""
    bins = bins.copy()
    slack = sum(bin.room for bin in bins[-number:]) - needed
    chosen = []
    for left in range(number, 0, -1):
        room = bins[-left].room
        chosen.append(bins.pop(bisect_left(bins, (room - slack,))))
        slack -= room - chosen[-1].room
    # The largest bin is the one left part full, since what remains of it is the most useful.
    return [(bin, bin.room) for bin in chosen[:-1]] + [(chosen[-1], chosen[-1].room - slack)]


def _largest(pools: Iterable[Sequence[RackSpace]], segment: int) -> int:
    return max(
        (sum(rack.free_trays // segment for rack in pool) * segment * pool[0].tray_gpus for pool in pools), default=0
    )


def _why_uneven(rack: RackSpace, count: int, segment: int | None) -> str:
    step = (segment or 1) * rack.tray_gpus
    unit = f"segments of {segment} trays" if segment and segment > 1 else "whole nodes"
    below = count // step * step
    nearest = f"{below} or {below + step}" if below else step
    return f"{count} GPUs do not divide into {unit}, which have {step} GPUs each. Ask for {nearest}."


def _what_would_fit(pools: Sequence[Sequence[RackSpace]], count: int, segment: int | None) -> str:
    most = _largest(pools, 1)
    if not most:
        return (
            f"There is no room for {count} GPUs: no whole tray is free and healthy on a rack that the tenant can use."
        )
    size = max(_segment_in(pool, count, segment) for pool in pools)
    if size == 1:
        return f"There is no room for {count} GPUs. The most that would fit is {most}."
    options = [f"{fit} GPUs in segments of {size}"] if (fit := _largest(pools, size)) else []
    smaller = (
        other
        for other in range(size - 1, 0, -1)
        if any(_divides(pool[0], count, other) and _largest([pool], other) >= count for pool in pools)
    )
    other = next(smaller, None)
    options.append(f"all {count} in segments of {other}" if other else f"{most} GPUs in segments of 1")
    return f"There is no room for {count} GPUs in segments of {size} trays. What would fit: {', or '.join(options)}."
