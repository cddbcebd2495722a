"""The site as ONES's one fabric, with a rack for each of its scalable units."""

from typing import Annotated

from litestar import get
from litestar.params import FromPath, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.ones import views
from fabricmgr.api.ones.wire import Json
from fabricmgr.control.evidence import ones
from fabricmgr.domain.access import Right

_FABRIC = {"id": 1, "description": "Managed by fabricmgr"}


@get("/fabrics", opt=needs(Right.READ_ALL))
async def list_fabrics(request: Call) -> Json:
    name, racks = request.plane.settings.ones_fabric, await ones.rack_count(request.plane.database)
    return {"fabrics": [_FABRIC | {"fabricName": name, "numOfSUs": racks, "maxNumOfSUs": racks}]}


@get("/getAllFabrics", opt=needs(Right.READ_ALL))
async def all_fabrics(request: Call) -> list[Json]:
    return [await _fabric(request)]


@get("/getFabricByName/{fabric:str}", opt=needs(Right.READ_ALL))
async def fabric_by_name(request: Call) -> Json:
    return await _fabric(request)


async def _fabric(request: Call) -> Json:
    name, racks = request.plane.settings.ones_fabric, await ones.rack_count(request.plane.database)
    return _FABRIC | {"name": name, "numOfSus": racks, "isOnesControlled": True}


@get("/fabrics/{fabric:str}/available_servers", opt=needs(Right.READ_ALL))
async def available_servers(request: Call) -> Json:
    return {"availableGPUs": await ones.free_nodes(request.plane.database)}


@get("/fabrics/{fabric:str}/gpuTenantMappings", opt=needs(Right.READ_OWN))
async def gpu_mappings(
    request: Call, fabric: FromPath[str], name: Annotated[str | None, QueryParameter(name="tenantName")] = None
) -> list[Json]:
    tenants = [(each, views.config_status(each)) for each in await views.visible_tenants(request, name or None)]
    gpus = (
        (tenant.name, status, each.node, index)
        for tenant, status in tenants
        for each in tenant.gpus
        for index in each.indices
    )
    return [
        {
            "id": number,
            "fabricName": fabric,
            "serverName": node,
            "gpuIndex": index,
            "logicalGpuName": f"G{index}",
            "tenantName": tenant,
            "configStatus": status,
        }
        for number, (tenant, status, node, index) in enumerate(gpus, 1)
    ]


HANDLERS = [list_fabrics, all_fabrics, fabric_by_name, available_servers, gpu_mappings]
