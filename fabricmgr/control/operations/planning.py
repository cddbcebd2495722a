"""Turn a request into a plan: which GPUs move, which partitions change, and whether that is allowed. Writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import eligibility
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, Port, TenantRecord
from fabricmgr.domain.planner import desired, needs_pkey
from fabricmgr.models.tenants import Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, tenants
from fabricmgr.store.site import devices

Chooser: TypeAlias = Callable[[Tx, TenantRecord], Awaitable[tuple[Sequence[Selector], Sequence[Selector]]]]
"""Picks the GPUs to add and to remove, inside the reserving transaction. Its repr must say what was asked for."""


@dataclass(frozen=True, slots=True)
class Change:
    """One requested change to one tenant."""

    kind: str
    tenant: str
    add: Sequence[Selector] = ()
    remove: Sequence[Selector] = ()
    only: bool = False  # whatever `add` does not name is removed
    choose: Chooser | None = None
    patch: Mapping[str, Any] = field(default_factory=dict)  # the tenant's fields, set as the change commits
    # New ports for the tenant's GPUs, by node and index. The caller has seen them in UFM, and stores them `on_commit`.
    rewire: Mapping[tuple[str, int], Sequence[Port]] = field(default_factory=dict)
    on_commit: Callable[[Tx], Awaitable[None]] | None = field(default=None, repr=False)
    delete: bool = False
    abandon: Sequence[str] = ()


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
    warnings: Sequence[str]

    def odd_members(self, device_id: int) -> tuple[frozenset[Member], frozenset[Member]]:
        """The tenant's members on a device that are in someone else's partition, and those that it no longer lists."""
        gpus = [*self.after, *self.leaving]
        if self.devices[device_id].kind == "subnet":
            members = [(port.guid, port.external, not port.listed_by) for gpu in gpus for port in gpu.ports]
        else:
            members = [(g.location or "", g.external, g.health == "missing") for g in gpus if g.rack_id == device_id]
        return frozenset(m for m, external, _ in members if external), frozenset(m for m, _, gone in members if gone)


async def plan(replica: Replica, tx: Tx, tenant: TenantRecord, change: Change, *, defer: bool = False) -> Plan:
    """The tenant must be locked. With `defer`, every device is left to its reconciler."""
    site = await tenants.circumstances(tx, tenant.id)
    if site["running"]:
        raise Rejected(
            "tenant_busy", f"Operation {site['running']} is changing {tenant.name}. Retry when it has ended."
        )
    add, remove = await change.choose(tx, tenant) if change.choose else (change.add, change.remove)
    if add and not site["share_nodes"]:
        await locks.take(tx, locks.Lock.RACK, set((await allocations.racks_of(tx, [s.node for s in add])).values()))
    known = await allocations.gpus_near(tx, tenant.id, [selector.node for selector in (*add, *remove)])
    before = {gpu.id: gpu for gpu in known if gpu.belongs_to(tenant.id)}
    wanted = await _resolve(tx, add, known)
    dropped = await _resolve(tx, remove, known)
    _check_own(tenant, remove, list(dropped.values()))
    after = wanted if change.only else {id_: gpu for id_, gpu in before.items() if id_ not in dropped} | wanted
    joining = [gpu for gpu in after.values() if gpu.id not in before]
    leaving = [gpu for gpu in before.values() if gpu.id not in after]
    kept = await _rewired(tx, tenant, change, list(after.values()))

    policy = change.patch.get("pkey_policy", tenant.pkey_policy) or site["pkey_policy"]
    fences = await partitions.of_tenant(tx, tenant.id)
    members = desired(kept, policy)
    targets = {
        device_id: members.get(device_id, frozenset())
        for device_id in sorted(members.keys() | fences.keys())
        if members.get(device_id, frozenset()) != (fences[device_id].members if device_id in fences else frozenset())
    }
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
    eligibility.check_quota(tenant, len(before), len(after))
    if not site["share_nodes"]:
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
        *eligibility.warnings(known, kept, joining, with_pkey=with_pkey, pkey_changes=bool(subnets & targets.keys())),
        *(
            f"{records[rack].name} was not written to. Its GPUs are held until it reads clean or leaves the site."
            for rack in sorted(deferred & targets.keys())
        ),
    ]
    return Plan(change, tenant, kept, joining, leaving, records, fences, targets, deferred, warnings)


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


async def _rewired(tx: Tx, tenant: TenantRecord, change: Change, kept: list[Gpu]) -> list[Gpu]:
    if not change.rewire:
        return kept
    if change.rewire.keys() - {(gpu.node, gpu.index) for gpu in kept}:
        raise Rejected("site_conflict", f"{tenant.name}'s GPUs changed while their ports were being checked. Retry.")
    # The new ports have no rows yet, so no constraint keeps two tenants from taking the same one.
    await locks.take(tx, locks.Lock.PKEYS)
    guids = [port.guid for ports in change.rewire.values() for port in ports]
    if taken := await partitions.spoken_for(tx, guids, tenant.id):
        raise Rejected("site_conflict", f"Port {some(taken)} is, or may still be, in another tenant's PKey.")
    return [replace(gpu, ports=change.rewire.get((gpu.node, gpu.index), gpu.ports)) for gpu in kept]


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
