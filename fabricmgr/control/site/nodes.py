"""Read and change one node of the site document, even while tenants run on it."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.operations import changes, coordinator, rewiring
from fabricmgr.control.operations.changes import NewPorts
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.site import documents, ports
from fabricmgr.domain import onboarding
from fabricmgr.domain.access import Caller
from fabricmgr.domain.checks import check_fresh, visible
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Gpu, Port
from fabricmgr.models.base import validated
from fabricmgr.models.maintenance import NodeResult
from fabricmgr.models.site import Node, Rack, Site
from fabricmgr.models.succession import ports_of
from fabricmgr.models.tenants import Operation
from fabricmgr.store.database import Database
from fabricmgr.store.operations import tenants
from fabricmgr.store.site import maintenance, nodes
from fabricmgr.store.site import site as stored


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
    hosts = onboarding.Hosts((await ports.surveys(readers)).values(), set(node.service_ports))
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
    """Add or change one node.

    `rack` places a new node, or moves one. It stops at the first operation that does not succeed.
    """
    document, etag = await documents.get(fencing.database)
    check_fresh(if_match, etag, "The site")
    home, old = _find(document, node.name) or (None, None)
    changed = await asyncio.to_thread(_with_node, document, rack or (home.name if home else None), node)
    async with fencing.database.statements() as db:
        gpus = await nodes.gpus(db, [node.name])
    stays = home and old and (rack or home.name).lower() == home.name.lower()
    if not (stays and old and old.model_copy(update={"hcas": node.hcas}) == node and any(g.holder_id for g in gpus)):
        if old and (gained := ports_of(node) - ports_of(old)):
            await _check_free_ports(fencing.readers, node.name, gained)
        result, _ = await documents.apply(fencing.readers, caller, changed, dry_run=dry_run, if_match=etag)
        return NodeResult(node=node, changes=result.changes, dry_run=dry_run, operations=[])
    if node == old:
        return NodeResult(node=node, changes=[], dry_run=dry_run, operations=[])
    if len(node.hcas) != (count := max(gpu.index for gpu in gpus) + 1):
        raise Rejected("site_conflict", f"{node.name} is in use and has {count} GPUs: give `hcas` for each.")
    operations = await _rewire(fencing, caller, node, gpus, dry_run)
    return NodeResult(node=node, changes=[f"change node {node.name}"], dry_run=dry_run, operations=operations)


async def _check_free_ports(readers: Readers, node: str, guids: Set[str]) -> None:
    await ports.check_listed(readers, node, guids)
    async with readers.database.statements() as db:
        recovering = (await maintenance.site_pause(db)).recovery
    if not recovering:  # After a restore, a tray that seems free may be in the PKey of a tenant that was forgotten.
        await ports.check_in_no_other_pkey(readers, guids)


async def _rewire(fencing: Fencing, caller: Caller, node: Node, gpus: Sequence[Gpu], dry_run: bool) -> list[Operation]:
    subnet_of = {port.guid: subnet for subnet, seen in (await ports.surveys(fencing.readers)).items() for port in seen}
    by_owner: dict[str | None, dict[int, list[Port]]] = defaultdict(dict)
    for gpu in gpus:
        had = {port.guid: port for port in gpu.ports}
        if (guids := node.hcas[gpu.index]) == list(had):
            continue
        if subnet_of and (unseen := [guid for guid in guids if guid not in had and guid not in subnet_of]):
            raise Rejected("no_ports", f"No UFM lists port {some(unseen)} of {gpu}. Check its GUID and cable.")
        wanted = [had.get(guid) or Port(guid, subnet_of.get(guid)) for guid in guids]
        by_owner[gpu.holder if gpu.committed else None][gpu.index] = wanted
    parts = {owner: NewPorts(node.name, new) for owner, new in by_owner.items()}
    spare = parts.pop(None, None)
    owned = {tenant: part for tenant, part in parts.items() if tenant}
    requests = [changes.rewire(tenant, part) for tenant, part in owned.items()]
    if await _recorded_after_restore(fencing.replica, caller, owned, spare, dry_run=dry_run):
        return []
    # Try every part before doing any, so that only a device's failure can leave a shared tray half changed.
    operations = [await coordinator.submit(fencing, caller, change, Options(dry_run=True)) for change in requests]
    for change, planned in zip(requests, operations, strict=True):
        if any(step.phase == "add" for step in planned.steps):
            await ports.check_in_no_other_pkey(fencing.readers, parts[change.tenant].guids, planned.tenant_id)
    if spare:
        await ports.check_in_no_other_pkey(fencing.readers, spare.guids)
    await _store_spare(fencing.database, spare, caller.name, dry_run=True)
    if dry_run:
        return operations
    operations = []
    for change in requests:
        operations.append(await coordinator.submit(fencing, caller, change))
        if operations[-1].state != "succeeded":
            return operations
    await _store_spare(fencing.database, spare, caller.name, dry_run=False)
    await documents.await_first_readings(fencing.replica)
    return operations


async def _recorded_after_restore(
    replica: Replica, caller: Caller, owned: Mapping[str, NewPorts], spare: NewPorts | None, *, dry_run: bool
) -> bool:
    """After a restore, record new ports without writing: they must be known before a side is taken."""
    async with replica.database.transaction() as tx:
        await stored.lock(tx)
        if not (await maintenance.site_pause(tx)).recovery:
            return False
        for name, part in owned.items():
            tenant = visible(caller, name, await tenants.lock(tx, name))
            await documents.commit_unwritten(replica, tx, tenant, changes.rewire(name, part), caller.name)
            await rewiring.store(tx, part, caller.name)
        if spare:
            await rewiring.store_unowned(tx, spare, caller.name)
        if dry_run:
            await tx.rollback()
    await documents.await_first_readings(replica)
    return True


async def _store_spare(database: Database, spare: NewPorts | None, actor: str, *, dry_run: bool) -> None:
    if spare:
        async with database.transaction() as tx:
            await stored.lock(tx)
            await rewiring.store_unowned(tx, spare, actor)
            if dry_run:
                await tx.rollback()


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
