"""Turn a request into a plan: which GPUs move, which partitions change, and whether that is allowed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from fabricmgr.control.operations import placement, replacement, rewiring
from fabricmgr.control.operations.changes import Change, NewPorts
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import eligibility, imex
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, TenantRecord
from fabricmgr.domain.kinds import Membership
from fabricmgr.domain.planner import changed_partitions, needs_pkey
from fabricmgr.models.tenants import Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, tenants
from fabricmgr.store.site import devices


@dataclass(frozen=True, slots=True)
class Plan:
    change: Change
    tenant: TenantRecord
    after: Sequence[Gpu]
    joining: Sequence[Gpu]
    leaving: Sequence[Gpu]
    devices: Mapping[int, DeviceRecord]
    fences: Mapping[int, Fence]  # by device, as they stand
    targets: Mapping[int, frozenset[Member]]  # by device, where the members change
    deferred: Set[int]  # the devices that are left to their reconcilers
    warnings: list[str]  # Booking adds to them.

    def memberships(self, device: DeviceRecord) -> list[Membership]:
        """What stands for the tenant's GPUs on a device, those that are leaving included."""
        return [each for gpu in (*self.after, *self.leaving) for each in device.partitions.members_of(gpu, device.id)]


async def plan(
    replica: Replica, tx: Tx, tenant: TenantRecord, change: Change, actor: str, *, defer: bool = False
) -> Plan:
    """Plan a change to a tenant that is locked. With `defer`, every device is left to its reconciler."""
    site = await tenants.policies(tx, tenant.id)
    if site.running:
        raise Rejected("tenant_busy", f"Operation {site.running} is changing {tenant.name}. Retry when it has ended.")
    add, remove = await _choose(tx, tenant, change, actor)
    if add and not site.share_nodes:
        await locks.take(tx, locks.Lock.RACK, set((await allocations.racks_of(tx, [s.node for s in add])).values()))
    known = await allocations.gpus_near(tx, tenant.id, [selector.node for selector in (*add, *remove)])
    before = {gpu.id: gpu for gpu in known if gpu.belongs_to(tenant.id)}
    if change.only_if_empty and before:
        raise Rejected(
            "tenant_not_empty", f"{tenant.name} has {len(before)} GPUs. Release them, or force the deletion."
        )
    wanted = await _resolve(tx, add, known)
    dropped = await _resolve(tx, remove, known)
    _check_own(tenant, remove, list(dropped.values()))
    after = wanted if change.only else {id_: gpu for id_, gpu in before.items() if id_ not in dropped} | wanted
    joining = [gpu for gpu in after.values() if gpu.id not in before]
    leaving = [gpu for gpu in before.values() if gpu.id not in after]
    kept = await _rewired(tx, tenant, change.rewire, list(after.values()))

    policy = change.patch.get("pkey_policy", tenant.pkey_policy) or site.pkey_policy
    fences = await partitions.of_tenant(tx, tenant.id)
    targets = changed_partitions(kept, policy, fences)
    racks = {gpu.rack_id for gpu in (*joining, *leaving)}
    found = await devices.with_subnets(tx, racks | targets.keys())
    records = {device_id: replica.here(device) for device_id, device in found.items()}
    subnets = {device_id for device_id, device in records.items() if device.kind == "subnet"}
    deferred = set(records) if defer else await _abandoned(tx, change, joining)

    with_pkey = needs_pkey(kept, policy)
    in_pkey = frozenset[Member]().union(*(fences[subnet].members for subnet in subnets & fences.keys()))
    eligibility.check_whole_nodes(known, kept)
    eligibility.check_writable((records[rack] for rack in sorted(racks)), deferred, may_abandon=not joining)
    eligibility.check_available(tenant, joining)
    unwiped = {gpu.id for gpu in known if gpu.awaiting_wipe and gpu.holder_id == tenant.id}
    # A failed tray is not the tenant's choice, so its limit does not stand in the way of a replacement.
    to_wipe = {gpu.id for gpu in leaving} if site.require_wipe and not change.replacement else set()
    eligibility.check_quota(tenant, len(before.keys() | unwiped), len(after), len((unwiped | to_wipe) - after.keys()))
    if not site.share_nodes:
        _check_alone(tenant, joining, known)
    if with_pkey and not subnets:
        raise Rejected("no_subnet", f"{tenant.name} would need a PKey, and the site document lists no subnet.")
    eligibility.check_writable((records[subnet] for subnet in sorted(subnets & targets.keys())), deferred)
    if with_pkey and (joining or change.rewire or not in_pkey):
        if any(port.subnet_id is None for gpu in kept for port in gpu.ports):
            eligibility.check_writable((records[s] for s in subnets if records[s].mode == "manage"), deferred)
        eligibility.check_watched(
            (records[s] for s in subnets & targets.keys() - deferred), replica.settings.stale_after_s
        )
        eligibility.check_ports(kept, {gpu.id for gpu in joining}, in_pkey)
    if repairing := [records[each].name for each in targets if each in fences and fences[each].claimed]:
        raise Contended("device_unavailable", f"{tenant.name}'s share of {some(repairing)} is being repaired. Retry.")

    warnings = [
        *eligibility.subnet_warnings(kept if with_pkey and joining and len(subnets) > 1 else (), records),
        *eligibility.controller_warnings(records[rack] for rack in sorted({gpu.rack_id for gpu in joining})),
        *eligibility.warnings(known, kept, joining, with_pkey=with_pkey, pkey_changes=bool(subnets & targets.keys())),
        *imex.warnings(before.values(), kept),
        *(
            f"{records[rack].name} was not written to. Its GPUs are held until it reads clean or leaves the site."
            for rack in sorted(deferred & targets.keys())
        ),
    ]
    return Plan(change, tenant, kept, joining, leaving, records, fences, targets, deferred, warnings)


async def _choose(
    tx: Tx, tenant: TenantRecord, change: Change, actor: str
) -> tuple[Sequence[Selector], Sequence[Selector]]:
    """The GPUs to add and to remove."""
    if change.grow:
        return await placement.grow(tx, tenant, change.grow, change.segment), ()
    if change.shrink:
        return (), await placement.shrink(tx, tenant, change.shrink)
    if change.replacement:
        return await replacement.choose(tx, tenant, change.replacement, actor)
    return change.add, change.remove


async def _resolve(db: Queries, selectors: Sequence[Selector], known: Sequence[Gpu]) -> dict[int, Gpu]:
    nodes: dict[str, dict[int, Gpu]] = defaultdict(dict)
    for gpu in known:
        nodes[gpu.node.lower()][gpu.index] = gpu
    if strange := [selector.node for selector in selectors if selector.node.lower() not in nodes]:
        racks = await allocations.racks_of(db, strange)
        if unknown := [node for node in strange if node.lower() not in racks]:
            raise Rejected("unknown_node", f"The site has no node called {some(unknown)}.")
        records = await devices.with_subnets(db, set(racks.values()))
        eligibility.check_writable(records[rack] for rack in racks.values())
        raise Rejected("unknown_gpu", f"The controller lists no GPUs for {some(strange)}. Check its tray number.")
    chosen = []
    for selector in selectors:
        gpus = nodes[selector.node.lower()]
        if absent := [f"{selector.node}:{index}" for index in selector.indices or () if index not in gpus]:
            raise Rejected("unknown_gpu", f"There is no GPU {some(absent)}. That node has {min(gpus)} to {max(gpus)}.")
        chosen += [gpus[index] for index in selector.indices or gpus]
    if twice := [name for name, count in Counter(map(str, chosen)).items() if count > 1]:
        raise Rejected("invalid_request", f"gpus: {some(twice)} named more than once. Name each GPU once.")
    return {gpu.id: gpu for gpu in chosen}


async def _rewired(tx: Tx, tenant: TenantRecord, new: NewPorts | None, kept: list[Gpu]) -> list[Gpu]:
    if not new:
        return kept
    await rewiring.check(tx, new, tenant.id)
    if new.ports.keys() - {gpu.index for gpu in kept if gpu.node == new.node}:
        raise Rejected("site_conflict", f"{tenant.name}'s GPUs changed while their ports were being checked. Retry.")
    return [replace(gpu, ports=new.ports.get(gpu.index, gpu.ports)) if gpu.node == new.node else gpu for gpu in kept]


def _check_own(tenant: TenantRecord, remove: Sequence[Selector], dropped: Sequence[Gpu]) -> None:
    """Naming a shared tray releases the tenant's part of it. Naming another's GPUs is taken to be a mistake."""
    whole = {selector.node.lower() for selector in remove if selector.indices is None}
    shared = whole & {gpu.node.lower() for gpu in dropped if gpu.holder_id == tenant.id}
    others = (gpu for gpu in dropped if gpu.committed and gpu.holder_id != tenant.id and gpu.node.lower() not in shared)
    if faults := [f"{gpu} belongs to {gpu.holder}" for gpu in others]:
        raise Rejected("gpu_unavailable", f"{some(faults)}, so {tenant.name} cannot release it.")


def _check_alone(tenant: TenantRecord, joining: Sequence[Gpu], known: Sequence[Gpu]) -> None:
    occupied = {gpu.node for gpu in known if gpu.holder_id not in (None, tenant.id)}
    if shared := sorted(occupied & {gpu.node for gpu in joining}):
        raise Rejected("node_shared", f"Another tenant is on {some(shared)}, and the site says `share_nodes: false`.")


async def _abandoned(db: Queries, change: Change, joining: Sequence[Gpu]) -> set[int]:
    racks = set()
    for name in change.abandon:
        rack = await devices.named(db, name)
        if rack is None or rack.kind != "rack":
            raise Rejected("invalid_request", f"abandon: the site has no rack called {name}.")
        if any(gpu.rack_id == rack.id for gpu in joining):
            raise Rejected("invalid_request", f"abandon: GPUs can only be released on {rack.name}, not added.")
        if rack.state != "ready":  # one that answers is written to as usual
            racks.add(rack.id)
    return racks
