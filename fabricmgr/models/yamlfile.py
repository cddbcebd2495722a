"""Read a file in YAML or JSON, as people type and save it.

Every scalar is read as text and left for the model to convert. YAML's own guesses would turn the GUID
0x946dae0300a10000 into a number, a node called 010 into 8, and one called `no` into false.
"""

import io
import re
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.base import MAX_FIELDS, MAX_VALUES, explain
from fabricmgr.models.site import MAX_DOCUMENT_BYTES

M = TypeVar("M", bound=BaseModel)
Place: TypeAlias = tuple[str | int, ...]
MAX_DEPTH = 16
MAX_ANCHORS = 100_000
MAX_ALIASED_VALUES = 1_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
_WORDS = {
    "Field required": "this is missing",
    "Input should be a valid integer.*": "must be a whole number",
    "Input should be a valid boolean.*": "must be true or false",
    "Input should be a valid string": "must be one value",
    "Input should be a valid (list|tuple)": "must be a list",
    "Input should be a valid dictionary.*": "must be keys and values",
    "(Input|String|List) should": "must",
}


@dataclass(frozen=True, slots=True)
class Form:
    """What sets one kind of file apart."""

    name: str
    top_key: str
    keywords: Collection[str]  # the fields whose values may be in either case
    verbatim: Collection[str] = ()  # the fields that hold a user's own words, which keep their case and spaces


def load(content: bytes, form: Form, model: type[M]) -> M:
    """Raises `Rejected`, naming the fault and its line."""
    try:
        return model.model_validate(_Reader(content, form).document())
    except ValidationError as error:
        faults = error.errors(include_input=False, include_context=False)
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, content) from None
    except yaml.YAMLError:
        raise Rejected("invalid_request", "The file is not plain text. Save it as UTF-8.") from None
    labels = line_labels(content, form, [_place(fault) for fault in faults])
    reasons = (explain([{**fault, "msg": _plainly(fault["msg"])}]) for fault in faults)
    raise Rejected("invalid_request", some(label + reason for label, reason in zip(labels, reasons, strict=True)))


def line_labels(content: bytes, form: Form, places: Sequence[Place]) -> list[str]:
    """`line 7: ` for each place, or for the nearest above it that the file has.

    The file is read again, since the line of every value would take more room than the values.
    """
    reader = _Reader(content, form, {place[:depth] for place in places for depth in range(len(place) + 1)})
    reader.document()
    labels = []
    for place in places:
        while place and place not in reader.lines:
            place = place[:-1]
        labels.append(f"line {reader.lines[place]}: " if place else "")
    return labels


def _plainly(message: str) -> str:
    for pydantic_says, we_say in _WORDS.items():
        message = re.sub(f"^{pydantic_says}", we_say, message)
    return message


def _place(fault: Mapping[str, Any]) -> Place:
    # A repeat is a fault of the whole file, so only its message says where the second one is.
    repeat = re.search(r" and at (.*)", fault["msg"])
    steps = re.findall(r"(\w+)\[(\d+)\]", repeat[1]) if repeat else ()
    return tuple(fault["loc"]) or tuple(part for name, index in steps for part in (name, int(index)))


class _Reader:
    """Builds plain data from libyaml's events.

    PyYAML's own loaders let a repeated key replace the first, forget lines, and set no bound on aliases or nesting.
    """

    def __init__(self, content: bytes, form: Form, wanted: Set[Place] = frozenset()) -> None:
        self._next = yaml.CBaseLoader(content).get_event
        self.lines: dict[Place, int] = {}  # of the places that are wanted
        self._form, self._wanted = form, wanted
        self._anchors: dict[str, tuple[object, int, int]] = {}  # each with how many values and characters it holds
        self._values = self._characters = self._aliased = 0

    def document(self) -> object:
        self._next()
        document = self._value(self._next(), ()) if isinstance(self._next(), yaml.DocumentStartEvent) else None
        name, key = self._form.name, self._form.top_key
        if isinstance(document, str):
            raise Rejected("invalid_request", f"A {name} is keys and values, and this starts {document[:40]!r}.")
        if not isinstance(document, dict):
            raise Rejected("invalid_request", f"This is not a {name}, which has `{key}:` at its top level.")
        self._next()
        while isinstance(start := self._next(), yaml.DocumentStartEvent):
            if self._value(self._next(), ("",)) is not None:
                raise _fault(start, f"a second document starts here, and a {name} is one")
            self._next()
        return document

    def _value(self, event: Any, place: Place, verbatim: bool = False) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(place) > MAX_DEPTH:
            raise _fault(event, f"this is nested more than {MAX_DEPTH} deep")
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise _fault(event, f"the tag {event.tag[:40]} means nothing in a {self._form.name}")
        values, characters = self._values, self._characters
        self._count(event, 1, len(event.value) if isinstance(event, yaml.ScalarEvent) else 0)
        value: object
        if isinstance(event, yaml.ScalarEvent):
            text = event.value if verbatim else event.value.strip()
            value = None if event.implicit[0] and event.value in _NULLS else text
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(place)
        else:
            value = self._mapping(place, verbatim)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values, self._characters - characters
            if len(self._anchors) > MAX_ANCHORS:
                raise _fault(event, f"a {self._form.name} is limited to {MAX_ANCHORS:,} anchors")
        return value

    def _count(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES:
            raise _fault(event, f"a {self._form.name} is limited to {MAX_VALUES:,} keys and values")
        if self._characters > MAX_DOCUMENT_BYTES:
            raise _fault(event, "aliases expand to more than 64 MiB of text")

    def _note(self, place: Place, event: Any) -> None:
        if place in self._wanted:
            self.lines[place] = _line(event)

    def _alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _fault(event, f"*{event.anchor[:40]} refers to no anchor that has ended above it")
        value, size, characters = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _fault(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        self._count(event, size, characters)
        return value

    def _sequence(self, place: Place) -> list[object]:
        items: list[object] = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            here = (*place, len(items))
            self._note(here, event)
            items.append(self._value(event, here))
        return items

    def _mapping(self, place: Place, verbatim: bool) -> dict[str, object]:
        fields: dict[str, object] = {}
        lines: dict[str, int] = {}
        merges = False
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _fault(event, "a key must be a plain word")
            key = event.value if verbatim else event.value.strip().lower()
            merges |= key == "<<" and (event.implicit[0] or not verbatim)
            here = (*place, key)
            if key in fields:
                raise _fault(event, f"`{key[:80]}` is given twice, first on line {lines[key]}")
            if len(fields) == MAX_FIELDS:
                raise _fault(event, f"a mapping is limited to {MAX_FIELDS} keys")
            lines[key] = _line(event)
            self._note(here, event)
            self._count(event, 1, len(key))
            value = self._value(self._next(), here, verbatim or key in self._form.verbatim)
            is_keyword = key in self._form.keywords and not verbatim
            fields[key] = value.lower() if is_keyword and isinstance(value, str) else value
        return _merged(fields, lines["<<"]) if merges else fields


def _merged(fields: dict[str, object], line: int | None) -> dict[str, object]:
    sources = fields.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise Rejected("invalid_request", f"line {line}: `<<` takes a mapping, or a list of them")
        if len(fields := source | fields) > MAX_FIELDS:
            raise Rejected("invalid_request", f"line {line}: a mapping is limited to {MAX_FIELDS} keys")
    return fields


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _fault(event: Any, detail: str) -> Rejected:
    return Rejected("invalid_request", f"line {_line(event)}: {detail}")


def _syntax_fault(error: yaml.MarkedYAMLError, content: bytes) -> Rejected:
    line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
    first = max(line - 1, 0)
    with io.TextIOWrapper(io.BytesIO(content), errors="replace", encoding="utf-8") as text:
        lines = {number: each.rstrip("\n") for number, each in enumerate(islice(text, first, line + 1), first)}
    # The parser takes such a line for the start of a long value, and stumbles only on the next.
    for number, each in lines.items():
        if ":\N{NO-BREAK SPACE}" in each:
            return Rejected("invalid_request", f"line {number + 1}: a no-break space follows `:`; type a plain space")
    source = lines.get(line, "")
    detail = str(error.problem)
    if isinstance(error, yaml.scanner.ScannerError) and source.lstrip(" ").startswith("\t"):
        detail = "YAML is indented with spaces, and this line has a tab"
    elif error.context == "while parsing a flow sequence" and source[column : column + 1] == "[":
        detail = "a hostlist within [ ] needs quotes"
    elif error.context_mark and error.context_mark.line != line:
        detail += f", {error.context} from line {error.context_mark.line + 1}"
    # Quoted, so that what cannot be seen in an editor shows, such as a no-break space.
    return Rejected("invalid_request", f"line {line + 1}: {detail}: {source.strip(' ')[:80]!r}")
