"""The rules for bringing tenants to what a file declares: what each should hold, and the order to change them in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias


class GpuName(NamedTuple):
    node: str
    number: int  # its index in the tray


Thing: TypeAlias = GpuName | str  # a GPU, or a host


@dataclass(frozen=True, slots=True)
class Holdings:
    gpus: Mapping[GpuName, str] = field(default_factory=dict)  # each with its group, which is "" for none
    hosts: frozenset[str] = frozenset()

    def things(self) -> set[Thing]:
        return {*self.gpus, *self.hosts}

    def without(self, things: Set[Thing]) -> "Holdings":
        return Holdings({gpu: group for gpu, group in self.gpus.items() if gpu not in things}, self.hosts - things)


@dataclass(frozen=True, slots=True)
class Goal:
    """Where one tenant stands, and where it is to go."""

    tenant: str
    now: Holdings
    then: Holdings
    more_gpus: int = 0  # beyond `then`, for placement to choose
    more_racks: int = 0

    @property
    def grows(self) -> bool:
        return bool(self.more_gpus or self.more_racks)

    @property
    def gains(self) -> bool:
        return self.grows or bool(self.then.things() - self.now.things())


def stand_ins(swaps: Iterable[tuple[GpuName, GpuName]], working: Set[GpuName]) -> dict[GpuName, GpuName]:
    """For each GPU that was replaced, the one that the tenant has in its place. A spare may have failed in its turn.

    `swaps` are (failed, spare), oldest first. `working` is what the tenant has, less what is about to leave.
    """
    found: dict[GpuName, GpuName] = {}
    for failed, spare in reversed(list(swaps)):
        if failed not in working and (present := spare if spare in working else found.get(spare)):
            found.setdefault(failed, present)
    return found


def follow_repairs(named: Mapping[GpuName, str], spares: Mapping[GpuName, GpuName]) -> dict[GpuName, GpuName]:
    """The named GPUs that are to be read as their spares. Naming the spare too asks for both."""
    return {gpu: spares[gpu] for gpu in named if gpu in spares and spares[gpu] not in named}


def in_order(goals: Sequence[Goal], *, release_at_once: bool = False) -> Iterator[tuple[Goal, bool]]:
    """Order the changes so that whatever moves between tenants is released first. Yields each with whether it is final.

    A tenant changes in one step, after those that it takes from. Where tenants wait for each other, one of them first
    releases only what others are to get. With `release_at_once` all do, so that one round of wiping serves everyone.
    Tenants that grow by a count come last, so that placement takes nothing that another has named.
    """
    holders = {thing: goal.tenant for goal in goals for thing in goal.now.things()}
    taken = {goal.tenant: (goal.then.things() - goal.now.things()) & holders.keys() for goal in goals}
    givers = {tenant: {holders[thing] for thing in things} for tenant, things in taken.items()}
    moving = set[Thing]().union(*taken.values())
    pending = {goal.tenant: goal for goal in sorted(goals, key=lambda goal: goal.gains)}
    released: set[str] = set()

    def release(tenant: str) -> tuple[Goal, bool]:
        released.add(tenant)
        goal = pending[tenant]
        pending[tenant] = replace(goal, now=goal.now.without(moving))
        return Goal(tenant, goal.now, pending[tenant].now), False

    if release_at_once:
        yield from [release(goal.tenant) for goal in goals if goal.gains and goal.now.things() & moving]
    while pending:
        candidates = [goal for goal in pending.values() if not goal.grows] or list(pending.values())
        if ready := [goal for goal in candidates if givers[goal.tenant] <= released]:
            for goal in ready:
                released.add(goal.tenant)
                yield pending.pop(goal.tenant), True
            continue
        # Follow the waits to a tenant that cannot go next, since it is in a ring or has to come last.
        tenant, seen = candidates[0].tenant, set[str]()
        while tenant not in seen and not pending[tenant].grows:
            seen.add(tenant)
            tenant = min(givers[tenant] - released)
        yield release(tenant)
