"""Compare the cables that a fabric has with the cables that its plan asks for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias

from fabricmgr.domain.cablingplan import COLUMNS, LANE_MBPS, SPEEDS, WIDTHS, Cable, Socket
from fabricmgr.domain.cablingplan import read_plan as read_plan
from fabricmgr.domain.devices import Link, LinkEnd
from fabricmgr.domain.portnames import PortNames, UnclearPort, port_words
from fabricmgr.domain.sheets import SheetError, whole_number, write_sheet
from fabricmgr.domain.sorting import natural_order

MAX_ABSENT_CABLES = 200_000  # more than a whole subnet has, and what bounds the memory that a plan can take

Kind: TypeAlias = Literal["missing", "unexpected", "swapped", "degraded"]
_End: TypeAlias = LinkEnd | Socket


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    line: int | None  # in the plan
    detail: str


def write_plan(links: Sequence[Link], site_ports: Mapping[str, Socket]) -> str:
    """The fabric as it is, as a plan to check against later."""
    names = PortNames(_ends(links), site_ports)
    rows = [
        (
            *names.name(link.a),
            *names.name(link.b),
            link.width if link.width in WIDTHS else "",
            link.speed if link.speed in SPEEDS else "",
        )
        for link in links
    ]
    rows.sort(key=lambda row: _order(" ".join(row)))
    return write_sheet(chain([[column.name for column in COLUMNS]], rows))


def check_cabling(plan: Iterable[Cable], links: Sequence[Link], site_ports: Mapping[str, Socket]) -> list[Fault]:
    """The faults in the plan's order, then the links that it lacks. Raises `SheetError` for an impossible plan.

    `site_ports` names host ports by GUID as the site document does.
    """
    names = PortNames(_ends(links), site_ports)
    usual = _usual_rates(links)
    unplanned = {_pair(link.a, link.b): link for link in links}
    faults, absent = [], []
    for cable, a, b, link in _distinct(plan, names, unplanned):
        if link is None:
            absent.append((cable.line, _planned(cable), a, b, _unseen(cable, a, b, names)))
            if len(absent) > MAX_ABSENT_CABLES:
                raise SheetError(
                    f"Over {MAX_ABSENT_CABLES:,} of the plan's cables are not in place. Check one subnet's at a time."
                )
        elif shortfall := _shortfall(link, cable, usual[_is_trunk(link)]):
            faults.append(Fault("degraded", cable.line, f"{_planned(cable)} runs at {shortfall}."))

    def describe(link: Link) -> str:
        return " to ".join(port_words(names.name(end)) for end in (link.a, link.b))

    wanted = {end for _, _, a, b, _ in absent for end in (a, b) if isinstance(end, LinkEnd)}
    stray_at: dict[_End, Link] = {end: link for link in unplanned.values() for end in (link.a, link.b) if end in wanted}
    explained: set[Link] = set()
    while absent:  # The faults take over its memory.
        line, planned, a, b, hint = absent.pop()
        if strays := [stray_at[end] for end in (a, b) if end in stray_at]:
            explained.update(strays)
            found = ", and ".join(map(describe, strays))
            faults.append(Fault("swapped", line, f"Planned {planned}, but found {found}.{hint}"))
        else:
            faults.append(Fault("missing", line, f"{planned} is down or not there.{hint}"))
    faults.sort(key=lambda fault: fault.line or 0)
    extra = [link for link in unplanned.values() if link not in explained]
    unplanned.clear()
    details = sorted((f"{describe(link)} is not in the plan." for link in extra), key=_order)
    return faults + [Fault("unexpected", None, detail) for detail in details]


def _distinct(
    plan: Iterable[Cable], names: PortNames, unplanned: dict[tuple[LinkEnd, LinkEnd], Link]
) -> Iterator[tuple[Cable, _End, _End, Link | None]]:
    """Each planned cable once, with its ends and its link, which is taken out of `unplanned`.

    Plans often list a cable from both ends. Two different cables in one port are a mistake.
    """
    taken: dict[_End, tuple[int, _End, bool]] = {}  # by port: the line, the other end, and whether the link is up
    for cable in plan:
        try:
            a, b = names.resolve(cable.a), names.resolve(cable.b)
        except UnclearPort as problem:
            raise SheetError(f"Line {cable.line}: {problem}.") from None
        link = unplanned.pop(_pair(a, b), None) if isinstance(a, LinkEnd) and isinstance(b, LinkEnd) else None
        if a == b and not link:
            raise SheetError(f"Line {cable.line} connects {port_words(cable.a)} to itself.")
        for end, other, socket in ((a, b, cable.a), (b, a, cable.b)):
            line, planned, up = taken.setdefault(end, (cable.line, other, link is not None))
            if planned != other and not (up and link):  # UFM can list a link for each plane of one port.
                raise SheetError(f"Lines {line} and {cable.line} put different cables in {port_words(socket)}.")
        if link or line == cable.line:
            yield cable, a, b, link


def _planned(cable: Cable) -> str:
    return f"{port_words(cable.a)} to {port_words(cable.b)}"


def _unseen(cable: Cable, a: _End, b: _End, names: PortNames) -> str:
    """A sentence on the cable's devices that are not on the fabric at all, since a name may be misspelt."""
    unseen = [
        written
        for (written, _), end in ((cable.a, a), (cable.b, b))
        if isinstance(end, tuple) and not names.has_device(end[0]) and not names.has_device(written.casefold())
    ]
    return f" Nothing on the fabric is called {' or '.join(unseen)}." if unseen else ""


def _usual_rates(links: Iterable[Link]) -> dict[bool, tuple[str, str]]:
    """The commonest width and speed among links between switches, and among the others."""
    rates: dict[bool, Counter[tuple[str, str]]] = defaultdict(Counter)
    for link in links:
        # Three lanes are four with a plane lost, however many cables have lost it.
        rates[_is_trunk(link)]["4x" if link.width == "3x" else link.width, link.speed] += 1
    return {trunk: max(seen, key=lambda rate: (seen[rate], _rank(*rate))) for trunk, seen in rates.items()}


def _shortfall(link: Link, cable: Cable, usual: tuple[str, str]) -> str | None:
    """How a link is slower than planned, if it is. Where the plan gives no rate, it should match the usual one."""
    running = f"{link.width} {link.speed}".strip()
    if cable.mbps and (mbps := _rank(link.width, link.speed)[0] * LANE_MBPS.get(link.speed, 0)):
        if mbps < cable.mbps:
            return f"{running}, which is {mbps / 1000:g} Gb/s, instead of {cable.mbps / 1000:g}"
        usual = link.width, link.speed
    width, speed = cable.width or usual[0], cable.speed or usual[1]
    if (width, speed) == (link.width, link.speed):
        return None
    if any(0 < have < want for have, want in zip(_rank(link.width, link.speed), _rank(width, speed), strict=True)):
        return f"{running} instead of {f'{width} {speed}'.strip()}"
    return None


def _ends(links: Iterable[Link]) -> Iterator[LinkEnd]:
    return (end for link in links for end in (link.a, link.b))


def _pair(a: LinkEnd, b: LinkEnd) -> tuple[LinkEnd, LinkEnd]:
    return (a, b) if a <= b else (b, a)


def _is_trunk(link: Link) -> bool:
    return link.a.is_switch and link.b.is_switch


def _rank(width: str, speed: str) -> tuple[int, int]:
    """The lanes, and the speed's place among the generations. Zero stands for not reported."""
    return whole_number(width.removesuffix("x")) or 0, SPEEDS.index(speed) + 1 if speed in SPEEDS else 0


def _order(text: str) -> str:
    """`natural_order` as one string, which takes a fraction of the memory and compares faster."""
    return "\0".join(natural_order(text)[0])
