"""What differs between kinds of partition. Code that handles partitions asks their kind, and does not branch on it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fabricmgr.domain.devices import DEFAULT_PARTITION, Member

if TYPE_CHECKING:
    from fabricmgr.domain.inventory import Gpu


class Membership(NamedTuple):
    """A GPU or port, as its device was last read."""

    member: Member
    external: bool  # It is in someone else's partition.
    missing: bool  # The device no longer lists it.


class PartitionKind(Protocol):
    noun: str  # beside its number, as in "PKey 0x100"
    title: str  # on its own
    member: str  # what it holds
    member_id: str  # how a member is named
    factory_default: int | None  # the number of a partition that a factory reset makes, which we delete
    numbered_per_device: bool  # False if a tenant has the same number on every device
    accepts_missing: bool  # whether to try adding a member that the device does not list

    def id(self, number: int) -> int | str:
        """A partition's number as the API shows it."""

    def members_of(self, gpu: "Gpu", device_id: int) -> Iterator[Membership]:
        """What stands for this GPU in a partition on that device."""

    def can_create(self, name: str | None) -> bool:
        """Whether a partition that was found under this name could be made again under it."""


class NvlinkPartition:
    noun, title, member, member_id = "partition", "NVLink partition", "GPU", "Location"
    factory_default: int | None = DEFAULT_PARTITION
    numbered_per_device = True
    accepts_missing = False

    def id(self, number: int) -> int:
        return number

    def members_of(self, gpu: "Gpu", device_id: int) -> Iterator[Membership]:
        if gpu.rack_id == device_id and gpu.location:
            yield Membership(gpu.location, gpu.external, gpu.health == "missing")

    def can_create(self, name: str | None) -> bool:
        return True


class TenantPKey:
    noun, title, member, member_id = "PKey", "InfiniBand PKey", "port", "Port GUID"
    factory_default: int | None = None
    numbered_per_device = False
    accepts_missing = True  # A port that is merely down can be missing from UFM's list.

    def id(self, number: int) -> str:
        return hex(number)

    def members_of(self, gpu: "Gpu", device_id: int) -> Iterator[Membership]:
        return (Membership(p.guid, p.external, not p.listed_by) for p in gpu.ports if p.subnet_id == device_id)

    def can_create(self, name: str | None) -> bool:
        return bool(re.fullmatch("[A-Za-z0-9_]+", name or ""))  # UFM holds names that its API does not take.


NVLINK, PKEY = NvlinkPartition(), TenantPKey()
KINDS: dict[str, PartitionKind] = {"rack": NVLINK, "subnet": PKEY}
"""The kind of a tenant's own partition, by the kind of its device."""
