"""What fabricmgr asks of a device, whoever makes it. Drivers implement `Controller` or `SubnetManager`.

A driver makes one attempt per call. Retries, read-back and step deadlines belong to the caller, which needs one thing
above all from a failed write: whether it may still take effect. The error's class says so.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

Member: TypeAlias = str
"""A GPU's location, `chassis.slot.host.gpu`, or a port's GUID, `0x` and 16 lower-case digits."""

DEFAULT_PARTITION = 32766
DEFAULT_PKEY = 0x7FFF
STARTING = "the controller has just started, and lists no partitions yet"


class DeviceError(Exception):
    """The message is shown to operators: it names the cause and holds no secret."""


class Refused(DeviceError):
    """Nothing changed, and asking again will not help."""


class AnotherRack(Refused):
    """The controller at a rack's address is not the one that was there. An operator can trust it."""


class Temporary(DeviceError):
    """Nothing changed. Read again, and retry if the write is still needed."""


class Unreachable(DeviceError):
    """Nothing changed: a read got no usable answer, or a write was never sent."""


class OutcomeUnknown(DeviceError):
    """The write may have taken effect, wholly or in part, or may yet."""


@dataclass(frozen=True, slots=True)
class Credentials:
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """All that a driver is built from. Building one does no I/O and cannot fail."""

    address: str
    credentials: Credentials = Credentials()
    server_name: str | None = None  # the name in the certificate, for a device that is dialled by IP
    read_timeout_s: float = 10
    write_timeout_s: float = 60
    heartbeat_s: float = 10  # a controller's heartbeat, or the interval of UFM's change poll
    warmup_s: float = 15  # how long a controller that has just started may list no partitions


@dataclass(frozen=True, slots=True)
class Partition:
    """An NVLink partition or a PKey, as its device reports it."""

    number: int
    name: str | None  # None where the device has stored none
    members: frozenset[Member] = frozenset()
    misflagged: frozenset[Member] = frozenset()  # ports that are not full members at index 0
    limited: frozenset[Member] = frozenset()  # ports that are limited members
    health: str = "healthy"
    multicast_limit: int = 0
    by_uid: bool = False


@dataclass(frozen=True, slots=True)
class Listing:
    partitions: Sequence[Partition]
    domain_uuid: str | None = None  # a controller must give it; a subnet has none
    trusted: bool = True  # False for an empty list from a controller that may still be starting


@dataclass(frozen=True, slots=True)
class GpuReading:
    location: Member
    chassis: int
    tray: int
    index: int  # the module id minus one
    uid: str | None  # `0x` and 16 lower-case digits; None for a GPU that the fabric has not discovered
    health: Literal["healthy", "degraded", "degraded_bandwidth", "no_nvlink", "unknown"]


@dataclass(frozen=True, slots=True)
class RackSurvey:
    domain_uuid: str
    version: str
    gpus: Sequence[GpuReading]
    multicast_groups: int  # the whole pool
    max_partitions: int
    health: str = "healthy"  # the controller's own
    tray_health: Mapping[tuple[int, int], str] = field(default_factory=dict)  # by chassis and tray


@dataclass(frozen=True, slots=True)
class PortReading:
    guid: Member
    up: bool
    description: str = ""  # such as "r1-t01 mlx5_0"; the host sets it, so it is a hint and never an identity
    switch: str | None = None  # the GUID of the switch that it is cabled to


@dataclass(frozen=True, slots=True)
class SubnetSurvey:
    version: str
    ports: Sequence[PortReading]  # hosts' ports only, one per GUID


@dataclass(frozen=True, slots=True, order=True)
class LinkEnd:
    guid: str  # a switch's GUID, or a host port's
    name: str  # "leaf1", or "r1-t01 mlx5_0"
    port: int
    is_switch: bool
    label: str = ""  # the port as printed on the case, such as "1/3/1"


@dataclass(frozen=True, slots=True)
class Link:
    a: LinkEnd
    b: LinkEnd
    width: str = ""  # "4x"
    speed: str = ""  # "NDR"


@dataclass(frozen=True, slots=True)
class DefaultPKey:
    membership: Literal["full", "limited"] | None  # None: not reported, which is not the same as safe
    full_members: frozenset[Member] = frozenset()


class Change(Enum):
    PARTITIONS = auto()
    HARDWARE = auto()  # GPUs, ports, links or the device's own state; partitions may have changed too


class Device(Protocol):
    """Reads raise any `DeviceError` but `OutcomeUnknown`. Each write is one call to the device."""

    removal_limit: int  # the most members that one `remove` can carry

    async def partitions(self, number: int | None = None) -> Listing:
        """Every partition but the default PKey. Given a number, the others may be left out."""

    async def create(self, partition: Partition) -> None:
        """Create it with this number, name, multicast limit and members."""

    async def add(self, partition: Partition, members: Set[Member]) -> None:
        """Add members to a partition as it was just read, or set their flags right."""

    async def remove(self, partition: Partition, members: Set[Member]) -> None: ...

    async def delete(self, partition: Partition) -> None: ...

    def changes(self) -> AsyncGenerator[Change, None]:
        """Yield `HARDWARE` once listening, then after each change. Never ends: a lost or silent device raises."""

    async def close(self) -> None: ...


class Controller(Device, Protocol):
    async def survey(self) -> RackSurvey:
        """The rack's hardware. Raises `Temporary` while it lists no GPUs or is not ready for writes."""


class SubnetManager(Device, Protocol):
    async def survey(self) -> SubnetSurvey:
        """Raises `Temporary` while it lists no ports."""

    async def links(self) -> Sequence[Link]:
        """Every cable that is up, once."""

    async def default_pkey(self) -> DefaultPKey: ...

    async def hardening(self) -> Mapping[str, bool | None]:
        """Whether each security setting is safe, None where it is not reported. Never the keys themselves."""
