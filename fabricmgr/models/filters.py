"""What the lists of GPUs, operations and events can be narrowed by."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from fabricmgr.domain.inventory import GpuState
from fabricmgr.models.tenants import OperationState

Severity: TypeAlias = Literal["info", "warning", "error"]


@dataclass(frozen=True, slots=True)
class GpuFilters:
    rack: str | None = None
    node: str | None = None
    tenant: str | None = None
    state: GpuState | None = None


@dataclass(frozen=True, slots=True)
class OperationFilters:
    tenant: str | None = None
    state: OperationState | None = None
    node: str | None = None
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True, slots=True)
class EventFilters:
    tenant: str | None = None
    device: str | None = None
    type: str | None = None  # or a family of types
    severity: Severity | None = None
