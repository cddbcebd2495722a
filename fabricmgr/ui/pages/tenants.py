"""Tenants: the list, one tenant's fences and history, and its deletion."""

from itertools import groupby
from operator import attrgetter
from typing import Annotated
from uuid import uuid4

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel, Field

from fabricmgr.api import problems
from fabricmgr.api.call import Call, needs
from fabricmgr.client.hostlist import fold_gpus
from fabricmgr.control.evidence import notices, overview, topology
from fabricmgr.control.identity import tokens
from fabricmgr.control.operations import changes, coordinator, tenancy
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import HostName, Name
from fabricmgr.models.filters import OperationFilters
from fabricmgr.models.tenants import NewTenant, NodeGpus
from fabricmgr.store.paging import Paging
from fabricmgr.topology.formats import FORMATS
from fabricmgr.topology.view import Options as TopologyOptions
from fabricmgr.ui import forms, plans, selection
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, page

ONE = "/tenants/{name:str}"


class Deletion(BaseModel):
    typed: str = ""
    abandon: forms.Names = []
    etag: str
    key: Name


class Abandoned(BaseModel):
    abandon: forms.Names = []


class Which(BaseModel):
    id: Annotated[int, Field(ge=1, lt=2**31)] | None = None


class Reader(BaseModel):
    node: HostName | None = None


@get("/tenants", opt=needs(Right.READ_ALL))
async def list_tenants(request: Call) -> Response[str]:
    tenants, statuses = (
        await overview.holders(request.plane.database),
        await overview.tenant_statuses(request.plane.replica),
    )
    return await page(request, "tenants.html", tenants=tenants, statuses=statuses)


@post("/tenants", opt=needs(Right.OPERATE))
async def create_tenant(request: Call) -> Response[str]:
    with beside("name", "tenant_exists"):
        tenant = await tenancy.create(request.plane.replica, request.caller, await forms.form(request, NewTenant))
    return go(request, f"/tenants/{tenant.name}")


@get(ONE, opt=needs(Right.READ_OWN))
async def show_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, which = request.plane, request.caller, forms.query(request, Which)
    if caller.may(Right.READ_ALL) and (deleted := await overview.deleted_tenant(plane.database, name, which.id)):
        past = await tenancy.history(plane.database, caller, Paging(50), OperationFilters(tenant_id=deleted.id))
        return await page(request, "tenant_deleted.html", tenant=deleted, operations=past.items)
    tenant = await tenancy.get(plane.replica, caller, name)
    nodes = await overview.share(plane.database, tenant.id)
    racks = {place: list(rows) for place, rows in groupby(nodes, attrgetter("rack", "group"))}
    sizes = {row.node: row.size for row in nodes}
    history = await tenancy.history(plane.database, caller, Paging(8), OperationFilters(tenant=tenant.name))
    return await page(
        request,
        "tenant.html",
        tenant=tenant,
        racks=racks,
        hostlists={
            place: fold_gpus([NodeGpus(node=row.node, indices=row.indices) for row in rows], sizes)
            for place, rows in racks.items()
        },
        partitions={(partition.device, partition.group): partition for partition in tenant.partitions},
        operations=history.items,
        tokens=(await tokens.page(plane.database, Paging(), tenant.name)).items
        if caller.may(Right.ADMINISTER)
        else None,
        formats=FORMATS,
        notices=(await notices.page(plane.database, caller, tenant.name, Paging(20))).items,
    )


@get(f"{ONE}/topology/{{format:str}}", opt=needs(Right.READ_OWN))
async def download_topology(request: Call, name: FromPath[str], format: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    options = TopologyOptions(node=forms.query(request, Reader).node)
    try:
        document = await topology.render(request.plane.database, request.caller, name, format, options)
    except Rejected as error:
        if error.code != "no_topology":
            raise
        why = problems.describe(request, error).detail
        return await page(request, "topology.html", tenant=tenant, format=format, why=why, node=options.node)
    headers = {"Content-Disposition": f'attachment; filename="{document.file_name}"'}
    return Response(document.text, media_type=document.media_type, headers=headers)


@get(f"{ONE}/delete", opt=needs(Right.OPERATE))
async def deletion_page(request: Call, name: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    abandon, plan, moved, refusal = forms.query(request, Abandoned).abandon, None, None, None
    try:
        plan = await plans.dry_run(request, changes.delete(name, force=True, abandon=abandon), tenant)
        moved = await selection.moved(request.plane, plan)
    except Rejected as error:
        refusal = error if isinstance(error, Faulty) else Faulty({"": error.detail})
    shown = {"plan": plan, "moved": moved, "refusal": refusal, "abandon": " ".join(abandon)}
    return await page(request, "tenant_delete.html", tenant=tenant, key=uuid4(), **shown)


@post(f"{ONE}/delete", opt=needs(Right.OPERATE))
async def delete_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    asked = await forms.form(request, Deletion)
    if asked.typed and asked.typed.lower() != name.lower():
        raise Faulty({"typed": f"That is not this tenant's name. Type {name} to delete it."})
    options = Options(wait=False, idempotency_key=asked.key, if_match=asked.etag)
    change = changes.delete(name, force=bool(asked.typed), abandon=asked.abandon)
    with forms.unless_outdated(request):
        operation = await coordinator.submit(request.plane.fencing, request.caller, change, options)
        return go(request, f"/operations/{operation.id}")
    raise Rejected("stale", f"{name} has just changed. Read the plan above again, then confirm.")
