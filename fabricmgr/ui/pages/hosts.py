"""The nodes without GPUs."""

from litestar import Response, get
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import hosts, overview
from fabricmgr.domain.access import Right
from fabricmgr.models.base import HostName
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import page


class Position(BaseModel):
    cursor: HostName | None = None


@get("/hosts", opt=needs(Right.READ_ALL))
async def list_hosts(request: Call) -> Response[str]:
    database, paging = request.plane.database, Paging(cursor=forms.query(request, Position).cursor)
    found = await hosts.page(database, request.caller, paging)
    return await page(request, "hosts.html", found=found, ids=await overview.tenant_ids(database))
