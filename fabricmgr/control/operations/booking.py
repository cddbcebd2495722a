"""The database's side of a change: book it before any device is written to, and record what came of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fabricmgr.control.fencing.claims import Claim
from fabricmgr.control.operations import rewiring
from fabricmgr.control.operations.planning import Plan
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Fence
from fabricmgr.domain.kinds import NVLINK, PKEY
from fabricmgr.domain.planner import fence_name, multicast_share
from fabricmgr.store.database import Tx
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, numbers, tenants


async def book(tx: Tx, plan: Plan, claim: Claim | None) -> Mapping[int, Fence]:
    """Take the GPUs, name the new partitions, and claim all that change. Returns their records by device.

    Without a claim nothing will be written, and the devices are left to their reconcilers.
    """
    standing = {**plan.fences, **await _new_fences(tx, plan)}
    fences = {}
    for device_id, target in plan.targets.items():
        fence, device = standing[device_id], plan.devices[device_id]
        if not fence.members:  # It is new, or is to be made anew, and so follows the site document as it is now.
            fence = replace(fence, by_uid=device.by_uid, qos=device.qos)
        possible = target if fence.retired and not fence.unsettled_until else target | fence.possible_members
        fences[device_id] = replace(fence, possible_members=possible, retired=False)
    if claim:
        await claim.take(tx, fences.values())
    elif fences:
        await partitions.claim(tx, None, fences.values(), 0)

    # A GPU is held by each partition that it, or one of its ports, is about to join or leave.
    moving = {device_id: target ^ fences[device_id].members for device_id, target in plan.targets.items()}
    held_by: dict[int, list[int]] = defaultdict(list)
    for gpu in (*plan.after, *plan.leaving):
        for device_id, member in gpu.places():
            if member in moving.get(device_id, ()):
                held_by[gpu.id].append(fences[device_id].id)
    for gpu in plan.joining:  # a lone HGX node joins none, and waits for the whole operation
        held_by.setdefault(gpu.id, [fence.id for fence in fences.values()])
    if held_by and (lost := await allocations.hold(tx, plan.tenant.id, held_by)):
        names = some(str(gpu) for gpu in plan.joining if gpu.id in lost)
        raise Contended("gpu_unavailable", f"Another tenant has just taken {names}. Choose GPUs that are free.")
    return fences


async def _new_fences(tx: Tx, plan: Plan) -> Mapping[int, Fence]:
    """Give a number and a name to each partition that the tenant does not have yet."""
    devices = [plan.devices[device_id] for device_id in plan.targets if device_id not in plan.fences]
    new: list[Fence] = []
    for kind, number in ((NVLINK, _number_partitions), (PKEY, _number_pkey)):
        if alike := [device for device in devices if device.partitions is kind]:
            new += await number(tx, plan, alike)
    ids = await partitions.insert(tx, new) if new else {}
    return {fence.device_id: replace(fence, id=ids[fence.device_id]) for fence in new}


async def _number_partitions(tx: Tx, plan: Plan, racks: Sequence[DeviceRecord]) -> list[Fence]:
    tenant, vacancies, new = plan.tenant, await numbers.rack_vacancies(tx, [rack.id for rack in racks]), []
    for rack in racks:
        room = vacancies[rack.id]
        if room.number is None or 0 < rack.max_partitions <= room.partitions:
            raise Rejected("no_capacity", f"{rack.name} has as many partitions as its controller allows.")
        size, pool = len(plan.targets[rack.id]), rack.multicast_groups
        groups = multicast_share(size, room.gpus, pool, pool - room.multicast, rack.multicast_limit)
        if groups < (due := multicast_share(size, room.gpus, pool, pool, rack.multicast_limit)):
            plan.warnings.append(
                f"The partition on {rack.name} gets {groups or 'no'} multicast groups in place of {due}, since other "
                "partitions have taken the pool. NVLink SHARP needs them, and the limit cannot be raised later."
            )
        new.append(Fence(0, rack.id, tenant.id, tenant.name, room.number, fence_name(tenant.name), groups))
    return new


async def _number_pkey(tx: Tx, plan: Plan, subnets: Sequence[DeviceRecord]) -> list[Fence]:
    tenant = plan.tenant
    pkey = await numbers.pkey_of(tx, tenant.id) or await numbers.book_pkey(tx, tenant.id, fence_name(tenant.name))
    if pkey is None:
        raise Rejected("no_capacity", "Every PKey that the subnets allow is taken. Widen `pkey_range`.")
    return [Fence(0, subnet.id, tenant.id, tenant.name, pkey.number, pkey.name) for subnet in subnets]


async def commit(tx: Tx, plan: Plan, actor: str) -> list[NewEvent]:
    """Make the plan's GPUs the tenant's. `settle` must follow."""
    tenant = plan.tenant
    if plan.joining or plan.leaving:
        await allocations.commit(tx, plan.joining, plan.leaving)
    if plan.joining or plan.leaving or plan.change.patch or plan.change.rewire:
        await tenants.update(tx, tenant.id, plan.change.patch)
    if plan.change.rewire:
        await rewiring.store(tx, plan.change.rewire, actor)
    if not plan.change.delete:
        return []
    await tenants.delete(tx, tenant.id)
    return [NewEvent("tenant.deleted", f"{tenant.name} was deleted.", tenant_id=tenant.id, actor=actor)]
