"""Read a cabling plan: a sheet with a row for each cable, as installers, UFM and `cabling export` write it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from fabricmgr.domain.sheets import Column, Row, Text, iter_sheet, parse_guid, whole_number

LANE_MBPS = {
    "SDR": 2_500,
    "DDR": 5_000,
    "QDR": 10_000,
    "FDR10": 10_000,
    "FDR": 14_000,
    "EDR": 25_000,
    "HDR": 50_000,
    "NDR": 100_000,
    "XDR": 200_000,
    "GDR": 400_000,
}
SPEEDS = tuple(LANE_MBPS)
WIDTHS = ("1x", "2x", "3x", "4x", "8x", "12x")  # 3x is an XDR cable that lacks a plane

LIKE_A_GUID = re.compile(r"(?i)0x[0-9a-f]+|[0-9a-f]{16}|[0-9a-f]{2,4}(:[0-9a-f]{2,4}){3,7}|[\d.,]{12,}|[\d.,]+e\+\d+")
_LIKE_A_DATE = re.compile(r"(?i)\d+[-/.]\d+[-/.](\d{4}\b.*|0\d)|\d{4}-\d+-\d+.*|\d+[- ][a-z]{3}(-\d+)?")
_DEVICE_WORDS = ("device", "device name", "name", "node", "node name", "host", "host name", "switch", "switch name")
_PORT_WORDS = ("port", "port number", "port name", "interface", "HCA/port")

Socket: TypeAlias = tuple[str, str]
"""A device and one of its ports, as a plan writes them."""


def _end_columns(letter: str, *sides: str) -> tuple[Column, Column]:
    def spellings(*nouns: str) -> list[str]:
        return [words for side in (letter, *sides) for noun in nouns for words in (side + noun, noun + side)]

    return (
        Column(f"device {letter}", spellings("", *_DEVICE_WORDS), in_turn=_DEVICE_WORDS),
        Column(f"port {letter}", spellings(*_PORT_WORDS), in_turn=_PORT_WORDS),
    )


COLUMNS = (
    *_end_columns("A", "1", "A end", "A side", "start", "source", "src", "from", "local"),
    *_end_columns(
        "B", "2", "B end", "B side", "Z", "Z end", "Z side", "end", "destination", "dest", "dst", "to", "remote", "peer"
    ),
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
    mbps: int = 0  # the whole link's rate, where the plan gives that for its speed


def read_plan(text: Text) -> Iterator[Cable]:
    """The plan's cables, one at a time. Raises `SheetError`."""
    for row in iter_sheet(text, COLUMNS):
        yield Cable(row.line, _socket(row, "A"), _socket(row, "B"), _width(row), *_speed(row))


def read_device(text: str) -> str:
    """A name as it is, or a GUID in its usual form. Raises `ValueError` for a GUID that a spreadsheet has spoilt."""
    return parse_guid(text) if LIKE_A_GUID.fullmatch(text) else text


@lru_cache(maxsize=1024)
def read_port(text: str) -> str:
    """A name as it is, or a number in its usual form. Raises `ValueError` for one that a spreadsheet has spoilt."""
    if _LIKE_A_DATE.fullmatch(text):
        raise ValueError("is a port that the spreadsheet turned into a date. Format the column as text")
    number = whole_number(text)
    if number is None and re.fullmatch(r"(?i)[-+]?[0-9]+([.,][0-9]+)?(e[-+][0-9]+)?|#.*", text):
        raise ValueError("is not a port. Format the column as text")
    if number is not None and number > 255:
        raise ValueError("is too high for a port: was it turned into a date? Format the column as text")
    return text if number is None else str(number)


def _socket(row: Row, side: str) -> Socket:
    return _cell(row, f"device {side}", read_device), _cell(row, f"port {side}", read_port)


def _cell(row: Row, column: str, read: Callable[[str], str]) -> str:
    try:
        return read(row[column])
    except ValueError as problem:
        raise row.error(column, str(problem)) from None


def _width(row: Row) -> str:
    if not row["width"]:
        return ""
    width = f"{whole_number(row['width'].lower().removeprefix('ib_').strip('x '))}x"
    if width not in WIDTHS:
        raise row.error("width", "is not one of 1x, 2x, 4x, 8x and 12x")
    return width


def _speed(row: Row) -> tuple[str, int]:
    speed = row["speed"].upper()
    if not speed or speed in SPEEDS:
        return speed, 0
    mbps = whole_number(re.sub(r"[., ](?=000$)", "", speed)) or 0
    if mbps < LANE_MBPS["SDR"]:
        raise row.error("speed", f"is not one of {', '.join(SPEEDS)}, or a whole link's rate in Mb/s, such as 400000")
    return "", mbps
