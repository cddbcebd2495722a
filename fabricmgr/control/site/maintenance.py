"""Keep hardware out of the pool, or keep our hands off it: cordons, pauses and wipes."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fabricmgr.control.operations import hosting
from fabricmgr.control.operations.selectors import check_nodes, named_gpus
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import device_topic
from fabricmgr.control.site import health
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Gpu
from fabricmgr.models.maintenance import (
    Cordon,
    Cordoned,
    Maintenance,
    Pause,
    PausedDevice,
    Resume,
    SitePause,
    Uncordon,
    Wipe,
    Wiped,
)
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.store.database import Database, Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import allocations, hosts, tenants
from fabricmgr.store.recovery import doubt
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, maintenance, site


async def overview(replica: Replica) -> Maintenance:
    async with replica.database.statements() as db:
        found = await maintenance.overview(db)
    found.paused = found.paused or replica.settings.own_pause
    return found


async def site_pause(replica: Replica) -> SitePause:
    """Why nothing at all is written, if that is so."""
    async with replica.database.statements() as db:
        found = await maintenance.site_pause(db)
    return found._replace(reason=found.reason or replica.settings.own_pause)


async def cordon(replica: Replica, caller: Caller, request: Cordon) -> Maintenance:
    """Keep GPUs from being given to anyone anew. Whoever has them keeps them."""
    return await _set_cordon(replica, caller, request, request.reason)


async def uncordon(replica: Replica, caller: Caller, request: Uncordon) -> Maintenance:
    """Lift cordons. Naming a tray lifts its GPUs' cordons too. Naming a rack leaves those of its trays."""
    return await _set_cordon(replica, caller, request, None)


async def _set_cordon(replica: Replica, caller: Caller, request: Uncordon, reason: str | None) -> Maintenance:
    async with replica.database.transaction() as tx:
        await site.lock(tx)  # so that no reservation that has yet to commit saw them as they were
        racks = [await _device(tx, name) for name in request.racks]
        if subnets := [device.name for device in racks if device.kind != "rack"]:
            raise Rejected("invalid_request", f"Only racks can be cordoned, and {some(subnets)} is a subnet.")
        gpus = await named_gpus(tx, [each for each in request.gpus if each.indices or reason is None])
        await check_nodes(tx, request.gpus)
        if reason is None:
            _check_liftable([each for each in await maintenance.cordons(tx) if _names(request, each)], "cordon")
        homes = await allocations.racks_of(tx, [each.node for each in request.gpus])
        concerned = {*homes.values(), *(rack.id for rack in racks)}
        await maintenance.wait_for_reconcilers(tx, concerned)
        await maintenance.cordon_racks(tx, [rack.id for rack in racks], reason)
        await maintenance.cordon_nodes(tx, [each.node for each in request.gpus if not each.indices], reason)
        await maintenance.cordon_gpus(tx, [gpu.id for gpu in gpus], reason)
        await events.append(tx, [events.about_cordon(caller.name, request, reason)])
        await replicas.notify(
            tx, [device_topic(each) for each in concerned]
        )  # A cordon can decide whether a tray is parked.
        if reason is None and (trays := [each.node for each in request.gpus if not each.indices]):
            await health.take_back(tx, caller, trays, replica.settings.steady_s)
    return await overview(replica)


def _names(request: Uncordon, cordon: Cordoned) -> bool:
    if cordon.node is None:
        return cordon.rack.lower() in map(str.lower, request.racks)
    named = (each for each in request.gpus if each.node.lower() == cordon.node.lower())
    return any(not each.indices or cordon.index in each.indices for each in named)


def _check_liftable(standing: Sequence[Cordoned | PausedDevice], what: str) -> None:
    """Refuse to lift what only a window has set, since the request would seem to succeed and change nothing."""
    if standing and all(each.window for each in standing):
        window = standing[0].window
        detail = f"That {what} lasts as long as maintenance window {window}. `fabricmgr window end {window}` lifts it."
        raise Rejected("in_window", detail)


async def pause(replica: Replica, caller: Caller, request: Pause) -> Maintenance:
    """Pause writes to one device, or to the whole site.

    Returns once the work that had already begun has ended, or has had the time that three steps can take.
    """
    async with replica.database.transaction() as tx:
        await site.lock(tx)  # after this, whatever claims a partition sees the pause
        device = await _device(tx, request.device) if request.device else None
        if request.restored:
            await doubt.begin_recovery(tx, "restore", request.reason)
        elif device:
            await maintenance.pause_device(tx, device.id, request.reason)
        else:
            await maintenance.pause_site(tx, request.reason)
        name = device.name if device else None
        detail = f"Writes to {name or 'the site'} are paused: {request.reason}"
        await events.append(tx, [NewEvent("maintenance.paused", detail, "warning", device=name, actor=caller.name)])
        await _wake(tx, device)
    with suppress(TimeoutError):
        async with asyncio.timeout(3 * replica.settings.device_timeout_s):
            while await _busy(replica.database, name):
                await asyncio.sleep(0.1)
    return await overview(replica)


async def _busy(database: Database, device: str | None) -> bool:
    async with database.statements() as db:
        return any(device in (None, name) for name in await maintenance.busy(db))


def check_resumable(replica: Replica) -> None:
    if why := replica.settings.own_pause:
        raise Rejected("paused", f"Writes cannot resume while {why}. Restart it without that setting.")


async def resume(tx: Tx, caller: Caller, request: Resume, affected: Sequence[str] = ()) -> None:
    """Lift a pause, unchecked. `recovery.resumption` decides whether that is safe."""
    await site.lock(tx)
    device = await _device(tx, request.device) if request.device else None
    if device:
        _check_liftable([each for each in await maintenance.pauses(tx) if each.device == device.name], "pause")
    await (maintenance.resume_device(tx, device.id) if device else maintenance.resume_site(tx))
    name = device.name if device else None
    detail = f"The pause of {name or 'the site'} was lifted{' by force' * request.force}."
    if affected:
        detail += f" That affects {some(affected)}."
    data = {"tenants": affected} if affected else {}
    await events.append(tx, [NewEvent("maintenance.resumed", detail, device=name, actor=caller.name, data=data)])
    await _wake(tx, device)


async def _wake(db: Queries, device: DeviceRecord | None) -> None:
    await replicas.notify(
        db, [device_topic(each.id) for each in ([device] if device else await devices.everything(db))]
    )


async def confirm_wipe(database: Database, caller: Caller, wipe: Wipe) -> Wiped:
    """Return wiped GPUs to the pool.

    GPUs that are not waiting are left alone, so a repeat is harmless and a shared tray can be named whole.
    """
    async with database.transaction() as tx:
        by_holder: dict[int, list[Gpu]] = defaultdict(list)
        for gpu in await named_gpus(tx, wipe.gpus):
            if gpu.holder_id and not gpu.committed:
                by_holder[gpu.holder_id].append(gpu)
        named_hosts = await hosting.named(tx, wipe.hosts) if wipe.hosts else []
        wiped: list[Gpu] = []
        wiped_hosts: list[str] = []
        for tenant_id in sorted({*by_holder, *(host.holder_id for host in named_hosts if host.holder_id)}):
            await tenants.lock_id(tx, tenant_id)
            gpus = by_holder[tenant_id]
            wiped_hosts += await hosts.mark_wiped(tx, tenant_id, [host.id for host in named_hosts])
            waiting = set(await maintenance.mark_wiped(tx, tenant_id, [gpu.id for gpu in gpus]))
            await allocations.let_go(tx, tenant_id)
            wiped += [gpu for gpu in gpus if gpu.id in waiting]
        result = Wiped(gpus=NodeGpus.of(wiped), hosts=sorted(wiped_hosts))
        names = [*(each.node for each in result.gpus), *result.hosts]
        if wipe.started_at and (again := await maintenance.released_since(tx, names, wipe.started_at)):
            raise Rejected("stale", f"{some(again)}: released after this wipe began. Wipe again, then confirm.")
        if names:
            news = NewEvent("maintenance.wiped", f"Wiped: {some(names)}.", actor=caller.name, data=result.model_dump())
            await events.append(tx, [news])
    return result


async def _device(db: Queries, name: str) -> DeviceRecord:
    if (device := await devices.named(db, name)) is None:
        raise Rejected("not_found", f"The site has no rack or subnet called {name}.")
    return device
