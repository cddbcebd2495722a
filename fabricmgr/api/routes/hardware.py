"""The inventory of trays."""

from litestar import get
from litestar.params import FromPath, FromQuery

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged
from fabricmgr.control.evidence import filters, hardware
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.hardware import TrayInventory

TAGS = ["inventory"]


@get("/inventory", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_inventory(
    request: Call, paging: Paged, rack: FromQuery[str | None] = None, tenant: FromQuery[str | None] = None
) -> Page[TrayInventory]:
    """Each tray's place, GPUs, cables and failures. A tenant gets its own GPUs, without cables or failures."""
    await filters.check(request.plane.database, request.caller, tenant=tenant, device=rack)
    return await hardware.page(request.plane.replica, request.caller, paging, rack=rack, tenant=tenant)


@get("/inventory/{name:str}", opt=needs(Right.READ_OWN), tags=TAGS)
async def get_tray_inventory(request: Call, name: FromPath[str]) -> TrayInventory:
    """One node's tray, as a repair ticket needs it."""
    return await hardware.get(request.plane.replica, request.caller, name)
