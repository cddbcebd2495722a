"""Whether a tenant may go from one set of GPUs to another, and what it should know if it does."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import combinations

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Gpu, Obstacle, TenantRecord, split_nodes

_OBSTACLES: dict[Obstacle, str] = {
    "foreign_partition": "is in an NVLink partition that is not ours",
    "foreign_pkey": "has a port in a PKey that is not ours (list it under `shared_pkeys` if it belongs there)",
    "cordoned": "is cordoned ({gpu.cordon})",
    "unhealthy": "is not healthy ({gpu.health})",
    "flapping": "keeps failing, and is not sold until it has been steady (`fabricmgr uncordon` vouches for it)",
    "spare": "is a hot spare, which only a repair may take (see `spare_trays`)",
    "port_table_differs": "has a port whose own table holds a PKey that it should not (see `fabricmgr audit`)",
    "port_unread": "has a port that is down or silent, so its table may still hold another tenant's PKey",
    "view_only": "is in a rack that is view-only",
    "rack_down": "is in a rack that cannot be read",
    "paused": "is in a rack to which writes are paused",
    "reserved": "is booked by a reservation",
}


def check_writable(
    devices: Iterable[DeviceRecord], abandoned: Set[int] = frozenset(), *, may_abandon: bool = False
) -> None:
    for device in devices:
        if device.mode == "observe":
            raise Rejected("view_only", f"{device.name} is view-only. Give it `mode: manage` in the site document.")
        if device.id in abandoned:
            continue
        if device.paused is not None:
            raise Rejected("paused", f"Writes to {device.name} are paused ({device.paused}). Resume them first.")
        if device.state != "ready":
            why = f"is unavailable: {device.error}" if device.error else "has not been read yet"
            otherwise = ", or abandon it to release its GPUs regardless" if may_abandon else ""
            raise Rejected(
                "device_unavailable", f"{device.name} {why}. Nothing was tried; retry when it is ready{otherwise}."
            )


def check_watched(subnets: Iterable[DeviceRecord], stale_after_s: float) -> None:
    """Refuse a subnet with no recent reading. UFM lets a port into many PKeys, and only a reading shows that."""
    for subnet in subnets:
        if (subnet.reading_age_s or 0) > stale_after_s:
            raise Rejected(
                "device_unavailable",
                f"{subnet.name} was last read {subnet.reading_age_s:.0f} s ago. Is `fabricmgr reconcile` running?",
            )


def check_available(tenant: TenantRecord, joining: Iterable[Gpu]) -> None:
    refused: dict[tuple[str, str], list[str]] = {}
    for gpu in joining:
        if why := _why_unavailable(gpu, tenant):
            refused.setdefault((gpu.node, why), []).append(str(gpu.index))
    if faults := [f"{node}:{','.join(indices)} {why}" for (node, why), indices in refused.items()]:
        raise Rejected("gpu_unavailable", f"{some(faults)}. Choose GPUs that are free.")


def _why_unavailable(gpu: Gpu, tenant: TenantRecord) -> str | None:
    if gpu.holder_id not in (None, tenant.id):
        return f"belongs to {gpu.holder}" if gpu.committed else f"is held for a change to {gpu.holder}"
    return gpu.obstacle and _OBSTACLES[gpu.obstacle].format(gpu=gpu)


def check_quota(tenant: TenantRecord, counted_before: int, after: int, unwiped: int) -> None:
    """GPUs that await a wipe count against the limit, or a tenant could take a whole site out of use by releasing."""
    # A tenant above a limit that was lowered may still shrink or swap.
    if tenant.gpu_limit is not None and after + unwiped > max(tenant.gpu_limit, counted_before):
        waiting = f", with {unwiped} more that await a wipe," if unwiped else ""
        raise Rejected(
            "quota_exceeded",
            ForAnyone(
                f"{tenant.name} would have {after} GPUs{waiting} and its limit is {tenant.gpu_limit}. "
                f"Ask for fewer, {'wait for the wipe, ' if unwiped else ''}or have the limit raised."
            ),
        )


def check_limit(tenant: TenantRecord, known: Iterable[Gpu], after: Set[int], *, wipe_leaving: bool) -> None:
    """Check a change against the tenant's limit, which leaves out a failed tray once its spare has joined."""
    own = [gpu for gpu in known if gpu.holder_id == tenant.id]
    had = {gpu.id for gpu in own if gpu.committed and not gpu.retiring}
    unwiped = {gpu.id for gpu in own if gpu.awaiting_wipe and not gpu.retiring}
    counted = after - {gpu.id for gpu in own if gpu.committed and gpu.retiring}
    check_quota(tenant, len(had | unwiped), len(counted), len((unwiped | had if wipe_leaving else unwiped) - after))


def check_whole_nodes(known: Iterable[Gpu], after: Collection[Gpu]) -> None:
    if split := split_nodes(known, (gpu for gpu in after if gpu.hgx)):
        raise Rejected("invalid_request", f"{some(split)}: HGX nodes are allocated whole. Leave out the indices.")


def check_ports(after: Iterable[Gpu], joining: Set[int], in_pkey: Set[Member]) -> None:
    """Refuse a GPU that is about to enter a PKey, unless exactly one UFM knows each of its ports."""
    for gpu in after:
        if not gpu.ports:
            raise Rejected("no_ports", f"{gpu} has no `hcas` in the site document, so it cannot join a PKey.")
        for port in (port for port in gpu.ports if port.guid not in in_pkey):
            if port.subnet_id is None or (port.up is None and gpu.id in joining):
                raise Rejected("no_ports", f"No UFM has listed port {port.guid} of {gpu}. Check its GUID and cable.")
            if port.listed_by > 1:
                raise Rejected("no_ports", f"Two UFMs list port {port.guid} of {gpu}. Check the subnets' addresses.")
            if port.external:
                raise Rejected("gpu_unavailable", f"Port {port.guid} of {gpu} is in another PKey. Take it out first.")


def check_uncontested(after: Iterable[Gpu], in_pkey: Set[Member]) -> None:
    """Refuse to put in a PKey the ports of a GPU that someone else runs on, or may."""
    for gpu in after:
        if gpu.contested and any(port.guid not in in_pkey for port in gpu.ports):
            why = "is in a partition that is not its tenant's" if gpu.external else "is in a rack yet to be compared"
            raise Rejected("gpu_unavailable", f"{gpu} {why}, so its ports cannot join a PKey.")


def subnet_warnings(gpus: Iterable[Gpu], devices: Mapping[int, DeviceRecord]) -> Iterator[str]:
    """A PKey on each subnet does not join nodes that are on different ones."""
    subnets: dict[str, set[str]] = defaultdict(set)
    for gpu in gpus:
        subnets[gpu.node] |= {devices[port.subnet_id].name for port in gpu.ports if port.subnet_id}
    nodes: dict[frozenset[str], list[str]] = defaultdict(list)
    for node, names in subnets.items():
        nodes[frozenset(names)].append(node)
    if any(one and other and one.isdisjoint(other) for one, other in combinations(nodes, 2)):
        places = "; ".join(f"{some(each, 3)} on {some(sorted(names))}" for names, each in nodes.items() if names)
        yield ForAnyone(f"Some nodes have no subnet in common, so InfiniBand does not join them: {places}.")


def controller_warnings(racks: Iterable[DeviceRecord]) -> Iterator[str]:
    if unhealthy := [rack.name for rack in racks if rack.unhealthy]:
        yield ForAnyone(
            f"The controller of {some(unhealthy)} reports itself unhealthy, so the fence there cannot be verified."
        )


def warnings(
    known: Iterable[Gpu], after: Sequence[Gpu], joining: Sequence[Gpu], *, with_pkey: bool, pkey_changes: bool
) -> Iterator[str]:
    """The limits of the fences, each where it applies."""
    if split := split_nodes(known, after):
        yield (
            ForAnyone(
                f"Split trays ({some(split)}): their hosts can be shared with other tenants, "
                "and NVIDIA's Kubernetes driver rejects a split tray."
            )
        )
    if joining and len({gpu.node for gpu in after}) > 1 and not with_pkey:
        yield ForAnyone(
            "A tenant within one rack has no InfiniBand of its own. Set its pkey_policy to always if it needs that."
        )
    if nameless := dict.fromkeys(gpu.node for gpu in joining if gpu.nameless):
        yield ForAnyone(f"The site document names no host for {some(nameless)}, so no topology file will list it.")
    if pkey_changes:
        yield ForAnyone("Ports follow UFM's record after the subnet manager's next sweep, which can take some seconds.")
    if with_pkey and (down := [str(gpu) for gpu in joining if not all(port.up for port in gpu.ports)]):
        yield ForAnyone(f"InfiniBand ports are down on {some(down)}.")


def replacement_warnings(joining: Sequence[Gpu], leaving: Sequence[Gpu]) -> Iterator[str]:
    if joining and not leaving[0].hgx and joining[0].rack_id != leaving[0].rack_id:
        yield (
            f"{joining[0].node} is in another NVLink domain than {leaving[0].node}. It reaches the trays of the "
            "failed one's rack over InfiniBand only, so a job that needs NVLink between them will not fit as before."
        )
