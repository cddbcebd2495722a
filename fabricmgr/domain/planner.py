"""The one planner: what a tenant's GPUs call for on each device, and the writes that get a device there."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from typing import Literal

from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.inventory import Fence, Gpu, PKeyPolicy


def needs_pkey(gpus: Collection[Gpu], policy: PKeyPolicy) -> bool:
    """Whether these GPUs need a PKey. NVLink ends at a rack, or at the node in an HGX group."""
    islands = {gpu.node if gpu.hgx else gpu.rack_id for gpu in gpus}
    return len(islands) > (0 if policy == "always" else 1)


def desired(gpus: Collection[Gpu], policy: PKeyPolicy) -> Mapping[int, frozenset[Member]]:
    """The members of a tenant's partition on each device that should have one."""
    with_pkey = needs_pkey(gpus, policy)
    members: dict[int, set[Member]] = defaultdict(set)
    for gpu in gpus:
        for device_id, member in gpu.places():
            if with_pkey or device_id == gpu.rack_id:
                members[device_id].add(member)
    return {device_id: frozenset(each) for device_id, each in members.items()}


def changed_partitions(
    gpus: Collection[Gpu], policy: PKeyPolicy, fences: Mapping[int, Fence]
) -> dict[int, frozenset[Member]]:
    """The desired members on each device where they are not the recorded ones."""
    wanted, recorded = desired(gpus, policy), {device_id: fence.members for device_id, fence in fences.items()}
    return {
        device_id: wanted.get(device_id, frozenset())
        for device_id in sorted(wanted.keys() | recorded.keys())
        if wanted.get(device_id, frozenset()) != recorded.get(device_id, frozenset())
    }


@dataclass(frozen=True, slots=True)
class Target:
    members: frozenset[Member]
    never_add: Set[Member] = frozenset()  # These are missing, or in another partition. They may stay if they are in.
    must_return: Set[Member] = frozenset()  # A rollback is not complete without these, though they cannot be added.
    unlisted: Set[Member] = frozenset()  # The device does not list these, so they are dropped if it refuses them.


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


def diff(target: Target, observed: Partition | None, removal_limit: int | None = None) -> list[Write]:
    """The writes that turn what was read into the target. Removals come first, since they close a breach."""
    if observed and observed.members and observed.members == target.members and not observed.misflagged:
        return []
    required = target.members.difference(target.never_add)
    if observed is None:
        return [Write("create", required)] if required else []
    if not target.members:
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
