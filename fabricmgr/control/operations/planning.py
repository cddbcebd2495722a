"""Turn a request into a plan: which GPUs move, which partitions change, and whether that is allowed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from fabricmgr.control.operations import hosting, placement, repairing, replacement, reserved, rewiring, unparking
from fabricmgr.control.operations.changes import ON_DEVICES, Change, NewPorts
from fabricmgr.control.operations.hosting import HostChange
from fabricmgr.control.operations.selectors import unknown_nodes
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import eligibility, imex, offerings
from fabricmgr.domain import windows as coming
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, Holding, Service, Slot, TenantRecord, Tuning
from fabricmgr.domain.kinds import Membership
from fabricmgr.domain.planner import Layout, changed_partitions, desired, needs_pkey, on_whole_nodes
from fabricmgr.domain.windows import Work
from fabricmgr.models.tenants import Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, tenants
from fabricmgr.store.site import devices, windows


@dataclass(frozen=True, slots=True)
class Plan:
    change: Change
    tenant: TenantRecord
    after: Sequence[Gpu]
    joining: Sequence[Gpu]
    leaving: Sequence[Gpu]
    devices: Mapping[int, DeviceRecord]
    fences: Mapping[Slot, Fence]  # as they stand
    targets: Layout  # of the partitions that change
    deferred: Set[int]  # the devices that are left to their reconcilers
    warnings: list[str]  # Booking adds to them.
    moved: Sequence[Gpu]  # those that stay, and change their group
    hosts: HostChange
    patched: TenantRecord  # the tenant as the change leaves it
    tunings: Mapping[Slot, Tuning]  # of the PKeys whose settings change
    unparking: Sequence[Fence]  # the parked trays' partitions that are deleted first
    has_repairs: bool = False  # whether the tenant has any that have not ended

    def memberships(self, slot: Slot) -> list[Membership]:
        """What stands for the tenant's holdings in a partition, those that are leaving included."""
        kind = self.devices[slot.device_id].kind_of(slot)
        holdings: list[Holding] = [*self.after, *self.leaving, *self.hosts.after, *self.hosts.leaving]
        return [each for holding in holdings for each in kind.members_of(holding, slot.device_id)]

    def moving(self, device_id: int) -> frozenset[Member]:
        """The members that must leave one partition of a device before they can join another."""
        if not self.devices[device_id].partitions.one_at_a_time:
            return frozenset()
        slots = [slot for slot in self.targets if slot.device_id == device_id]
        joining = (self.targets[slot] - self._members(slot) for slot in slots)
        leaving = (self._members(slot) - self.targets[slot] for slot in slots)
        return frozenset[Member]().union(*joining) & frozenset[Member]().union(*leaving)

    def written_first(self) -> list[Slot]:
        """The partitions that a plain change begins with: those that it adds to, or else those that it takes from."""
        if self.moved or self.unparking:
            return []
        slots = [slot for slot in self.targets if slot.device_id not in self.deferred]
        return [slot for slot in slots if slot in self.tunings or self.targets[slot] - self._members(slot)] or slots

    def deleted_before(self, new: Slot) -> list[Fence]:
        """The partitions that a move will have deleted by the time that this one is created."""
        moving = self.moving(new.device_id)
        emptied = (slot for slot, target in self.targets.items() if slot.device_id == new.device_id and not target)
        return [self.fences[slot] for slot in emptied if self._members(slot) | self.targets[new] <= moving]

    def _members(self, slot: Slot) -> frozenset[Member]:
        return self.fences[slot].members if slot in self.fences else frozenset()


async def plan(
    replica: Replica, tx: Tx, tenant: TenantRecord, change: Change, actor: str, *, defer: bool = False
) -> Plan:
    """Plan a change to a tenant that is locked. With `defer`, every device is left to its reconciler."""
    site = await tenants.policies(tx, tenant.id)
    if site.running:
        raise Rejected("tenant_busy", f"Operation {site.running} is changing {tenant.name}. Retry when it has ended.")
    if "gpu_limit" in change.patch:
        tenant = replace(tenant, gpu_limit=change.patch["gpu_limit"])
    advice: list[str] = []
    work = await windows.work_within(tx, coming.HORIZON) if site.has_windows else ()
    add, remove = await _choose(tx, tenant, change, actor, advice, work)
    if add and site.keeps_spares and not change.needs_placement:
        await placement.set_spares_aside(tx)
    if add and not site.share_nodes:
        await locks.take(tx, locks.Lock.RACK, set((await allocations.racks_of(tx, [s.node for s in add])).values()))
    known = await allocations.gpus_near(tx, tenant.id, [selector.node for selector in (*add, *remove)])
    before = {gpu.id: gpu for gpu in known if gpu.belongs_to(tenant.id)}
    if change.only_if_empty and before:
        raise Rejected(
            "tenant_not_empty", f"{tenant.name} has {len(before)} GPUs. Release them, or force the deletion."
        )
    if change.only_if_empty:
        await reserved.check_none(tx, tenant)
    wanted = _grouped(await _resolve(tx, add, known), add, change, before)
    dropped = await _resolve(tx, remove, known)
    _check_own(tenant, remove, list(dropped.values()))
    after = wanted if change.only else {id_: gpu for id_, gpu in before.items() if id_ not in dropped} | wanted
    joining = [gpu for gpu in after.values() if gpu.id not in before]
    leaving = [gpu for gpu in before.values() if gpu.id not in after]
    moved = [gpu for gpu in after.values() if gpu.id in before and gpu.group != before[gpu.id].group]
    kept = await _rewired(tx, tenant, change.rewire, list(after.values()))
    hosts = await hosting.plan(tx, tenant, change, has_hosts=site.has_hosts)

    patched = replace(tenant, **{name: change.patch[name] for name in change.patch.keys() & ON_DEVICES})
    services = await services_of(tx, patched)
    policy = patched.pkey_policy or site.pkey_policy
    fences = await partitions.of_tenant(tx, tenant.id)
    layout = desired(kept, policy, hosts.after, services)
    targets = changed_partitions(layout, fences)
    racks = {gpu.rack_id for gpu in (*joining, *leaving, *moved)}
    found = await devices.with_subnets(tx, racks | {slot.device_id for slot in targets})
    records = {device_id: replica.here(device) for device_id, device in found.items()}
    subnets = {device_id for device_id, device in records.items() if device.kind == "subnet"}
    deferred = set(records) if defer else await _abandoned(tx, change, [*joining, *moved])
    tunings = offerings.retuned(tenant, patched, (records[subnet] for subnet in subnets), fences, layout)
    targets |= {slot: layout[slot] for slot in tunings}
    written = {slot.device_id for slot in targets}

    with_pkey = needs_pkey(kept, policy, hosts.after)
    in_pkey = frozenset[Member]().union(*(fences[Slot(each)].members for each in subnets if Slot(each) in fences))
    offerings.check_groups(kept)
    eligibility.check_whole_nodes(known, kept)
    eligibility.check_writable((records[rack] for rack in sorted(racks)), deferred, may_abandon=not joining)
    eligibility.check_available(tenant, repairing.admit(change, await reserved.admit(tx, tenant, joining)))
    if not change.repair:
        wiping = site.require_wipe and not change.replacement
        eligibility.check_limit(tenant, known, after.keys(), wipe_leaving=wiping)
    if not site.share_nodes:
        _check_alone(tenant, joining, known)
    if with_pkey and not subnets:
        raise Rejected("no_subnet", f"{tenant.name} would need a PKey, and the site document lists no subnet.")
    eligibility.check_writable((records[subnet] for subnet in sorted(subnets & written)), deferred)
    if with_pkey and (joining or hosts.joining or change.rewire or not in_pkey):
        if any(port.subnet_id is None for gpu in kept for port in gpu.ports):
            eligibility.check_writable((records[s] for s in subnets if records[s].mode == "manage"), deferred)
        eligibility.check_watched((records[s] for s in subnets & written - deferred), replica.settings.stale_after_s)
        eligibility.check_ports(kept, {gpu.id for gpu in joining}, in_pkey)
        if not defer:  # A repair asks for itself, when it comes to write.
            eligibility.check_uncontested(kept, in_pkey)
    if services:
        in_services = frozenset[Member]().union(*(fence.members for fence in fences.values() if fence.service))
        offerings.check_service_ports([*on_whole_nodes(kept), *hosts.after], services, in_services)
    if mending := {records[slot.device_id].name for slot in targets.keys() & fences.keys() if fences[slot].claimed}:
        raise Contended(
            "device_unavailable", f"{tenant.name}'s share of {some(sorted(mending))} is being repaired. Retry."
        )
    unparked = await unparking.plan(tx, records, joining, targets.keys() - fences.keys()) if site.has_parking else ()

    warnings = [
        *advice,
        *coming.warnings(((records[gpu.rack_id].name, gpu.node) for gpu in joining), work),
        *eligibility.subnet_warnings(kept if with_pkey and joining and len(subnets) > 1 else (), records),
        *eligibility.controller_warnings(records[rack] for rack in sorted({gpu.rack_id for gpu in joining})),
        *eligibility.warnings(known, kept, joining, with_pkey=with_pkey, pkey_changes=bool(subnets & written)),
        *offerings.group_warnings(kept, moved),
        *offerings.service_warnings(kept, hosts.after, services),
        *offerings.tuning_warnings(
            patched, (records[s] for s in sorted(subnets) if Slot(s) in layout), tunings.values()
        ),
        *eligibility.replacement_warnings(joining if change.replacement else (), leaving),
        *imex.warnings(before.values(), kept),
        *(
            f"{records[rack].name} was not written to. Its GPUs are held until it reads clean or leaves the site."
            for rack in sorted(deferred & written)
        ),
    ]
    extras = moved, hosts, patched, tunings, unparked
    return Plan(
        change,
        tenant,
        kept,
        joining,
        leaving,
        records,
        fences,
        targets,
        deferred,
        warnings,
        *extras,
        has_repairs=site.has_repairs,
    )


async def services_of(db: Queries, tenant: TenantRecord) -> list[Service]:
    """The tenant's services, on each subnet that has them."""
    subnets = await devices.with_subnets(db, ()) if tenant.services else {}
    return offerings.services_named(tenant.services, subnets.values())


def _grouped(
    wanted: Mapping[int, Gpu], add: Sequence[Selector], change: Change, before: Mapping[int, Gpu]
) -> dict[int, Gpu]:
    """Put each GPU in the group that is asked for. With none, it stays where it is, unless the change says all."""
    whole = {each.node.lower(): each.group for each in add if not each.indices}
    asked = {(each.node.lower(), index): each.group for each in add for index in each.indices or ()}
    spelt = {gpu.group.lower(): gpu.group for gpu in before.values()}
    grouped = {}
    for gpu in wanted.values():
        node = gpu.node.lower()
        choices = asked.get((node, gpu.index)), whole.get(node), change.group, "" if change.only else gpu.group
        group = next(each for each in choices if each is not None)
        group = spelt.setdefault(group.lower(), group)
        grouped[gpu.id] = gpu if group == gpu.group else replace(gpu, group=group)
    return grouped


async def _choose(
    tx: Tx, tenant: TenantRecord, change: Change, actor: str, advice: list[str], work: Sequence[Work]
) -> tuple[Sequence[Selector], Sequence[Selector]]:
    """The GPUs to add and to remove."""
    if change.grow:
        return await placement.grow(tx, tenant, change.grow, change.segment, advice, work), ()
    if change.grow_racks:
        return await placement.grow_by_racks(tx, tenant, change.grow_racks, work), ()
    if change.shrink_racks:
        return (), await placement.shrink_by_racks(tx, tenant, change.shrink_racks)
    if change.reservation:
        return await reserved.choose(tx, tenant, *change.reservation)
    if change.shrink:
        return (), await placement.shrink(tx, tenant, change.shrink, change.group)
    if change.repair:
        return await repairing.choose(tx, tenant, change.repair, work, joining=change.kind == "allocate")
    if change.replacement:
        return await replacement.choose(tx, tenant, change.replacement, actor, work)
    return change.add, change.remove


async def _resolve(db: Queries, selectors: Sequence[Selector], known: Sequence[Gpu]) -> dict[int, Gpu]:
    nodes: dict[str, dict[int, Gpu]] = defaultdict(dict)
    for gpu in known:
        nodes[gpu.node.lower()][gpu.index] = gpu
    if strange := [selector.node for selector in selectors if selector.node.lower() not in nodes]:
        racks = await allocations.racks_of(db, strange)
        if unknown := [node for node in strange if node.lower() not in racks]:
            raise await unknown_nodes(db, unknown)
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
    """Refuse to release another tenant's GPUs. Naming a shared tray releases the tenant's own part of it."""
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
            raise Rejected("invalid_request", f"abandon: GPUs can only be released on {rack.name}, not added or moved.")
        if rack.state != "ready":  # one that answers is written to as usual
            racks.add(rack.id)
    return racks
