"""Read a table from CSV as a spreadsheet saves it.

Layout is forgiven: any usual delimiter, titles above the header, blank rows, extra columns, and headers in any case,
order or punctuation. A value that the spreadsheet may have changed is refused, with its line and the cure.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from fabricmgr.domain.errors import Rejected

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 50


class SheetError(ValueError):
    """The message is for the sheet's author."""


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    spellings: Sequence[str] = ()  # other headers that mean the same
    required: bool = True  # the column must be there, and filled in on every row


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
        raise Rejected("invalid_request", "The sheet is not UTF-8 text. Save it as CSV UTF-8.") from None


def read_sheet(text: str, columns: Sequence[Column]) -> list[Row]:
    """The rows below the header, keyed by `Column.name`. Raises `SheetError`."""
    delimiter, header_line, header = _find_header(text, columns)
    positions = _positions(header, columns)
    for name, found in positions.items():
        if len(found) > 1:
            clash = " and ".join(repr(header[position]) for position in found)
            raise SheetError(f"Line {header_line}: the columns {clash} both mean {name!r}. Rename or remove one.")

    rows = []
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
        rows.append(row)
    if not rows:
        raise SheetError(f"There are no rows below the header on line {header_line}.")
    return rows


def whole_number(text: str) -> int | None:
    """`7`, `07`, `7.0` or `7,00`. Three decimals would be a thousand in some countries, so they do not pass."""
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


def write_sheet(rows: Sequence[Sequence[object]]) -> str:
    """CSV in which no cell can run as a formula. `read_sheet` gives the same text back."""
    out = io.StringIO()
    csv.writer(out).writerows([re.sub(r"^(?=\s*[=+\-@'#])", "'", str(cell)) for cell in row] for row in rows)
    return out.getvalue()


def _find_header(text: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter is whichever one makes a header appear."""
    required = [column.name for column in columns if column.required]
    nearest_line, fewest_missing = 0, required
    for delimiter in DELIMITERS:
        for line, cells in islice(_records(text, delimiter, in_body=False), HEADER_WITHIN_ROWS):
            found = _positions(cells, columns)
            missing = [name for name in required if name not in found]
            if not missing:
                return delimiter, line, cells
            if len(missing) < len(fewest_missing):
                nearest_line, fewest_missing = line, missing
    names = ", ".join(map(repr, fewest_missing))
    if nearest_line:
        raise SheetError(f"The header on line {nearest_line} has no column for {names}.")
    raise SheetError(f"No header was found. Save the sheet as CSV UTF-8, with a row that names the columns {names}.")


def _positions(header: Sequence[str], columns: Sequence[Column]) -> dict[str, list[int]]:
    meanings = {_key(spelling): column.name for column in columns for spelling in (column.name, *column.spellings)}
    positions: dict[str, list[int]] = {}
    for position, cell in enumerate(header):
        if name := meanings.get(_key(cell)):
            positions.setdefault(name, []).append(position)
    return positions


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _records(text: str, delimiter: str, *, in_body: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            # An unclosed quote would otherwise swallow the rest of the file, and its rows would silently be lost.
            if in_body and any("\n" in cell and cell.count(delimiter) >= len(record) - 1 > 0 for cell in record):
                raise SheetError(f"Line {line} opens a quote that takes in the rows below it. Close or remove it.")
            cells = [_clean(cell) for cell in record]
            if any(cells) and not (in_body and record[0].startswith("#")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SheetError(f"Line {line} is not CSV: {error}.") from None


def _clean(cell: str) -> str:
    """Drop what people cannot see, and the two ways of telling a spreadsheet that a cell is text."""
    if not cell.isascii():
        cell = "".join(c for c in unicodedata.normalize("NFKC", cell) if unicodedata.category(c) != "Cf")
    cell = " ".join(cell.split())
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell.removeprefix("'")
