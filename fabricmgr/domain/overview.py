"""The fleet at a glance, as the console draws it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fabricmgr.domain.status import Status


@dataclass(frozen=True, slots=True)
class DeviceSummary:
    name: str
    kind: str
    mode: str
    state: str
    error: str | None
    paused: str | None
    cordon: str | None
    warnings: Sequence[str]
    ports_down: int
    trays: Sequence[str]
    """Top first. A word for each GPU: its tenant's id or else its state, then `!` if it is not healthy."""
    status: Status | None = None


@dataclass(frozen=True, slots=True)
class Holder:
    id: int
    name: str
    description: str
    gpu_limit: int | None
    gpus: int
    racks: int
    pkey: int | None


@dataclass(frozen=True, slots=True)
class DeletedTenant:
    id: int
    name: str
    description: str
    deleted_at: datetime


@dataclass(frozen=True, slots=True)
class TenantNode:
    """A tenant's share of one node, in one group."""

    rack: str
    node: str
    indices: list[int]
    unhealthy: list[int]
    size: int
    group: str | None


@dataclass(frozen=True, slots=True)
class RackSummary:
    device: DeviceSummary
    states: Counter[str]  # GPUs by state
    tenants: Counter[int]  # GPUs by tenant id
    unhealthy: int

    @classmethod
    def of(cls, device: DeviceSummary) -> "RackSummary":
        states, tenants, unhealthy = Counter[str](), Counter[int](), 0
        for word, count in Counter(" ".join(device.trays).split()).items():
            holder = word.removesuffix("!")
            unhealthy += count * (holder != word)
            states["allocated" if holder.isdigit() else holder] += count
            if holder.isdigit():
                tenants[int(holder)] += count
        return cls(device, states, tenants, unhealthy)


@dataclass(frozen=True, slots=True)
class Fleet:
    racks: Sequence[RackSummary]
    subnets: Sequence[DeviceSummary]
    tenants: Sequence[Holder]
    paused: str | None  # why this whole process writes nothing

    @property
    def states(self) -> Counter[str]:
        return sum((rack.states for rack in self.racks), Counter())

    @property
    def devices(self) -> list[DeviceSummary]:
        return [*self.subnets, *(rack.device for rack in self.racks)]


@dataclass(frozen=True, slots=True)
class Hit:
    """Something that a search found, and where it is."""

    kind: str
    name: str
    rack: str | None
    node: str | None
    index: int | None
