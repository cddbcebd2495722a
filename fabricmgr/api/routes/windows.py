"""Maintenance windows, and tenants' notices."""

from typing import Annotated

from litestar import Response, delete, get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, PathParameter, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Asked, DryRun, Paged
from fabricmgr.control.evidence import notices
from fabricmgr.control.site import windows
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.windows import NewWindow, Notice, Window, WindowState

TAGS = ["maintenance"]
ALL = "/maintenance/windows"
ONE = "/maintenance/windows/{id:int}"
DRY_RUN = {200: ResponseSpec(Window, generate_examples=False, description="What a dry run would have done.")}
CLOSED = {204: ResponseSpec(None, description="It is over.")}
Id = Annotated[int, PathParameter(ge=1, lt=2**31)]
States = Annotated[
    list[WindowState] | None, QueryParameter(name="state", description="By default, scheduled and active.")
]


@post(ALL, opt=needs(Right.OPERATE), tags=TAGS, responses=DRY_RUN)
async def schedule_window(request: Call, data: JSONBody[NewWindow], options: Asked) -> Response[Window]:
    """Plan work on racks, trays or a device. Its tenants get notice, and its cordons and pauses keep its time."""
    made = await windows.schedule(request.plane.database, request.caller, data, options)
    if options.dry_run:
        return Response(made, status_code=200)
    return Response(made, headers={"Location": f"/api/v1{ALL}/{made.id}"})


@get(ALL, opt=needs(Right.READ_ALL), tags=TAGS)
async def list_windows(request: Call, paging: Paged, states: States = None) -> Page[Window]:
    return await windows.page(request.plane.database, paging, states)


@get(ONE, opt=needs(Right.READ_ALL), tags=TAGS)
async def get_window(request: Call, id: Id) -> Window:
    return await windows.get(request.plane.database, id)


@delete(ONE, opt=needs(Right.OPERATE), tags=TAGS, status_code=200, responses=CLOSED)
async def close_window(request: Call, id: Id, dry_run: DryRun = False) -> Response[Window | None]:
    """Cancel a window, or end it early. The record stays. 200 answers a dry run."""
    closed = await windows.close(request.plane.database, request.caller, id, dry_run=dry_run)
    return Response(closed) if dry_run else Response(None, status_code=204)


@get("/tenants/{name:str}/notices", opt=needs(Right.READ_OWN), tags=["tenants"])
async def list_notices(request: Call, name: FromPath[str], paging: Paged) -> Page[Notice]:
    """Coming maintenance, failed trays, repairs and reservations that end, in words written for the tenant."""
    return await notices.page(request.plane.database, request.caller, name, paging)
