"""Set what the database says of each tenant beside what the fabric holds for it, partition by partition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from fabricmgr.control.recovery import successors
from fabricmgr.control.site.adoption import Reading, Scene
from fabricmgr.domain.adoption import Sighting, stem, stem_of_tenant
from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, Holding, Host, TenantRecord
from fabricmgr.store.database import Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations.tenants import living
from fabricmgr.store.site import adoption as records


@dataclass(frozen=True, slots=True)
class Pair:
    """One partition, with our record of it, its device's reading of it, or both."""

    device: DeviceRecord
    fence: Fence | None
    sighting: Sighting | None

    def __str__(self) -> str:
        return f"{self.device.spell(self.number)} of {self.device.name}"

    @property
    def number(self) -> int:
        """The device's number for it if it is there, and otherwise the record's."""
        known = self.sighting.partition if self.sighting else self.fence
        assert known
        return known.number

    @property
    def recorded(self) -> frozenset[Member]:
        return self.fence.members if self.fence else frozenset()

    @property
    def seen(self) -> frozenset[Member]:
        return self.sighting.partition.members if self.sighting else frozenset()

    @property
    def replaces(self) -> Fence | None:
        """The record, if it is of an earlier partition whose place this one has taken."""
        return self.fence if self.sighting and not self.sighting.fence else None

    @property
    def has_surplus(self) -> bool:
        """Whether the database's side would remove members, or the whole partition."""
        return self.sighting is not None and not (self.recorded and self.seen <= self.recorded)


@dataclass(slots=True)
class TenantSides:
    """What the database and the fabric each say of one tenant."""

    name: str
    tenant: TenantRecord | None = None
    gpus: list[Gpu] = field(default_factory=list)  # by the database
    hosts: list[Host] = field(default_factory=list)
    fences: list[Fence] = field(default_factory=list)  # the live ones
    group: list[Sighting] = field(default_factory=list)

    @property
    def holdings(self) -> list[Holding]:
        return [*self.gpus, *self.hosts]

    def tenant_ids(self) -> set[int]:
        """The tenant's own id, and those of deleted namesakes whose partitions are still there."""
        return {owner.id for each in self.group if each.fence for owner in each.fence.owners} | (
            {self.tenant.id} if self.tenant else set()
        )

    def unlisted(self, device: DeviceRecord) -> set[Member]:
        """The tenant's GPUs or ports that this device no longer lists."""
        members = (each for holding in self.holdings for each in device.partitions.members_of(holding, device.id))
        return {each.member for each in members if each.missing}

    def never_add(self, device: DeviceRecord) -> set[Member]:
        return set() if device.partitions.accepts_missing else self.unlisted(device)

    def lacking(self, pair: Pair) -> frozenset[Member]:
        """The recorded members that the partition could have, and does not."""
        absent = pair.recorded - pair.seen
        return absent and absent - self.never_add(pair.device)


class SiteSides:
    """Compare each tenant in the database with what the fabric holds for it."""

    def __init__(
        self,
        scene: Scene,
        living: Sequence[TenantRecord],
        fences: Sequence[Fence],
        names: Mapping[int, str],
        parked: Sequence[Sighting],
    ) -> None:
        self._parked = parked
        self.scene, self.fabric = scene, scene.fabric
        self.tenants = {tenant.name.lower(): TenantSides(tenant.name, tenant) for tenant in living}
        for gpu in scene.gpus:
            if gpu.committed and gpu.holder:
                self.tenants[gpu.holder.lower()].gpus.append(gpu)
        for host in scene.hosts:
            if host.committed and host.holder:
                self.tenants[host.holder.lower()].hosts.append(host)
        for fence in fences:
            if fence.members and fence.tenant_id:
                self.tenants[names[fence.tenant_id].lower()].fences.append(fence)
        self._shares = {(f.tenant_id, f.device_id, f.service) for f in fences if f.service and not f.retired}
        self.owners = self._attribute(living, names)
        for sighting, name in self.owners.items():
            self.tenants.setdefault(name.lower(), TenantSides(name)).group.append(sighting)

    def _attribute(self, living: Sequence[TenantRecord], names: Mapping[int, str]) -> dict[Sighting, str]:
        """Name the tenant of each partition: by our record, else by the partition's name, else by its GPUs."""
        by_stem = defaultdict(list)
        for tenant in living:
            by_stem[stem_of_tenant(tenant.name)].append(tenant.name)
        owners = {}
        for each in self.fabric.sightings:
            if each.fence and each.fence.tenant_id:
                owners[each] = names[each.fence.tenant_id]
            # One with nothing of this site's in it may well be another installation's, on a subnet that we share.
            elif (name := stem(each.partition.name)) and self.fabric.holdings_in([each]):
                owners[each] = by_stem[name][0] if len(by_stem[name]) == 1 else name
        for each in self.fabric.sightings:
            if each not in owners and each.partition.name is None:
                near = {owners.get(s) for s in self.fabric.around(self.fabric.gpus_in([each])) if not s.is_pkey}
                if len(near) == 1 and (name := near.pop()):
                    owners[each] = name
        return owners

    def pairs(self, sides: TenantSides) -> Iterator[Pair]:
        """The tenant's partitions on the devices that could be read."""
        devices, seen = self.fabric.devices, {each.fence.id: each for each in sides.group if each.fence}
        seen |= {each.id: self._share(each) for each in sides.fences if each.service}
        seen |= successors.match(self.scene, sides.fences, sides.group)
        pairs = [Pair(devices[each.device_id], each, seen.get(each.id)) for each in sides.fences]
        paired = {each.sighting for each in pairs}
        pairs += [Pair(s.device, s.fence, s) for s in sides.group if s not in paired]
        pairs += [Pair(s.device, None, s) for s in self._unrecorded_shares(sides)]
        return (each for each in pairs if each.device.id not in self.fabric.unreadable)

    def _share(self, fence: Fence) -> Sighting:
        device = self.fabric.devices[fence.device_id]
        service, absent = device.service(fence.number), Partition(fence.number, None)
        wholes = [whole for each, whole in self.fabric.services.items() if each == service]
        return Sighting(device, fence.within(wholes) or absent, fence, service)

    def _unrecorded_shares(self, sides: TenantSides) -> Iterator[Sighting]:
        """The tenant's ports in services that the database does not give it. A reconciler would cut them off."""
        tenant_id = sides.tenant and sides.tenant.id
        for service in self.fabric.services:
            if service.joined_by_hand or (tenant_id, service.subnet_id, service.name) in self._shares:
                continue
            if (seen := self.fabric.in_service(service, sides.holdings)).partition.members:
                yield seen

    def details(self, sides: TenantSides) -> Iterator[str]:
        for pair in self.pairs(sides):
            lacking = sides.lacking(pair)
            if not pair.recorded and pair.sighting and pair.sighting.service:
                yield f"its ports are in the service {pair.sighting.service.name}, which the database does not give it"
            elif not pair.recorded:
                yield f"{pair} is not in the database"
            elif pair.sighting is None:
                yield from [f"{pair} is gone"] if lacking else []
            else:
                if pair.replaces:
                    yield f"{pair} has taken the place of {pair.device.spell(pair.replaces.number)}"
                if extra := pair.seen - pair.recorded:
                    yield f"{pair} has {len(extra)} more members"
                if lacking:
                    yield f"{pair} lacks {len(lacking)} members"
                if pair.sighting.partition.misflagged:
                    yield f"{pair} has ports with other flags"

    @cached_property
    def differing(self) -> list[TenantSides]:
        return [sides for _, sides in sorted(self.tenants.items()) if any(self.details(sides))]

    @cached_property
    def rewritten_by_force(self) -> set[Sighting]:
        """The partitions of the tenants that differ, apart from those tenants that the database has never known."""
        return {each for sides in self.differing if sides.tenant_ids() for each in sides.group}

    def unexplained(self, device_ids: Set[int], reading_age_s: float) -> tuple[list[str], set[int]]:
        """Find differences on these devices that no unfinished write on record accounts for.

        Returns their tenants, and the devices to read again because a record is newer than the reading.
        """
        tenants, unclear = set(), set()
        for sides in self.differing:
            for pair in (each for each in self.pairs(sides) if each.device.id in device_ids):
                fence = pair.fence
                extra = pair.seen - fence.tolerated if fence and not pair.replaces else pair.seen
                if not (extra or (fence and not fence.unsettled_until and sides.lacking(pair))):
                    continue
                if fence and fence.age_s < reading_age_s:
                    unclear.add(pair.device.id)
                else:
                    tenants.add(sides.name)
        return sorted(tenants), unclear

    def gpus_at(self, device: DeviceRecord, members: Iterable[Member]) -> list[Gpu]:
        found = (self._gpu_at.get((device.id, member)) for member in sorted(members))
        return list({gpu.id: gpu for gpu in found if gpu}.values())

    @cached_property
    def _gpu_at(self) -> dict[tuple[int, Member], Gpu]:
        gpus = self.scene.gpus
        by_service_port = {
            (port.subnet_id or 0, port.guid): gpu for gpu in reversed(gpus) for port in gpu.service_ports
        }
        return by_service_port | {place: gpu for gpu in gpus for place in gpu.places()}

    def hosts_at(self, members: Set[Member]) -> list[str]:
        return [
            each.node for each in self.scene.hosts if any(p.guid in members for p in (*each.ports, *each.service_ports))
        ]

    def occupiers(self, sides: TenantSides) -> list[Sighting]:
        """Others' partitions that hold what the database gives this tenant."""
        return [each for each in self.fabric.around(sides.holdings) if each not in sides.group]

    def parked_on(self, sides: TenantSides) -> list[Sighting]:
        """The parked trays' partitions that hold what the database gives this tenant."""
        places = {place for gpu in sides.gpus for place in gpu.places()}
        return [each for each in self._parked if not places.isdisjoint(each.places())]

    def unseen(self, sides: TenantSides) -> list[str]:
        return list(self.fabric.unseen([*sides.holdings, *self.fabric.holdings_in(sides.group)]))


async def compare(tx: Tx, reading: Reading) -> SiteSides:
    scene = await Scene.of(tx, reading, and_allocated=True)
    fences = [fence for device in reading.devices for fence in await partitions.on_device(tx, device.id, [])]
    return SiteSides(scene, await living(tx), fences, await records.tenant_names(tx), reading.parked)
