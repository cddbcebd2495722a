"""Compare the cables that a fabric has with the cables that its plan asks for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fabricmgr.domain.devices import Link, LinkEnd
from fabricmgr.domain.sheets import Column, Row, SheetError, read_sheet, whole_number, write_sheet
from fabricmgr.domain.sorting import natural_order

SPEEDS = ("SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR", "GDR")
_LIKE_A_GUID = re.compile(r"(?i)0x[0-9a-f]+|[0-9a-f]{16}|[0-9a-f]{2,4}(:[0-9a-f]{2,4}){3,7}|[\d.,]{12,}|[\d.,]+e\+\d+")
_LIKE_A_DATE = re.compile(r"(?i)\d+[-/.]\d+[-/.](\d{4}\b.*|0\d)|\d{4}-\d+-\d+.*|\d+[- ][a-z]{3}(-\d+)?")

Kind: TypeAlias = Literal["missing", "unexpected", "swapped", "degraded"]
Socket: TypeAlias = tuple[str, str]
"""A device and one of its ports, as a plan writes them."""


def _end_columns(letter: str, *sides: str) -> tuple[Column, Column]:
    def spellings(*nouns: str) -> list[str]:
        return [words for side in (letter, *sides) for noun in nouns for words in (side + noun, noun + side)]

    return (
        Column(f"device {letter}", spellings("", "device", "device name", "name", "node", "host", "switch")),
        Column(f"port {letter}", spellings("port", "port number", "interface")),
    )


COLUMNS = (
    *_end_columns("A", "1", "A end", "A side", "source", "src", "from", "local"),
    *_end_columns("B", "2", "B end", "B side", "Z", "Z end", "destination", "dest", "dst", "to", "remote", "peer"),
    Column("width", ["link width"], required=False),
    Column("speed", ["link speed"], required=False),
)


@dataclass(frozen=True, slots=True)
class Cable:
    line: int
    a: Socket
    b: Socket
    width: str
    speed: str


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    line: int | None  # in the plan
    detail: str


def read_plan(text: str) -> list[Cable]:
    """Raises `SheetError`."""
    return [
        Cable(row.line, _socket(row, "A"), _socket(row, "B"), _width(row), _speed(row))
        for row in read_sheet(text, COLUMNS)
    ]


def write_plan(links: Sequence[Link], site_ports: Mapping[str, Socket]) -> str:
    """The fabric as it is, as a plan to check against later."""
    fabric = _Fabric(links, site_ports)
    rows = [(*fabric.socket(link.a), *fabric.socket(link.b), link.width, link.speed) for link in links]
    rows.sort(key=lambda row: natural_order(" ".join(row)))
    return write_sheet([[column.name for column in COLUMNS], *rows])


def check_cabling(plan: Sequence[Cable], links: Sequence[Link], site_ports: Mapping[str, Socket]) -> list[Fault]:
    """`site_ports` names host ports by GUID as the site document does. Raises `SheetError` for an impossible plan."""
    fabric = _Fabric(links, site_ports)
    cables = _distinct(plan, fabric)
    planned = {frozenset(ends) for _, ends in cables}
    unplanned = [link for link in links if frozenset((link.a, link.b)) not in planned]
    stray_at = {end: link for link in unplanned for end in (link.a, link.b)}

    faults = []
    explained: set[Link] = set()
    for cable, (a, b) in cables:
        wanted = f"{' port '.join(cable.a)} to {' port '.join(cable.b)}"
        link = fabric.link_at.get(a)
        if link and {link.a, link.b} == {a, b}:
            if shortfall := fabric.shortfall(link, cable):
                faults.append(Fault("degraded", cable.line, f"{wanted} runs at {shortfall}."))
        elif strays := [stray_at[end] for end in (a, b) if isinstance(end, LinkEnd) and end in stray_at]:
            explained.update(strays)
            found = ", and ".join(map(fabric.describe, strays))
            faults.append(Fault("swapped", cable.line, f"Planned {wanted}, but found {found}."))
        else:
            unseen = [device for device, _ in (cable.a, cable.b) if not fabric.has_device(device)]
            hint = f" Nothing on the fabric is called {' or '.join(unseen)}." if unseen else ""
            faults.append(Fault("missing", cable.line, f"{wanted} is down or not there.{hint}"))
    extra = sorted((fabric.describe(link) for link in unplanned if link not in explained), key=natural_order)
    return faults + [Fault("unexpected", None, f"{cable} is not in the plan.") for cable in extra]


class _Fabric:
    """The discovered links, under every name that a plan might use for their ends."""

    def __init__(self, links: Sequence[Link], site_ports: Mapping[str, Socket]) -> None:
        self.link_at: dict[LinkEnd | Socket, Link] = {end: link for link in links for end in (link.a, link.b)}
        self._site_ports = site_ports
        self._ends: dict[Socket, set[LinkEnd]] = defaultdict(set)
        rates: dict[bool, Counter[tuple[str, str]]] = defaultdict(Counter)
        for link in links:
            rates[_is_trunk(link)][link.width, link.speed] += 1
            for end in (link.a, link.b):
                for socket in self._names(end):
                    self._ends[_folded(socket)].add(end)
        self._devices = {device for device, _ in self._ends}
        self._usual = {trunk: max(seen, key=lambda rate: (seen[rate], _rank(*rate))) for trunk, seen in rates.items()}

    def _names(self, end: LinkEnd) -> Iterator[Socket]:
        """The most trustworthy name comes first: a host's description is its tenant's to change."""
        if end.guid in self._site_ports:
            yield self._site_ports[end.guid]
        for device in filter(None, (end.name, end.guid)):
            yield device, str(end.port)
            if end.label:
                yield device, end.label
        host, _, adapter = end.name.partition(" ")
        if adapter and not end.is_switch:
            yield host, adapter
            yield host, f"{adapter}/{end.port}"

    def has_device(self, name: str) -> bool:
        return name.casefold() in self._devices

    def resolve(self, socket: Socket, line: int) -> LinkEnd | Socket:
        """The port that a plan means, or just its name if no cable is up there."""
        ends = self._ends.get(_folded(socket), set())
        if len(ends) > 1:
            guids = ", ".join(sorted(end.guid for end in ends)[:3])
            raise SheetError(f"Line {line}: {len(ends)} ports answer to {' port '.join(socket)}. Use a GUID: {guids}.")
        return next(iter(ends), _folded(socket))

    def socket(self, end: LinkEnd) -> Socket:
        unique = (socket for socket in self._names(end) if len(self._ends[_folded(socket)]) == 1)
        return next(unique, (end.guid, str(end.port)))

    def describe(self, link: Link) -> str:
        return " to ".join(" port ".join(self.socket(end)) for end in (link.a, link.b))

    def shortfall(self, link: Link, cable: Cable) -> str | None:
        """Where the plan gives no rate, a link should match most others of its kind."""
        usual_width, usual_speed = self._usual[_is_trunk(link)]
        width, speed = cable.width or usual_width, cable.speed or usual_speed
        if any(0 < have < want for have, want in zip(_rank(link.width, link.speed), _rank(width, speed), strict=True)):
            return f"{f'{link.width} {link.speed}'.strip()} instead of {f'{width} {speed}'.strip()}"
        return None


def _distinct(plan: Sequence[Cable], fabric: _Fabric) -> list[tuple[Cable, list[LinkEnd | Socket]]]:
    """Plans often list a cable from both ends. Two different cables in one port are a mistake."""
    cables = []
    taken: dict[LinkEnd | Socket, tuple[int, set[LinkEnd | Socket]]] = {}
    for cable in plan:
        ends = [fabric.resolve(socket, cable.line) for socket in (cable.a, cable.b)]
        if ends[0] == ends[1]:
            raise SheetError(f"Line {cable.line} connects {' port '.join(cable.a)} to itself.")
        for end, socket in zip(ends, (cable.a, cable.b), strict=True):
            line, other = taken.setdefault(end, (cable.line, set(ends)))
            if other != set(ends):
                raise SheetError(f"Lines {line} and {cable.line} put different cables in {' port '.join(socket)}.")
        if line == cable.line:
            cables.append((cable, ends))
    return cables


def _is_trunk(link: Link) -> bool:
    return link.a.is_switch and link.b.is_switch


def _rank(width: str, speed: str) -> tuple[int, int]:
    """Zero stands for not reported."""
    return whole_number(width.removesuffix("x")) or 0, SPEEDS.index(speed) + 1 if speed in SPEEDS else 0


def _folded(socket: Socket) -> Socket:
    return socket[0].casefold(), socket[1].casefold()


def _socket(row: Row, side: str) -> Socket:
    device, port = row[f"device {side}"], row[f"port {side}"]
    if _LIKE_A_GUID.fullmatch(device):
        device = row.guid(f"device {side}")
    if _LIKE_A_DATE.fullmatch(port):
        raise row.error(f"port {side}", "is a port that the spreadsheet turned into a date. Format the column as text")
    number = whole_number(port)
    if number is None and re.fullmatch(r"(?i)[-+]?[0-9]+([.,][0-9]+)?(e[-+][0-9]+)?|#.*", port):
        raise row.error(f"port {side}", "is not a port. Format the column as text")
    if number is not None and number > 255:
        raise row.error(f"port {side}", "is too high for a port: was it turned into a date? Format the column as text")
    return device, port if number is None else str(number)


def _width(row: Row) -> str:
    if not row["width"]:
        return ""
    lanes = whole_number(row["width"].lower().removeprefix("ib_").strip("x "))
    if lanes not in (1, 2, 4, 8, 12):
        raise row.error("width", "is not one of 1x, 2x, 4x, 8x and 12x")
    return f"{lanes}x"


def _speed(row: Row) -> str:
    speed = row["speed"].upper()
    if speed and speed not in SPEEDS:
        raise row.error("speed", f"is not one of {', '.join(SPEEDS)}. A rate in Gb/s could mean several of them")
    return speed
