"""Read the racks, subnets and GPUs."""

from typing import TypeVar

from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Page
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Device, Gpu, Rack, RackDetail, Subnet
from fabricmgr.store import fleet
from fabricmgr.store.paging import Paging

D = TypeVar("D", bound=Device)


def _here(plane: Plane, device: D) -> D:
    device.paused = plane.own_pause or device.paused
    return device


async def racks(plane: Plane, paging: Paging) -> Page[Rack]:
    async with plane.database.statements() as tx:
        found = await fleet.racks(tx, paging)
    return Page(items=[_here(plane, each) for each in found.items], next=found.next)


async def rack(plane: Plane, name: str) -> RackDetail:
    async with plane.database.statements() as tx:
        if (found := await fleet.rack(tx, name)) is None:
            raise Rejected("not_found", f"The site has no rack called {name}.")
    return _here(plane, found)


async def subnets(plane: Plane, paging: Paging) -> Page[Subnet]:
    async with plane.database.statements() as tx:
        found = await fleet.subnets(tx, paging)
    return Page(items=[_here(plane, each) for each in found.items], next=found.next)


async def gpus(plane: Plane, caller: Caller, paging: Paging, filters: GpuFilters) -> Page[Gpu]:
    async with plane.database.statements() as tx:
        found = await fleet.gpus(tx, paging, filters, caller.tenant_id)
    if caller.tenant:
        for gpu in found.items:
            gpu.cordon = gpu.cordon and "cordoned"  # an operator's reason may name anyone
    return found
