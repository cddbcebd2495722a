"""Which findings are incidents, and when a reading is enough to end one."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from fabricmgr.domain.audit import Finding, Severity
from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import Fence
from fabricmgr.domain.status import OF_EVERYONE

Ending: TypeAlias = Literal["repair", "operation", "cleared", "reading", "device_removed"]

UNREADABLE, UNWATCHED = "unreadable", "unwatched"
WHOLE_DEVICE = (UNREADABLE, UNWATCHED)
"""These have no reading behind them."""
BY_PRESENCE = OF_EVERYONE.union(WHOLE_DEVICE)
"""A tenant is in one of these whenever it has something on the device, whether or not a reading has named it."""
FLEETING = ("changing", "witness_pending")
"""An ordinary change, or a start, has these for a moment."""
SEEN_IN_TABLES = ("port_table_differs", "default_pkey_full")


class Key(NamedTuple):
    """A device has at most one open incident with each key."""

    code: str
    severity: Severity
    partition: int | None


@dataclass(frozen=True, slots=True)
class Symptom:
    """What one reading shows of an incident."""

    key: Key
    detail: str
    tenant_ids: frozenset[int]
    members: frozenset[Member]  # those at fault
    within_reach: frozenset[Member]  # those, and the others in the same partition


def is_incident(finding: Finding) -> bool:
    if finding.severity == "unverified":
        return bool(finding.tenant_ids) and finding.code not in FLEETING
    return finding.severity == "breach"


def symptoms(findings: Iterable[Finding], fences: Sequence[Fence]) -> list[Symptom]:
    """One symptom for each key, since a device's record and its witness can find the same thing."""
    found: dict[Key, Symptom] = {}
    for finding in filter(is_incident, findings):
        new = _symptom(finding, [fence for fence in fences if fence.number == finding.partition])
        old = found.get(new.key, new)
        found[new.key] = replace(
            old,
            tenant_ids=old.tenant_ids | new.tenant_ids,
            members=old.members | new.members,
            within_reach=old.within_reach | new.within_reach,
        )
    return list(found.values())


def _symptom(finding: Finding, fences: Sequence[Fence]) -> Symptom:
    observed, intended = frozenset(finding.observed), frozenset(finding.intended)
    at_fault = observed - intended if finding.severity == "breach" else observed ^ intended
    if finding.code == "extra_member":  # A member that is just joining or leaving is not an extra one.
        at_fault = at_fault.difference(*(fence.tolerated for fence in fences)) or at_fault
    neighbours = observed.union(*(fence.members for fence in fences)) if finding.severity == "breach" else at_fault
    key = Key(finding.code, finding.severity, finding.partition)
    return Symptom(key, finding.detail, frozenset(finding.tenant_ids), at_fault, neighbours)


def could_be_hidden(key: Key, members: Set[Member], findings: Iterable[Finding]) -> bool:
    """Whether a reading with these findings would have lacked this breach even if it still stood."""

    def hides(finding: Finding) -> bool:
        if finding.code == "port_unread":
            return key.code in SEEN_IN_TABLES and not members.isdisjoint(finding.intended)
        if finding.code in ("witness_unreachable", "witness_pending"):
            return key.code in SEEN_IN_TABLES
        return finding.code == "controller_unhealthy"

    return key.severity == "breach" and any(map(hides, findings))
