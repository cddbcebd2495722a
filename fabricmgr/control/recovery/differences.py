"""After a restore: how the fabric differs from the database, tenant by tenant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.site import adoption
from fabricmgr.control.site import maintenance as pauses
from fabricmgr.control.site.adoption import Reading, Scene
from fabricmgr.domain.access import Caller
from fabricmgr.domain.adoption import Sighting, stem, stem_of_tenant
from fabricmgr.domain.devices import Member
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Fence, Gpu, TenantRecord
from fabricmgr.models.adoption import Difference, Differences
from fabricmgr.models.maintenance import Maintenance, Resume
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.store.database import Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations.tenants import living
from fabricmgr.store.site import adoption as records
from fabricmgr.store.site import maintenance


@dataclass(slots=True)
class TenantSides:
    """What the database and the fabric each say of one tenant."""

    name: str
    tenant: TenantRecord | None = None
    gpus: list[Gpu] = field(default_factory=list)  # by the database
    fences: list[Fence] = field(default_factory=list)  # the live ones
    group: list[Sighting] = field(default_factory=list)

    def tenant_ids(self) -> set[int]:
        """The tenant's own id, and those of deleted namesakes whose partitions are still there."""
        return {each.fence.tenant_id for each in self.group if each.fence} | (
            {self.tenant.id} if self.tenant else set()
        )

    def missing(self, device_id: int) -> set[Member]:
        gpus = (gpu for gpu in self.gpus if gpu.rack_id == device_id and gpu.health == "missing")
        return {gpu.location for gpu in gpus if gpu.location}


class SiteSides:
    """Compare each tenant in the database with what the fabric holds for it."""

    def __init__(
        self, scene: Scene, living: Sequence[TenantRecord], fences: Sequence[Fence], names: Mapping[int, str]
    ) -> None:
        self.scene, self.fabric = scene, scene.fabric
        self.tenants = {tenant.name.lower(): TenantSides(tenant.name, tenant) for tenant in living}
        for gpu in scene.gpus:
            if gpu.committed and gpu.holder:
                self.tenants[gpu.holder.lower()].gpus.append(gpu)
        for fence in fences:
            if fence.members:
                self.tenants[names[fence.tenant_id].lower()].fences.append(fence)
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
            if each.fence:
                owners[each] = names[each.fence.tenant_id]
            # One with nothing of this site's in it may well be another installation's, on a subnet that we share.
            elif (name := stem(each.partition.name)) and self.fabric.gpus_in([each]):
                owners[each] = by_stem[name][0] if len(by_stem[name]) == 1 else name
        for each in self.fabric.sightings:
            if each not in owners and each.partition.name is None:
                near = {owners.get(s) for s in self.fabric.around(self.fabric.gpus_in([each])) if not s.is_pkey}
                if len(near) == 1 and (name := near.pop()):
                    owners[each] = name
        return owners

    def details(self, sides: TenantSides) -> Iterator[str]:
        seen = {each.fence.id: each for each in sides.group if each.fence}
        for fence in sides.fences:
            device, sighting = self.fabric.devices[fence.device_id], seen.get(fence.id)
            if device.id in self.fabric.unreadable:
                continue
            if sighting is None:
                if fence.members - sides.missing(device.id):
                    yield f"{device.spell(fence.number)} of {device.name} is gone"
                continue
            if extra := sighting.partition.members - fence.members:
                yield f"{sighting} has {len(extra)} more members"
            if lacking := fence.members - sighting.partition.members - sides.missing(device.id):
                yield f"{sighting} lacks {len(lacking)} members"
            if sighting.partition.misflagged:
                yield f"{sighting} has ports with other flags"
        yield from (f"{each} is not in the database" for each in sides.group if not (each.fence and each.fence.members))

    def occupiers(self, sides: TenantSides) -> list[Sighting]:
        """Others' partitions that hold what the database gives this tenant."""
        return [each for each in self.fabric.around(sides.gpus) if each not in sides.group]

    def unseen(self, sides: TenantSides) -> list[str]:
        return list(self.fabric.unseen([*sides.gpus, *self.fabric.gpus_in(sides.group)]))

    def difference(self, sides: TenantSides) -> Difference:
        on_fabric = self.fabric.tenant_gpus(sides.group)
        had, has = {gpu.id for gpu in sides.gpus}, {gpu.id for gpu in on_fabric}
        others = self.scene.rivals(sides.group) | {self.owners[s] for s in self.occupiers(sides) if s in self.owners}
        read = (gpu for gpu in sides.gpus if gpu.rack_id not in self.fabric.unreadable)
        return Difference(
            tenant=sides.name,
            known=sides.tenant is not None,
            only_in_database=NodeGpus.of(gpu for gpu in read if gpu.id not in has),
            only_on_fabric=NodeGpus.of(gpu for gpu in on_fabric if gpu.id not in had),
            details=list(self.details(sides)),
            obstacles=self.unseen(sides) or list(self.fabric.obstacles(sides.group)),
            entangled_with=sorted(others - {sides.name}),
        )


async def compare(tx: Tx, reading: Reading) -> SiteSides:
    scene = await Scene.of(tx, reading, and_allocated=True)
    fences = [fence for device in reading.devices for fence in await partitions.on_device(tx, device.id, [])]
    return SiteSides(scene, await living(tx), fences, await records.tenant_names(tx))


async def find(readers: Readers) -> Differences:
    reading = await adoption.read(readers)
    async with readers.database.transaction() as tx:
        await tx.as_of_one_moment()
        found, paused = await compare(tx, reading), await maintenance.site_pause(tx)
    return Differences(
        paused=paused.reason or readers.settings.own_pause,
        recovery=paused.recovery,
        tenants=[found.difference(sides) for _, sides in sorted(found.tenants.items()) if any(found.details(sides))],
        foreign=[adoption.described(each) for each in reading.sightings if each not in found.owners],
        unreadable=reading.failures(),
    )


async def resume(readers: Readers, caller: Caller, request: Resume) -> Maintenance:
    """Lift a pause. After a restore, the site's is lifted only once the fabric and the database agree."""
    if (
        not (request.device or request.force or readers.settings.own_pause)
        and (await pauses.site_pause(readers.replica)).recovery
    ):
        await _check_agreed(readers)
    return await pauses.resume(readers.replica, caller, request)


async def _check_agreed(readers: Readers) -> None:
    found = await find(readers)
    faults = [f"{each.tenant} differs" for each in found.tenants]
    if faults := faults + [f"{each.device} cannot be read" for each in found.unreadable]:
        advice = "take a side for each tenant" if found.tenants else "bring the devices back"
        raise Rejected(
            "undecided",
            f"The database was restored from a backup, and {some(faults)}. "
            f"See `fabricmgr recovery show`, and {advice}.",
        )
