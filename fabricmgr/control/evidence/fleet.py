"""Read the racks, subnets and GPUs."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import status
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.status import Reading, Share
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Device, DevicePartition, Gpu, ParkedTray, Rack, RackDetail, Subnet
from fabricmgr.settings import Settings
from fabricmgr.store.database import Queries
from fabricmgr.store.evidence import fleet
from fabricmgr.store.evidence.status import readings, shares_on
from fabricmgr.store.fencing import parking
from fabricmgr.store.paging import Paging

D = TypeVar("D", bound=Device)


def _judged(settings: Settings, device: D, last: Mapping[str, Reading]) -> D:
    device.paused = settings.own_pause or device.paused
    if reading := last.get(device.name):
        device.status = status.of_device(reading)
        if isinstance(device, Rack):
            device.health = device.health and status.hardware_health(reading, device.health)
        elif isinstance(device, Subnet):
            _judge_partitions(device.foreign_pkeys, reading, ())
    return device


def _judge_partitions(partitions: Iterable[DevicePartition], reading: Reading, shares: Iterable[Share]) -> None:
    ours = {share.number: share for share in shares}
    for each in partitions:
        number = int(str(each.id), 0)
        if each.tenant is None:
            found = status.of_foreign_partition(reading, number)
        else:  # One with no share was deleted between the two statements.
            found = status.of_partition(reading, ours[number]) if number in ours else "changing"
        each.status, each.health = found, status.partition_health(reading, number, found, each.health)


async def _parked(db: Queries, last: Mapping[str, Reading]) -> list[ParkedTray]:
    return [
        ParkedTray(
            node=each.node,
            partition=each.number,
            status=status.of_parked_tray(last[each.rack], each.number, settled=each.settled, failed=bool(each.error)),
            error=each.error,
        )
        for each in await parking.on_racks(db, last.keys())
    ]


async def racks(replica: Replica, paging: Paging) -> Page[Rack]:
    async with replica.database.statements() as db:
        found = await fleet.racks(db, paging)
        last = await readings(db, replica.settings.stale_after_s, [each.name for each in found.items])
    return Page(items=[_judged(replica.settings, each, last) for each in found.items], next=found.next)


async def rack(replica: Replica, name: str) -> RackDetail:
    async with replica.database.statements() as db:
        if (found := await fleet.rack(db, name)) is None:
            raise Rejected("not_found", f"The site has no rack called {name}.")
        last, shares = await readings(db, replica.settings.stale_after_s, [name]), await shares_on(db, name)
        found.parked = await _parked(db, last)
    if reading := last.get(found.name):
        _judge_partitions(found.partitions, reading, shares)
        for tray in found.nodes:
            tray.health = status.hardware_health(reading, tray.health)
    return _judged(replica.settings, found, last)


async def subnets(replica: Replica, paging: Paging) -> Page[Subnet]:
    async with replica.database.statements() as db:
        found = await fleet.subnets(db, paging)
        last = await readings(db, replica.settings.stale_after_s, [each.name for each in found.items])
    return Page(items=[_judged(replica.settings, each, last) for each in found.items], next=found.next)


async def gpus(replica: Replica, caller: Caller, paging: Paging, filters: GpuFilters) -> Page[Gpu]:
    async with replica.database.statements() as db:
        found = await fleet.gpus(db, paging, filters, caller.tenant_id)
        last = await readings(db, replica.settings.stale_after_s, {each.rack for each in found.items})
        parked = {each.node for each in await _parked(db, last) if each.status == "verified"}
    for gpu in found.items:
        gpu.parked = gpu.node in parked
        if reading := last.get(gpu.rack):
            gpu.health, gpu.observed_at = status.hardware_health(reading, gpu.health), reading.at
    if caller.tenant:
        found.items = [tenant_view.gpu(each) for each in found.items]
    return found
