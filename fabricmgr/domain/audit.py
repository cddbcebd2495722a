"""Compare one reading of a device with our records. The reconcilers and the live audit both judge by this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from fabricmgr.domain import audience
from fabricmgr.domain.devices import DefaultPKey, Member, Partition
from fabricmgr.domain.inventory import DeviceRecord, Fence, TenantRef

Severity: TypeAlias = Literal["breach", "unverified", "warning"]
Verdict: TypeAlias = Literal["breached", "unverified", "isolated"]
Owners: TypeAlias = Mapping[Member, TenantRef]


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    device: str
    tenants: tuple[str, ...]
    detail: str  # for operators; a tenant is shown `detail_for_tenants`
    partition: int | None = None
    intended: tuple[Member, ...] = ()
    observed: tuple[Member, ...] = ()
    tenant_ids: tuple[int, ...] = ()  # of those that are not deleted; the names in `tenants` are only for people

    @property
    def detail_for_tenants(self) -> str:
        return audience.finding(self.code, self.severity)

    @classmethod
    def about(
        cls,
        tenants: Iterable[TenantRef],
        code: str,
        severity: Severity,
        device: str,
        detail: str,
        partition: int | None = None,
        *,
        intended: Iterable[Member] = (),
        observed: Iterable[Member] = (),
    ) -> Self:
        concerned = sorted(set(tenants))
        names, ids = tuple(map(str, concerned)), tuple(each.id for each in concerned if not each.deleted)
        return cls(
            code, severity, device, names, detail, partition, tuple(sorted(intended)), tuple(sorted(observed)), ids
        )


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
        return next((each for each in self.foreign if each.number == self.device.partitions.factory_default), None)

    def suspects(self) -> frozenset[Member]:
        """The members whose owners `findings` needs to know."""
        return self.external.union(*(partition.members for partition in self.shared))

    def unexplained(self, owners: Owners) -> dict[int, frozenset[Member]]:
        """By shared PKey, the members that no tenant's use of it accounts for. Its servers are among them."""
        explained: dict[int, set[Member]] = defaultdict(set)
        for fence in (fence for fence, _ in self.ours if fence.service):
            explained[fence.number] |= fence.tolerated
        changing = {fence.number for fence, _ in self.changed}  # A record forgets a port that has just left.
        found = {}
        for each in (each for each in self.shared if each.number not in changing):
            service = self.device.service(each.number)
            by_hand = owners.keys() if service is None or service.joined_by_hand else ()
            found[each.number] = each.members.difference(explained[each.number], by_hand, self.external)
        return found

    def judge_strays(self, number: int, strays: Set[Member], owners: Owners) -> Iterator[Finding]:
        """Of ports on the site's own nodes that have no reason to be in a shared PKey."""
        name, device = self.device.spell(number), self.device.name
        if free := strays - owners.keys():
            cure = "They are being taken out." if self.device.service(number) else "Take them out before they are sold."
            detail = f"The shared {name} still has {self._count(free)} of nodes that no one tenant has. {cure}"
            yield Finding.about((), "free_in_shared_pkey", "warning", device, detail, number, observed=free)
        if owned := strays & owners.keys():
            detail = f"The service {name} has {self._count(owned)} of tenants that are not to use it."
            yield Finding.about(
                _tenants(owned, owners), "service_stray", "warning", device, detail, number, observed=owned
            )

    def findings(self, owners: Owners) -> Iterator[Finding]:
        for fence, seen in self.ours:
            yield from self._judge_ours(fence, seen, owners)
        for partition in self.foreign:
            yield from self._judge_foreign(partition, owners)
        for partition in self.shared:
            yield from self._judge_shared(partition, owners)

    def _judge_ours(self, fence: Fence, seen: Partition | None, owners: Owners) -> Iterator[Finding]:
        observed = seen.members if seen else frozenset()
        if observed == fence.members and not (seen and seen.misflagged) and not fence.unseen:
            return
        name = self.device.spell(fence.number)

        def finding(code: str, severity: Severity, detail: str, others: Iterable[TenantRef] = ()) -> Finding:
            tenants, members = {*fence.owners, *others}, {"intended": fence.members, "observed": observed}
            return Finding.about(tenants, code, severity, self.device.name, detail, fence.number, **members)

        if fence.parked:  # Only a tenant's GPU in it is a breach, and it is no drift while it is made or deleted.
            if caught := (observed - fence.tolerated) & owners.keys():
                detail = f"The {name}, which parks {fence.parked}, has {self._count(caught)} of tenants."
                yield finding("extra_member", "breach", detail, _tenants(caught, owners))
            elif not fence.unsettled_until:
                code = "missing_member" if observed < fence.members else "leftover_member"
                yield finding(code, "warning", f"The {name}, which parks {fence.parked}, is not as it should be.")
            return
        if set(fence.unseen) - (observed ^ fence.members):
            yield finding(
                "write_unseen", "unverified", f"It accepted a change to the {name} that it does not list yet."
            )
        extra = observed - fence.tolerated
        if extra and self.device.partitions.one_at_a_time:  # A GPU in another of its tenant's groups is no breach.
            extra = frozenset(each for each in extra if each not in owners or owners[each].id != fence.tenant_id)
        if extra:
            if fence.retired:
                detail = f"A deleted {self.device.partitions.noun} is back, with {self._count(observed)}."
            else:
                detail = f"A tenant's {self.device.partitions.noun} has {self._count(extra)} too many."
            yield finding("late_write" if fence.retired else "extra_member", "breach", detail, _tenants(extra, owners))
        if fence.claimed:
            return  # it is on its way from one set of members to another
        if leftovers := observed - fence.members - extra:
            yield finding("leftover_member", "warning", f"The {name} still has {self._count(leftovers)} to let go.")
        if seen is None and fence.members:
            yield finding("partition_missing", "warning", f"The {name} is gone.")
        elif missing := fence.members - observed:
            yield finding("missing_member", "warning", f"The {name} lacks {self._count(missing)}.")
        if seen and (wrong := seen.misflagged & fence.members):
            flags = self.device.kind_of(fence.slot).flags
            yield finding("wrong_flags", "warning", f"The {name} has {self._count(wrong)} not {flags}.")

    def _judge_foreign(self, partition: Partition, owners: Owners) -> Iterator[Finding]:
        if not (caught := partition.members & owners.keys()):
            return
        if partition is self.default_partition:
            code, detail = "default_partition", "The factory default partition is back, and joins the rack's tenants."
        else:
            code = "foreign_partition"
            detail = f"Someone else's {self.device.spell(partition.number)} holds {self._count(caught)} of tenants."
        yield Finding.about(
            _tenants(caught, owners), code, "breach", self.device.name, detail, partition.number, observed=caught
        )

    def _judge_shared(self, partition: Partition, owners: Owners) -> Iterator[Finding]:
        tenants = _tenants(partition.members, owners)
        if len(tenants) > 1 and (full := (partition.members - partition.limited) & owners.keys()):
            name = self.device.spell(partition.number)
            detail = f"The shared {name} lets tenants talk to each other. Make their ports limited members."
            yield Finding.about(
                tenants, "shared_pkey", "breach", self.device.name, detail, partition.number, observed=full
            )

    def _count(self, members: Set[Member]) -> str:
        return f"{len(members)} {self.device.partitions.member}{'s' * (len(members) != 1)}"


def compare(
    device: DeviceRecord, fences: Iterable[Fence], partitions: Iterable[Partition], reading_age_s: float
) -> Comparison:
    """Pair each partition with its record. The records must have been fetched after the reading."""
    unmatched = {partition.number: partition for partition in partitions}
    ours: list[tuple[Fence, Partition | None]] = []
    changed: list[tuple[Fence, Partition | None]] = []
    # A tenant's PKey comes back under its old name, so the live record gets the first look.
    for fence in sorted(fences, key=lambda fence: (fence.retired, -fence.id)):
        candidate = unmatched.get(fence.number)
        if fence.service:  # The ports of a share that has ended may be another tenant's by now.
            seen = None if fence.retired else fence.within([candidate] if candidate else [])
        else:
            seen = unmatched.pop(fence.number) if candidate and fence.owns(candidate) else None
        if fence.age_s < reading_age_s:
            changed.append((fence, seen))
        elif seen or not fence.retired or fence.unsettled_until:
            ours.append((fence, seen))
    others: dict[bool, list[Partition]] = defaultdict(list)
    for number, partition in sorted(unmatched.items()):
        others[number in device.shared_pkeys].append(partition)
    foreign, shared = others[False], others[True]
    external = _extra_members(ours).union(*(partition.members for partition in foreign))
    return Comparison(device, ours, changed, foreign, shared, external, unclear=_extra_members(changed))


def judge_default_pkey(
    subnet: str, default: DefaultPKey, owners: Owners, everyone: Iterable[TenantRef], *, under_ufm: bool = True
) -> Iterator[Finding]:
    """Find full members of the default PKey. Every port is in it, so one full member can reach them all."""
    if default.membership == "full":
        detail = "The default PKey joins all tenants. " + (
            "Set default_membership = limited in UFM's gv.cfg and restart UFM."
            if under_ufm
            else "OpenSM's partitions file must be sound, and give 0x7fff `ALL=limited, SELF=full`."
        )
        yield Finding.about(everyone, "default_pkey_full", "breach", subnet, detail)
    elif full := default.full_members & owners.keys():
        detail = "Tenants' ports are full members of the default PKey, and can reach every port. Make them limited."
        yield Finding.about(everyone, "default_pkey_full", "breach", subnet, detail, observed=full)
    elif default.membership is None:
        detail = "UFM does not report the default PKey's membership. It does from version 6.19."
        yield Finding.about(everyone, "default_pkey_unknown", "unverified", subnet, detail)


def _extra_members(pairs: Iterable[tuple[Fence, Partition | None]]) -> frozenset[Member]:
    return frozenset(member for fence, seen in pairs if seen for member in seen.members - fence.tolerated)


def _tenants(members: Iterable[Member], owners: Owners) -> set[TenantRef]:
    return {owners[member] for member in members if member in owners}
