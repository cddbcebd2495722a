"""Racks, subnets, GPUs, hosts and the audit."""

from typing import Annotated

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.evidence import audit, filters, fleet, hosts
from fabricmgr.domain.access import Right
from fabricmgr.domain.inventory import GpuState
from fabricmgr.models.base import Page
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Audit, Gpu, Host, Rack, RackDetail, Subnet

TAGS = ["fleet"]


@get("/racks", opt=needs(Right.READ_ALL), tags=TAGS)
async def list_racks(request: Call, paging: Paged) -> Page[Rack]:
    return await fleet.racks(request.plane.replica, paging)


@get("/racks/{name:str}", opt=needs(Right.READ_ALL), tags=TAGS)
async def get_rack(request: Call, name: FromPath[str]) -> RackDetail:
    """A rack with its trays and its partitions, foreign ones included."""
    return await fleet.rack(request.plane.replica, name)


@get("/subnets", opt=needs(Right.READ_ALL), tags=TAGS)
async def list_subnets(request: Call, paging: Paged) -> Page[Subnet]:
    return await fleet.subnets(request.plane.replica, paging)


@get("/gpus", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_gpus(
    request: Call,
    paging: Paged,
    rack: FromQuery[str | None] = None,
    node: FromQuery[str | None] = None,
    tenant: FromQuery[str | None] = None,
    gpu_state: Annotated[GpuState | None, QueryParameter(name="state")] = None,
) -> Page[Gpu]:
    await filters.check(request.plane.database, request.caller, tenant=tenant, device=rack, node=node)
    return await fleet.gpus(request.plane.replica, request.caller, paging, GpuFilters(rack, node, tenant, gpu_state))


@get("/hosts", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_hosts(request: Call, paging: Paged, tenant: FromQuery[str | None] = None) -> Page[Host]:
    """The nodes without GPUs, such as login nodes."""
    await filters.check(request.plane.database, request.caller, tenant=tenant)
    return await hosts.page(request.plane.database, request.caller, paging, tenant)


@get("/audit", opt=needs(Right.READ_OWN) | INSPECTS, tags=TAGS)
async def run_audit(request: Call, tenant: FromQuery[str | None] = None) -> Audit:
    """Read the devices now, and judge whether tenants are isolated."""
    return await audit.live(request.plane.readers, request.caller, tenant)
