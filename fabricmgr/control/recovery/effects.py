"""What rewriting the fabric to the database would do to a tenant, partition by partition."""

from collections.abc import Collection, Iterator, Sequence, Set
from typing import Literal, TypeAlias

from fabricmgr.control.recovery.sides import Pair, SiteSides, TenantSides
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import DeviceRecord, Gpu
from fabricmgr.models.adoption import Effect
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.models.words import counted

Action: TypeAlias = Literal["create", "change", "delete", "keep"]
_DONE: dict[Action, str] = {"create": "made", "change": "changed", "delete": "deleted", "keep": "left as it is"}


def of_database_side(found: SiteSides, sides: TenantSides, withheld: Collection[Gpu] = ()) -> list[Effect]:
    """`withheld` are GPUs that stay with someone else."""
    kept_out = {place for gpu in withheld for place in gpu.places()}
    effects = []
    for pair in found.pairs(sides):
        device = pair.device
        absent = (pair.recorded - pair.seen) & sides.unlisted(device)
        gained = {each for each in pair.recorded - pair.seen - absent if (device.id, each) not in kept_out}
        if not (gained or absent or pair.has_surplus or pair.replaces):
            continue
        lost, action = pair.seen - pair.recorded, _action(pair, gains=bool(gained))
        gains, loses = found.gpus_at(device, gained), found.gpus_at(device, lost)
        unknown = sorted(lost.intersection(found.fabric.unknown_members(pair.sighting))) if pair.sighting else []
        said = [*_changes(device, gains, loses, unknown, absent), *_host_changes(found, gained, lost)]
        if pair.replaces:
            said.append(f"it is recorded in place of {device.spell(pair.replaces.number)}")
        changes = "; ".join(said)
        effects.append(
            Effect(
                device=device.name,
                partition=device.partition_id(pair.number),
                action=action,
                gains=NodeGpus.of(gains),
                loses=NodeGpus.of(loses),
                loses_unknown=unknown,
                detail=f"The {pair} is {_DONE[action]}{changes and ': '}{changes}.",
            )
        )
    return effects


def of_force(found: SiteSides, sides: TenantSides) -> list[str]:
    """A forced resume takes the database's side for the tenants that it knows, and leaves all others' GPUs alone."""
    if not sides.tenant_ids():
        return ["It keeps running, in partitions that nothing manages until they are adopted."]
    withheld = [gpu for gpu in sides.gpus if not found.rewritten_by_force.issuperset(found.fabric.around([gpu]))]
    said = [each.detail for each in of_database_side(found, sides, withheld)]
    if withheld:
        said.append(f"It is not given {_named(withheld)} while someone else's partition is there.")
    said += [f"Part of it waits, since {why}." for why in found.unseen(sides)]
    return said or ["Its ports' flags are repaired."]


def _action(pair: Pair, *, gains: bool) -> Action:
    if not (gains or pair.has_surplus):
        return "keep"
    return "create" if not pair.sighting else "change" if pair.recorded or pair.sighting.service else "delete"


def _host_changes(found: SiteSides, gained: Set[Member], lost: Set[Member]) -> Iterator[str]:
    for verb, members in (("gains", gained), ("cuts off", lost)):
        if hosts := found.hosts_at(members):
            yield f"it {verb} {some(hosts)}"


def _changes(
    device: DeviceRecord, gains: Sequence[Gpu], loses: Sequence[Gpu], unknown: Sequence[Member], absent: Set[Member]
) -> Iterator[str]:
    member = device.partitions.member
    if gains:
        yield f"it gains {_named(gains)}"
    if loses:
        yield f"it cuts off {_named(loses)}"
    if unknown:
        yield f"it cuts off {counted(len(unknown), member)} that the site document lacks, such as a new tray's"
    if absent:
        yield f"it cannot get back {counted(len(absent), member)} that the device no longer lists"


def _named(gpus: Collection[Gpu]) -> str:
    return some(f"{each.node}:{','.join(map(str, each.indices))}" for each in NodeGpus.of(gpus))
