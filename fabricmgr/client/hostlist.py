"""Nodes as Slurm writes them, with GPUs after a colon: `r00-n[01-04,07]:0-2`.

ClusterShell folds names for us, but does not read them: it expands a range before it can be measured, and gives
`!`, `&`, `^`, `@` and `*` meanings that would turn a typing slip into another set of nodes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, RangeSet

from fabricmgr.client.base import checked
from fabricmgr.client.errors import InvalidInput
from fabricmgr.domain.sorting import natural_order
from fabricmgr.models.tenants import NodeGpus, Selector
from fabricmgr.models.windows import Window

MAX_NAMES = 100_000
MAX_INDICES = 64
_RANGES = r"[0-9]{1,18}(?:-[0-9]{1,18})?(?:,[0-9]{1,18}(?:-[0-9]{1,18})?)*"
_LAST_NUMBER = re.compile("[0-9]+(?=[^0-9]*$)")
_TERM = re.compile(rf"(?P<nodes>(?:[A-Za-z0-9._-]|\[{_RANGES}\])+)(?::(?P<gpus>{_RANGES}|\[{_RANGES}\]))?(?:,|$)")


class _Span(NamedTuple):
    numbers: range
    width: int


class _Term(NamedTuple):
    literals: list[str]  # one more than there are brackets
    brackets: list[list[_Span]]
    indices: list[int] | None

    def size(self) -> int:
        return prod(sum(len(span.numbers) for span in bracket) for bracket in self.brackets)

    def names(self) -> Iterator[str]:
        choices = ([f"{n:0{span.width}}" for span in bracket for n in span.numbers] for bracket in self.brackets)
        pattern = "{}".join(self.literals)
        return (pattern.format(*numbers) for numbers in product(*choices))


def selectors(hostlists: Iterable[str]) -> list[Selector]:
    """One selector for each node. A node may be named again to add GPUs, but no GPU may be named twice."""
    terms = [term for text in hostlists for term in _terms(text)]
    if sum(term.size() for term in terms) > MAX_NAMES:
        raise InvalidInput(f"A hostlist is limited to {MAX_NAMES:,} names.")
    chosen: dict[str, Selector] = {}
    for term in terms:
        for name in term.names():
            indices = term.indices
            if earlier := chosen.get(name.lower()):
                if earlier.indices is None or indices is None:
                    raise InvalidInput(f"{name} is named twice.")
                indices = earlier.indices + indices
            chosen[name.lower()] = checked(Selector, node=name, **{"indices": indices} if indices else {})
    return list(chosen.values())


def names(hostlists: str | Iterable[str]) -> list[str]:
    """The names of nodes that have no GPUs to choose among."""
    found = selectors([hostlists] if isinstance(hostlists, str) else hostlists)
    if split := next((each for each in found if each.indices), None):
        raise InvalidInput(f"{split.node} is named as a host, which has no GPUs. Leave out the colon and what follows.")
    return [each.node for each in found]


def fold(names: Iterable[str]) -> str:
    return ",".join(fold_each(names))


def fold_gpus(gpus: Iterable[NodeGpus], sizes: Mapping[str, int] | None = None) -> str:
    """Text that `selectors` reads back as the same GPUs. A node that `sizes` shows to be whole gets no indices."""

    def suffix(each: NodeGpus) -> str:
        return "" if sizes and sizes.get(each.node) == len(each.indices) else f":{RangeSet(each.indices)}"

    runs = groupby(sorted(gpus, key=lambda each: natural_order(each.node)), key=suffix)
    return " ".join(nodes + indices for indices, run in runs for nodes in fold_each(each.node for each in run))


def of_window(window: Window) -> str:
    """What a maintenance window names."""
    parts = (NodeGpus(node=each.node, indices=each.indices) for each in window.gpus if each.indices)
    trays = fold(each.node for each in window.gpus if not each.indices)
    return " ".join(filter(None, (window.device, fold(window.racks), trays, fold_gpus(parts))))


def fold_each(names: Iterable[str]) -> Iterator[str]:
    """Fold each rack's trays, then neighbouring racks that are alike. ClusterShell alone would jump between racks."""
    rows = [list(row) for _, row in groupby(sorted(names, key=natural_order), key=partial(_LAST_NUMBER.sub, ""))]
    for _, alike in groupby(rows, key=lambda row: [_LAST_NUMBER.findall(name) for name in row]):
        folded = NodeSet.fromlist([name for row in alike for name in row], resolver=RESOLVER_NOGROUP)
        yield from re.findall(r"(?:[^,\[]|\[[^\]]*\])+", str(folded))


def _terms(text: str) -> Iterator[_Term]:
    if not text.strip():
        raise InvalidInput("A hostlist is empty.")
    for word in re.sub(r",\s+", ",", text).split():
        position, terms = 0, []
        while position < len(word):
            if not (match := _TERM.match(word, position)):
                raise InvalidInput(
                    f"{word[:80]!r} is not a hostlist. Write nodes as n01, n[01-04,07] or, for some GPUs, n01:0-2."
                )
            position = match.end()
            parts = re.split(r"[\[\]]", match["nodes"])
            terms.append(_Term(parts[::2], [_spans(part) for part in parts[1::2]], _indices(match["gpus"])))
        # Reading `a,b:0` as all of a, or as one GPU of it, would each surprise someone.
        if len({term.indices is None for term in terms}) > 1:
            raise InvalidInput(f"{word[:80]!r} gives GPUs for only some of its nodes. Put a space between the parts.")
        yield from terms


def _spans(ranges: str) -> list[_Span]:
    spans = []
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        last = last or first
        if int(first) > int(last):
            raise InvalidInput(f"The range {part} runs backward.")
        if f"{int(last):0{len(first)}}" != last:
            raise InvalidInput(f"The ends of the range {part} are padded differently.")
        spans.append(_Span(range(int(first), int(last) + 1), len(first)))
    return spans


def _indices(ranges: str | None) -> list[int] | None:
    if ranges is None:
        return None
    spans = _spans(ranges.strip("[]"))
    if sum(len(span.numbers) for span in spans) > MAX_INDICES:
        raise InvalidInput(f"{ranges[:80]} is more GPUs than a node has.")
    return [index for span in spans for index in span.numbers]
