"""Counts and times, as both the command line and the console say them."""

from collections.abc import Iterable

from fabricmgr.models.tenants import NodeGpus, Operation, Tenant


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def gpu_count(nodes: Iterable[NodeGpus]) -> int:
    return sum(len(node.indices) for node in nodes)


def gpus_and_hosts(gpus: int, hosts: int) -> str:
    """Such as "8 GPUs and 1 host". Empty if there is neither."""
    return " and ".join(counted(count, noun) for count, noun in ((gpus, "GPU"), (hosts, "host")) if count)


def holdings(tenant: Tenant) -> str:
    return gpus_and_hosts(tenant.gpu_count, len(tenant.hosts))


def spelt(partition: int | str | None, purpose: str | None) -> int | str | None:
    """A partition's number, followed by the group or service that it is for."""
    return f"{partition} ({purpose})" if purpose and partition is not None else partition


def share(part: float) -> str:
    """A percentage, rounded down, so that only the whole reads as 100%."""
    return f"{int(round(part * 100_000, 6)) / 1000:g}%"


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.0f} min"


def took(operation: Operation) -> str:
    """Say how long a step took, or nothing if it has not ended."""
    if operation.ended_at is None or operation.state == "planned":
        return ""
    return duration((operation.ended_at - operation.created_at).total_seconds() * 1000)
