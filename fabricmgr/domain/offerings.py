"""Whether a tenant may have these groups, services and hosts, and what it should know if it does."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import (
    DeviceRecord,
    Fence,
    Gpu,
    GpuState,
    Holding,
    Host,
    Service,
    Slot,
    TenantRecord,
    Tuning,
)
from fabricmgr.domain.kinds import SERVICE
from fabricmgr.domain.planner import Layout, on_whole_nodes


def services_named(names: Collection[str], subnets: Iterable[DeviceRecord]) -> list[Service]:
    """A name stands for the service of that name on every subnet that has one."""
    offered = [service for subnet in subnets for service in subnet.services]
    known = sorted({service.name for service in offered})
    if unknown := [name for name in names if name not in known]:
        choice = f"It has {some(known)}" if known else "List it under a subnet's `services` in the site document"
        raise Rejected("invalid_request", f"services: the site has no service called {some(unknown)}. {choice}.")
    return [service for service in offered if service.name in names]


def check_service_ports(holdings: Iterable[Holding], services: Sequence[Service], present: Set[Member]) -> None:
    """Every port that is about to enter a service must be known to exactly one UFM, and in no one else's PKey."""
    subnets = {service.subnet_id for service in services}
    for holding in holdings:
        joining = {each.member for subnet in subnets for each in SERVICE.members_of(holding, subnet)} - present
        # Until a service port has been listed, we cannot tell which subnet it is on, and so which ports to use.
        unsure = [port for port in (holding.service_ports or holding.ports) if port.up is None]
        for port in (*holding.service_ports, *holding.ports):
            where = f"port {port.guid} of {holding.node}"
            if port.guid not in present and port in unsure:
                raise Rejected("no_ports", f"No UFM has listed {where}. Check its GUID and cable.")
            if port.guid in joining and port.listed_by > 1:
                raise Rejected("no_ports", f"Two UFMs list {where}. Check the subnets' addresses.")
            if port.guid in joining and port.external:
                raise Rejected("gpu_unavailable", f"Someone else's PKey has {where}. Take it out first.")


def service_warnings(gpus: Collection[Gpu], hosts: Collection[Host], services: Sequence[Service]) -> Iterator[str]:
    whole: list[Holding] = [*on_whole_nodes(gpus), *hosts]
    if services and (split := sorted({gpu.node for gpu in gpus} - {each.node for each in whole})):
        yield ForAnyone(f"Only a whole node joins a service, so these do not: {some(split)}.")
    for name in dict.fromkeys(service.name for service in services):
        subnets = [service.subnet_id for service in services if service.name == name]
        served = {each.node for each in whole if any(any(SERVICE.members_of(each, s)) for s in subnets)}
        if cut_off := sorted({each.node for each in whole} - served):
            yield ForAnyone(f"These have no port on the subnet of {name}, and cannot reach it: {some(cut_off)}.")


def group_warnings(after: Iterable[Gpu], moved: Collection[Gpu]) -> Iterator[str]:
    groups: dict[str, set[str]] = defaultdict(set)
    for gpu in after:
        groups[gpu.node].add(gpu.group)
    if moved:
        nodes = some(sorted({gpu.node for gpu in moved}))
        yield ForAnyone(f"GPUs of {nodes} change their NVLink partition, which ends any job that is running on them.")
    if split := sorted(node for node, names in groups.items() if len(names) > 1):
        yield ForAnyone(
            f"The GPUs of {some(split)} are in several groups. Schedulers place a node with most of its GPUs, "
            "and NVIDIA's Kubernetes driver rejects a split tray."
        )


def check_groups(after: Iterable[Gpu]) -> None:
    if hgx := sorted({gpu.node for gpu in after if gpu.hgx and gpu.group}):
        raise Rejected("invalid_request", f"group: {some(hgx)} has no NVLink controller, so it cannot be in a group.")


def host_obstacle(host: Host) -> str | None:
    """Why a host that no tenant has cannot be given."""
    if any(port.external for port in (*host.ports, *host.service_ports)):
        return "foreign_pkey"
    if any(port.subnet_id is None or port.up is None or port.listed_by > 1 for port in host.ports):
        return "port_unknown"
    return host.table_fault


def host_state(host: Host) -> GpuState:
    if host.holder_id:
        return "allocated" if host.committed else "held"
    obstacle = host_obstacle(host)
    return "external" if obstacle == "foreign_pkey" else "unavailable" if obstacle else "free"


def check_hosts(tenant: TenantRecord, joining: Iterable[Host]) -> None:
    def why(host: Host) -> str | None:
        if host.holder_id not in (None, tenant.id):
            if host.awaiting_wipe:
                return f"has not been wiped since {host.holder} had it"
            return f"belongs to {host.holder}" if host.committed else f"is held for a change to {host.holder}"
        if host_obstacle(host) == "foreign_pkey":
            return "has a port in a PKey that is not ours (list it under `shared_pkeys` if it belongs there)"
        if host.table_fault:
            return "has a port whose own table may hold a PKey that it should not (see `fabricmgr audit`)"
        return None

    for host in joining:
        if fault := why(host):
            raise Rejected("gpu_unavailable", f"{host} {fault}. Choose a host that is free.")
        for port in host.ports:
            if port.subnet_id is None or port.up is None:
                raise Rejected("no_ports", f"No UFM has listed port {port.guid} of {host}. Check its GUID and cable.")
            if port.listed_by > 1:
                raise Rejected("no_ports", f"Two UFMs list port {port.guid} of {host}. Check the subnets' addresses.")


def retuned(
    before: TenantRecord,
    after: TenantRecord,
    subnets: Iterable[DeviceRecord],
    fences: Mapping[Slot, Fence],
    wanted: Layout,
) -> dict[Slot, Tuning]:
    """The settings that change on each PKey that the tenant has and keeps."""
    found = {}
    for subnet in subnets:
        slot, new = Slot(subnet.id), after.tuning(subnet)
        if not (slot in wanted and slot in fences and fences[slot].members):
            continue
        # With nothing said, UFM reserves SHARP for every PKey.
        sharp = new.sharp is not False if subnet.sets_sharp and before.sharp != after.sharp else None
        if (tuning := Tuning(new.qos if before.qos != after.qos else None, sharp)) != Tuning():
            if fences[slot].retuning:
                raise Rejected("tenant_busy", f"An earlier change to {after.name}'s PKey has yet to settle. Retry.")
            found[slot] = tuning
    return found


def tuning_warnings(
    tenant: TenantRecord, subnets: Iterable[DeviceRecord], tunings: Collection[Tuning]
) -> Iterator[str]:
    if any(each.qos for each in tunings):
        yield ForAnyone("Some versions of UFM apply a new QoS to a PKey that exists only after they restart.")
    if unable := [each.name for each in subnets if tenant.tuning(each).sharp is not None and not each.sets_sharp]:
        yield ForAnyone(f"SHARP is left as it is on {some(unable)}. Only UFM 6.24 and later can set it for one PKey.")
