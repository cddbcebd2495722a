"""What differs between kinds of partition. Code that handles partitions asks their kind, and does not branch on it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fabricmgr.domain.devices import DEFAULT_PARTITION, Member

if TYPE_CHECKING:
    from fabricmgr.domain.inventory import Holding, Port


class Membership(NamedTuple):
    """A GPU or port, as its device was last read."""

    member: Member
    external: bool  # It, or a port's GPU, is in someone else's partition.
    missing: bool  # The device no longer lists it.


class PartitionKind(Protocol):
    noun: str  # beside its number, as in "PKey 0x100"
    title: str  # on its own
    member: str  # what it holds
    member_id: str  # how a member is named
    factory_default: int | None  # the number of a partition that a factory reset makes, which we delete
    numbered_per_device: bool  # False if a tenant has the same number on every device
    accepts_missing: bool  # whether to try adding a member that the device does not list
    one_at_a_time: bool  # the device keeps a member in one such partition, so a move must remove before it adds
    shared: bool  # others are in it too: we add limited members and remove them, and change nothing else
    flags: str  # what a member should be

    def id(self, number: int) -> int | str:
        """A partition's number as the API shows it."""

    def members_of(self, holding: "Holding", device_id: int) -> Iterator[Membership]:
        """What stands for this GPU or host in a partition on that device."""

    def can_create(self, name: str | None) -> bool:
        """Whether a partition that was found under this name could be made again under it."""


class NvlinkPartition:
    noun, title, member, member_id = "partition", "NVLink partition", "GPU", "Location"
    factory_default: int | None = DEFAULT_PARTITION
    numbered_per_device = True
    accepts_missing = False
    one_at_a_time, shared, flags = True, False, "members"

    def id(self, number: int) -> int:
        return number

    def members_of(self, holding: "Holding", device_id: int) -> Iterator[Membership]:
        if holding.location is not None and holding.rack_id == device_id:
            yield Membership(holding.location, holding.external, holding.health == "missing")

    def can_create(self, name: str | None) -> bool:
        return True


class TenantPKey:
    noun, title, member, member_id = "PKey", "InfiniBand PKey", "port", "Port GUID"
    factory_default: int | None = None
    numbered_per_device = False
    accepts_missing = True  # A port that is merely down can be missing from UFM's list.
    one_at_a_time, shared, flags = False, False, "full at index 0"

    def id(self, number: int) -> str:
        return hex(number)

    def members_of(self, holding: "Holding", device_id: int) -> Iterator[Membership]:
        return (_membership(holding, port) for port in holding.ports if port.subnet_id == device_id)

    def can_create(self, name: str | None) -> bool:
        return bool(re.fullmatch("[A-Za-z0-9_]+", name or ""))  # UFM holds names that its API does not take.


class ServicePKey(TenantPKey):
    """A PKey that tenants share, such as storage. Our record of it holds one tenant's ports alone."""

    noun, title = "service PKey", "Service PKey"
    shared, flags = True, "limited"

    def members_of(self, holding: "Holding", device_id: int) -> Iterator[Membership]:
        """The node's service ports on that subnet, or else the GPU's or the host's own."""
        ports = [port for port in holding.service_ports if port.subnet_id == device_id]
        return (_membership(holding, port) for port in ports) if ports else super().members_of(holding, device_id)


def _membership(holding: "Holding", port: "Port") -> Membership:
    return Membership(port.guid, port.external or holding.contested, not port.listed_by)


NVLINK, PKEY, SERVICE = NvlinkPartition(), TenantPKey(), ServicePKey()
KINDS: dict[str, PartitionKind] = {"rack": NVLINK, "subnet": PKEY}
"""The kind of a tenant's own partition, by the kind of its device."""
