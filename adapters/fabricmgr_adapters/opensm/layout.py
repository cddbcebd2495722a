"""A partitions file as two parts: the administrator's lines, which are kept byte for byte, and our entries.

Each line of ours is a whole definition with one port and a checksum. So no line can grow too long, damage to one
leaves the others readable, and ours are known even where the marker comments have been lost.
"""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeAlias

from fabricmgr.domain.devices import DEFAULT_PKEY, Qos
from fabricmgr.domain.witness import PortTable
from fabricmgr_adapters.agent.wire import Entry
from fabricmgr_adapters.opensm.syntax import EVERY_HOST, SELF, Definition, Mistake, parse

Entries: TypeAlias = Mapping[int, Entry]
_Line: TypeAlias = tuple[int, str]

# OpenSM takes the codes of the InfiniBand specification.
MTU_CODES = {2: 4, 4: 5}
RATE_CODES = {2.5: 2, 10: 3, 30: 4, 5: 5, 20: 6, 40: 7, 60: 8, 80: 9, 120: 10, 14: 11, 56: 12, 112: 13, 168: 14}
RATE_CODES |= {25: 15, 100: 16, 200: 17, 300: 18}

_BEGIN = "# BEGIN fabricmgr. It rewrites these lines: put your own above or below them."
_NEWLINE_ADDED = " It also ended the line above."
_END = "# END fabricmgr"
_TAG = " # kept by fabricmgr "
_UNNAMED, _SPARE = "fabricmgr-unnamed", "fabricmgr-spare"  # No tenant's PKey can have a name with a hyphen.
_OUR_LINE = re.compile(
    r"([\w-]+)=(0x[0-9a-f]{4})(?:,indx0,ipoib(?:,mtu=(\d+),rate=(\d+),sl=(\d+))?|,sl=\d+)?"
    r" : (?:(0x[0-9a-f]{16})=\w+ )?;"
)


@dataclass(frozen=True)
class Layout:
    above: str = ""  # The administrator's text on either side of ours, in Latin-1, which keeps any bytes.
    below: str = ""
    theirs: list[Definition] = field(default_factory=list)
    mistake: Mistake | None = None  # In the administrator's lines. `theirs` is then empty.
    entries: Entries = field(default_factory=dict)
    damage: str | None = None  # Where our part is not as we wrote it.
    opens: bool = False  # OpenSM would reject the file.

    def render(self, spare_key: int, spare_ports: Set[str] = frozenset()) -> bytes:
        """The file with our entries written afresh. `spare_ports` become limited members of the spare PKey."""
        levels = {each.key: each.service_level for each in self.theirs}
        lines = [line for key in sorted(self.entries) for line in _entry_lines(self.entries[key], levels.get(key, 0))]
        lines += [_tagged(f"{_SPARE}={spare_key:#06x} : {port}=limited ;") for port in sorted(spare_ports)]
        if not lines and not self.theirs:  # A file with no definition opens the fabric.
            lines = [_tagged(f"{_SPARE}={spare_key:#06x} : ;")]
        unended = bool(self.above) and not self.above.endswith("\n")
        begin = f"\n{_BEGIN}{_NEWLINE_ADDED}" if unended else _BEGIN
        block = "\n".join([begin, *lines, _END, ""]) if lines else ""
        return (self.above + block + self.below).encode("latin-1")

    def allowed(self, port: str, *, is_manager: bool = False) -> PortTable:
        """The keys that the file gives a port. `index0` is set only by an entry of ours."""
        ours = self._keys_by_port.get(port, ())
        mentions = [*self._mentions.get(EVERY_HOST, ()), *self._mentions.get(port, ())]
        mentions += self._mentions.get(SELF, ()) if is_manager else ()
        full = {DEFAULT_PKEY: False} | {key: is_full for _, key, is_full in sorted(mentions)}  # The last one wins.
        full = dict.fromkeys(self.services_of(port), False) | full
        full |= dict.fromkeys(ours, True) | ({DEFAULT_PKEY: True} if is_manager else {})
        return _table(tuple(full.items()), ours[0] if len(ours) == 1 else None)

    def keys_of(self, port: str) -> Sequence[int]:
        """Those of our entries that it is a full member of."""
        return self._keys_by_port.get(port, ())

    def services_of(self, port: str) -> Sequence[int]:
        """Those of our entries that it is a limited member of."""
        return [entry.key for entry in self._services if port in entry.ports]

    @cached_property
    def _services(self) -> Sequence[Entry]:
        return [entry for entry in self.entries.values() if entry.limited]

    @cached_property
    def _keys_by_port(self) -> Mapping[str, tuple[int, ...]]:
        keys: dict[str, tuple[int, ...]] = {}
        for entry in self.entries.values():
            for port in () if entry.limited else entry.ports:
                keys[port] = (*keys.get(port, ()), entry.key)
        return keys

    @cached_property
    def _mentions(self) -> Mapping[str, list[tuple[int, int, bool]]]:
        mentions: dict[str, list[tuple[int, int, bool]]] = {}
        members = ((each.key, port, full) for each in self.theirs for port, full in each.members)
        for order, (key, port, full) in enumerate(members):
            mentions.setdefault(port, []).append((order, key, full))
        return mentions


def read_layout(content: bytes | None) -> Layout:
    """Split a file, which is None if it is missing."""
    if content is None:
        return Layout(damage="it is missing", opens=True)
    lines = list(enumerate(re.findall(r"[^\n]*\n|[^\n]+", content.decode("latin-1")), 1))
    above, ours, below, strays = _split(lines)
    entries, damaged = _read_entries(ours)
    if strays and not _can_stay(strays, entries):
        damaged += [number for number, line in strays if line.partition("#")[0].strip()]
    else:
        below = sorted(strays + below)
    theirs: list[Definition] = []
    mistake = None
    try:
        theirs = parse(above) + parse(below)
    except Mistake as found:
        mistake = found
    damage = f"line {min(damaged)} is not as fabricmgr wrote it" if damaged else None
    if not (theirs or mistake or damage or any(_TAG in line for _, line in ours)):
        return Layout(_text(above), _text(below), damage="it defines no partition", opens=True)
    above_text = _text(above)
    if not below and any(_NEWLINE_ADDED in line for _, line in ours[:1]):
        above_text = above_text.removesuffix("\n")
    opens = bool(mistake or damage) and _opens(lines)
    return Layout(above_text, _text(below), theirs, mistake, entries, damage, opens)


def _split(lines: Sequence[_Line]) -> tuple[list[_Line], list[_Line], list[_Line], list[_Line]]:
    """The lines above ours, ours, those below, and others' lines between our markers."""
    above: list[_Line] = []
    ours: list[_Line] = []
    below: list[_Line] = []
    strays: list[_Line] = []
    begun_at = None  # Where in `below` the lines after an open BEGIN start.
    for number, line in lines:
        if line.startswith(_BEGIN):
            begun_at = len(below)
        elif line.rstrip() == _END:
            if begun_at is not None:
                strays += below[begun_at:]
                del below[begun_at:]
            begun_at = None
        elif not (_TAG in line and not line.startswith("#")):
            cut_short = begun_at is not None and not line.endswith("\n") and ours[-1][0] == number - 1
            if not cut_short:
                (below if ours else above).append((number, line))
                continue
        ours.append((number, line))
    return above, ours, below, strays


def _read_entries(lines: Sequence[_Line]) -> tuple[dict[int, Entry], list[int]]:
    """Also the numbers of the damaged lines."""
    heads: dict[int, tuple[str | None, Qos | None]] = {}
    ports: dict[int, set[str]] = {}
    damaged = []
    for number, line in lines:
        if line.startswith(_BEGIN) or line.rstrip() == _END:
            continue
        if (read := _read_line(line)) is None:
            damaged.append(number)
            continue
        name, key, qos, port = read
        if name != _SPARE:
            heads[key] = None if name == _UNNAMED else name, qos
            ports.setdefault(key, set()).update([port] if port else ())
    return {key: Entry(key, name, frozenset(ports[key]), qos) for key, (name, qos) in heads.items()}, damaged


@lru_cache(maxsize=1 << 16)
def _read_line(line: str) -> tuple[str, int, Qos | None, str | None] | None:
    definition = line.partition(_TAG)[0]
    if line.rstrip() != _tagged(definition) or not (match := _OUR_LINE.fullmatch(definition)):
        return None
    name, key, mtu, rate, level, port = match.groups()
    mtus, rates = ({str(code): value for value, code in codes.items()} for codes in (MTU_CODES, RATE_CODES))
    qos = Qos(int(mtus[mtu]), rates[rate], int(level)) if mtu in mtus and rate in rates else None
    return name, int(key, 16), qos, port


def _can_stay(strays: Sequence[_Line], entries: Entries) -> bool:
    """Whether lines that someone put among ours are sound definitions of their own, which then move below ours."""
    try:
        return not any(each.key in entries or each.name.startswith("fm_") for each in parse(strays))
    except Mistake:
        return False


def _opens(lines: Sequence[_Line]) -> bool:
    try:
        return not parse(lines)
    except Mistake as mistake:
        return mistake.opens


def _entry_lines(entry: Entry, their_level: int) -> Iterator[str]:
    if entry.limited:
        # Each definition of a PKey sets its service level anew, so ours repeat the administrator's.
        head = f"{entry.name}={entry.key:#06x}" + f",sl={their_level}" * bool(their_level)
        yield from (_tagged(f"{head} : {port}=limited ;") for port in sorted(entry.ports))
        return
    head = f"{entry.name or _UNNAMED}={entry.key:#06x},indx0,ipoib"
    if qos := entry.qos:
        head += f",mtu={MTU_CODES[qos.mtu_kib]},rate={RATE_CODES[qos.rate_gbps]},sl={qos.service_level}"
    yield _tagged(f"{head} : ;")
    for port in sorted(entry.ports):
        yield _tagged(f"{head} : {port}=full ;")


def _tagged(definition: str) -> str:
    return f"{definition}{_TAG}{zlib.crc32(definition.encode('latin-1')):08x}"


def _text(lines: Sequence[_Line]) -> str:
    return "".join(line for _, line in lines)


@lru_cache(maxsize=4096)
def _table(memberships: tuple[tuple[int, bool], ...], index0: int | None) -> PortTable:
    full = frozenset(key for key, is_full in memberships if is_full)
    return PortTable(full, frozenset(key for key, _ in memberships) - full, index0)
