"""Read the racks, subnets and GPUs."""

from typing import TypeVar

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Device, Gpu, Rack, RackDetail, Subnet
from fabricmgr.settings import Settings
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import fleet
from fabricmgr.store.paging import Paging

D = TypeVar("D", bound=Device)


def _here(settings: Settings, device: D) -> D:
    device.paused = settings.own_pause or device.paused
    return device


async def racks(replica: Replica, paging: Paging) -> Page[Rack]:
    async with replica.database.statements() as db:
        found = await fleet.racks(db, paging)
    return Page(items=[_here(replica.settings, each) for each in found.items], next=found.next)


async def rack(replica: Replica, name: str) -> RackDetail:
    async with replica.database.statements() as db:
        if (found := await fleet.rack(db, name)) is None:
            raise Rejected("not_found", f"The site has no rack called {name}.")
    return _here(replica.settings, found)


async def subnets(replica: Replica, paging: Paging) -> Page[Subnet]:
    async with replica.database.statements() as db:
        found = await fleet.subnets(db, paging)
    return Page(items=[_here(replica.settings, each) for each in found.items], next=found.next)


async def gpus(database: Database, caller: Caller, paging: Paging, filters: GpuFilters) -> Page[Gpu]:
    async with database.statements() as db:
        found = await fleet.gpus(db, paging, filters, caller.tenant_id)
    if caller.tenant:
        found.items = [tenant_view.gpu(each) for each in found.items]
    return found
