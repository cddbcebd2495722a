"""What the lists of GPUs, operations and events can be narrowed by."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import GpuState
from fabricmgr.models.tenants import OperationState

Severity: TypeAlias = Literal["info", "warning", "error"]


def check_period(since: datetime | None, until: datetime | None) -> None:
    """A period that runs backward must not pass for one in which nothing happened."""
    if since and until and since > until:
        raise Rejected("invalid_request", ForAnyone("`since` must come before `until`."))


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
    tenant_id: int | None = None
    namesakes: bool = False  # whether `tenant` also finds earlier tenants of that name


@dataclass(frozen=True, slots=True)
class EventFilters:
    tenant: str | None = None
    device: str | None = None
    type: str | None = None  # or a family of types
    severity: Severity | None = None
    since: datetime | None = None
    until: datetime | None = None
    tenant_id: int | None = None
    namesakes: bool = False  # whether `tenant` also finds earlier tenants of that name

    def __post_init__(self) -> None:
        check_period(self.since, self.until)
