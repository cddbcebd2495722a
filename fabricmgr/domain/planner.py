"""The one planner: what a tenant's holdings call for on each device, and the writes that get a device there."""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.inventory import Fence, Gpu, Holding, Host, PKeyPolicy, Service, Slot, Tuning
from fabricmgr.domain.kinds import SERVICE

Layout: TypeAlias = Mapping[Slot, frozenset[Member]]


def needs_pkey(gpus: Collection[Gpu], policy: PKeyPolicy, hosts: Collection[Host] = ()) -> bool:
    """Whether these need a PKey. NVLink ends at a rack, or at the node in an HGX group, and a host has none."""
    islands = {gpu.node if gpu.hgx else gpu.rack_id for gpu in gpus}
    return bool(hosts) or len(islands) > (0 if policy == "always" else 1)


def on_whole_nodes(gpus: Collection[Gpu]) -> list[Gpu]:
    """Those that may join a service. Any other is on a node that another tenant shares, or may come to."""
    counts = Counter(gpu.node for gpu in gpus)
    return [gpu for gpu in gpus if counts[gpu.node] >= gpu.node_gpus]


def desired(
    gpus: Collection[Gpu], policy: PKeyPolicy, hosts: Collection[Host] = (), services: Iterable[Service] = ()
) -> Layout:
    """The members of each partition that a tenant should have."""
    with_pkey = needs_pkey(gpus, policy, hosts)
    members: dict[Slot, set[Member]] = defaultdict(set)
    for gpu in gpus:
        if gpu.location:
            members[Slot(gpu.rack_id, gpu.group)].add(gpu.location)
    holdings: list[Holding] = [*gpus, *hosts] if with_pkey else []
    for port in (port for holding in holdings for port in holding.ports):
        if port.subnet_id is not None:
            members[Slot(port.subnet_id)].add(port.guid)
    for service in services:
        if ports := service_members(service, gpus, hosts):
            members[Slot(service.subnet_id, service=service.name)] |= ports
    return {slot: frozenset(each) for slot, each in members.items()}


def service_members(service: Service, gpus: Collection[Gpu], hosts: Collection[Host]) -> set[Member]:
    holdings: list[Holding] = [*on_whole_nodes(gpus), *hosts]
    return {each.member for holding in holdings for each in SERVICE.members_of(holding, service.subnet_id)}


def changed_partitions(wanted: Layout, fences: Mapping[Slot, Fence]) -> dict[Slot, frozenset[Member]]:
    """The wanted members of each partition where they are not the recorded ones."""
    recorded = {slot: fence.members for slot, fence in fences.items()}
    return {
        slot: wanted.get(slot, frozenset())
        for slot in sorted(wanted.keys() | recorded.keys())
        if wanted.get(slot, frozenset()) != recorded.get(slot, frozenset())
    }


class Stages(NamedTuple):
    """A partition's members at the end of each stage of an operation."""

    added: frozenset[Member]
    moved_out: frozenset[Member]
    moved_in: frozenset[Member]
    removed: frozenset[Member]


def stages(before: frozenset[Member], after: frozenset[Member], moving: Set[Member]) -> Stages:
    """The way from `before` to `after`, when the members that are `moving` pass between partitions of one device."""
    added = before | (after - moving)
    moved_out = added - (before - after).intersection(moving)
    return Stages(added, moved_out, moved_out | after, after)


@dataclass(frozen=True, slots=True)
class Target:
    members: frozenset[Member]
    never_add: Set[Member] = frozenset()  # These are missing, or in another partition. They may stay if they are in.
    must_return: Set[Member] = frozenset()  # A rollback is not complete without these, though they cannot be added.
    unlisted: Set[Member] = frozenset()  # The device does not list these, so they are dropped if it refuses them.
    tuning: Tuning | None = None  # in place of the recorded one


@dataclass(frozen=True, slots=True)
class Write:
    verb: Literal["create", "add", "remove", "delete"]
    members: frozenset[Member]

    def shows_in(self, observed: Partition | None) -> bool:
        if observed is None:
            return self.verb in ("remove", "delete")
        if self.verb == "remove":
            return self.members.isdisjoint(observed.members)
        return self.verb != "delete" and self.members <= observed.members - observed.misflagged


def diff(
    target: Target, observed: Partition | None, removal_limit: int | None = None, *, shared: bool = False
) -> list[Write]:
    """The writes that turn what was read into the target. Removals come first, since they close a breach.

    A `shared` partition is never deleted.
    """
    if observed and observed.members and observed.members == target.members and not observed.misflagged:
        return []
    required = target.members.difference(target.never_add)
    if observed is None:
        return [Write("create", required)] if required else []
    if not (target.members or shared):
        return [Write("delete", observed.members)]
    extra = sorted(observed.members - target.members)
    size = removal_limit or len(extra) or 1
    writes = [Write("remove", frozenset(extra[start : start + size])) for start in range(0, len(extra), size)]
    if missing := required - (observed.members - observed.misflagged):
        writes.append(Write("add", missing))
    return writes


def multicast_share(gpus: int, rack_gpus: int, pool: int, left: int, fixed: int | None = None) -> int:
    """A new partition's multicast groups: its share by size, or what is left. Controllers take multiples of 4."""
    wanted = pool * gpus // max(rack_gpus, gpus) if fixed is None else fixed
    return max(0, min(wanted, left)) // 4 * 4


def fence_name(tenant: str) -> str:
    """A name that both kinds of device accept. The suffix keeps another installation's `blue` from passing as ours."""
    return f"fm_{re.sub('[^a-z0-9]', '_', tenant.lower())}_{secrets.token_hex(4)}"
