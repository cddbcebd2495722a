"""Put one device back as it was, from its scope and fresh readings alone, whatever became of the trials."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace

from fabricmgr.control.fencing.qualify.bench import Bench, Stopped, Verb
from fabricmgr.control.fencing.qualify.journal import Scope
from fabricmgr.domain.devices import DEFAULT_PARTITION, DeviceError, Member, Partition, Refused

_REFUSALS = 3
_LOOK_AGAIN_S = 0.25


@dataclass(slots=True)
class Remains:
    left: list[str] = field(default_factory=list)  # ours, and not put back
    remarks: list[str] = field(default_factory=list)  # others' doing, which stays


@dataclass(frozen=True, slots=True)
class _Undo:
    verb: Verb
    partition: Partition
    members: Set[Member]
    undone: str  # what is left if it fails


async def restore(bench: Bench, tell: Callable[[str], None]) -> Remains:
    """Return once a reading is clean and no write can land any more, or the device has had its time."""
    scope, refusals = bench.scope, 0
    if (wait_s := scope.lands_until - time.time()) > 0:
        tell(f"{scope.device}: a write may still land, so it is watched for {wait_s:.0f} s more.")
    deadline = max(time.time(), scope.lands_until) + bench.settings.device_timeout_s
    while True:
        settled = time.time() >= scope.lands_until
        try:
            found = await bench.read()
        except (DeviceError, Stopped) as error:
            if time.time() > deadline or not isinstance(error, DeviceError):
                return Remains([f"{scope.device} cannot be checked: {error}. It may still have {_at_most(scope)}."])
        else:
            undos = list(_undos(scope, found))
            if settled and not undos:
                return Remains(remarks=list(_remarks(scope, found)))
            failures = [(undo, failure) for undo in undos if (failure := await _attempt(bench, undo))]
            if len(failures) < len(undos):
                continue
            refusals += any(isinstance(failure, Refused) for _, failure in failures)
            if failures and (time.time() > deadline or refusals >= _REFUSALS):
                left = [f"{scope.device}: {undo.undone}, since {failure}." for undo, failure in failures]
                if time.time() < scope.lands_until:
                    left.append(f"{scope.device}: a write that got no answer may still land.")
                return Remains(left, list(_remarks(scope, found)))
        await asyncio.sleep(_LOOK_AGAIN_S)


async def _attempt(bench: Bench, undo: _Undo) -> DeviceError | None:
    try:
        try:
            await bench.undo(undo.verb, undo.partition, undo.members)
        except Refused:
            if bench.scope.kind != "rack" or undo.verb == "add":
                raise
            # A controller may refuse an id together with a name. The id was read as ours a moment ago.
            await bench.undo(undo.verb, replace(undo.partition, name=None), undo.members)
    except DeviceError as error:
        return error
    return None


def _undos(scope: Scope, found: Mapping[int, Partition]) -> Iterator[_Undo]:
    for partition in filter(scope.owns, found.values()):
        ours = partition.members & scope.members.keys()
        undone = f"{scope.spell(partition.number)} ({scope.partitions[partition.number]}) is still there"
        undone += f" with {_listed(scope, ours)}" if ours else ""
        if ours == partition.members:
            yield _Undo("delete", partition, frozenset(), undone)
        elif ours:  # Someone has added members of their own, and deleting it would cut those off.
            yield _Undo("remove", partition, ours, undone)
    homeless = scope.borrowed.difference(*(partition.members for partition in found.values()))
    if homeless and (default := found.get(DEFAULT_PARTITION)):
        undone = f"the factory default partition still lacks {_listed(scope, homeless)}"
        yield _Undo("add", replace(default, by_uid=scope.default_by_uid), homeless, undone)


def _remarks(scope: Scope, found: Mapping[int, Partition]) -> Iterator[str]:
    for partition in found.values():
        name = f"{scope.device}: {scope.spell(partition.number)}"
        lender = scope.kind == "rack" and partition.number == DEFAULT_PARTITION
        if scope.owns(partition):
            yield f"{name} was made for the trials, but someone has put other members in it, so it stays."
        elif (taken := partition.members & scope.members.keys()) and not (
            lender or partition.number in scope.shared_pkeys
        ):
            yield f"{name} is someone else's and holds {_listed(scope, taken)}, so it was left alone."
    if scope.borrowed and DEFAULT_PARTITION not in found:
        yield f"{scope.device}: someone has deleted the factory default partition, so no GPU was returned to it."


def _at_most(scope: Scope) -> str:
    partitions = " and ".join(f"{scope.spell(number)} ({name})" for number, name in sorted(scope.partitions.items()))
    if not scope.borrowed:
        return partitions
    return f"{partitions}, and its factory default partition may lack {_listed(scope, scope.borrowed)}"


def _listed(scope: Scope, members: Set[Member]) -> str:
    """Every member by tray, as the device's own console names it, so that an operator can finish by hand."""
    trays = sorted({scope.members[member] for member in members})
    return ", ".join(
        f"{' '.join(sorted(member for member in members if scope.members[member] == tray))} of {tray}" for tray in trays
    )
