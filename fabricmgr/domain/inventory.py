"""Our records of the site: its devices, its GPUs, its tenants, and the fences between them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from fabricmgr.domain.devices import Member, Partition, Qos
from fabricmgr.domain.kinds import KINDS, SERVICE, PartitionKind

PKeyPolicy: TypeAlias = Literal["spanning", "always"]
Mode: TypeAlias = Literal["manage", "observe"]
DeviceKind: TypeAlias = Literal["rack", "subnet"]
DeviceState: TypeAlias = Literal["connecting", "ready", "unavailable"]
GpuState: TypeAlias = Literal["free", "allocated", "held", "external", "unavailable"]
TableFault: TypeAlias = Literal["port_table_differs", "port_unread"]
"""A port's own PKey table holds a key that it should not, or has to be read and cannot be."""
Obstacle: TypeAlias = Literal[
    "foreign_partition",
    "foreign_pkey",
    "cordoned",
    "unhealthy",
    "flapping",
    "spare",
    TableFault,
    "view_only",
    "rack_down",
    "paused",
    "reserved",
]
"""Why a GPU cannot be given to a tenant, apart from another one having it."""

UNHEALTHY_CONTROLLER = ("unhealthy", "unhealthy_db_corrupted")
"""The healths in which a controller's own account of its rack cannot be relied on."""


class Slot(NamedTuple):
    """Which of a tenant's partitions: its own on a device, one of a group's, or its share of a service."""

    device_id: int
    group: str = ""
    service: str = ""


@dataclass(frozen=True, slots=True)
class Service:
    """A PKey that tenants share, on one subnet."""

    name: str
    subnet_id: int
    number: int
    joined_by_hand: bool = False  # It is among `shared_pkeys` too, so a tenant that does not list it may be in it.


class Tuning(NamedTuple):
    """A PKey's settings apart from its members. None leaves one as it is."""

    qos: Qos | None = None
    sharp: bool | None = None


@dataclass(frozen=True, slots=True)
class DeviceRecord:
    id: int
    kind: DeviceKind
    name: str
    address: str | None  # None for an HGX group, which has no controller
    credentials: str | None
    server_name: str | None
    mode: Mode
    paused: str | None  # why writes to it, or to the whole site, are paused
    state: DeviceState
    error: str | None
    revision: int  # rises when the site document changes anything about it
    domain_uuid: str | None
    multicast_groups: int
    multicast_limit: int | None
    max_partitions: int
    shared_pkeys: Sequence[int]  # its services' too
    reading_age_s: float | None = None
    by_uid: bool = False  # how a rack's new partitions name their GPUs
    qos: Qos | None = None  # for a subnet's new PKeys
    health: str | None = None  # what a controller says of itself
    witness: str | None = None  # the address of an agent beside a subnet's UFM
    services: Sequence[Service] = ()
    sharp: bool | None = None  # for a subnet's new PKeys
    sets_sharp: bool = False
    parks: bool = False  # It is a managed rack, and the site parks its free trays.
    observed_at: datetime | None = None  # when its reconciler last read it

    @property
    def partitions(self) -> PartitionKind:
        return KINDS[self.kind]

    def kind_of(self, slot: Slot) -> PartitionKind:
        return SERVICE if slot.service else self.partitions

    def service(self, number: int) -> Service | None:
        return next((each for each in self.services if each.number == number), None)

    @property
    def unhealthy(self) -> bool:
        return self.health in UNHEALTHY_CONTROLLER

    def partition_id(self, number: int) -> int | str:
        return self.partitions.id(number)

    def spell(self, number: int) -> str:
        """A partition of this device, as people say it."""
        return f"{self.partitions.noun} {self.partition_id(number)}"


@dataclass(frozen=True, slots=True)
class Port:
    guid: Member
    subnet_id: int | None
    up: bool | None = True  # None until a UFM has listed it
    external: bool = False  # it sits in a PKey where it should not
    listed_by: int = 1  # how many UFMs list it now


@dataclass(frozen=True, slots=True)
class Gpu:
    id: int
    node: str
    index: int
    rack_id: int
    location: Member | None  # None in an HGX group, and until the controller has listed it
    ports: Sequence[Port]
    hgx: bool = False
    health: str = "healthy"
    external: bool = False  # it sits in an NVLink partition where it should not
    cordon: str | None = None
    holder_id: int | None = None
    holder: str | None = None
    committed: bool = False  # its holder has it, as opposed to it being kept from others for now
    awaiting_wipe: bool = False
    obstacle: Obstacle | None = None
    nameless: bool = False  # its tray still has a placeholder for a name
    group: str = ""  # A tenant has one NVLink partition for each rack and group.
    service_ports: Sequence[Port] = ()  # its node's
    node_gpus: int = 1  # how many its node has
    retiring: bool = False  # It has failed and a spare has joined in its place, so no limit counts it.
    contested: bool = False  # Someone else runs on it, or may for all we know, so its ports must join no PKey.

    def __str__(self) -> str:
        return f"{self.node}:{self.index}"

    def belongs_to(self, tenant_id: int) -> bool:
        """Whether the tenant has this GPU, as opposed to it only being held for that tenant."""
        return self.committed and self.holder_id == tenant_id

    def places(self) -> list[tuple[int, Member]]:
        """Each device that can fence this GPU, with what that device calls it."""
        places = [(port.subnet_id, port.guid) for port in self.ports if port.subnet_id is not None]
        return [(self.rack_id, self.location), *places] if self.location else places


@dataclass(frozen=True, slots=True)
class Host:
    """A node without GPUs, such as a login node."""

    id: int
    node: str
    ports: Sequence[Port]
    service_ports: Sequence[Port] = ()
    holder_id: int | None = None
    holder: str | None = None
    committed: bool = False
    awaiting_wipe: bool = False
    table_fault: TableFault | None = None
    location: ClassVar[None] = None  # It is in no NVLink domain.
    contested: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.node

    def belongs_to(self, tenant_id: int) -> bool:
        return self.committed and self.holder_id == tenant_id

    def places(self) -> list[tuple[int, Member]]:
        return [(port.subnet_id, port.guid) for port in self.ports if port.subnet_id is not None]


Holding: TypeAlias = Gpu | Host


@dataclass(frozen=True, slots=True, order=True)
class TenantRef:
    """A tenant, living or deleted. Only the id identifies it, since a new tenant can take a deleted one's name."""

    name: str
    id: int
    deleted: bool = False

    def __str__(self) -> str:
        return f"{self.name} (deleted)" if self.deleted else self.name


@dataclass(frozen=True, slots=True)
class TenantRecord:
    id: int
    name: str
    pkey_policy: PKeyPolicy | None  # None follows the site
    gpu_limit: int | None
    revision: int
    services: Sequence[str] = field(default=(), hash=False)
    qos: Mapping[str, Any] | None = field(default=None, hash=False)  # the fields of `Qos` that it overrides
    sharp: bool | None = None  # None follows the subnet

    def tuning(self, subnet: DeviceRecord) -> Tuning:
        """What its PKey on that subnet should have."""
        sharp = subnet.sharp if self.sharp is None else self.sharp
        return Tuning(subnet.qos and replace(subnet.qos, **self.qos or {}), sharp)

    @property
    def ref(self) -> TenantRef:
        return TenantRef(self.name, self.id)

    @property
    def etag(self) -> str:
        return f'"{self.id}.{self.revision}"'


@dataclass(frozen=True, slots=True)
class Fence:
    """Our record of one of a tenant's partitions, of its share of a service, or of a parked tray's partition."""

    id: int
    device_id: int
    tenant_id: int | None  # None for a parked tray
    tenant: str
    number: int
    name: str
    multicast_limit: int = 0
    members: frozenset[Member] = frozenset()  # what the tenant's committed GPUs call for
    possible_members: frozenset[Member] = frozenset()  # those, and whatever our own writes may have left
    unsettled_until: datetime | None = None  # until when a write may land; cleared by a clean reading after it
    settles_in_s: float | None = None
    unnamed: bool = False  # adopted under a name that we could not give it again
    retired: bool = False  # deleted, and remembered so that a very late write is recognised
    claimed: bool = False
    rollback_waits: bool = False  # an operation's rollback is not complete until it reads clean
    age_s: float = 0  # since this record last changed
    health: str = "healthy"
    error: str | None = None
    tenant_deleted: bool = False
    unseen: Sequence[Member] = ()  # An accepted write has moved these in or out, and no reading has shown it.
    # It is created with these, and so is made again as it was by a rollback or a repair.
    by_uid: bool = False
    qos: Qos | None = None
    sharp: bool | None = None
    retuning: bool = False  # A write may have changed its QoS or SHARP, and that has not settled.
    group: str = ""
    service: str = ""
    parked: str = ""  # the name of the free tray that it parks

    @property
    def slot(self) -> Slot:
        return Slot(self.device_id, self.group, self.service)

    @property
    def owners(self) -> list[TenantRef]:
        """Its tenant, if it has one."""
        return [] if self.tenant_id is None else [TenantRef(self.tenant, self.tenant_id, self.tenant_deleted)]

    @property
    def due(self) -> bool:
        """Whether the time for late writes has passed, so that one clean reading settles it."""
        return self.settles_in_s is not None and self.settles_in_s <= 0

    @property
    def tolerated(self) -> frozenset[Member]:
        """Members that are no breach: the tenant has them, or they are held from everyone else."""
        return self.possible_members if self.unsettled_until and not self.retired else self.members

    def within(self, partitions: Iterable[Partition]) -> Partition | None:
        """What a reading shows of this. Of a service that is the tenant's own ports, and never None."""
        if not self.service:
            return next(filter(self.owns, partitions), None)
        whole = next((each for each in partitions if each.number == self.number), Partition(self.number, None))
        own = whole.members & self.possible_members
        return replace(whole, name=None, members=own, misflagged=own - whole.limited, limited=own & whole.limited)

    def owns(self, partition: Partition) -> bool:
        """Whether a partition that was read is the one that this records."""
        if partition.number != self.number:
            return False
        if partition.name == self.name:
            return True
        if partition.name is not None and not self.unnamed:
            return False
        # With no name to go by, what we put in it has to identify it.
        ours = partition.members & self.possible_members
        return bool(ours) and (bool(self.members) or ours == partition.members)


def by_node(gpus: Iterable[Gpu]) -> Mapping[str, Set[int]]:
    indices: dict[str, set[int]] = defaultdict(set)
    for gpu in gpus:
        indices[gpu.node].add(gpu.index)
    return dict(sorted(indices.items()))


def split_nodes(known: Iterable[Gpu], kept: Iterable[Gpu]) -> list[str]:
    """The nodes of which only some GPUs are kept."""
    indices = by_node(kept)
    return sorted({gpu.node for gpu in known if gpu.node in indices and gpu.index not in indices[gpu.node]})
