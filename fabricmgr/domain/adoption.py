"""Read tenants out of what the devices hold. A set of partitions is a tenant only if we would have built it so."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, Holding, Host, PKeyPolicy, Service, Slot, split_nodes
from fabricmgr.domain.kinds import PKEY, SERVICE
from fabricmgr.domain.parking import forgotten_tray
from fabricmgr.domain.planner import desired, fence_name, needs_pkey, service_members

TRIAL_PREFIX = "fabricmgr_qualify_"  # begins the name of a trial partition, and of no tenant's


@dataclass(frozen=True, slots=True, eq=False)
class Sighting:
    """A partition on its device, with our record of it if we have one."""

    device: DeviceRecord
    partition: Partition
    fence: Fence | None = None
    service: Service | None = None  # if this is one tenant's ports in that service

    def __str__(self) -> str:
        return f"{self.device.spell(self.partition.number)} of {self.device.name}"

    @property
    def is_pkey(self) -> bool:
        return self.device.partitions is PKEY and not self.service

    @property
    def parked(self) -> str | None:
        """The free tray that it parks, if that is what it is for."""
        return (self.fence.parked or None) if self.fence else forgotten_tray(self.device, self.partition)

    @property
    def is_default(self) -> bool:
        return self.partition.number == self.device.partitions.factory_default

    @property
    def lasting_name(self) -> str | None:
        """Its name, if we could make it again under that."""
        return self.partition.name if self.device.partitions.can_create(self.partition.name) else None

    def places(self) -> list[tuple[int, Member]]:
        return [(self.device.id, member) for member in sorted(self.partition.members)]


def stem(name: str | None) -> str | None:
    """What is left of a tenant's name in a name that `fence_name` made."""
    match = re.fullmatch(r"fm_([a-z0-9](?:[a-z0-9_]{0,61}[a-z0-9])?)_[0-9a-f]{8}", name or "")
    return match[1] if match else None


def plain_name(text: str) -> str:
    """What can be kept of a partition's name as a tenant's or a group's. It may be nothing."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:56].strip("._-")


def stem_of_tenant(tenant: str) -> str | None:
    return stem(fence_name(tenant))


class Fabric:
    """One reading of several devices, the hosts, and the GPUs of every node that it touches.

    Shared PKeys are not among its sightings, since they are no tenant's.
    """

    def __init__(
        self,
        devices: Iterable[DeviceRecord],
        sightings: Sequence[Sighting],
        gpus: Sequence[Gpu],
        unreadable: Mapping[int, str],
        hosts: Sequence[Host],
        services: Mapping[Service, Partition],
        group_names: Mapping[Sighting, str],
    ) -> None:
        self.devices = {device.id: device for device in devices}
        self.sightings = sightings
        self.unreadable = unreadable
        self.services = services
        self._group_names = group_names  # those that an operator has chosen
        self._host_at = {place: host for host in hosts for place in host.places()}
        self._gpu_at = {place: gpu for gpu in gpus for place in gpu.places()}
        self._on_node: dict[str, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            self._on_node[gpu.node].append(gpu)
        self._around: dict[str, list[Sighting]] = defaultdict(list)
        for sighting in sightings:
            for holding in self.holdings_in([sighting]):
                self._around[str(holding)].append(sighting)

    def gpus_in(self, sightings: Iterable[Sighting]) -> list[Gpu]:
        places = (place for sighting in sightings for place in sighting.places() if place in self._gpu_at)
        return list({gpu.id: gpu for gpu in map(self._gpu_at.__getitem__, places)}.values())

    def hosts_in(self, sightings: Iterable[Sighting]) -> list[Host]:
        places = (place for sighting in sightings for place in sighting.places() if place in self._host_at)
        return list({host.id: host for host in map(self._host_at.__getitem__, places)}.values())

    def holdings_in(self, sightings: Sequence[Sighting]) -> list[Holding]:
        return [*self.gpus_in(sightings), *self.hosts_in(sightings)]

    def unknown_members(self, sighting: Sighting) -> list[Member]:
        """The members that are no GPU or port of the site document."""
        unknown = (place for place in sighting.places() if place not in self._gpu_at and place not in self._host_at)
        return [] if sighting.service else [member for _, member in unknown]

    def around(self, holdings: Iterable[Holding]) -> list[Sighting]:
        """The partitions that hold any of these GPUs or hosts, or their ports."""
        return list(dict.fromkeys(sighting for each in holdings for sighting in self._around[str(each)]))

    def foreign_groups(self) -> Iterator[list[Sighting]]:
        """Foreign partitions, together where they have a GPU or a host in common. The default one joins nothing."""
        left = dict.fromkeys(each for each in self.sightings if each.fence is None)
        while left:
            group = [next(iter(left))]
            del left[group[0]]
            for sighting in group:  # which grows meanwhile
                for other in () if sighting.is_default else self.around(self.holdings_in([sighting])):
                    if other in left and not other.is_default:
                        del left[other]
                        group.append(other)
            yield group

    def tenant_gpus(self, group: Sequence[Sighting]) -> list[Gpu]:
        """The GPUs in a group's NVLink partitions, and the HGX ones that have only a PKey to go by."""
        in_pkeys = self.gpus_in(each for each in group if each.is_pkey)
        names = self.group_names(group)
        in_racks = {gpu.id: replace(gpu, group=names[each]) for each in names for gpu in self.gpus_in([each])}
        return [*in_racks.values(), *(gpu for gpu in in_pkeys if gpu.hgx)]

    def group_names(self, group: Sequence[Sighting]) -> dict[Sighting, str]:
        """The tenant's group that each NVLink partition stands for. One that is alone on its rack needs none."""
        partitions = [each for each in group if not each.is_pkey]
        crowds = Counter(each.device.id for each in partitions)
        names, taken = {}, set()
        for each in sorted(partitions, key=lambda each: (each not in self._group_names, not each.fence)):
            numbered = f"p{each.partition.number}"
            own = "" if stem(each.partition.name) else plain_name(each.partition.name or "")
            found = each.fence.group if each.fence else own or numbered if crowds[each.device.id] > 1 else ""
            choices = self._group_names.get(each, found), numbered, fence_name(numbered)
            names[each] = next(name for name in choices if (each.device.id, name.lower()) not in taken)
            taken.add((each.device.id, names[each].lower()))
        return names

    def in_service(self, service: Service, holdings: Iterable[Holding]) -> Sighting:
        """Those of these GPUs' and hosts' ports that are in a service, whether or not they should be."""
        whole = self.services.get(service, Partition(service.number, None))
        own = whole.members & {port.guid for each in holdings for port in (*each.ports, *each.service_ports)}
        seen = Partition(service.number, None, own, misflagged=own - whole.limited)
        return Sighting(self.devices[service.subnet_id], seen, service=service)

    def shares(self, group: Sequence[Sighting]) -> list[Sighting]:
        """The tenant's ports in each service that it uses just as we would have made it."""
        gpus, hosts = self.tenant_gpus(group), self.hosts_in(group)
        seen = {service: self.in_service(service, [*gpus, *hosts]) for service in self._offered()}
        amiss = {
            service.name
            for service, each in seen.items()
            if each.partition.misflagged or each.partition.members != service_members(service, gpus, hosts)
        }
        return [each for service, each in seen.items() if each.partition.members and service.name not in amiss]

    def services_to_keep(self, group: Sequence[Sighting], listed: Collection[str]) -> list[str]:
        """The services under which the tenant's next operation neither joins one nor leaves one."""
        gpus, hosts = self.tenant_gpus(group), self.hosts_in(group)
        could_join = {service.name for service in self._offered() if service_members(service, gpus, hosts)}
        return sorted({each.service.name for each in self.shares(group) if each.service} | (set(listed) - could_join))

    def _offered(self) -> list[Service]:
        return [service for device in self.devices.values() for service in device.services]

    def unseen(self, holdings: Sequence[Holding]) -> Iterator[str]:
        concerned = {device_id for each in holdings for device_id, _ in each.places()}
        for subnet_id in {service.subnet_id for service in self._offered()} & self.unreadable.keys():
            concerned |= {subnet_id for each in holdings if any(SERVICE.members_of(each, subnet_id))}
        for device_id in sorted(concerned & self.unreadable.keys()):
            yield f"{self.devices[device_id].name} cannot be read ({self.unreadable[device_id]})"

    def obstacles(self, group: Sequence[Sighting]) -> Iterator[str]:
        """Whatever would have to be written to make these partitions one tenant's, or would leave it exposed."""
        if default := next((each for each in group if each.is_default), None):
            yield f"{default} is the factory default, which is nobody's: give the job a partition of its own"
            return
        if trial := next((each for each in group if (each.partition.name or "").startswith(TRIAL_PREFIX)), None):
            yield f"{trial} is a trial of `fabricmgr qualify`, which will delete it"
            return
        if unseen := list(self.unseen(self.holdings_in(group))):
            yield from unseen
            return
        gpus, pkeys = self.tenant_gpus(group), [each for each in group if each.is_pkey]
        hosts = self.hosts_in(group)
        holdings: list[Holding] = [*gpus, *hosts]
        if len({each.partition.number for each in pkeys}) > 1:
            yield f"a tenant has one PKey, and this has {some(map(str, pkeys))}: list storage PKeys in `services`"
        if not pkeys and needs_pkey(gpus, "spanning"):
            yield "it spans racks and has no PKey: adopt each partition as a tenant of its own"
        wanted = desired(gpus, "always", hosts) if pkeys else {}
        for each in group:
            yield from self._flaws(each, wanted.get(Slot(each.device.id), frozenset()))
        subnets = {port.subnet_id for each in holdings for port in each.ports if pkeys and port.subnet_id}
        if bare := [self.devices[subnet].name for subnet in subnets - {each.device.id for each in pkeys}]:
            yield f"it has ports on {some(sorted(bare))} and no PKey there"
        if pkeys and (portless := [str(gpu) for gpu in gpus if not gpu.ports]):
            yield f"the site document gives no `hcas` for {some(portless)}"
        if others := [str(each) for each in self.around(holdings) if each not in group]:
            yield f"its GPUs are also in {some(others)}: include that, or list it in `services` or `shared_pkeys`"
        yield from self._service_flaws(group, holdings)
        neighbours = [gpu for node in {gpu.node for gpu in gpus} for gpu in self._on_node[node]]
        if split := split_nodes(neighbours, (gpu for gpu in gpus if gpu.hgx)):
            yield f"HGX nodes are allocated whole, and it has part of {some(split)}"

    def _service_flaws(self, group: Sequence[Sighting], holdings: Sequence[Holding]) -> Iterator[str]:
        """A reconciler would cut these ports off, or add others."""
        used = {each.service for each in self.shares(group)}
        for service in (each for each in self._offered() if not each.joined_by_hand and each not in used):
            if self.in_service(service, holdings).partition.members:
                yield (
                    f"it is only in part in the service {service.name}, where each of its whole nodes must be a "
                    f"limited member: mend that, or list {service.number:#x} in `shared_pkeys` too"
                )

    def _flaws(self, sighting: Sighting, ports: frozenset[Member]) -> Iterator[str]:
        partition = sighting.partition
        if not partition.members:
            yield f"{sighting} is empty"
        if not sighting.is_pkey:
            if nameless := self.unknown_members(sighting):
                yield f"{sighting} has GPUs that no node of the site document names: {some(nameless)}"
            return
        if outside := sorted(partition.members - ports):
            yield f"{sighting} has ports outside the tenant's GPUs: {some(outside)} (list login nodes in `hosts`)"
        if lacking := sorted(ports - partition.members):
            yield f"{sighting} lacks ports of the tenant's GPUs or hosts: {some(lacking)}"
        if partition.misflagged:
            yield f"{sighting} has ports that are not full members at index 0: {some(sorted(partition.misflagged))}"


def policy_to_keep(
    fabric: Fabric, group: Sequence[Sighting], own: PKeyPolicy | None, site: PKeyPolicy
) -> PKeyPolicy | None:
    """The tenant's policy under which its next operation neither deletes a PKey nor makes one unasked."""
    has_pkey = any(each.is_pkey for each in group)
    gpus = fabric.tenant_gpus(group)
    if not gpus or needs_pkey(gpus, own or site, fabric.hosts_in(group)) == has_pkey:
        return own
    return "always" if has_pkey else "spanning"
