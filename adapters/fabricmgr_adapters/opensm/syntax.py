"""Read partition definitions as OpenSM does, and object wherever it would fail or do something unexpected.

OpenSM answers a file that it cannot parse by making every port a full member of the default PKey, and passes over
several other mistakes in silence. This reader is the stricter of the two.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv6Address

EVERY_HOST, SELF = "ALL", "SELF"

_LONGEST_LINE = 4093  # OpenSM reads a longer one in pieces.
_BLANK = " \t\n"
_NUMBER = re.compile("0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]*")
_WHOLE_GUID = re.compile("0[xX][0-9a-fA-F]{13,16}")  # Tools leave out up to three leading zeros.
_GROUPS = {"ALL": EVERY_HOST, "ALL_CAS": EVERY_HOST, "SELF": SELF}
_NO_HOSTS = ("ALL_SWITCHES", "ALL_ROUTERS", "NONE", "")
_IS_FULL = {"full": True, "both": True, "limited": False, "limi": False, "limit": False}  # The manual has all five.
_GROUP_FLAGS = ("mtu", "rate", "sl", "scope", "Q_Key", "TClass", "FlowLabel")


class Mistake(Exception):
    """`opens` says that OpenSM rejects the file over it. Otherwise OpenSM takes the file, but not as it reads."""

    def __init__(self, problem: str, *, opens: bool) -> None:
        super().__init__(problem)
        self.problem, self.opens, self.line = problem, opens, 0

    def __str__(self) -> str:
        return f"line {self.line} {self.problem}"


@dataclass(slots=True)
class Definition:
    name: str
    key: int
    index0: bool = False
    full_by_default: bool = False
    service_level: int = 0
    members: list[tuple[str, bool]] = field(default_factory=list)  # A GUID, `ALL` or `SELF`, and whether it is full.


def parse(lines: Iterable[tuple[int, str]]) -> list[Definition]:
    """The definitions in some numbered lines. Raises the worst `Mistake`, and of those the first."""
    reader = _Reader()
    mistakes: list[Mistake] = []
    for number, line in lines:
        try:
            reader.read(line)
        except Mistake as mistake:
            reader.doubts.append(mistake)
        for doubt in reader.doubts[len(mistakes) :]:
            doubt.line = number
            mistakes.append(doubt)
        if mistakes and mistakes[-1].opens:
            raise mistakes[-1]
        if not reader.open:
            reader.closed_at = number
    if reader.open:
        mistakes.append(Mistake("or one after it begins a definition that no `;` ends", opens=False))
        mistakes[-1].line = reader.closed_at + 1
    if mistakes:
        raise mistakes[0]
    return reader.definitions


class _Reader:
    def __init__(self) -> None:
        self.definitions: list[Definition] = []
        self.doubts: list[Mistake] = []
        self.open: Definition | None = None
        self.closed_at = 0

    def read(self, line: str) -> None:
        text = line.partition("#")[0]
        if len(line) > _LONGEST_LINE:
            raise Mistake(f"is longer than {_LONGEST_LINE} characters; put one port on each line", opens=True)
        if "\r" in text:
            raise Mistake("ends in CR LF; save the file with Unix line endings", opens=True)
        if "\0" in text:
            raise Mistake("holds a zero byte; save the file as plain text", opens=True)
        *ended, rest = text.split(";")
        for part in ended:
            if not part.strip(_BLANK):
                raise Mistake("has a `;` with nothing before it; put it right after the last port", opens=True)
            self._part(part, ended=True)
            self.open = None
        if rest.strip(_BLANK):
            self._part(rest, ended=False)

    def _part(self, text: str, *, ended: bool) -> None:
        if self.open is None:
            header, colon, text = text.partition(":")
            if not colon:
                raise Mistake("is not a definition, which reads `name=0x101 : ports ;`", opens=True)
            self.open = self._header(header)
            self.definitions.append(self.open)
        settings = _settings(text)
        for name, value in settings:
            if name == "mgid":
                return self._multicast_group(value, list(settings), ended=ended)
            self._member(self.open, name, value)
        return None

    def _header(self, text: str) -> Definition:
        (name, key), *flags = _settings(text)
        if key is None and name[:1].isdigit():
            name, key = "", name
        if key is not None and not _NUMBER.fullmatch(key):
            raise Mistake("has a PKey that is not a number", opens=True)
        number = _number(key or "0")
        if key is None and name == "Default":
            number = 0x7FFF
        if not number & 0x7FFF or number > 0xFFFF:
            self._doubt("gives no PKey from 0x1 to 0x7fff, so OpenSM would pick one, perhaps a tenant's")
        definition = Definition(name, number & 0x7FFF)
        for flag, value in flags:
            if flag == "indx0":
                definition.index0 = True
            elif flag == "defmember":
                definition.full_by_default = self._is_full(value)
            elif flag == "sl" and _NUMBER.fullmatch(value or ""):
                definition.service_level = _number(value or "0")
            elif flag != "ipoib" and not (flag in _GROUP_FLAGS and _NUMBER.fullmatch(value or "")):
                self._doubt(
                    f"has a flag that OpenSM ignores; it knows indx0, ipoib, defmember, {', '.join(_GROUP_FLAGS)}"
                )
        return definition

    def _member(self, definition: Definition, name: str, membership: str | None) -> None:
        if name in _NO_HOSTS:
            return
        if name not in _GROUPS and not (_NUMBER.fullmatch(name) and _number(name)):
            raise Mistake("has a port that is not a GUID with 0x; is a `;` missing before it?", opens=True)
        if name not in _GROUPS and not _WHOLE_GUID.fullmatch(name):
            self._doubt("has a GUID that is cut short, too long or without 0x, and matches no port")
        if membership and (":" in membership or "=" in membership):
            raise Mistake("runs two ports or definitions together; is a `,` or `;` missing?", opens=False)
        full = definition.full_by_default if membership is None else self._is_full(membership)
        definition.members.append((_GROUPS.get(name) or f"0x{_number(name):016x}", full))

    def _multicast_group(self, gid: str | None, flags: list[tuple[str, str | None]], *, ended: bool) -> None:
        """A group takes the rest of its line."""
        try:
            sound = IPv6Address(gid or "").is_multicast
        except ValueError:
            sound = False
        if not sound or any(flag not in _GROUP_FLAGS for flag, _ in flags if flag) or (ended and not flags):
            self._doubt("has a multicast group that OpenSM misreads; give each a line, and the ports after them")

    def _is_full(self, membership: str | None) -> bool:
        if membership not in _IS_FULL:
            self._doubt("has a membership that is not full, limited or both")
        return _IS_FULL.get(membership or "", False)

    def _doubt(self, problem: str) -> None:
        self.doubts.append(Mistake(problem, opens=False))


def _settings(text: str) -> Iterator[tuple[str, str | None]]:
    for setting in text.split(","):
        name, equals, value = setting.partition("=")
        yield name.strip(_BLANK), value.strip(_BLANK) if equals else None


def _number(text: str) -> int:
    """As C reads it: a leading zero means octal."""
    return int(text, 16 if text[:2] in ("0x", "0X") else 8 if text.startswith("0") else 10)
