"""Counts and times, as both the command line and the console say them."""

from collections.abc import Iterable

from fabricmgr.models.tenants import NodeGpus, Operation


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def gpu_count(nodes: Iterable[NodeGpus]) -> int:
    return sum(len(node.indices) for node in nodes)


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.0f} min"


def took(operation: Operation) -> str:
    """Say how long a step took, or nothing if it has not ended."""
    if operation.ended_at is None or operation.state == "planned":
        return ""
    return duration((operation.ended_at - operation.created_at).total_seconds() * 1000)
