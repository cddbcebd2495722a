"""Partitions that exist already, and the tenants that they become: by adoption, or after a restore."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from fabricmgr.domain.devices import DEFAULT_PARTITION
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import PKeyPolicy
from fabricmgr.models.base import Input, Name, Output, PKey, validated
from fabricmgr.models.maintenance import Maintenance, RecoveryCause
from fabricmgr.models.tenants import Group, NodeGpus


class PartitionRef(Input):
    device: Name
    id: Annotated[StrictInt, Field(ge=0, le=32767)] | PKey = Field(description="A partition's number, or a PKey.")
    group: Group = None


def read_ref(text: str) -> PartitionRef:
    """Read a partition, with the group that it is to become if it names one, as in `rack00:3=train`."""
    place, equals, group = text.partition("=")
    device, number = read_partition(place)
    return validated(PartitionRef, {"device": device, "id": number} | ({"group": group} if equals else {}))


def read_partition(text: str) -> tuple[str, int | str]:
    """The device and the id in `rack00:3` or `compute:0x20`."""
    device, _, number = text.partition(":")
    if not number:
        raise Rejected(
            "invalid_request", f"{text[:80]!r} is not a partition. Write rack00:3, or compute:0x20 for a PKey."
        )
    return device, int(number) if number.isdecimal() and len(number) < 10 else number


class Adoptee(Input):
    name: Name
    partitions: list[PartitionRef] = Field(min_length=1)


class Adoption(Input):
    tenants: list[Adoptee] = Field(min_length=1)

    @model_validator(mode="after")
    def _nothing_repeats(self) -> Self:
        refs = [(ref.device.lower(), ref.id) for tenant in self.tenants for ref in tenant.partitions]
        if len(set(refs)) < len(refs) or len({each.name.lower() for each in self.tenants}) < len(self.tenants):
            raise ValueError("name each tenant and each partition once")
        for tenant in self.tenants:
            groups = [(ref.device.lower(), ref.group.lower()) for ref in tenant.partitions if ref.group is not None]
            if len(set(groups)) < len(groups):
                raise ValueError(f"give each of {tenant.name}'s partitions on one rack a `group` of its own")
        return self


class SeenPartition(Output):
    device: str
    id: int | str
    name: str | None
    size: int
    group: str | None = Field(None, description="The group that an NVLink partition becomes.")

    def __str__(self) -> str:
        """Spell it as `read_ref` reads it."""
        return f"{self.device}:{self.id}" + (f"={self.group}" if self.group else "")


class Candidate(Output):
    name: str
    partitions: list[SeenPartition]
    gpus: list[NodeGpus]
    pkey_policy: PKeyPolicy | None = Field(description="Set where the site's policy would make or delete a PKey.")
    obstacles: list[str] = Field(description="Why it cannot be adopted. Empty if it can.")
    hosts: list[str] = []
    services: list[str] = []


class Unreadable(Output):
    device: str
    error: str


class Candidates(Output):
    tenants: list[Candidate]
    unreadable: list[Unreadable]

    def apart_from_defaults(self) -> tuple[list[Candidate], list[str]]:
        """The real candidates, and the racks with a factory default partition, which is nobody's."""
        real, racks = [], []
        for each in self.tenants:
            if [partition.id for partition in each.partitions] == [DEFAULT_PARTITION]:
                racks.append(each.partitions[0].device)
            else:
                real.append(each)
        return real, racks


class Effect(Output):
    """What the database's side does to one partition."""

    device: str
    partition: int | str
    action: Literal["create", "change", "delete", "keep"]
    gains: list[NodeGpus]
    loses: list[NodeGpus]
    loses_unknown: list[str] = Field(description="Members that the site document lacks, such as a new tray's ports.")
    detail: str


class Difference(Output):
    tenant: str
    known: bool = Field(description="Whether the database has this tenant.")
    only_in_database: list[NodeGpus]
    only_on_fabric: list[NodeGpus]
    details: list[str] = Field(description="What differs on each device.")
    obstacles: list[str] = Field(description="Why the fabric's side cannot be taken.")
    entangled_with: list[str] = Field(description="Tenants that have its GPUs on the other side: decide together.")
    missing: list[NodeGpus] = Field([], description="GPUs that their racks no longer list. No side brings them back.")
    effects: list[Effect] = Field([], description="What the database's side does on each device.")
    unwiped: list[NodeGpus] = Field([], description="What the database's side gives it straight from another tenant.")
    if_forced: list[str] = Field([], description="What a forced resume does to it.")


class Differences(Output):
    paused: str | None
    recovery: RecoveryCause | None = Field(None, description="Why the database is in doubt, if it is.")
    tenants: list[Difference]
    foreign: list[SeenPartition] = Field(description="Partitions that belong to no tenant. They can be adopted.")
    unreadable: list[Unreadable]
    unknown: list[str] = Field([], description="What may have been lost, and leaves no trace on the fabric.")


class Decision(Input):
    side: Literal["fabric", "database"]
    tenants: list[Name] = Field(min_length=1)


class Decided(Output):
    tenants: list[Difference] = Field(description="The differences as they stood.")
    dry_run: bool


class Affected(Output):
    tenant: str
    effects: list[str]


class Resumed(Maintenance):
    affected: list[Affected] = Field([], description="Each tenant that differed when a recovery was ended by force.")
    dry_run: bool = False
