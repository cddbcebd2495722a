"""Set one reading of a device beside our records. The reconcilers and the live audit both judge by this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fabricmgr.domain.devices import DEFAULT_PARTITION, DefaultPKey, Member, Partition
from fabricmgr.domain.inventory import DeviceRecord, Fence

Severity: TypeAlias = Literal["breach", "unverified", "warning"]
Verdict: TypeAlias = Literal["breached", "unverified", "isolated"]
Owners: TypeAlias = Mapping[Member, str]


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    device: str
    tenants: tuple[str, ...]
    detail: str  # names no tenant and no member, so that every tenant concerned can be shown it
    partition: int | None = None
    intended: tuple[Member, ...] = ()
    observed: tuple[Member, ...] = ()


def verdict(findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    return "breached" if "breach" in severities else "unverified" if "unverified" in severities else "isolated"


@dataclass(frozen=True, slots=True)
class Comparison:
    device: DeviceRecord
    ours: Sequence[tuple[Fence, Partition | None]]
    changed: Sequence[tuple[Fence, Partition | None]]  # their records are newer than the reading: no verdict
    foreign: Sequence[Partition]
    shared: Sequence[Partition]
    external: frozenset[Member]  # they sit where we did not put them, and must not be added anywhere else
    unclear: frozenset[Member]  # they are either external or have left since the reading

    @property
    def default_partition(self) -> Partition | None:
        factory = (each for each in self.foreign if self.device.kind == "rack" and each.number == DEFAULT_PARTITION)
        return next(factory, None)

    def suspects(self) -> frozenset[Member]:
        """The members whose owners `findings` needs to know."""
        return self.external.union(*(partition.members for partition in self.shared))

    def findings(self, owners: Owners) -> Iterator[Finding]:
        for fence, seen in self.ours:
            yield from self._judge_ours(fence, seen, owners)
        for partition in self.foreign:
            yield from self._judge_foreign(partition, owners)
        for partition in self.shared:
            yield from self._judge_shared(partition, owners)

    def _judge_ours(self, fence: Fence, seen: Partition | None, owners: Owners) -> Iterator[Finding]:
        observed = seen.members if seen else frozenset()
        if observed == fence.members and not (seen and seen.misflagged):
            return
        name = self.device.spell(fence.number)

        def finding(code: str, severity: Severity, detail: str, others: Set[str] = frozenset()) -> Finding:
            tenants, intended = _sorted({fence.tenant, *others}), _sorted(fence.members)
            return Finding(code, severity, self.device.name, tenants, detail, fence.number, intended, _sorted(observed))

        if strangers := observed - fence.tolerated:
            others = _tenants(strangers, owners)
            # The strangers' owners are told too, so this leaves out the number, which is not theirs to know.
            kind = "PKey" if self.device.kind == "subnet" else "partition"
            if fence.retired:
                detail = f"A deleted {kind} is back, with {self._count(observed)}."
            else:
                detail = f"A tenant's {kind} has {self._count(strangers)} too many."
            yield finding("late_write" if fence.retired else "extra_member", "breach", detail, others)
        if fence.claimed:
            return  # it is on its way from one set of members to another
        if leftovers := observed - fence.members - strangers:
            yield finding("leftover_member", "warning", f"The {name} still has {self._count(leftovers)} to let go.")
        if seen is None:
            yield finding("partition_missing", "warning", f"The {name} is gone.")
        elif missing := fence.members - observed:
            yield finding("missing_member", "warning", f"The {name} lacks {self._count(missing)}.")
        if seen and (wrong := seen.misflagged & fence.members):
            yield finding("wrong_flags", "warning", f"The {name} has {self._count(wrong)} not full at index 0.")

    def _judge_foreign(self, partition: Partition, owners: Owners) -> Iterator[Finding]:
        if not (caught := partition.members & owners.keys()):
            return
        if partition is self.default_partition:
            code, detail = "default_partition", "The factory default partition is back, and joins the rack's tenants."
        else:
            code = "foreign_partition"
            detail = f"Someone else's {self.device.spell(partition.number)} holds {self._count(caught)} of tenants."
        tenants = _sorted(_tenants(caught, owners))
        yield Finding(code, "breach", self.device.name, tenants, detail, partition.number, (), _sorted(caught))

    def _judge_shared(self, partition: Partition, owners: Owners) -> Iterator[Finding]:
        tenants = _tenants(partition.members, owners)
        if len(tenants) > 1 and (full := (partition.members - partition.limited) & owners.keys()):
            name = self.device.spell(partition.number)
            detail = f"The shared {name} lets tenants talk to each other. Make their ports limited members."
            yield Finding(
                "shared_pkey", "breach", self.device.name, _sorted(tenants), detail, partition.number, (), _sorted(full)
            )

    def _count(self, members: Set[Member]) -> str:
        return f"{len(members)} {'port' if self.device.kind == 'subnet' else 'GPU'}{'s' * (len(members) != 1)}"


def compare(
    device: DeviceRecord, fences: Iterable[Fence], partitions: Iterable[Partition], reading_age_s: float
) -> Comparison:
    """Pair each partition with its record. The records must have been fetched after the reading."""
    unclaimed = {partition.number: partition for partition in partitions}
    ours: list[tuple[Fence, Partition | None]] = []
    changed: list[tuple[Fence, Partition | None]] = []
    # A tenant's PKey comes back under its old name, so the live record gets the first look.
    for fence in sorted(fences, key=lambda fence: (fence.retired, -fence.id)):
        candidate = unclaimed.get(fence.number)
        seen = unclaimed.pop(fence.number) if candidate and fence.owns(candidate) else None
        if fence.age_s < reading_age_s:
            changed.append((fence, seen))
        elif seen or not fence.retired or fence.unsettled_until:
            ours.append((fence, seen))
    others: dict[bool, list[Partition]] = defaultdict(list)
    for number, partition in sorted(unclaimed.items()):
        others[number in device.shared_pkeys].append(partition)
    foreign, shared = others[False], others[True]
    external = _strangers(ours).union(*(partition.members for partition in foreign))
    return Comparison(device, ours, changed, foreign, shared, external, unclear=_strangers(changed))


def judge_default_pkey(subnet: str, default: DefaultPKey, owners: Owners, everyone: Iterable[str]) -> Iterator[Finding]:
    """Every port is in the default PKey, so one full member there gets round all the others."""
    if default.membership == "full":
        detail = "The default PKey joins all tenants. Set default_membership = limited in UFM's gv.cfg and restart UFM."
        yield Finding("default_pkey_full", "breach", subnet, _sorted(everyone), detail)
    elif full := default.full_members & owners.keys():
        detail = "Tenants' ports are full members of the default PKey, and can reach every port. Make them limited."
        yield Finding("default_pkey_full", "breach", subnet, _sorted(everyone), detail, observed=_sorted(full))
    elif default.membership is None:
        detail = "UFM does not report the default PKey's membership. It does from version 6.19."
        yield Finding("default_pkey_unknown", "unverified", subnet, _sorted(everyone), detail)


def _strangers(pairs: Iterable[tuple[Fence, Partition | None]]) -> frozenset[Member]:
    return frozenset(member for fence, seen in pairs if seen for member in seen.members - fence.tolerated)


def _tenants(members: Iterable[Member], owners: Owners) -> set[str]:
    return {owners[member] for member in members if member in owners}


def _sorted(things: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(things))
