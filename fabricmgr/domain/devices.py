"""What fabricmgr asks of a device, whoever makes it. Drivers implement `Controller` or `SubnetManager`.

A driver makes one attempt per call. Retries, read-back and step deadlines belong to the caller, which needs one thing
above all from a failed write: whether it may still take effect. The error's class says so.
"""

import math
from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, runtime_checkable

Member: TypeAlias = str
"""A GPU's location, `chassis.slot.host.gpu`, or a port's GUID, `0x` and 16 lower-case digits."""

MembersBy: TypeAlias = Literal["location", "uid"]
"""How a new NVLink partition names its GPUs to the controller. Our own `Member`s are locations either way."""

DEFAULT_PARTITION = 32766
DEFAULT_PKEY = 0x7FFF
STARTING = "the controller has just started, and lists no partitions yet"


class Cause(Enum):
    """Why a call failed, where a driver can tell."""

    CREDENTIALS = auto()  # a token, a password, or what its user may do
    TLS = auto()  # trust, a name, a certificate file or the scheme
    CERTIFICATE_DATES = auto()  # a certificate of either side has expired, or is not valid yet
    ALREADY_SO = auto()  # what the write would make is there already, or what it would remove is not


class DeviceError(Exception):
    """The message is shown to operators and holds no secret. Programs decide by the class and the `cause`."""

    cause: Cause | None = None

    def __init__(self, *args: object, cause: Cause | None = None) -> None:
        super().__init__(*args)
        self.cause = cause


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
    agent_token: str | None = field(default=None, repr=False)
    agent_ca_file: Path | None = None
    prefix: str = ""  # of the environment variables that these came from, such as FABRICMGR_CRED_ANNEX_
    from_files: frozenset[str] = frozenset()  # the secrets that were given as `…_FILE`

    def setting(self, name: str) -> str:
        """The variable that holds a setting such as UFM_TOKEN for this device, to name in an error."""
        return f"{self.prefix}{name}{'_FILE' if name in self.from_files else ''}"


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


RATES_GBPS = (2.5, 5, 10, 14, 20, 25, 30, 40, 56, 60, 80, 100, 112, 120, 168, 200, 300)


@dataclass(frozen=True, slots=True)
class Qos:
    """A PKey's quality of service. The defaults are what NVIDIA's own controller sets; UFM's are 2 and 2.5."""

    mtu_kib: int = 4  # 2 or 4
    rate_gbps: float = 200  # one of RATES_GBPS
    service_level: int = 0  # 0 to 15

    def __str__(self) -> str:
        return f"MTU {self.mtu_kib} KiB, {self.rate_gbps:g} Gb/s, service level {self.service_level}"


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
    # None where it was not read, and for `create` the device's own default. UFM gives it for one PKey and not in a
    # list of them, so it is left out of comparisons.
    qos: Qos | None = field(default=None, compare=False)
    ip_over_ib: bool = field(default=True, compare=False)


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
    chassis_serials: Mapping[int, str] = field(default_factory=dict)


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
    sets_sharp: bool = False  # whether the driver offers `SetsSharp`, and this version of the device does too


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


@dataclass(frozen=True, slots=True)
class Polling:
    """A driver has begun to poll a device whose event stream is of no use, or has stopped."""

    reason: str | None  # None once the stream works again
    every_s: float = math.inf


class DeviceReader(Protocol):
    """Reads raise any `DeviceError` but `OutcomeUnknown`."""

    async def partitions(self, number: int | None = None) -> Listing:
        """Every partition but the default PKey. Given a number, the others may be left out."""

    def changes(self) -> AsyncGenerator[Change | Polling, None]:
        """Yield `HARDWARE` once listening, then after each change. Never ends: a lost or silent device raises."""


class Device(DeviceReader, Protocol):
    """Each write is one call to the device."""

    removal_limit: int  # the most members that one `remove` can carry

    async def create(self, partition: Partition) -> None:
        """Create it with this number, name, multicast limit, QoS and members, which `by_uid` says how to name."""

    async def add(self, partition: Partition, members: Set[Member]) -> None:
        """Add members to a partition as it was just read, or set their flags right."""

    async def remove(self, partition: Partition, members: Set[Member]) -> None: ...

    async def delete(self, partition: Partition) -> None: ...

    async def close(self) -> None: ...


class ControllerReader(DeviceReader, Protocol):
    async def survey(self) -> RackSurvey:
        """The rack's hardware. Raises `Temporary` while it lists no GPUs or is not ready for writes."""


class SubnetReader(DeviceReader, Protocol):
    async def survey(self) -> SubnetSurvey:
        """Raises `Temporary` while it lists no ports."""

    async def links(self) -> Sequence[Link]:
        """Every cable that is up, once."""

    async def default_pkey(self) -> DefaultPKey: ...

    async def hardening(self) -> Mapping[str, bool | None]:
        """Whether each security setting is safe, None where it is not reported. Never the keys themselves."""


class Controller(Device, ControllerReader, Protocol):
    """A driver for a rack's NVLink controller."""


class SubnetManager(Device, SubnetReader, Protocol):
    """A driver for an InfiniBand subnet."""


class SetsQos(Protocol):
    """What a subnet's driver must also offer if it reports a `Partition.qos`."""

    async def set_qos(self, partition: Partition, qos: Qos) -> None:
        """Called only for a PKey that was just written to, and reads back with another QoS than it should have."""

    async def qos(self) -> Mapping[int, Qos]:
        """Each PKey's, by its number."""


class SetsSharp(Protocol):
    """What a subnet's driver must also offer if its survey says `sets_sharp`."""

    async def sharp(self, partition: Partition) -> bool:
        """Whether the switches reserve in-network reductions for this PKey."""

    async def set_sharp(self, partition: Partition, on: bool) -> None: ...


@runtime_checkable
class JoinsServices(Protocol):
    """What a subnet's driver must also offer for the subnet to have services. Ports leave one by `remove`."""

    async def add_limited(self, partition: Partition, members: Set[Member]) -> None:
        """Make these ports limited members, not at index 0. Nothing else about the PKey may change."""


class Streams(Protocol):
    """What a driver may also offer if its device pushes events."""

    async def check_stream(self) -> None:
        """Return once a new stream has carried a heartbeat. Raise a `DeviceError` that says why none does."""
