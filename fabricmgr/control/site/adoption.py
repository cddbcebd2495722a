"""Turn partitions that exist into tenants. Only the database changes, and to exactly what the devices hold."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count
from uuid import uuid4

from fabricmgr.control.evidence.readings import Inspection, inspect
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.operations import tenancy
from fabricmgr.control.replica.signals import device_topic
from fabricmgr.domain.access import Caller
from fabricmgr.domain.adoption import Fabric, Sighting, plain_name, policy_to_keep, stem
from fabricmgr.domain.devices import STARTING, DeviceError, Partition
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Gpu, Host, PKeyPolicy, Service, TenantRecord
from fabricmgr.models.adoption import Adoption, Candidate, Candidates, PartitionRef, SeenPartition, Unreadable
from fabricmgr.models.tenants import NewTenant, NodeGpus, Operation
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.operations import operations, tenants
from fabricmgr.store.operations.operations import Origin
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import adoption, devices, site

_READINGS_AT_ONCE = 64
_PATIENCE_S = 2


@dataclass(frozen=True, slots=True)
class Reading:
    devices: Sequence[DeviceRecord]
    sightings: Sequence[Sighting]
    unreadable: Mapping[int, str]
    services: Mapping[Service, Partition]
    parked: Sequence[Sighting]  # These are no tenant's and give way to any, so they are not among the sightings.
    group_names: Mapping[Sighting, str] = field(default_factory=dict)  # those that an operator has chosen

    def failures(self) -> list[Unreadable]:
        return [Unreadable(device=d.name, error=self.unreadable[d.id]) for d in self.devices if d.id in self.unreadable]


@dataclass(frozen=True, slots=True)
class Scene:
    """A reading, beside the records that decide what can be made of it."""

    fabric: Fabric
    gpus: Sequence[Gpu]
    hosts: Sequence[Host]
    site_policy: PKeyPolicy
    numbers: Mapping[tuple[int | None, int], str]  # the tenant that has each, by rack; PKeys have no rack

    @classmethod
    async def of(cls, db: Queries, reading: Reading, *, and_allocated: bool = False) -> "Scene":
        gpus = await adoption.gpus_touched(db, reading.sightings, and_allocated=and_allocated)
        records, hosts = await devices.everything(db), await adoption.every_host(db)
        fabric = Fabric(
            records, reading.sightings, gpus, reading.unreadable, hosts, reading.services, reading.group_names
        )
        numbers = await adoption.numbers_in_use(db)
        return cls(fabric, gpus, hosts, await adoption.site_policy(db), numbers)

    def rivals(self, group: Sequence[Sighting]) -> set[str]:
        """The tenants to which our records give any of these partitions' GPUs, hosts or numbers."""
        holders = {gpu.holder for gpu in self.fabric.tenant_gpus(group) if gpu.holder}
        holders |= {host.holder for host in self.fabric.hosts_in(group) if host.holder}
        return holders | set(filter(None, map(self.holder_of_number, group)))

    def holder_of_number(self, sighting: Sighting) -> str | None:
        return self.numbers.get(_number(sighting))


def _number(sighting: Sighting) -> tuple[int | None, int]:
    return sighting.device.id if sighting.device.partitions.numbered_per_device else None, sighting.partition.number


async def read(readers: Readers, racks: Collection[str] | None = None, *, only: Set[int] | None = None) -> Reading:
    """Every subnet, and these racks or all of them, now. With `only`, any other device counts as unreadable."""
    async with readers.database.statements() as db:
        records = await devices.everything(db)
    chosen = [d for d in records if d.address and (racks is None or d.kind == "subnet" or d.name.lower() in racks)]
    unreadable = {d.id: "it was not asked" for d in chosen if only is not None and d.id not in only}
    chosen = [d for d in chosen if d.id not in unreadable]
    services: dict[Service, Partition] = {}
    slots = asyncio.Semaphore(_READINGS_AT_ONCE)

    # A controller that lists nothing is believed only after its warm-up, which begins anew with each connection.
    patient_until = time.monotonic() + readers.settings.warmup_s + _PATIENCE_S

    async def believable(device: DeviceRecord) -> Inspection:
        while True:
            async with slots:
                inspection = await inspect(readers, device)
            if inspection.trusted or time.monotonic() > patient_until:
                return inspection
            await asyncio.sleep(readers.settings.warmup_s / 5)

    async def one(device: DeviceRecord) -> list[Sighting]:
        try:
            inspection = await believable(device)
        except DeviceError as error:
            unreadable[device.id] = str(error)
            return []
        found = inspection.comparison
        if not inspection.trusted:
            unreadable[device.id] = STARTING
        elif found.device.state != "ready":  # what we know of its GPUs and ports is not to be relied on
            unreadable[device.id] = found.device.error or "its hardware has not been read yet"
        services.update({service: each for each in found.shared if (service := found.device.service(each.number))})
        pairs = *found.ours, *found.changed
        ours = [Sighting(found.device, seen, fence) for fence, seen in pairs if seen and not fence.service]
        return ours + [Sighting(found.device, partition) for partition in found.foreign]

    sightings = [sighting for each in await asyncio.gather(*map(one, chosen)) for sighting in each]
    parked = [each for each in sightings if each.parked]
    return Reading(records, [each for each in sightings if not each.parked], unreadable, services, parked)


async def preview(readers: Readers) -> Candidates:
    """Each foreign partition, grouped into the tenants that they look like, with a name to suggest."""
    reading = await read(readers)
    async with readers.database.statements() as db:
        scene = await Scene.of(db, reading)
        taken = {tenant.name.lower() for tenant in await tenants.living(db)}
    groups = {}
    for group in scene.fabric.foreign_groups():
        name = next(name for name in _names_for(group) if name.lower() not in taken)
        taken.add(name.lower())
        groups[name] = group
    return Candidates(tenants=_candidates(scene, groups), unreadable=reading.failures())


async def adopt(readers: Readers, caller: Caller, request: Adoption, *, dry_run: bool = False) -> Candidates:
    """Adopt partitions as tenants.

    All or nothing. A dry run lists the obstacles where the real thing is refused for them.
    """
    reading = await read(readers, {ref.device.lower() for each in request.tenants for ref in each.partitions})
    seen = {(s.device.name.lower(), s.device.partition_id(s.partition.number)): s for s in reading.sightings}
    groups = {
        each.name: [seen.get((ref.device.lower(), ref.id)) or _absent(reading, ref) for ref in each.partitions]
        for each in request.tenants
    }
    named = (ref for each in request.tenants for ref in each.partitions if ref.group is not None)
    reading = replace(reading, group_names={seen[ref.device.lower(), ref.id]: ref.group or "" for ref in named})
    async with readers.database.transaction() as tx:
        await site.lock(tx)
        scene = await Scene.of(tx, reading)
        result = Candidates(tenants=_candidates(scene, groups), unreadable=reading.failures())
        if existing := [name for name in groups if await tenants.find(tx, name)]:
            raise Rejected("tenant_exists", f"There is already a tenant called {some(existing)}. Choose another name.")
        if dry_run:
            return result
        if faults := [f"{each.name}: {obstacle}" for each in result.tenants for obstacle in each.obstacles]:
            raise Rejected("not_adoptable", f"Nothing was adopted. {some(faults)}.")
        for name, group in groups.items():
            tenant = await tenancy.create_in(tx, caller, NewTenant(name=name))
            await record(tx, caller, "adopt", tenant, scene, group)
    return result


async def record(
    tx: Tx,
    caller: Caller,
    kind: str,
    tenant: TenantRecord,
    scene: Scene,
    group: Sequence[Sighting],
    before: Sequence[Gpu] = (),
    hosts_before: Sequence[Host] = (),
) -> None:
    """Give an empty tenant these partitions, as an operation that has succeeded: usage is counted from those."""
    gpus, now = scene.fabric.tenant_gpus(group), datetime.now(UTC)
    had, has = {gpu.id for gpu in before}, {gpu.id for gpu in gpus}
    hosts, shares = scene.fabric.hosts_in(group), scene.fabric.shares(group)
    had_hosts, has_hosts = {host.node for host in hosts_before}, {host.node for host in hosts}
    groups_before = {gpu.id: gpu.group for gpu in before}
    await adoption.give(tx, tenant, gpus, hosts, [*group, *shares], scene.fabric.group_names(group))
    policy = policy_to_keep(scene.fabric, group, tenant.pkey_policy, scene.site_policy)
    services = scene.fabric.services_to_keep(group, tenant.services)
    await tenants.update(tx, tenant.id, {"pkey_policy": policy, "services": services})
    operation = Operation(
        id=uuid4(),
        kind=kind,
        tenant=tenant.name,
        tenant_id=tenant.id,
        state="succeeded",
        actor=caller.name,
        created_at=now,
        ended_at=now,
        added=NodeGpus.of(gpu for gpu in gpus if gpu.id not in had),
        removed=NodeGpus.of(gpu for gpu in before if gpu.id not in has),
        moved=NodeGpus.of(gpu for gpu in gpus if groups_before.get(gpu.id, gpu.group) != gpu.group),
        hosts_added=sorted(has_hosts - had_hosts),
        hosts_removed=sorted(had_hosts - has_hosts),
        steps=[],
        warnings=[],
    )
    await operations.insert(tx, operation, Origin(caller.key), len(gpus), None, [])
    await events.append(tx, [events.about(operation)])
    touched = {device_id for gpu in (*gpus, *before) for device_id, _ in gpu.places()}
    touched |= {device.id for device in scene.fabric.devices.values() if device.kind == "subnet"}
    await replicas.notify(tx, set(map(device_topic, touched)))


def described(sighting: Sighting, group: str | None = None) -> SeenPartition:
    device, partition = sighting.device, sighting.partition
    number = device.partition_id(partition.number)
    return SeenPartition(
        device=device.name, id=number, name=partition.name, size=len(partition.members), group=group or None
    )


def _candidates(scene: Scene, groups: Mapping[str, Sequence[Sighting]]) -> list[Candidate]:
    """Judge possible tenants in turn.

    Each is judged as if those before it were tenants: a PKey's number is one tenant's on every subnet.
    """
    found, numbers = [], dict(scene.numbers)
    for name, group in groups.items():
        found.append(_candidate(replace(scene, numbers=numbers), name, group))
        if not found[-1].obstacles:
            numbers |= dict.fromkeys(map(_number, group), name)
    return found


def _candidate(scene: Scene, name: str, group: Sequence[Sighting]) -> Candidate:
    gpus, obstacles = scene.fabric.tenant_gpus(group), list(scene.fabric.obstacles(group))
    if rivals := scene.rivals(group) | {each.fence.tenant for each in group if each.fence}:
        obstacles.append(f"its GPUs or partition numbers belong to {some(sorted(rivals))}")
    names = scene.fabric.group_names(group)
    return Candidate(
        name=name,
        partitions=[described(each, names.get(each)) for each in group],
        gpus=NodeGpus.of(gpus),
        pkey_policy=policy_to_keep(scene.fabric, group, None, scene.site_policy),
        hosts=sorted(host.node for host in scene.fabric.hosts_in(group)),
        services=scene.fabric.services_to_keep(group, ()),
        obstacles=obstacles,
    )


def _names_for(group: Sequence[Sighting]) -> Iterator[str]:
    first = group[0]
    given = stem(first.partition.name) or first.partition.name or ""
    place = f"{first.device.name[:48]}-{first.device.partition_id(first.partition.number)}"
    name = plain_name(given) or place
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _absent(reading: Reading, ref: PartitionRef) -> Sighting:
    for each in reading.parked:
        if (each.device.name.lower(), each.partition.number) == (ref.device.lower(), ref.id):
            raise Rejected(
                "not_adoptable", f"The {each} only parks the free tray {each.parked}. Allocate that instead."
            )
    for failure in reading.failures():
        if failure.device.lower() == ref.device.lower():
            raise Rejected("device_unavailable", f"{failure.device} cannot be read: {failure.error}")
    raise Rejected("not_found", f"{ref.device} has no partition or unshared PKey {ref.id}. The preview lists them.")
