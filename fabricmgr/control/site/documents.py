"""Apply a site document. That changes only the database, all or nothing; the reconcilers take it from there."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Sequence, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

from fabricmgr.control.fencing.claims import settle
from fabricmgr.control.fencing.drivers import is_own_witness, schemes
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.operations import booking, changes, placement, planning
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import DEVICES, EVENTS, device_topic
from fabricmgr.control.replica.tasks import nap
from fabricmgr.control.site import health, offerings, ports
from fabricmgr.domain.access import Caller
from fabricmgr.domain.checks import check_fresh
from fabricmgr.domain.devices import DEFAULT_PARTITION
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.models.site import Rack, Site, SiteResult, Subnet
from fabricmgr.models.sitediff import SiteDiff, address
from fabricmgr.models.succession import ReplacedPorts, Succession
from fabricmgr.store.database import Database, DatabaseUnavailable, Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.evidence import lookups
from fabricmgr.store.fencing import partitions, portfaults
from fabricmgr.store.fencing.partitions import Outcome
from fabricmgr.store.operations import allocations, operations, reservations, space, tenants
from fabricmgr.store.reconcile import hardware
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, marks, site, windows

_FIRST_READING_S = 3


class _PortsReplaced(Exception):
    """The subnets must be asked about these, which cannot be done within a transaction."""

    def __init__(self, replaced: Sequence[ReplacedPorts]) -> None:
        self.replaced = replaced


async def get(database: Database) -> tuple[Site, str]:
    """The document and its ETag."""
    async with database.statements() as db:
        document, etag = await site.document(db)
    return await asyncio.to_thread(Site.model_validate_json, document), etag


async def apply(
    readers: Readers,
    caller: Caller,
    document: Site,
    *,
    dry_run: bool = False,
    if_match: str | None = None,
    readdress: Collection[str] = (),
) -> tuple[SiteResult, str]:
    """Replace the site.

    Returns the result and the site's ETag. `readdress` names subnets whose UFM has moved while in use.
    """
    check_drivers(document)
    attempt = partial(_apply, readers.replica, caller, document, dry_run, if_match, readdress)
    try:
        return await attempt(None)
    except _PortsReplaced as found:
        replaced = found.replaced
    return await attempt(await ports.listed_for(readers, replaced))


async def _apply(
    replica: Replica,
    caller: Caller,
    document: Site,
    dry_run: bool,
    if_match: str | None,
    readdress: Collection[str],
    on_fabric: Set[str] | None,
) -> tuple[SiteResult, str]:
    async with replica.database.transaction() as tx:
        await site.lock(tx)
        stored, etag = await site.document(tx)
        check_fresh(if_match, etag, "The site")
        diff = await asyncio.to_thread(lambda: SiteDiff(Site.model_validate_json(stored), document))
        described = list(diff.describe())
        defaults = await _default_partitions(tx, diff)
        result = SiteResult(
            changes=described,
            edits=await asyncio.to_thread(lambda: list(diff.edits())),
            warnings=list(_warnings(diff, defaults)),
            newly_managed=diff.newly_managed(),
            default_partitions=defaults,
            dry_run=dry_run,
        )
        if document == diff.old.site:
            return result, etag
        ours = await site.partitions_on(tx, [*diff.removed_devices, *diff.put_devices])
        await _check_conflicts(tx, diff, ours, {name.lower() for name in readdress})
        succession = await asyncio.to_thread(Succession, diff)
        if replaced := list(succession.replaced_ports()):
            if on_fabric is None:
                raise _PortsReplaced(replaced)
            ports.check_none_set_back(replaced, on_fabric)
        await site.lock_devices(tx, [*diff.removed_devices, *_revised(diff)])
        async with _keeping_marks(tx, succession):
            await _write(replica, tx, diff, ours, caller.name)
        if dry_run:
            await tx.rollback()
            return result, etag
        news = NewEvent("site.applied", f"The site changed: {some(described) or 'its order only'}.", actor=caller.name)
        await events.append(tx, [news])
        await replicas.notify(tx, [DEVICES])
        etag = await site.etag(tx)
    await await_first_readings(replica)
    if document.keeps_spares() or diff.old.site.keeps_spares():
        async with replica.database.transaction() as tx:
            await placement.set_spares_aside(tx)
    return result, etag


async def trust(replica: Replica, caller: Caller, name: str) -> None:
    """Accept whatever controller answers at a rack's address as that rack's, as after replacing a switch tray."""
    async with replica.database.transaction() as tx:
        rack = await devices.named(tx, name)
        if rack is None or rack.kind != "rack" or not rack.address:
            raise Rejected("not_found", f"The site has no rack with a controller called {name}.")
        await hardware.forget_identity(tx, [rack.id])
        detail = f"The controller that now answers for {rack.name} is to be trusted."
        await events.append(tx, [NewEvent("device.trusted", detail, "warning", device=rack.name, actor=caller.name)])
        await replicas.notify(tx, [DEVICES])
    await await_first_readings(replica)


def check_drivers(document: Site) -> None:
    places = [(f"subnets[{i}].url", each.url, schemes("subnet")) for i, each in enumerate(document.subnets)]
    agents = [scheme for scheme in schemes("witness") if not is_own_witness(f"{scheme}://")]
    for i, subnet in enumerate(document.subnets):
        if subnet.witness and is_own_witness(subnet.url):
            raise Rejected("invalid_request", f"subnets[{i}].witness: leave it out, since its `url` is its own witness")
        places += [(f"subnets[{i}].witness", subnet.witness, agents)] if subnet.witness else []
    for i, rack in enumerate(document.racks):
        places += [(f"racks[{i}].controller", rack.controller, schemes("rack"))] if rack.controller else []
    for place, url, known in places:
        if urlsplit(url).scheme not in known:
            raise Rejected("invalid_request", f"{place}: it must start with {' or '.join(f'{s}://' for s in known)}")


async def _default_partitions(db: Queries, diff: SiteDiff) -> list[str]:
    """The racks that come under management, except those that were last read without a default partition."""
    if not (managed := diff.newly_managed()):
        return []
    clear = await lookups.racks_without(db, DEFAULT_PARTITION)
    same = {name for name in diff.kept.intersection(clear) if "controller" not in diff.changed_fields(name)}
    return [name for name in managed if name.lower() not in same]


def _warnings(diff: SiteDiff, default_partitions: Sequence[str]) -> Iterator[str]:
    document = diff.new.site
    if default_partitions:
        yield (
            f"Coming under management: {some(default_partitions)}. Each rack's factory default partition will be "
            "deleted, which cuts NVLink for whatever runs in it."
        )
    if _manages(document) and not _manages(diff.old.site):
        yield "Ethernet is not fenced: isolate it by other means."
    addresses = {device.name: address(device) for device in diff.new.devices.values()}
    addresses |= {f"the witness of {subnet.name}": subnet.witness for subnet in document.subnets}
    if plain := [name for name, url in addresses.items() if urlsplit(url or "").scheme.endswith(("http", "grpc"))]:
        yield f"Not encrypted: {some(plain)}. Use https:// and grpcs:// outside a lab."
    if viewed := [device.name for device in diff.new.devices.values() if device.mode == "observe"]:
        yield f"View-only: {some(viewed)}. Nothing can be allocated there without `mode: manage`."
    if not document.subnets and len(document.racks) > 1:
        yield "There is no subnet, so tenants cannot span racks."
    if document.subnets and (bare := [n.name for _, n in diff.new.nodes.values() if not n.hcas or not all(n.hcas)]):
        yield f"Without `hcas` for each GPU, these cannot join a PKey: {some(bare)}."
    if all_spare := [rack.name for rack in document.racks if document.spares_of(rack) >= len(rack.nodes) > 0]:
        yield f"`spare_trays` leaves nothing to sell in {some(all_spare)}."
    yield from offerings.warnings(diff)


def _manages(document: Site) -> bool:
    return any(rack.mode == "manage" for rack in document.racks)


async def _check_conflicts(
    db: Queries, diff: SiteDiff, ours: Sequence[site.OurPartition], readdress: Collection[str]
) -> None:
    faults = [
        f"node {row.node} is {'in use by' if row.active else 'held for'} {row.tenant}"
        for row in await site.nodes_in_use(db, [*diff.removed_nodes, *diff.put_nodes])
        # GPUs that are merely held may leave together with their rack.
        if row.active or row.rack in diff.kept or row.node.lower() in diff.new.nodes
    ]
    if diff.removed_nodes:
        faults += [f"node {each.node} is {each}" for each in await reservations.bookings(db, nodes=diff.removed_nodes)]
    guids = [guid for name in diff.put_nodes for ports in diff.new.nodes[name][1].hcas for guid in ports]
    guids += offerings.new_guids(diff)
    faults += await offerings.conflicts(db, diff)
    if guids and not faults:
        faults += [f"port {guid} may still be in a tenant's PKey" for guid in await partitions.spoken_for(db, guids)]
    for row in ours:
        before = diff.old.devices[row.device]
        whose = f"{before.name} holds a partition of {row.tenant}"
        if row.device not in diff.kept:
            faults += [f"{whose}, so it cannot be removed"] * row.active
            continue
        after, fields = diff.new.devices[row.device], diff.changed_fields(row.device)
        if "mode" in fields and after.mode == "observe":
            faults.append(f"{whose}, so it cannot become view-only")
        if isinstance(after, Subnet):
            low, high = (int(pkey, 16) for pkey in after.pkey_range)
            if "url" in fields and row.device not in readdress:
                faults.append(f"{whose}; if the same UFM has moved, apply with readdress={before.name}")
            outside = "pkey_range" in fields and not low <= row.number <= high
            if not row.service and (outside or row.number in after.pkeys_in_common()):
                faults.append(f"{whose} as PKey {row.number:#x}, which must stay in range and cannot be shared")
    if faults:
        raise Rejected("site_conflict", f"Nothing was changed: {some(dict.fromkeys(faults))}.")


@asynccontextmanager
async def _keeping_marks(tx: Tx, succession: Succession) -> AsyncIterator[None]:
    """Carry cordons, pauses and windows over to whatever their hardware is called afterwards."""
    of_devices = await marks.of_devices(tx, succession.devices)
    of_nodes = await marks.take_from_nodes(tx, succession.nodes)
    await marks.rename_in_windows(tx, succession.devices, succession.nodes)
    yield
    await marks.put_on_devices(tx, (each._replace(name=succession.devices[each.name]) for each in of_devices))
    await marks.put_on_nodes(tx, (each._replace(name=succession.nodes[each.name]) for each in of_nodes))
    if await windows.rename(tx, succession.devices, succession.nodes):
        await windows.mark(tx)  # Hardware that has come back during its window is under it again too.


def _revised(diff: SiteDiff) -> list[str]:
    """The devices that get a new revision. New ports give every subnet one, since only a new reading finds them."""
    subnets = diff.new.site.subnets if diff.put_nodes or offerings.new_guids(diff) else ()
    return list(dict.fromkeys([*(subnet.name.lower() for subnet in subnets), *diff.put_devices]))


async def _write(replica: Replica, tx: Tx, diff: SiteDiff, ours: Sequence[site.OurPartition], actor: str) -> None:
    new = diff.new
    await _release_parked(tx, diff.removed_devices)
    await site.delete_devices(tx, diff.removed_devices)
    ids = await site.put_devices(tx, [new.devices[name] for name in _revised(diff)])
    await site.set_document(tx, new.site)
    await site.delete_nodes(tx, diff.removed_nodes)
    await health.forget_departed(tx, replica.settings.steady_s)
    await offerings.clear(tx, diff)
    if diff.put_nodes:
        await site.put_nodes(tx, [(ids[rack], node) for rack, node in map(new.nodes.__getitem__, diff.put_nodes)])
    await offerings.put(tx, diff)
    await site.assign_subnets(tx)
    await portfaults.follow_site(tx, [subnet.name for subnet in new.site.subnets if is_own_witness(subnet.url)])
    # A rack with tenants stays pinned to its NVLink domain, so a mistyped address cannot redirect their writes.
    vacant = diff.kept.intersection(diff.put_devices) - {row.device for row in ours}
    moved = [
        name for name in vacant if isinstance(new.devices[name], Rack) and "controller" in diff.changed_fields(name)
    ]
    await hardware.forget_identity(tx, [ids[name] for name in moved])
    await _release_departed(tx, [row for row in ours if row.device not in diff.kept])
    if "park_idle_trays" in diff.settings:
        await replicas.notify(tx, [device_topic(each.id) for each in await devices.everything(tx)])
    if "pkey_policy" in diff.settings:
        await _follow_policy(replica, tx, actor)


async def _release_departed(tx: Tx, departed: Sequence[site.OurPartition]) -> None:
    """End the rollbacks and holds that were waiting for a device that is no longer in the site."""
    by_tenant = defaultdict(list)
    for row in departed:
        by_tenant[row.tenant_id].append(row.id)
    for tenant_id, partition_ids in by_tenant.items():
        await allocations.let_go(tx, tenant_id, partition_ids)
        await events.append(tx, [*map(events.about, await operations.stop_waiting(tx, tenant_id, partition_ids))])


async def _release_parked(tx: Tx, departing: Collection[str]) -> None:
    """End the rollbacks that were waiting to park a tray of a rack that is leaving the site."""
    if departing and (parked := await partitions.parked_on(tx, await space.rack_ids(tx, departing))):
        ended = await operations.stop_waiting(tx, None, [fence.id for fence in parked])
        await events.append(tx, [*map(events.about, ended)])


async def _follow_policy(replica: Replica, tx: Tx, actor: str) -> None:
    """Commit the PKeys that the new policy makes or ends. The subnets' reconcilers then write them."""
    for tenant in await tenants.following_site_policy(tx):
        try:
            await commit_unwritten(replica, tx, tenant, changes.set_policy(tenant.name), actor)
        except Rejected as error:
            raise Rejected("site_conflict", f"pkey_policy cannot change for {tenant.name}: {error.detail}") from None


async def commit_unwritten(replica: Replica, tx: Tx, tenant: TenantRecord, change: Change, actor: str) -> None:
    """Record the partitions that a change calls for, and leave the devices to their reconcilers. No GPU may move."""
    plan = await planning.plan(replica, tx, tenant, change, actor, defer=True)
    fences = await booking.book(tx, plan, None, rest_s=replica.settings.settle_s)
    outcomes = [
        Outcome(fence.id, slot.device_id, plan.targets[slot], False, False, fence.unsettled_until)
        for slot, fence in fences.items()
    ]
    await settle(tx, tenant.id, outcomes)


async def await_first_readings(replica: Replica) -> None:
    """Wait briefly for changed devices to be read, since the caller's next request is likely to need them."""
    with suppress(TimeoutError, DatabaseUnavailable), replica.signals.alarm(EVENTS) as alarm:
        async with asyncio.timeout(_FIRST_READING_S):
            while True:
                async with replica.database.statements() as db:
                    if not await devices.unread_since_change(db):
                        return
                await nap(alarm, 0.1)
