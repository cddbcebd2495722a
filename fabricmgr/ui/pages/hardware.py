"""The inventory of trays."""

from litestar import Response, get
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import filters, hardware
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import beside
from fabricmgr.ui.render import page


class InventoryQuery(BaseModel):
    rack: Text | None = None
    tenant: Text | None = None
    cursor: str | None = None


@get("/inventory", opt=needs(Right.READ_OWN))
async def show_inventory(request: Call) -> Response[str]:
    asked, plane, caller = await forms.filters(request, InventoryQuery), request.plane, request.caller
    with forms.noting_faults(request), beside("rack", "not_found"):
        await filters.check(plane.database, caller, device=asked.rack)
    found = await hardware.page(plane.replica, caller, Paging(72, asked.cursor), rack=asked.rack, tenant=asked.tenant)
    return await page(request, "inventory.html", found=found, asked=asked)


@get("/inventory/{name:str}", opt=needs(Right.READ_OWN))
async def show_tray(request: Call, name: FromPath[str]) -> Response[str]:
    return await page(request, "tray.html", tray=await hardware.get(request.plane.replica, request.caller, name))
