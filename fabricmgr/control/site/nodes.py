"""Read and change one node of the site document, even while tenants run on it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from fabricmgr.control.evidence.readings import inspect
from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.operations import coordinator
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.operations.planning import Change
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import DEVICES
from fabricmgr.control.site import documents
from fabricmgr.domain import onboarding
from fabricmgr.domain.access import Caller
from fabricmgr.domain.checks import check_fresh, visible
from fabricmgr.domain.devices import DeviceError, PortReading
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Gpu, Port, TenantRecord
from fabricmgr.models.base import validated
from fabricmgr.models.maintenance import RESTORED, NodeResult
from fabricmgr.models.site import Node, Rack, Site
from fabricmgr.models.tenants import Operation, Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import tenants
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, maintenance, nodes
from fabricmgr.store.site import site as stored

T = TypeVar("T")


async def get(database: Database, name: str) -> tuple[Node, str]:
    """The node, and the site's ETag."""
    document, etag = await documents.get(database)
    if (found := _find(document, name)) is None:
        raise Rejected("not_found", f"The site has no node called {name}.")
    return found[1], etag


async def draft(readers: Readers, name: str) -> Node:
    """The node with the ports that UFM now lists under its name. Hosts choose those names, so a person checks it."""
    node, _ = await get(readers.database, name)
    async with readers.database.statements() as db:
        gpus = len(await nodes.gpus(db, [name])) or len(node.hcas) or onboarding.TRAY_GPUS
    hosts = onboarding.Hosts((await _surveys(readers)).values())
    try:
        return node.model_copy(update={"hcas": hosts.hcas(node.name, gpus)})
    except onboarding.Unclear as error:
        raise Rejected("no_ports", f"{node.name}: {error}. Give its GUIDs yourself.") from None


async def put(
    fencing: Fencing,
    caller: Caller,
    node: Node,
    *,
    rack: str | None = None,
    dry_run: bool = False,
    if_match: str | None = None,
) -> NodeResult:
    """`rack` places a new node, or moves one. It stops at the first operation that does not succeed."""
    document, etag = await documents.get(fencing.database)
    check_fresh(if_match, etag, "The site")
    home, old = _find(document, node.name) or (None, None)
    changed = await asyncio.to_thread(_with_node, document, rack or (home.name if home else None), node)
    async with fencing.database.statements() as db:
        gpus = await nodes.gpus(db, [node.name])
    stays = home and old and (rack or home.name).lower() == home.name.lower()
    if not (stays and old and old.model_copy(update={"hcas": node.hcas}) == node and any(g.holder_id for g in gpus)):
        result, _ = await documents.apply(fencing.replica, caller, changed, dry_run=dry_run, if_match=etag)
        return NodeResult(node=node, changes=result.changes, dry_run=dry_run, operations=[])
    if node == old:
        return NodeResult(node=node, changes=[], dry_run=dry_run, operations=[])
    if len(node.hcas) != (count := max(gpu.index for gpu in gpus) + 1):
        raise Rejected("site_conflict", f"{node.name} is in use and has {count} GPUs: give `hcas` for each.")
    operations = await _rewire(fencing, caller, node, gpus, dry_run)
    return NodeResult(node=node, changes=[f"change node {node.name}"], dry_run=dry_run, operations=operations)


async def _rewire(fencing: Fencing, caller: Caller, node: Node, gpus: Sequence[Gpu], dry_run: bool) -> list[Operation]:
    subnet_of = {port.guid: subnet for subnet, ports in (await _surveys(fencing.readers)).items() for port in ports}
    by_owner: dict[str | None, dict[int, list[Port]]] = defaultdict(dict)
    for gpu in gpus:
        had = {port.guid: port for port in gpu.ports}
        if (guids := node.hcas[gpu.index]) == list(had):
            continue
        if gpu.committed and (unseen := [guid for guid in guids if guid not in had and guid not in subnet_of]):
            raise Rejected("no_ports", f"No UFM lists port {some(unseen)} of {gpu}. Check its GUID and cable.")
        ports = [had.get(guid) or Port(guid, subnet_of.get(guid)) for guid in guids]
        by_owner[gpu.holder if gpu.committed else None][gpu.index] = ports
    parts = {owner: _NewPorts(node.name, ports, caller.name) for owner, ports in by_owner.items()}
    spare = parts.pop(None, None)
    changes = [
        Change(
            "rewire",
            tenant,
            choose=part,
            rewire={(node.name, index): ports for index, ports in part.ports.items()},
            on_commit=part.store,
        )
        for tenant, part in parts.items()
        if tenant
    ]
    if await _noted_after_restore(fencing.replica, caller, changes, spare, dry_run=dry_run):
        return []
    # Try every part before doing any, so that only a device's failure can leave a shared tray half changed.
    operations = [await coordinator.submit(fencing, caller, change, Options(dry_run=True)) for change in changes]
    for change, planned in zip(changes, operations, strict=True):
        if any(step.phase == "add" for step in planned.steps):
            await _check_in_no_other_pkey(fencing.readers, planned.tenant_id, parts[change.tenant].guids)
    await _store_spare(fencing.database, spare, dry_run=True)
    if dry_run:
        return operations
    operations = []
    for change in changes:
        operations.append(await coordinator.submit(fencing, caller, change))
        if operations[-1].state != "succeeded":
            return operations
    await _store_spare(fencing.database, spare, dry_run=False)
    await documents.await_first_readings(fencing.replica)
    return operations


@dataclass(frozen=True, slots=True)
class _NewPorts:
    """For one owner's GPUs on a node. As a `planning.Chooser` it chooses nothing, and checks in the reservation."""

    node: str
    ports: Mapping[int, Sequence[Port]]
    actor: str

    @property
    def guids(self) -> list[str]:
        return [port.guid for ports in self.ports.values() for port in ports]

    async def __call__(self, tx: Tx, tenant: TenantRecord) -> tuple[list[Selector], list[Selector]]:
        await self.check(tx, tenant.id)
        return [], []

    async def check(self, tx: Tx, tenant_id: int | None) -> None:
        await locks.take(tx, locks.Lock.PKEYS)
        for row in await nodes.places_of(tx, self.guids):
            if row["node"] != self.node or row["index"] not in self.ports:
                raise Rejected("site_conflict", f"Port {row['guid']} is {row['node']}:{row['index']}'s. Free it first.")
        if taken := await partitions.spoken_for(tx, self.guids, tenant_id):
            raise Rejected("site_conflict", f"Port {some(taken)} is, or may still be, in another tenant's PKey.")

    async def store(self, tx: Tx) -> None:
        await nodes.set_ports(tx, self.node, self.ports)
        await stored.assign_subnets(tx)
        detail = f"The site changed: new ports for {self.node}:{','.join(map(str, self.ports))}."
        await events.append(tx, [NewEvent("site.applied", detail, actor=self.actor)])
        await replicas.notify(tx, [DEVICES])

    async def store_unowned(self, tx: Tx) -> None:
        if await nodes.in_use(tx, self.node, self.ports):
            raise Rejected("site_conflict", f"GPUs of {self.node} are changing hands. Retry when they have settled.")
        await self.check(tx, None)
        await self.store(tx)


async def _noted_after_restore(
    replica: Replica, caller: Caller, changes: Sequence[Change], spare: _NewPorts | None, *, dry_run: bool
) -> bool:
    """A tray swapped since the backup must be known before a side is taken, and until then nothing is written."""
    async with replica.database.transaction() as tx:
        await stored.lock(tx)
        if await maintenance.site_paused(tx) != RESTORED:
            return False
        for change in changes:
            tenant = visible(caller, change.tenant, await tenants.lock(tx, change.tenant))
            await documents.commit_unwritten(replica, tx, tenant, change)
            if change.on_commit:
                await change.on_commit(tx)
        if spare:
            await spare.store_unowned(tx)
        if dry_run:
            await tx.rollback()
    await documents.await_first_readings(replica)
    return True


async def _store_spare(database: Database, spare: _NewPorts | None, *, dry_run: bool) -> None:
    if spare:
        async with database.transaction() as tx:
            await stored.lock(tx)
            await spare.store_unowned(tx)
            if dry_run:
                await tx.rollback()


async def _check_in_no_other_pkey(readers: Readers, tenant_id: int, guids: Collection[str]) -> None:
    """UFM would let them into a second one, and a reconciler cannot mark a port as external before the site has it."""
    for subnet, inspection in await _ask_subnets(readers.database, partial(inspect, readers)):
        found = inspection.comparison
        others = (seen for fence, seen in (*found.ours, *found.changed) if seen and fence.tenant_id != tenant_id)
        for pkey in (*found.foreign, *others):
            if taken := sorted(pkey.members.intersection(guids)):
                where = f"{subnet.spell(pkey.number)} of {subnet.name}"
                raise Rejected("site_conflict", f"Port {some(taken)} is in {where}. Take it out first.")


async def _surveys(readers: Readers) -> dict[int, Sequence[PortReading]]:
    surveys = await _ask_subnets(readers.database, lambda subnet: readers.subnet_manager(subnet).survey())
    return {subnet.id: survey.ports for subnet, survey in surveys}


async def _ask_subnets(database: Database, ask: Callable[[DeviceRecord], Awaitable[T]]) -> list[tuple[DeviceRecord, T]]:
    async with database.statements() as db:
        subnets = await devices.with_subnets(db, [])
    found = []
    for subnet in sorted(subnets.values(), key=lambda subnet: subnet.name):
        try:
            found.append((subnet, await ask(subnet)))
        except DeviceError as error:
            raise Rejected("device_unavailable", f"{subnet.name} cannot be asked for the ports: {error}") from None
    return found


def _find(document: Site, name: str) -> tuple[Rack, Node] | None:
    placed = ((rack, node) for rack in document.racks for node in rack.nodes)
    return next((each for each in placed if each[1].name.lower() == name.lower()), None)


def _with_node(document: Site, rack_name: str | None, node: Node) -> Site:
    if rack_name is None:
        raise Rejected("not_found", f"The site has no node called {node.name}. To add it, say which `rack` it is in.")
    if all(rack.name.lower() != rack_name.lower() for rack in document.racks):
        raise Rejected("invalid_request", f"rack: the site has no rack called {rack_name}.")

    def refit(rack: Rack) -> Rack:
        named = {each.name.lower(): each for each in rack.nodes}
        if rack.name.lower() == rack_name.lower():
            named[node.name.lower()] = node
        elif named.pop(node.name.lower(), None) is None:
            return rack
        return validated(Rack, {**dict(rack), "nodes": list(named.values())})

    return validated(Site, {**dict(document), "racks": [refit(rack) for rack in document.racks]})
