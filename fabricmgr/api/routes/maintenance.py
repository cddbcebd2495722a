"""Cordons, pauses, tray replacement and wipes."""

from litestar import Response, get, post
from litestar.params import FromPath, JSONBody

from fabricmgr.api import replies
from fabricmgr.api.call import Call, needs
from fabricmgr.api.openapi import CHANGE_RESPONSES
from fabricmgr.api.params import Abandon, Asked, DryRun
from fabricmgr.control.operations import changes
from fabricmgr.control.recovery import resumption
from fabricmgr.control.site import maintenance
from fabricmgr.domain.access import Right
from fabricmgr.models.adoption import Resumed
from fabricmgr.models.maintenance import Cordon, Maintenance, Pause, Replacement, Resume, Uncordon, Wipe, Wiped
from fabricmgr.models.tenants import Operation

TAGS = ["maintenance"]


@get("/maintenance", opt=needs(Right.READ_ALL), tags=TAGS)
async def get_maintenance(request: Call) -> Maintenance:
    """Everything that is paused, cordoned or waiting for a wipe."""
    return await maintenance.overview(request.plane.replica)


@post("/cordon", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def cordon(request: Call, data: JSONBody[Cordon]) -> Maintenance:
    """Keep GPUs, trays or racks from being allocated. Whoever has them keeps them."""
    return await maintenance.cordon(request.plane.replica, request.caller, data)


@post("/uncordon", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def uncordon(request: Call, data: JSONBody[Uncordon]) -> Maintenance:
    return await maintenance.uncordon(request.plane.replica, request.caller, data)


@post("/pause", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def pause(request: Call, data: JSONBody[Pause]) -> Maintenance:
    """Stop writing to a device, or to all. It answers when work that had begun has ended."""
    return await maintenance.pause(request.plane.replica, request.caller, data)


@post("/resume", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def resume(request: Call, data: JSONBody[Resume], dry_run: DryRun = False) -> Resumed:
    """In a recovery it is refused while any tenant differs. With `force`, it names each tenant that it affects."""
    return await resumption.resume(request.plane.fencing, request.caller, data, dry_run=dry_run)


@post("/wiped", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def confirm_wipe(request: Call, data: JSONBody[Wipe]) -> Wiped:
    """Confirm that released GPUs were reset and wiped, which returns them to the pool."""
    return await maintenance.confirm_wipe(request.plane.database, request.caller, data)


@post("/tenants/{name:str}/replace", opt=needs(Right.OPERATE), tags=TAGS, status_code=200, responses=CHANGE_RESPONSES)
async def replace_tray(
    request: Call, name: FromPath[str], data: JSONBody[Replacement], options: Asked, abandon: Abandon = None
) -> Response[Operation]:
    """Swap the tenant's GPUs on one tray for a spare's, in one operation, and cordon that tray."""
    return await replies.run(request, changes.replace_tray(name, data, abandon), options)
