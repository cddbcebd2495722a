"""Stretches of time, and what a tenant held in them."""

from collections import defaultdict
from collections.abc import Iterable, Set
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

GpuName: TypeAlias = tuple[str, int]  # its node and its index
HOST = -1  # in place of an index, for a node without GPUs
EVER, FOREVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Span(NamedTuple):
    """It includes `since` and excludes `until`."""

    since: datetime
    until: datetime

    def within(self, others: Iterable["Span"]) -> list["Span"]:
        """The parts of this span that lie in any of the others."""
        parts = (Span(max(self.since, each.since), min(self.until, each.until)) for each in others)
        return joined(part for part in parts if part.since < part.until)


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same time in the fewest spans, earliest first."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.since <= result[-1].until:
            result[-1] = Span(result[-1].since, max(result[-1].until, span.until))
        else:
            result.append(span)
    return result


class Move(NamedTuple):
    """What an operation that succeeded did to a tenant's GPUs and hosts."""

    at: datetime
    added: Set[GpuName]
    removed: Set[GpuName]
    gpus_after: int


def holdings(moves: Iterable[Move], period: Span) -> dict[Span, set[GpuName]]:
    """The GPUs held within a period, grouped by when they came and went. It takes every move, in order."""
    held_since: dict[GpuName, datetime] = {}
    spans: dict[Span, set[GpuName]] = defaultdict(set)

    def let_go(gpus: Iterable[GpuName], at: datetime) -> None:
        for gpu in list(gpus):
            span = Span(max(held_since.pop(gpu), period.since), min(at, period.until))
            if span.since < span.until:
                spans[span].add(gpu)

    for move in moves:
        # The count also ends the holding of a GPU whose node has been renamed since it came.
        gone = (each for each in held_since if each[1] != HOST) if move.gpus_after == 0 else ()
        let_go((held_since.keys() & move.removed).union(gone), move.at)
        held_since |= dict.fromkeys(move.added - held_since.keys(), move.at)
    let_go(held_since, FOREVER)
    return dict(sorted(spans.items()))


def most_at_once(held: Iterable[tuple[Span, int]]) -> int:
    changes = sorted(change for span, count in held for change in ((span.since, count), (span.until, -count)))
    most = now = 0
    for _, count in changes:
        now += count
        most = max(most, now)
    return most
