"""The database's side of a change: book it before any device is written to, and record what came of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from fabricmgr.control.fencing.claims import Claim
from fabricmgr.control.operations import repairing, reserved, rewiring
from fabricmgr.control.operations.planning import Plan
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import Fence, Holding, Slot
from fabricmgr.domain.kinds import NVLINK, PKEY, SERVICE
from fabricmgr.domain.planner import fence_name, multicast_share
from fabricmgr.store.database import Tx
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, hosts, numbers, tenants


async def book(
    tx: Tx, plan: Plan, claim: Claim | None, *, rest_s: float, read_ahead: bool = False
) -> Mapping[Slot, Fence]:
    """Take the GPUs and hosts, name the new partitions, and claim all that change. Returns their records.

    Without a claim nothing will be written, and the devices are left to their reconcilers. When no PKey is
    free, one that another tenant has not used for `rest_s` is taken. `read_ahead` is for a saga that follows.
    """
    standing = {**plan.fences, **await _new_fences(tx, plan, rest_s)}
    fences = {}
    for slot, target in plan.targets.items():
        fence, device = standing[slot], plan.devices[slot.device_id]
        if not fence.members:  # It is new, or is to be made anew, and so follows the site document as it is now.
            fence = replace(fence, by_uid=device.by_uid)
            if device.kind_of(slot) is PKEY:
                qos, sharp = plan.patched.tuning(device)
                fence = replace(fence, qos=qos, sharp=sharp)
        possible = target if fence.retired and not fence.unsettled_until else target | fence.possible_members
        retuning = fence.retuning or slot in plan.tunings
        fences[slot] = replace(fence, possible_members=possible, retired=False, retuning=retuning)
    if claim:
        for slot in plan.written_first() if read_ahead else ():
            claim.read_ahead(plan.devices[slot.device_id], fences[slot])
        await claim.take(tx, [*fences.values(), *plan.unparking])
    elif fences:
        await partitions.claim(tx, None, fences.values(), 0)

    held_by = _holds(plan, fences, [*plan.after, *plan.leaving])
    for gpu in plan.joining:  # a lone HGX node joins none, and waits for the whole operation
        held_by.setdefault(gpu.id, [fence.id for fence in fences.values()])
    if held_by and (lost := await allocations.hold(tx, plan.tenant.id, held_by)):
        names = some(str(gpu) for gpu in plan.joining if gpu.id in lost)
        raise Contended("gpu_unavailable", f"Another tenant has just taken {names}. Choose GPUs that are free.")
    held_by = _holds(plan, fences, [*plan.hosts.after, *plan.hosts.leaving])
    for host in plan.hosts.joining:
        held_by.setdefault(host.id, [fence.id for fence in fences.values()])
    if held_by and (lost := await hosts.hold(tx, plan.tenant.id, held_by)):
        names = some(str(host) for host in plan.hosts.joining if host.id in lost)
        raise Contended("gpu_unavailable", f"Another tenant has just taken {names}. Choose a host that is free.")
    return fences


def _holds(plan: Plan, fences: Mapping[Slot, Fence], holdings: Sequence[Holding]) -> dict[int, list[int]]:
    """A GPU or host is held by each partition that it, or one of its ports, is about to join or leave."""
    changing = defaultdict(list)
    for slot, fence in fences.items():
        kind = plan.devices[slot.device_id].kind_of(slot)
        changing[slot.device_id].append((fence.id, kind, plan.targets[slot] ^ fence.members))
    held_by = defaultdict(list)
    for holding in holdings:
        for device_id in {each for each, _ in holding.places()} | {p.subnet_id or 0 for p in holding.service_ports}:
            for fence_id, kind, members in changing.get(device_id, ()):
                if any(each.member in members for each in kind.members_of(holding, device_id)):
                    held_by[holding.id].append(fence_id)
    return dict(held_by)


async def _new_fences(tx: Tx, plan: Plan, rest_s: float) -> Mapping[Slot, Fence]:
    """Give a number and a name to each partition that the tenant does not have yet."""
    made: dict[Slot, Fence] = {}
    number_pkey = partial(_number_pkey, rest_s=rest_s)
    while waiting := [slot for slot in plan.targets if slot not in plan.fences and slot not in made]:
        # One on each device at a time, since each takes from what is left there.
        slots = {slot.device_id: slot for slot in reversed(waiting)}.values()
        new: list[Fence] = []
        for kind, number in ((NVLINK, _number_partitions), (PKEY, number_pkey), (SERVICE, _number_shares)):
            if alike := sorted(slot for slot in slots if plan.devices[slot.device_id].kind_of(slot) is kind):
                new += await number(tx, plan, alike)
        ids = await partitions.insert(tx, new)
        made |= {fence.slot: replace(fence, id=ids[fence.device_id]) for fence in new}
    return made


async def _number_partitions(tx: Tx, plan: Plan, slots: Sequence[Slot]) -> list[Fence]:
    tenant, vacancies, new = plan.tenant, await numbers.rack_vacancies(tx, [slot.device_id for slot in slots]), []
    for slot in slots:
        rack, room, gone = plan.devices[slot.device_id], vacancies[slot.device_id], plan.deleted_before(slot)
        if room.number is None or 0 < rack.max_partitions <= room.partitions - len(gone):
            raise Rejected("no_capacity", f"{rack.name} has as many partitions as its controller allows.")
        size, pool = len(plan.targets[slot]), rack.multicast_groups
        left = pool - room.multicast + sum(fence.multicast_limit for fence in gone)
        groups = multicast_share(size, room.gpus, pool, left, rack.multicast_limit)
        if groups < (due := multicast_share(size, room.gpus, pool, pool, rack.multicast_limit)):
            plan.warnings.append(
                f"The partition on {rack.name} gets {groups or 'no'} multicast groups in place of {due}, since other "
                "partitions have taken the pool. NVLink SHARP needs them, and the limit cannot be raised later."
            )
        name = fence_name(tenant.name)
        new.append(Fence(0, rack.id, tenant.id, tenant.name, room.number, name, groups, group=slot.group))
    return new


async def _number_pkey(tx: Tx, plan: Plan, slots: Sequence[Slot], rest_s: float) -> list[Fence]:
    tenant, name = plan.tenant, fence_name(plan.tenant.name)
    pkey = (
        await numbers.pkey_of(tx, tenant.id)
        or await numbers.book_pkey(tx, tenant.id, name)
        or await numbers.reclaim_pkey(tx, tenant.id, name, rest_s)
    )
    if pkey is None:
        raise Rejected("no_capacity", "Every PKey that the subnets allow is taken. Widen `pkey_range`.")
    return [Fence(0, slot.device_id, tenant.id, tenant.name, pkey.number, pkey.name) for slot in slots]


async def _number_shares(_: Tx, plan: Plan, slots: Sequence[Slot]) -> list[Fence]:
    """The site document gives a service its number and its name."""
    return [
        Fence(0, slot.device_id, plan.tenant.id, plan.tenant.name, service.number, service.name, service=service.name)
        for slot in slots
        for service in plan.devices[slot.device_id].services
        if service.name == slot.service
    ]


async def commit(tx: Tx, plan: Plan, actor: str) -> list[NewEvent]:
    """Make the plan's GPUs and hosts the tenant's. `settle` must follow."""
    tenant = plan.tenant
    if gpus_change := bool(plan.joining or plan.moved or plan.leaving):
        await allocations.commit(tx, tenant.id, [*plan.joining, *plan.moved], plan.leaving)
    if hosts_change := bool(plan.hosts.joining or plan.hosts.leaving):
        await hosts.commit(tx, plan.hosts.joining, plan.hosts.leaving)
    for slot, tuning in plan.tunings.items():
        await partitions.set_tuning(tx, plan.fences[slot].id, tuning)
    if hosts_change or plan.change.patch or plan.change.rewire:
        await tenants.update(tx, tenant.id, plan.change.patch)
    if plan.change.rewire:
        await rewiring.store(tx, plan.change.rewire, actor)
    news = await reserved.commit(tx, tenant, plan.change, plan.joining, actor)
    if plan.has_repairs and gpus_change:
        news = [*news, *await repairing.commit(tx, tenant, plan.change, plan.after, plan.joining, plan.leaving, actor)]
    if plan.change.patch:
        detail = f"{tenant.name}'s {', '.join(plan.change.patch)} changed."
        news = [*news, NewEvent("tenant.updated", detail, tenant_id=tenant.id, actor=actor)]
    if not plan.change.delete:
        return list(news)
    await tenants.delete(tx, tenant.id)
    return [*news, NewEvent("tenant.deleted", f"{tenant.name} was deleted.", tenant_id=tenant.id, actor=actor)]
