"""Trays booked for a period, like hotel rooms: which are free when, and what stands in the way."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.placement import RackSpace, pools

AtEnd: TypeAlias = Literal["keep", "release"]
FOREVER = datetime.max.replace(tzinfo=UTC)
THEN = {"keep": "Its GPUs stay with the tenant.", "release": "Its GPUs are released then."}
_PASSING = (None, "reserved", "rack_down", "paused", "view_only", "port_table_differs")


def spelt(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}".replace(":00Z", "Z")


class Period(NamedTuple):
    """From `start`, up to but not including `end`."""

    start: datetime
    end: datetime = FOREVER

    def overlaps(self, other: "Period") -> bool:
        return self.start < other.end and other.start < self.end

    def moved_to(self, start: datetime) -> "Period":
        return Period(start, start + (self.end - self.start))


class Booking(NamedTuple):
    """One reservation's claim on one tray."""

    node: str
    reservation: int
    tenant_id: int
    tenant: str
    start: datetime
    end: datetime
    keeps: bool  # The tenant keeps the tray at the end, until someone releases it.
    active: bool

    @property
    def period(self) -> Period:
        return Period(self.start, self.end)

    def __str__(self) -> str:
        return (
            f"booked for {self.tenant} from {spelt(self.start)} to {spelt(self.end)} (reservation {self.reservation})"
        )


def against_allocation(bookings: Sequence[Booking], tenant_id: int, now: datetime) -> dict[str, Booking]:
    """For each tray, the first of these bookings, in order of time, that forbids allocating it to the tenant.

    An allocation has no end date, so any booking by another is in its way, unless the tenant's own comes first and
    has begun.
    """
    first = {each.node: each for each in reversed(bookings)}
    own_now = {node for node, each in first.items() if each.tenant_id == tenant_id and each.start <= now}
    in_the_way: dict[str, Booking] = {}
    for each in bookings:
        if each.tenant_id != tenant_id and each.node not in own_now:
            in_the_way.setdefault(each.node, each)
    return in_the_way


class Holder(NamedTuple):
    id: int
    name: str
    gpus: int
    state: Literal["has", "moving", "awaiting_wipe"]


class CalendarTray(NamedTuple):
    """A tray, with who is on it and what it is booked for."""

    id: int
    node: str
    rack: str
    gpus: int
    switches: tuple[str, ...]
    sound: bool  # It could be given whole now, if nobody had it or had booked it.
    holders: Sequence[Holder]
    bookings: Sequence[Booking]  # in order of time
    spare: bool = False  # Only a repair may take it.

    def clashes(self, period: Period) -> list[Booking]:
        return [each for each in self.bookings if each.period.overlaps(period)]

    def stayers(self, period: Period) -> list[Holder]:
        """Those who are on it, and have no reservation of it that ends before this period."""
        due = {each.tenant_id for each in self.bookings if each.active and each.end <= period.start}
        return [each for each in self.holders if each.id not in due]

    def free_for(self, period: Period, *, surely: bool = False) -> bool:
        """With `surely`, no tenant before may keep it past its own reservation."""
        kept = surely and any(each.keeps and each.start < period.end for each in self.bookings)
        return self.sound and not (kept or self.spare or self.clashes(period) or self.stayers(period))


def room_for(
    racks: Iterable[RackSpace], trays: Iterable[CalendarTray], period: Period, *, surely: bool = False
) -> list[RackSpace]:
    """Add to each rack's room for ever the booked trays that are free for this period."""
    more = Counter(tray.rack for tray in trays if tray.bookings and tray.free_for(period, surely=surely))
    return [rack._replace(free_trays=rack.free_trays + more[rack.name]) for rack in racks]


def later_periods(trays: Iterable[CalendarTray], period: Period) -> list[Period]:
    """The periods of the same length that begin as a booking ends, since only then can there be more room."""
    ends = {each.end for tray in trays for each in tray.bookings if each.end > period.start}
    return [period.moved_to(end) for end in sorted(ends)]


def when_to_reserve(
    racks: Sequence[RackSpace], trays: Iterable[CalendarTray], now: datetime, fits: Callable[[list[RackSpace]], bool]
) -> str | None:
    """For a count that cannot be had for ever: the reservations in its way, and when it could be had instead."""
    booked = [tray for tray in trays if tray.bookings]
    bookings = [each for tray in booked for each in tray.bookings]

    def first_that_fits(periods: Sequence[Period]) -> Period | None:
        """Each of the periods lies within the one before it, so it has at least as much room."""
        position = bisect_left(periods, True, key=lambda period: fits(room_for(racks, booked, period)))
        return periods[position] if position < len(periods) else None

    starts, ends = {each.start for each in bookings if each.start > now}, {each.end for each in bookings}
    ways = []
    if before := first_that_fits([Period(now, start) for start in sorted(starts, reverse=True)]):
        ways.append(f"ends by {spelt(before.end)}")
    if after := first_that_fits([Period(end) for end in sorted(ends) if end > now]):
        ways.append(f"starts at {spelt(after.start)} or later")
    if not ways:
        return None
    in_the_way = some(map(str, sorted({each.reservation for each in bookings})))
    return f"Reservations: {in_the_way}. There is room for a reservation that {', or one that '.join(ways)}."


def why_not(trays: Sequence[CalendarTray], tenant_id: int, period: Period, *, hand_over: bool) -> str | None:
    """What keeps a tenant from booking these trays, and when it could. With `hand_over`, it may wait for a holder."""

    def obstacles(period: Period) -> Iterator[tuple[str, str]]:
        for tray in trays:
            yield from ((tray.node, str(each)) for each in tray.clashes(period)[:1])
            for holder in () if hand_over or tray.clashes(period) else tray.stayers(period):
                if holder.id != tenant_id and holder.state != "awaiting_wipe":
                    yield tray.node, f"with {holder.name}, with no end date"

    if spares := grouped((tray.node, "kept for repairs") for tray in trays if tray.spare):
        return f"{spares}. Choose other trays, or lower `spare_trays`."
    if not (found := grouped(obstacles(period))):
        return None
    fit = next((each for each in later_periods(trays, period) if not any(obstacles(each))), None)
    if fit:
        return f"{found}. They are all free for as long from {spelt(fit.start)}."
    return f"{found}. Choose other trays, or start now, which hands them over once they are released."


def why_not_longer(trays: Sequence[CalendarTray], period: Period) -> str | None:
    """What keeps a reservation of these trays from being extended to this period, and how long it can last."""
    if not (following := [each for tray in trays for each in tray.clashes(period)[:1]]):
        return None
    latest = spelt(min(each.start for each in following))
    return f"{grouped((each.node, str(each)) for each in following)}. This one can end at {latest} at the latest."


def doubts(trays: Sequence[CalendarTray], tenant_id: int, period: Period, at_end: AtEnd) -> Iterator[str]:
    """What may yet keep a reservation of these trays, or the one after it, from starting on time."""
    others = [each for tray in trays for each in tray.bookings if each.tenant_id != tenant_id]
    holders = ((tray.node, each) for tray in trays for each in tray.stayers(period) if each.id != tenant_id)
    waits = {"has": "with", "moving": "held for", "awaiting_wipe": "awaiting a wipe after"}
    if held := grouped((node, f"{waits[each.state]} {each.name}") for node, each in holders):
        yield f"{held}. The reservation starts once they are free."
    if kept := grouped((each.node, str(each)) for each in others if each.keeps and each.end <= period.start):
        yield f"{kept}, which ends with `keep`. Someone must release them before this one can start."
    if at_end == "keep" and (later := grouped((each.node, str(each)) for each in others if each.start >= period.end)):
        yield f"{later}. This one ends with `keep`, so someone must release them before that can start."
    if unsound := [tray.node for tray in trays if not tray.sound]:
        yield f"{some(unsound)} could not be given now. A tray that has failed at the start is replaced by a spare."


def has_failed(gpu: Gpu) -> bool:
    """Whether a booked GPU's tray should be swapped for a spare, as opposed to waited for."""
    return gpu.obstacle not in _PASSING or any(port.up is False for port in gpu.ports)


def choose_spares(racks: Sequence[RackSpace], own: Set[str], lacking: Iterable[str | None]) -> Counter[str]:
    """How many spares to take from which racks, for a tray that is lacking in each rack given.

    Best is the same rack, then another of the reservation's `own`, then the fullest.
    """
    alike = [rack for pool in pools(r._replace(own=r.name in own) for r in racks) for rack in pool]
    taken: Counter[str] = Counter()
    for home in lacking:
        if roomy := [rack for rack in alike if rack.free_trays > taken[rack.name]]:
            taken[min(roomy, key=lambda r: (r.name != home, not r.own, r.free_trays, r.name)).name] += 1
    return taken


def grouped(faults: Iterable[tuple[str, str]]) -> str:
    """Say each thing once, after the nodes of which it is true."""
    nodes: dict[str, list[str]] = {}
    for node, what in faults:
        nodes.setdefault(what, []).append(node)
    return some((f"{some(each, 3)} {'is' if len(each) == 1 else 'are'} {what}" for what, each in nodes.items()), 3)
