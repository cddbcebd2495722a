"""Tenants, the requests that change their GPUs, and the operations that result."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias
from uuid import UUID

from pydantic import AfterValidator, Field, TypeAdapter, model_validator

from fabricmgr.domain.health import RepairPolicy
from fabricmgr.domain.inventory import DeviceKind, Gpu, PKeyPolicy, by_node
from fabricmgr.domain.placement import MAX_SEGMENT
from fabricmgr.models.base import NOT_BOOL, Count, HostName, Input, Name, Output, Text
from fabricmgr.models.site import Mtu, Rate, ServiceLevel

Labels = Annotated[dict[Annotated[Text, Field(min_length=1)], Text], Field(max_length=64)]
Positive = Annotated[int, Field(ge=1, le=1_000_000), NOT_BOOL]
OperationState: TypeAlias = Literal["planned", "running", "succeeded", "rolling_back", "stuck", "rolled_back"]
STATUS = "breached, unverified, drifted, changing or verified."
Phase: TypeAlias = Literal["add", "remove", "rollback"]
_NAME: TypeAdapter[str] = TypeAdapter(Name)
Group = Annotated[
    Annotated[str, AfterValidator(lambda name: name and _NAME.validate_python(name))] | None,
    Field(
        description="A tenant has one NVLink partition for each rack and group. An empty name means no group.",
        exclude_if=lambda group: group is None,
    ),
]
Segment = Annotated[
    Annotated[int, Field(ge=1, le=MAX_SEGMENT), NOT_BOOL] | None, Field(description="How many trays must share a rack.")
]
Hosts = Annotated[list[HostName] | None, Field(max_length=10_000, description="Nodes without GPUs.")]


class Selector(Input):
    """GPUs of one node: all of them, unless `indices` says which."""

    node: HostName
    indices: list[Count] | None = Field(None, min_length=1, max_length=64, exclude_if=lambda indices: indices is None)
    group: Group = None

    @model_validator(mode="after")
    def _indices_are_deliberate(self) -> Self:
        if self.indices is None and "indices" in self.model_fields_set:
            raise ValueError("`indices` cannot be null: leave it out to mean the whole node")
        if self.indices and len(set(self.indices)) < len(self.indices):
            raise ValueError(f"`indices` names a GPU of {self.node} twice")
        return self

    @classmethod
    def of(cls, gpus: Iterable[Gpu]) -> list[Self]:
        return [cls(node=node, indices=sorted(indices)) for node, indices in by_node(gpus).items()]


class NodeGpus(Output):
    node: str
    indices: list[int]

    @classmethod
    def of(cls, gpus: Iterable[Gpu]) -> list[Self]:
        return [cls(node=node, indices=sorted(indices)) for node, indices in by_node(gpus).items()]


class Amount(Input):
    """Name the GPUs, or say how many and leave the choice to the server."""

    gpus: list[Selector] | None = Field(None, min_length=1)
    count: Positive | None = None
    racks: Positive | None = Field(None, description="Whole racks.", exclude_if=lambda racks: racks is None)

    def ways(self) -> int:
        return sum(each is not None for each in (self.gpus, self.count, self.racks))


class Resize(Amount):
    group: Group = None
    hosts: Hosts = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = self.ways()
        if ways > 1 or not (ways or self.hosts):
            raise ValueError("give either `gpus` or `count` or `racks`, or name `hosts`")
        if self.group is not None and not ways:
            raise ValueError("`group` is for GPUs, and a host has none")
        return self


class Allocation(Resize):
    segment: Segment = None

    @model_validator(mode="after")
    def _segment_goes_with_count(self) -> Self:
        if self.segment and not self.count:
            raise ValueError("`segment` goes with `count`")
        return self


class TenantQos(Input):
    """What a tenant's PKey has in place of its subnet's `qos`. A field that is left out follows the subnet."""

    mtu_kib: Mtu | None = Field(None, exclude_if=lambda value: value is None)
    rate_gbps: Rate | None = Field(None, exclude_if=lambda value: value is None)
    service_level: ServiceLevel | None = Field(None, exclude_if=lambda value: value is None)


class TenantPatch(Input):
    description: Text = ""
    labels: Labels = {}
    pkey_policy: PKeyPolicy | None = Field(None, description="Null follows the site.")
    gpu_limit: Count | None = None
    services: Annotated[list[Name], AfterValidator(lambda names: sorted(set(names)))] = Field(
        default=[], max_length=32, description="The site's services that its ports join, such as storage."
    )
    qos: TenantQos | None = None
    sharp: bool | None = Field(None, description="SHARP for its PKey, from UFM 6.24. Null follows the subnet.")
    repair: RepairPolicy = Field("manual", description="With auto, a spare joins at once in place of a failed tray.")
    repair_grace_s: Annotated[Count, Field(le=7 * 86_400)] = Field(
        900, description="How long a failed tray stays after its spare has joined."
    )


class NewTenant(TenantPatch):
    name: Name


class GpuSet(Input):
    """All that a tenant is to have. A selector with no `group` is in none. Without `hosts`, those are left alone."""

    gpus: list[Selector]
    hosts: Hosts = None
    fields: TenantPatch | None = Field(
        None,
        description="Fields of the tenant to change in the same operation, whose kind is then `update`.",
        exclude_if=lambda fields: fields is None,
    )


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
    group: str | None = None
    service: str | None = Field(None, description="Set where this is the tenant's share of a service's PKey.")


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
    groups: dict[str, list[NodeGpus]] = Field(default={}, description="Those of its GPUs that are in a group.")
    hosts: list[str] = []
    services: list[str] = []
    qos: TenantQos | None = None
    sharp: bool | None = None
    repair: str = "manual"
    repair_grace_s: int = 900
    retiring: list[NodeGpus] = Field(
        default=[],
        description="Those of its `gpus` that have failed, and whose spare has joined. No limit counts them.",
    )
    warnings: list[str] = Field(default=[], description="Only in the answer to a `PATCH` that ran as an operation.")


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
    group: str | None = None
    service: str | None = None
    parked: str | None = Field(None, description="The free tray whose own partition this is.")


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
    moved: list[NodeGpus] = Field(default=[], description="The GPUs that stay with the tenant, and change their group.")
    hosts_added: list[str] = []
    hosts_removed: list[str] = []

    def nodes(self) -> list[str]:
        """Every node and host that it concerns."""
        with_gpus = (each.node for each in (*self.added, *self.removed, *self.moved))
        return [*with_gpus, *self.hosts_added, *self.hosts_removed]
