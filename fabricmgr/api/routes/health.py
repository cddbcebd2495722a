"""Nodes' health, and the repairs of tenants' failed trays."""

from typing import Annotated

from litestar import get, post
from litestar.params import FromQuery, JSONBody, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged
from fabricmgr.control.automation import repairs
from fabricmgr.control.evidence import filters
from fabricmgr.control.site import health
from fabricmgr.domain.access import Right
from fabricmgr.models.alertmanager import Notification
from fabricmgr.models.base import Page
from fabricmgr.models.health import AlertsTaken, HealthReport, NodeFailure, NodeHealth, Repairs, RepairStatus

TAGS = ["health"]


@post("/node-health", opt=needs(Right.REPORT_HEALTH), tags=TAGS, status_code=200)
async def report_health(request: Call, data: JSONBody[HealthReport]) -> NodeHealth:
    """Say that a node is unhealthy, or is so no longer. A tenant's admin always speaks as the source `tenant`."""
    return await health.report(request.plane.replica, request.caller, data)


@post("/node-health/alertmanager", opt=needs(Right.MONITOR), tags=TAGS, status_code=200)
async def take_alerts(request: Call, data: JSONBody[Notification]) -> AlertsTaken:
    """Alertmanager's webhook. A node is unhealthy while an alert that names it fires."""
    return await health.take_alerts(request.plane.replica, request.caller, data)


@get("/node-health", opt=needs(Right.READ_HEALTH), tags=TAGS)
async def list_node_health(
    request: Call,
    paging: Paged,
    node: FromQuery[str | None] = None,
    rack: FromQuery[str | None] = None,
    troubled: Annotated[bool | None, QueryParameter(description="Only nodes that are unhealthy or flap.")] = None,
) -> Page[NodeHealth]:
    await filters.check(request.plane.database, request.caller, node=node, device=rack)
    return await health.page(request.plane.replica, paging, node=node, rack=rack, troubled=troubled)


@get("/node-health/history", opt=needs(Right.READ_HEALTH), tags=TAGS)
async def list_failures(request: Call, paging: Paged, node: FromQuery[str | None] = None) -> Page[NodeFailure]:
    """Every failure, newest first, also of nodes that have left the site. None is ever pruned."""
    return await health.history(request.plane.database, paging, node)


@get("/repairs", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_repairs(
    request: Call,
    paging: Paged,
    tenant: FromQuery[str | None] = None,
    node: Annotated[str | None, QueryParameter(description="The failed tray, or the spare.")] = None,
    open: Annotated[bool | None, QueryParameter(description="Only those that have not ended.")] = None,
) -> Repairs:
    """Each failed tray of a tenant, what was done about it and what it waits for, newest first."""
    await filters.check(request.plane.database, request.caller, tenant=tenant, node=node)
    return await repairs.page(request.plane.database, request.caller, paging, tenant=tenant, node=node, open_=open)


@post("/repairs/resume", opt=needs(Right.OPERATE), tags=TAGS, status_code=200)
async def resume_repairs(request: Call) -> RepairStatus:
    """Let automatic repairs go on after they have stopped, with a fresh hour's allowance."""
    return await repairs.resume(request.plane.database, request.caller)
