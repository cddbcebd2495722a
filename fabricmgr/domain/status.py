"""What state a device, a partition, a tenant or the site is in. Every page, reply and metric shows what this says.

A status comes from our records, the device's last reading and that reading's age. `verified` and `healthy` need a
recent reading that could have shown otherwise. Without one, the answers are `unverified` and `unknown`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias, get_args

from fabricmgr.domain.audit import Finding, Verdict
from fabricmgr.domain.inventory import DeviceKind, DeviceState

Status: TypeAlias = Literal["breached", "unverified", "drifted", "changing", "verified"]
"""Worst first. A drifted thing is isolated, but is not as our records say."""

STATUSES: Sequence[Status] = get_args(Status)
_BY_SEVERITY: dict[str, Status] = {"breach": "breached", "unverified": "unverified", "warning": "drifted"}
# These concern every tenant on their device, even one that came after the reading.
OF_EVERYONE = frozenset(
    {
        "controller_unhealthy",
        "default_pkey_full",
        "default_pkey_unknown",
        "partitions_file_damaged",
        "partitions_file_invalid",
        "port_unread",
        "witness_pending",
        "witness_unreachable",
    }
)


@dataclass(frozen=True, slots=True)
class Reading:
    """What a device's reconciler last found."""

    device: str
    kind: DeviceKind
    state: DeviceState
    error: str | None
    at: datetime | None
    age_s: float | None  # None if it has never been read
    stale_after_s: float
    findings: Sequence[Finding]
    unwanted_default: int | None = None  # the factory default partition's number, while a managed rack has it
    uncompared: bool = False  # The database has failed over, so this may be a reading from before lost commits.

    @property
    def recent(self) -> bool:
        return self.age_s is not None and self.age_s <= self.stale_after_s

    @property
    def fresh(self) -> bool:
        """Whether it can vouch for anything: it is recent, and the device has not failed or changed since."""
        return self.recent and self.state == "ready"


@dataclass(frozen=True, slots=True)
class Share:
    """What a tenant has on one device. It may be no partition, as with the ports of a tenant that needs no PKey."""

    tenant_id: int
    device: str
    number: int | None = None
    claimed: bool = False
    failed: bool = False  # the last attempt to write to it
    read_back_at: datetime | None = None


def of_device(reading: Reading) -> Status:
    """The status of a rack or a subnet."""
    return _judge(reading, reading.findings, "drifted" if reading.unwanted_default else "verified")


def of_partition(reading: Reading, share: Share) -> Status:
    """The status of a tenant's partition, or of what else it has on that device."""
    otherwise: Status = "changing" if share.claimed else "unverified" if share.failed else "verified"
    return _judge(reading, (each for each in reading.findings if _concerns(each, share)), otherwise)


def of_foreign_partition(reading: Reading, number: int) -> Status | None:
    """None for one that does no harm. It is never `verified`, since we have no record to hold it against."""
    about_it = (each for each in reading.findings if each.partition == number)
    found = _judge(reading, about_it, "drifted" if number == reading.unwanted_default else "verified")
    return None if found == "verified" else found


def of_parked_tray(reading: Reading, number: int, *, settled: bool, failed: bool) -> Status:
    """Only `verified` says that the tray has NVLink."""
    otherwise: Status = "drifted" if failed else "verified" if settled else "changing"
    return _judge(reading, (each for each in reading.findings if each.partition in (None, number)), otherwise)


def of_tenant(shares: Iterable[tuple[Reading, Share]]) -> Status | None:
    """The worst status among its shares. None if it has none."""
    return _worst(of_partition(reading, share) for reading, share in shares)


def of_site(readings: Iterable[Reading]) -> Verdict:
    """The worst status among its devices, in the audit's words."""
    found = _worst(map(of_device, readings))
    return "breached" if found == "breached" else "unverified" if found == "unverified" else "isolated"


def verified_at(reading: Reading, share: Share) -> datetime | None:
    """When a partition was last seen to be as our records say."""
    if share.failed or any(_concerns(each, share) for each in reading.findings):
        return share.read_back_at
    return max(filter(None, (share.read_back_at, reading.at)), default=None)


def hardware_health(reading: Reading, reported: str) -> str:
    """The health of a controller, a tray or a GPU. A fault stands until a reading ends it."""
    return _health(reported, vouched=_describes_hardware(reading))


def partition_health(reading: Reading, number: int, status: Status | None, reported: str) -> str:
    if any((each.code, each.partition) == ("partition_missing", number) for each in reading.findings):
        return "missing"
    return _health(reported, vouched=status not in ("breached", "unverified") and number != reading.unwanted_default)


def _judge(reading: Reading, findings: Iterable[Finding], otherwise: Status) -> Status:
    found = _worst(_BY_SEVERITY[each.severity] for each in findings)
    # A breach that was only just seen is told even if the device has failed since, as when it refuses the repair.
    if reading.fresh or (reading.recent and found == "breached"):
        return found or ("unverified" if reading.uncompared else otherwise)
    return "unverified"


def _concerns(finding: Finding, share: Share) -> bool:
    if finding.severity == "warning":
        return share.tenant_id in finding.tenant_ids and finding.partition in (None, share.number)
    return share.tenant_id in finding.tenant_ids or finding.code in OF_EVERYONE


def _describes_hardware(reading: Reading) -> bool:
    return reading.fresh and all(each.code != "controller_unhealthy" for each in reading.findings)


def _health(reported: str, *, vouched: bool) -> str:
    return reported if vouched or reported != "healthy" else "unknown"


def _worst(statuses: Iterable[Status]) -> Status | None:
    return min(statuses, key=STATUSES.index, default=None)
