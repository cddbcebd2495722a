"""Read a table from CSV as a spreadsheet saves it.

Layout is forgiven: any usual delimiter, titles above the header, blank rows, extra columns, and headers in any case,
order or punctuation. A value that the spreadsheet may have changed is refused, with its line and the cure.
"""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias, TypeVar

from fabricmgr.domain.errors import Rejected

T = TypeVar("T")
Text: TypeAlias = str | bytes
"""A large file stays in UTF-8, and is decoded by the line. As one string, an emoji in it would quadruple its size."""

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 50
MAX_ROWS = 300_000  # of a sheet that is held whole
MAX_ROW_CHARACTERS = 128 * 1024
TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07|[()].|[=>])|[\x00-\x08\x0e-\x1f\x7f]")

_NOT_UTF8 = "The sheet is not UTF-8 text. Save it as CSV UTF-8."
_LINE = re.compile(rf"(?=(?s:.))([^\r\n]{{0,{MAX_ROW_CHARACTERS}}})(?:\r\n?|\n)?")


class SheetError(ValueError):
    """A sheet cannot be read. The message is for its author."""


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    spellings: Sequence[str] = ()  # other headers that mean the same
    required: bool = True  # the column must be there, and filled in on every row
    in_turn: tuple[str, ...] = ()  # headers that several columns share, and take from left to right


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        """The cell's text, which is empty where an optional column is blank or absent."""
        return self.cells.get(column, "")

    def error(self, column: str, problem: str) -> SheetError:
        return SheetError(f"Line {self.line}, {column}: {self[column][:80]!r} {problem}.")

    def integer(self, column: str) -> int:
        number = whole_number(self[column])
        if number is None:
            raise self.error(column, "is not a whole number")
        return number

    def guid(self, column: str) -> str:
        try:
            return parse_guid(self[column])
        except ValueError as problem:
            raise self.error(column, str(problem)) from None


def decode_sheet(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Rejected("invalid_request", _NOT_UTF8) from None


def lines_of(text: Text, line: re.Pattern[str], errors: str = "strict") -> Iterator[str]:
    """The first group of each match of `line`."""
    if isinstance(text, str):
        return (match[1] for match in line.finditer(text))
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    return (match[1].decode(errors=errors) for match in re.compile(line.pattern.encode()).finditer(text, start))


def read_sheet(text: str, columns: Sequence[Column]) -> list[Row]:
    """The rows below the header, keyed by `Column.name`. Raises `SheetError`."""
    return within_limit(iter_sheet(text, columns))


def within_limit(rows: Iterable[T]) -> list[T]:
    if len(found := list(islice(rows, MAX_ROWS + 1))) > MAX_ROWS:
        raise SheetError(f"A sheet is limited to {MAX_ROWS:,} rows. Give it in parts.")
    return found


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped and after its number."""
    lines = enumerate((match[1].strip() for match in _LINE.finditer(text)), 1)
    return ((number, line) for number, line in lines if line)


def iter_sheet(text: Text, columns: Sequence[Column]) -> Iterator[Row]:
    """`read_sheet` a row at a time, for sheets whose rows would not all fit in memory."""
    delimiter, header_line, header = _find_header(text, columns)
    positions = _positions(header, columns)
    for name, found in positions.items():
        if len(found) > 1:
            clash = " and ".join(repr(header[position]) for position in found)
            raise SheetError(f"Line {header_line}: the columns {clash} both mean {name!r}. Rename or remove one.")

    empty = True
    for line, cells in _records(text, delimiter, in_body=True):
        if line <= header_line or cells == header:
            continue
        if any(cells[len(header) :]):
            raise SheetError(f"Line {line} has more cells than the header. Put quotes around any {delimiter!r} in one.")
        row = Row(line, {name: cells[at] for name, (at,) in positions.items() if at < len(cells)})
        if not any(row.cells.values()):
            continue
        for column in columns:
            if column.required and not row[column.name]:
                raise SheetError(f"Line {line} has no {column.name!r}. Fill it in, or start the line with #.")
        empty = False
        yield row
    if empty:
        raise SheetError(f"There are no rows below the header on line {header_line}.")


def whole_number(text: str) -> int | None:
    """Read a whole number, such as `7`, `07`, `7.0` or `7,00`.

    Three decimals would be a thousand in some countries, so they do not pass.
    """
    match = re.fullmatch(r"([0-9]{1,9})(?:[.,]00?)?", text)
    return int(match[1]) if match else None


def parse_guid(text: str) -> str:
    """`0x` and 16 lower-case digits. The `ValueError`'s message continues a sentence that starts with the text."""
    cure = "Format the column as text and enter it again, starting with 0x"
    digits = re.sub(r"[:\- ]", "", text.lower())
    if re.fullmatch(r"0x[0-9a-f]{1,16}", digits):
        return f"0x{int(digits, 16):016x}"
    if re.fullmatch(r"[0-9]([.,][0-9]+)?e\+[0-9]+|[0-9]{1,3}([.,][0-9]{3})+|[0-9]+[.,]0+", digits):
        raise ValueError(f"is a GUID that the spreadsheet turned into a number. {cure}")
    if re.fullmatch(r"[1-9][0-9]{14}0", text):
        raise ValueError(f"may have lost its last digit, since spreadsheets keep only 15. {cure}")
    if re.fullmatch(r"[0-9a-f]{16}", digits):
        return f"0x{digits}"
    if re.fullmatch(r"[0-9]{12,15}", text):
        raise ValueError(f"is too short for a GUID: the spreadsheet may have dropped its leading zeros. {cure}")
    raise ValueError("is not a GUID, which has 16 hexadecimal digits")


def write_sheet(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell can run as a formula."""
    out = io.StringIO()
    csv.writer(out).writerows([_as_text(str(cell)) for cell in row] for row in rows)
    return out.getvalue()


def read_back(cell: str) -> str:
    """What `read_sheet` makes of a cell that `write_sheet` wrote: it loses runs of spaces, for one."""
    return _clean(_as_text(cell))


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@'#")) else cell


def _find_header(text: Text, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The header's delimiter, line and cells. The delimiter is whichever one makes a header appear."""
    required = [column.name for column in columns if column.required]
    candidates = []
    for delimiter in DELIMITERS:
        for line, cells in islice(_records(text, delimiter, in_body=False), HEADER_WITHIN_ROWS):
            found = _positions(cells, columns)
            if all(name in found for name in required):
                return delimiter, line, cells
            # Data can look like a header, as node2 and Port 1 do, so only words without digits count as evidence.
            words = sum(not re.search("[0-9]", cells[at[0]]) for at in found.values())
            if words or (sum(map(bool, cells)) >= len(required) and not any(map(str.isdigit, cells))):
                candidates.append((-words, line, [name for name in required if name not in found]))
    if candidates:
        _, line, missing = min(candidates)
        if missing != required:
            raise SheetError(f"The header on line {line} has no column for {', '.join(map(repr, missing))}.")
    where = f": line {line} names none of the columns" if candidates else ""
    names = ", ".join(map(repr, required))
    raise SheetError(f"No header was found{where}. Save the sheet as CSV UTF-8, with a row that names {names}.")


def _positions(header: Sequence[str], columns: Sequence[Column]) -> dict[str, list[int]]:
    """Where each column is. Several places mean that the header is ambiguous."""
    meanings = {_key(spelling): column.name for column in columns for spelling in (column.name, *column.spellings)}
    keys = [_key(cell) for cell in header]
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        if name := meanings.get(key):
            positions.setdefault(name, []).append(position)
    for shared in dict.fromkeys(column.in_turn for column in columns if column.in_turn):
        waiting = [column.name for column in columns if column.in_turn == shared and column.name not in positions]
        spellings = set(map(_key, shared))
        places = [position for position, key in enumerate(keys) if key in spellings]
        positions |= {name: [place] for name, place in zip(waiting, places, strict=False)}
        if waiting and len(places) > len(waiting):
            positions[waiting[-1]] += places[len(waiting) :]
    return positions


def _key(header: str) -> str:
    """A header without case or punctuation. UFM's NDT files start theirs with `#Fields:`."""
    return re.sub(r"^#\s*fields:|[\W_]", "", header.casefold())


def _records(text: Text, delimiter: str, *, in_body: bool) -> Iterator[tuple[int, list[str]]]:
    line, length = 1, 0

    def lines() -> Iterator[str]:
        # StringIO would copy the text at four bytes a character, and the reader builds a row of any length in one call.
        nonlocal length
        for each in lines_of(text, _LINE):
            length += len(each) + 1
            if length > MAX_ROW_CHARACTERS:
                raise SheetError(
                    f"Line {line} starts a row of over {MAX_ROW_CHARACTERS:,} characters. Is a quote left open?"
                )
            yield f"{each}\n"

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            # An unclosed quote would otherwise swallow the rest of the file, and its rows would silently be lost.
            spans_lines = in_body and reader.line_num > line
            if spans_lines and any("\n" in cell and cell.count(delimiter) >= len(record) - 1 > 0 for cell in record):
                raise SheetError(f"Line {line} opens a quote that takes in the rows below it. Close or remove it.")
            cells = [_clean(cell) for cell in record]
            if any(cells) and not (in_body and record[0].startswith("#")):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except UnicodeDecodeError:
        raise SheetError(_NOT_UTF8) from None
    except csv.Error as error:
        raise SheetError(f"Line {line} is not CSV: {error}.") from None


def _clean(cell: str) -> str:
    """Drop what people cannot see, and the two ways of telling a spreadsheet that a cell is text."""
    if not cell.isprintable():
        cell = TERMINAL_CODES.sub("", cell)
    if not cell.isascii():
        cell = "".join(c for c in unicodedata.normalize("NFKC", cell) if unicodedata.category(c) != "Cf")
    cell = " ".join(cell.split())
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell.removeprefix("'")
