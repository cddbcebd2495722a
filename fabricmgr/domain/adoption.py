"""Read tenants out of what the devices hold. A set of partitions is a tenant only if we would have built it so."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, PKeyPolicy, Slot, split_nodes
from fabricmgr.domain.kinds import PKEY
from fabricmgr.domain.planner import desired, fence_name, needs_pkey

TRIAL_PREFIX = "fabricmgr_qualify_"  # begins the name of a trial partition, and of no tenant's


@dataclass(frozen=True, slots=True, eq=False)
class Sighting:
    """A partition on its device, with our record of it if we have one."""

    device: DeviceRecord
    partition: Partition
    fence: Fence | None = None

    def __str__(self) -> str:
        return f"{self.device.spell(self.partition.number)} of {self.device.name}"

    @property
    def is_pkey(self) -> bool:
        return self.device.partitions is PKEY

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


def stem_of_tenant(tenant: str) -> str | None:
    return stem(fence_name(tenant))


class Fabric:
    """One reading of several devices, shared PKeys left out, and the GPUs of every node that it touches."""

    def __init__(
        self,
        devices: Iterable[DeviceRecord],
        sightings: Sequence[Sighting],
        gpus: Sequence[Gpu],
        unreadable: Mapping[int, str],
    ) -> None:
        self.devices = {device.id: device for device in devices}
        self.sightings = sightings
        self.unreadable = unreadable
        self._gpu_at = {place: gpu for gpu in gpus for place in gpu.places()}
        self._on_node: dict[str, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            self._on_node[gpu.node].append(gpu)
        self._around: dict[int, list[Sighting]] = defaultdict(list)
        for sighting in sightings:
            for gpu in self.gpus_in([sighting]):
                self._around[gpu.id].append(sighting)

    def gpus_in(self, sightings: Iterable[Sighting]) -> list[Gpu]:
        places = (place for sighting in sightings for place in sighting.places() if place in self._gpu_at)
        return list({gpu.id: gpu for gpu in map(self._gpu_at.__getitem__, places)}.values())

    def unknown_members(self, sighting: Sighting) -> list[Member]:
        """The members that are no GPU or port of the site document."""
        return [member for device_id, member in sighting.places() if (device_id, member) not in self._gpu_at]

    def around(self, gpus: Iterable[Gpu]) -> list[Sighting]:
        """The partitions that hold any of these GPUs or their ports."""
        return list(dict.fromkeys(sighting for gpu in gpus for sighting in self._around[gpu.id]))

    def foreign_groups(self) -> Iterator[list[Sighting]]:
        """Foreign partitions, together where they have a GPU in common. The default one joins nothing."""
        left = dict.fromkeys(each for each in self.sightings if each.fence is None)
        while left:
            group = [next(iter(left))]
            del left[group[0]]
            for sighting in group:  # which grows meanwhile
                for other in () if sighting.is_default else self.around(self.gpus_in([sighting])):
                    if other in left and not other.is_default:
                        del left[other]
                        group.append(other)
            yield group

    def tenant_gpus(self, group: Sequence[Sighting]) -> list[Gpu]:
        """The GPUs in a group's NVLink partitions, and the HGX ones that have only a PKey to go by."""
        in_pkeys = self.gpus_in(each for each in group if each.is_pkey)
        return [*self.gpus_in(each for each in group if not each.is_pkey), *(gpu for gpu in in_pkeys if gpu.hgx)]

    def unseen(self, gpus: Iterable[Gpu]) -> Iterator[str]:
        for device_id in sorted({device_id for gpu in gpus for device_id, _ in gpu.places()} & self.unreadable.keys()):
            yield f"{self.devices[device_id].name} cannot be read ({self.unreadable[device_id]})"

    def obstacles(self, group: Sequence[Sighting]) -> Iterator[str]:
        """Whatever would have to be written to make these partitions one tenant's, or would leave it exposed."""
        if default := next((each for each in group if each.is_default), None):
            yield f"{default} is the factory default, which is nobody's: give the job a partition of its own"
            return
        if trial := next((each for each in group if (each.partition.name or "").startswith(TRIAL_PREFIX)), None):
            yield f"{trial} is a trial of `fabricmgr qualify`, which will delete it"
            return
        if unseen := list(self.unseen(self.gpus_in(group))):
            yield from unseen
            return
        gpus, pkeys = self.tenant_gpus(group), [each for each in group if each.is_pkey]
        racks = Counter(each.device.name for each in group if not each.is_pkey)
        if crowded := [rack for rack, count in racks.items() if count > 1]:
            yield f"a tenant has one partition on a rack, and this has several on {some(crowded)}"
        if len({each.partition.number for each in pkeys}) > 1:
            yield f"a tenant has one PKey, and this has {some(map(str, pkeys))}: list storage PKeys in `shared_pkeys`"
        if not pkeys and needs_pkey(gpus, "spanning"):
            yield "it spans racks and has no PKey: adopt each partition as a tenant of its own"
        wanted = desired(gpus, "always") if pkeys else {}
        for each in group:
            yield from self._flaws(each, wanted.get(Slot(each.device.id), frozenset()))
        subnets = {port.subnet_id for gpu in gpus for port in gpu.ports if pkeys and port.subnet_id}
        if bare := [self.devices[subnet].name for subnet in subnets - {each.device.id for each in pkeys}]:
            yield f"it has ports on {some(sorted(bare))} and no PKey there"
        if pkeys and (portless := [str(gpu) for gpu in gpus if not gpu.ports]):
            yield f"the site document gives no `hcas` for {some(portless)}"
        if others := [str(each) for each in self.around(gpus) if each not in group]:
            yield f"its GPUs are also in {some(others)}: include that, or list it in `shared_pkeys`"
        neighbours = [gpu for node in {gpu.node for gpu in gpus} for gpu in self._on_node[node]]
        if split := split_nodes(neighbours, (gpu for gpu in gpus if gpu.hgx)):
            yield f"HGX nodes are allocated whole, and it has part of {some(split)}"

    def _flaws(self, sighting: Sighting, ports: frozenset[Member]) -> Iterator[str]:
        partition = sighting.partition
        if not partition.members:
            yield f"{sighting} is empty"
        if not sighting.is_pkey:
            if nameless := self.unknown_members(sighting):
                yield f"{sighting} has GPUs that no node of the site document names: {some(nameless)}"
            return
        if outside := sorted(partition.members - ports):
            yield f"{sighting} has ports outside the tenant's GPUs: {some(outside)}"
        if lacking := sorted(ports - partition.members):
            yield f"{sighting} lacks ports of the tenant's GPUs: {some(lacking)}"
        if partition.misflagged:
            yield f"{sighting} has ports that are not full members at index 0: {some(sorted(partition.misflagged))}"


def policy_to_keep(
    gpus: Collection[Gpu], group: Sequence[Sighting], own: PKeyPolicy | None, site: PKeyPolicy
) -> PKeyPolicy | None:
    """The tenant's policy under which its next operation neither deletes a PKey nor makes one unasked."""
    has_pkey = any(each.is_pkey for each in group)
    if not gpus or needs_pkey(gpus, own or site) == has_pkey:
        return own
    return "always" if has_pkey else "spanning"
