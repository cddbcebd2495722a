"""Tenants, the requests that change their GPUs, and the operations that result."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias
from uuid import UUID

from pydantic import Field, model_validator

from fabricmgr.domain.inventory import DeviceKind, Gpu, PKeyPolicy, by_node
from fabricmgr.domain.placement import MAX_SEGMENT
from fabricmgr.models.base import NOT_BOOL, Count, HostName, Input, Name, Output, Text

Labels = Annotated[dict[Annotated[Text, Field(min_length=1)], Text], Field(max_length=64)]
Positive = Annotated[int, Field(ge=1, le=1_000_000), NOT_BOOL]
OperationState: TypeAlias = Literal["planned", "running", "succeeded", "rolling_back", "stuck", "rolled_back"]
STATUS = "breached, unverified, drifted, changing or verified."
Phase: TypeAlias = Literal["add", "remove", "rollback"]


class Selector(Input):
    """GPUs of one node: all of them, unless `indices` says which."""

    node: HostName
    indices: list[Count] | None = Field(None, min_length=1, max_length=64)

    @model_validator(mode="after")
    def _indices_are_deliberate(self) -> Self:
        if self.indices is None and "indices" in self.model_fields_set:
            raise ValueError("`indices` cannot be null: leave it out to mean the whole node")
        if self.indices and len(set(self.indices)) < len(self.indices):
            raise ValueError(f"`indices` names a GPU of {self.node} twice")
        return self


class NodeGpus(Output):
    node: str
    indices: list[int]

    @classmethod
    def of(cls, gpus: Iterable[Gpu]) -> list[Self]:
        return [cls(node=node, indices=sorted(indices)) for node, indices in by_node(gpus).items()]


class GpuSet(Input):
    gpus: list[Selector]


class Resize(Input):
    """Name the GPUs, or say how many and leave the choice to the server."""

    gpus: list[Selector] | None = Field(None, min_length=1)
    count: Positive | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.gpus is None) == (self.count is None):
            raise ValueError("give either `gpus` or `count`")
        return self


class Allocation(Resize):
    segment: Annotated[int, Field(ge=1, le=MAX_SEGMENT), NOT_BOOL] | None = Field(
        None, description="How many trays must share a rack."
    )

    @model_validator(mode="after")
    def _segment_goes_with_count(self) -> Self:
        if self.segment and not self.count:
            raise ValueError("`segment` goes with `count`")
        return self


class TenantPatch(Input):
    description: Text = ""
    labels: Labels = {}
    pkey_policy: PKeyPolicy | None = Field(None, description="Null follows the site.")
    gpu_limit: Count | None = None


class NewTenant(TenantPatch):
    name: Name


class TenantPartition(Output):
    device: str
    kind: DeviceKind
    id: int | str = Field(description="An NVLink partition's number, or a PKey in hex.")
    name: str
    size: int
    state: str = Field(description="Its `status`, but with `drifted` for `breached` too.")
    status: str | None = Field(None, description=STATUS)
    health: str
    verified_at: datetime | None
    unsettled_until: datetime | None
    error: str | None


class Tenant(Output):
    id: int
    name: str
    description: str
    labels: dict[str, str]
    pkey_policy: PKeyPolicy | None
    gpu_limit: int | None
    gpu_count: int
    gpus: list[NodeGpus]
    racks: list[str]
    pkey: str | None
    partitions: list[TenantPartition]
    status: str | None = Field(None, description=f"{STATUS} Null while it has nothing on any device.")
    observed_at: datetime | None = Field(None, description="When the oldest reading behind `status` was taken.")
    created_at: datetime
    updated_at: datetime
    etag: str


class Step(Output):
    device: str
    kind: DeviceKind
    phase: Phase
    partition: int | str
    effect: Literal["create", "change", "delete"]
    members: int = Field(description="How many GPUs or ports join or leave.")
    state: str = Field("pending", description="pending, running, done, failed, skipped, deferred or interrupted.")
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration_ms: float | None = None
    error: str | None = None


class Failure(Output):
    code: str
    detail: str
    device: str | None = None


class Operation(Output):
    id: UUID
    kind: str
    tenant: str
    tenant_id: int
    state: str = Field(description="planned, running, succeeded, rolling_back, stuck or rolled_back.")
    actor: str
    created_at: datetime
    ended_at: datetime | None = None
    added: list[NodeGpus]
    removed: list[NodeGpus]
    steps: list[Step]
    warnings: list[str]
    error: Failure | None = None
    waiting_for: list[str] = Field(default=[], description="The devices that a rollback has yet to read back.")
