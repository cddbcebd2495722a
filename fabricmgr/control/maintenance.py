"""Keep hardware out of the pool, or keep our hands off it: cordons, pauses and wipes."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fabricmgr.control import differences
from fabricmgr.control.plane import Plane
from fabricmgr.control.signals import device_topic
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord, Gpu
from fabricmgr.models.maintenance import (
    RESTORED,
    Cordon,
    Maintenance,
    Pause,
    Resume,
    Uncordon,
    Wipe,
    Wiped,
)
from fabricmgr.models.tenants import NodeGpus, Selector
from fabricmgr.store import allocations, devices, events, maintenance, nodes, replicas, site, tenants
from fabricmgr.store.database import Tx
from fabricmgr.store.events import NewEvent


async def overview(plane: Plane) -> Maintenance:
    async with plane.database.statements() as tx:
        found = await maintenance.overview(tx)
    found.paused = found.paused or plane.own_pause
    return found


async def site_paused(plane: Plane) -> str | None:
    """Why nothing at all is written, if that is so."""
    async with plane.database.statements() as tx:
        return await maintenance.site_paused(tx) or plane.own_pause


async def cordon(plane: Plane, caller: Caller, request: Cordon) -> Maintenance:
    """Whoever has the GPUs keeps them. Nobody is given them anew."""
    return await _set_cordon(plane, caller, request, request.reason)


async def uncordon(plane: Plane, caller: Caller, request: Uncordon) -> Maintenance:
    """Naming a tray lifts its GPUs' cordons too. Naming a rack leaves those of its trays."""
    return await _set_cordon(plane, caller, request, None)


async def _set_cordon(plane: Plane, caller: Caller, request: Uncordon, reason: str | None) -> Maintenance:
    async with plane.database.transaction() as tx:
        await site.lock(tx)  # so that no reservation that has yet to commit saw them as they were
        racks = [await _device(tx, name) for name in request.racks]
        if subnets := [device.name for device in racks if device.kind != "rack"]:
            raise Rejected("invalid_request", f"Only racks can be cordoned, and {some(subnets)} is a subnet.")
        gpus = await named_gpus(tx, [each for each in request.gpus if each.indices or reason is None])
        await _check_nodes(tx, request.gpus)
        await maintenance.cordon_racks(tx, [rack.id for rack in racks], reason)
        await maintenance.cordon_nodes(tx, [each.node for each in request.gpus if not each.indices], reason)
        await maintenance.cordon_gpus(tx, [gpu.id for gpu in gpus], reason)
        await events.append(tx, [cordon_event(caller, request, reason)])
    return await overview(plane)


def cordon_event(caller: Caller, request: Uncordon, reason: str | None) -> NewEvent:
    gpus = (f"{each.node}:{','.join(map(str, each.indices))}" if each.indices else each.node for each in request.gpus)
    what, data = some([*request.racks, *gpus]), request.model_dump(exclude_none=True)
    if reason is None:
        return NewEvent("maintenance.uncordoned", f"Uncordoned {what}.", actor=caller.name, data=data)
    return NewEvent("maintenance.cordoned", f"Cordoned {what}: {reason}", actor=caller.name, data=data)


async def pause(plane: Plane, caller: Caller, request: Pause) -> Maintenance:
    """Returns once the work that had already begun has ended, or has had the time that three steps can take."""
    async with plane.database.transaction() as tx:
        await site.lock(tx)  # after this, whatever claims a partition sees the pause
        device = await _device(tx, request.device) if request.device else None
        if device or await maintenance.site_paused(tx) != RESTORED:  # that reason is what guards the resumption
            await maintenance.pause(tx, device.id if device else None, request.reason)
        name = device.name if device else None
        detail = f"Writes to {name or 'the site'} are paused: {request.reason}"
        await events.append(tx, [NewEvent("maintenance.paused", detail, "warning", device=name, actor=caller.name)])
        await _wake(tx, device)
    with suppress(TimeoutError):
        async with asyncio.timeout(3 * plane.settings.device_timeout_s):
            while await _busy(plane, name):
                await asyncio.sleep(0.1)
    return await overview(plane)


async def _busy(plane: Plane, device: str | None) -> bool:
    async with plane.database.statements() as tx:
        return any(device in (None, name) for name in await maintenance.busy(tx))


async def resume(plane: Plane, caller: Caller, request: Resume) -> Maintenance:
    if plane.own_pause:
        raise Rejected("paused", f"Writes cannot resume while {plane.own_pause}. Restart it without that setting.")
    if not request.device and not request.force and await site_paused(plane) == RESTORED:
        await differences.check_agreed(plane)
    async with plane.database.transaction() as tx:
        await site.lock(tx)
        device = await _device(tx, request.device) if request.device else None
        await maintenance.pause(tx, device.id if device else None, None)
        name = device.name if device else None
        detail = f"The pause of {name or 'the site'} was lifted{' by force' * request.force}."
        await events.append(tx, [NewEvent("maintenance.resumed", detail, device=name, actor=caller.name)])
        await _wake(tx, device)
    return await overview(plane)


async def _wake(tx: Tx, device: DeviceRecord | None) -> None:
    await replicas.notify(
        tx, [device_topic(each.id) for each in ([device] if device else await devices.everything(tx))]
    )


async def confirm_wipe(plane: Plane, caller: Caller, wipe: Wipe) -> Wiped:
    """GPUs that are not waiting are left alone, so a repeat is harmless and a shared tray can be named whole."""
    async with plane.database.transaction() as tx:
        by_holder: dict[int, list[Gpu]] = defaultdict(list)
        for gpu in await named_gpus(tx, wipe.gpus):
            if gpu.holder_id and not gpu.committed:
                by_holder[gpu.holder_id].append(gpu)
        wiped: list[Gpu] = []
        for tenant_id, gpus in sorted(by_holder.items()):
            await tenants.lock_id(tx, tenant_id)
            waiting = set(await maintenance.mark_wiped(tx, tenant_id, [gpu.id for gpu in gpus]))
            await allocations.let_go(tx, tenant_id)
            wiped += [gpu for gpu in gpus if gpu.id in waiting]
        result = Wiped(gpus=NodeGpus.of(wiped))
        names = [each.node for each in result.gpus]
        if wipe.started_at and (again := await maintenance.released_since(tx, names, wipe.started_at)):
            raise Rejected("stale", f"{some(again)}: released after this wipe began. Wipe again, then confirm.")
        if wiped:
            news = NewEvent("maintenance.wiped", f"Wiped: {some(names)}.", actor=caller.name, data=result.model_dump())
            await events.append(tx, [news])
    return result


async def _device(tx: Tx, name: str) -> DeviceRecord:
    if (device := await devices.named(tx, name)) is None:
        raise Rejected("not_found", f"The site has no rack or subnet called {name}.")
    return device


async def _check_nodes(tx: Tx, selectors: Sequence[Selector]) -> None:
    known = await allocations.racks_of(tx, [each.node for each in selectors])
    if unknown := [each.node for each in selectors if each.node.lower() not in known]:
        raise Rejected("unknown_node", f"The site has no node called {some(unknown)}.")


async def named_gpus(tx: Tx, selectors: Sequence[Selector]) -> list[Gpu]:
    await _check_nodes(tx, selectors)
    on_node: dict[str, dict[int, Gpu]] = defaultdict(dict)
    for gpu in await nodes.gpus(tx, [each.node for each in selectors]):
        on_node[gpu.node.lower()][gpu.index] = gpu
    named = [(each.node, index) for each in selectors for index in each.indices or on_node[each.node.lower()]]
    if absent := [f"{node}:{index}" for node, index in named if index not in on_node[node.lower()]]:
        raise Rejected("unknown_gpu", f"There is no GPU {some(absent)}.")
    return [on_node[node.lower()][index] for node, index in named]
