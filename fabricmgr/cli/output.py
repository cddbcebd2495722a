"""Results go to standard output, and everything else to standard error.

Whatever is printed passes through `text`, so words from a user or a device are never markup or terminal escapes.
"""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fabricmgr.cli.app import Failed

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_STYLES = {
    "green": "ready succeeded done verified isolated healthy free ok",
    "yellow": "connecting running rolling_back rolled_back changing unverified held deferred degraded warning",
    "red": "stopped unavailable failed stuck drifted breached breach interrupted unhealthy error critical",
    "dim": "pending skipped info",
}
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words.split()}


def text(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if value is None or value == "":
        return Text("-", "dim")
    if isinstance(value, datetime):
        value = value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    shown = str(value)
    if not shown.isprintable():
        shown = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in shown)
    return Text(shown, style)


def state(word: str | None) -> Text:
    """A state, health or severity, in its colour."""
    return text(word, _STYLE_OF.get(word or "", ""))


def ago(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    seconds = (datetime.now(UTC) - moment).total_seconds()
    size, unit = next(((size, unit) for size, unit in _UNITS if abs(seconds) >= 2 * size), (1, "s"))
    span = f"{abs(seconds) // size:.0f} {unit}"
    return "now" if abs(seconds) < 1 else f"{span} ago" if seconds > 0 else f"in {span}"


def say(*parts: object) -> None:
    out.print(_joined(parts), soft_wrap=True)


def note(*parts: object) -> None:
    err.print(_joined(parts), soft_wrap=True)


def warn(message: str) -> None:
    note(Text("warning: ", "yellow"), message)


def error(message: str) -> None:
    note(Text("error: ", "bold red"), " ".join(message.split()))


def _joined(parts: Iterable[object]) -> Text:
    return Text.assemble(*(text(part) for part in parts if part != ""))


def print_json(value: object, *, indent: int | None = 2) -> None:
    """Print models, or lists, iterators and mappings of them, as JSON."""
    print(json.dumps(to_jsonable_python(value), indent=indent), flush=True)


def grid(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table that wraps to fit. It cuts nothing short."""
    table = Table(box=None, pad_edge=False, header_style="bold dim", show_header=any(columns))
    for column in columns:
        table.add_column(column.upper(), overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    return table


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "None.") -> None:
    """Print rows under their headings. In a pipe, each row stays one line."""
    cells = [[text(cell) for cell in row] for row in rows]
    if not cells:
        note(empty)
    elif out.is_terminal and len(cells) <= 500:  # rich takes about a millisecond a row
        out.print(grid(columns, cells))
    else:
        lines = [[column.upper() for column in columns]] * any(columns) + [
            [each.plain for each in row] for row in cells
        ]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print(
                "  ".join(
                    each + " " * (width - cell_len(each)) for each, width in zip(line, widths, strict=True)
                ).rstrip()
            )


def fields(facts: Mapping[str, object]) -> None:
    """Print one thing's facts, leaving out the empty ones."""
    table(("", ""), [(text(name, "bold dim"), value) for name, value in facts.items() if value not in (None, "")])


def confirm(question: str, *, yes: bool) -> None:
    """Ask the user, and raise unless they agree."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Failed("Nothing was changed: this needs your consent, and there is no terminal to ask on. Add --yes.")
    err.print(_joined((question, " [y/N] ")), end="", soft_wrap=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failed("Nothing was changed.")
