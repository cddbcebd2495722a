"""Tenants: the list, one tenant's fences and history, and its deletion."""

from itertools import groupby
from operator import attrgetter
from uuid import uuid4

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.client.hostlist import fold_gpus
from fabricmgr.control.evidence import overview, topology
from fabricmgr.control.identity import tokens
from fabricmgr.control.operations import changes, coordinator, tenancy
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import PKeyPolicy
from fabricmgr.models.base import Count, Name, Text
from fabricmgr.models.filters import OperationFilters
from fabricmgr.models.tenants import NewTenant, NodeGpus, Tenant, TenantPatch
from fabricmgr.store.paging import Paging
from fabricmgr.topology.formats import FORMATS
from fabricmgr.ui import forms, selection
from fabricmgr.ui.render import go, html, page

ONE = "/tenants/{name:str}"


class Edit(BaseModel):
    description: Text = ""
    gpu_limit: Count | None = None
    labels: str = ""
    pkey_policy: PKeyPolicy | None = None
    etag: str


class Deletion(BaseModel):
    typed: str = ""
    etag: str
    key: Name


@get("/tenants", opt=needs(Right.READ_ALL))
async def list_tenants(request: Call) -> Response[str]:
    return await page(request, "tenants.html", tenants=await overview.holders(request.plane.database))


@post("/tenants", opt=needs(Right.OPERATE))
async def create_tenant(request: Call) -> Response[str]:
    tenant = await tenancy.create(request.plane.replica, request.caller, await forms.form(request, NewTenant))
    return go(request, f"/tenants/{tenant.name}")


@get(ONE, opt=needs(Right.READ_OWN))
async def show_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller = request.plane, request.caller
    tenant = await tenancy.get(plane.replica, caller, name)
    nodes = await overview.share(plane.database, tenant.id)
    racks = {rack: list(rows) for rack, rows in groupby(nodes, attrgetter("rack"))}
    sizes = {row.node: row.size for row in nodes}
    history = await tenancy.history(plane.database, caller, Paging(8), OperationFilters(tenant=tenant.name))
    return await page(
        request,
        "tenant.html",
        tenant=tenant,
        racks=racks,
        hostlists={
            rack: fold_gpus([NodeGpus(node=row.node, indices=row.indices) for row in rows], sizes)
            for rack, rows in racks.items()
        },
        partitions={partition.device: partition for partition in tenant.partitions},
        operations=history.items,
        tokens=(await tokens.page(plane.database, Paging(), tenant.name)).items
        if caller.may(Right.ADMINISTER)
        else None,
        formats=FORMATS,
    )


@post(ONE, opt=needs(Right.OPERATE))
async def edit_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, edit = request.plane, request.caller, await forms.form(request, Edit)
    tenant = await tenancy.get(plane.replica, caller, name)
    fields = edit.model_dump(exclude={"etag"}) | {"labels": _read_labels(edit.labels, tenant)}
    patch, seal = forms.checked(TenantPatch, **fields), forms.seal(edit)
    if patch.pkey_policy != tenant.pkey_policy and not await forms.confirmed(request, seal):
        change = changes.set_policy(name, patch)
        plan = await coordinator.submit(plane.fencing, caller, change, Options(dry_run=True, if_match=edit.etag))
        moved, action = await selection.moved(plane, plan), "Save, with this policy"
        return html(request, "parts/plan.html", plan=plan, moved=moved, action=action, seal=seal, note=None, fields={})
    operation = await tenancy.update(plane.fencing, caller, name, patch, edit.etag)
    return go(request, f"/operations/{operation.id}" if operation else f"/tenants/{name}")


@get(f"{ONE}/edit", opt=needs(Right.OPERATE))
async def edit_page(request: Call, name: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    return await page(request, "tenant_edit.html", tenant=tenant, labels=_label_lines(tenant))


def _label_lines(tenant: Tenant) -> dict[str, tuple[str, str]]:
    return {" ".join(f"{key}={value}".split()): (key, value) for key, value in tenant.labels.items()}


def _read_labels(text: str, tenant: Tenant) -> dict[str, str]:
    """A line that was left alone keeps its label exactly, though the API allows line breaks, and `=` in a key."""
    shown, labels = _label_lines(tenant), {}
    for line in filter(None, map(str.strip, text.splitlines())):
        key, equals, value = map(str.strip, line.partition("="))
        key, value = shown.get(line, (key, value))
        if not equals or not key or key in labels:
            raise Rejected("invalid_request", f"Labels: write {line[:80]!r} as key=value, and give each key once.")
        labels[key] = value
    return labels


@get(f"{ONE}/topology/{{format:str}}", opt=needs(Right.READ_OWN))
async def download_topology(request: Call, name: FromPath[str], format: FromPath[str]) -> Response[str]:
    document = await topology.render(request.plane.database, request.caller, name, format)
    headers = {"Content-Disposition": f'attachment; filename="{document.file_name}"'}
    return Response(document.text, media_type=document.media_type, headers=headers)


@get(f"{ONE}/delete", opt=needs(Right.OPERATE))
async def deletion_page(request: Call, name: FromPath[str]) -> Response[str]:
    tenant = await tenancy.get(request.plane.replica, request.caller, name)
    change = changes.delete(name, force=True)
    plan = await coordinator.submit(request.plane.fencing, request.caller, change, Options(dry_run=True))
    moved = await selection.moved(request.plane, plan)
    return await page(request, "tenant_delete.html", tenant=tenant, plan=plan, moved=moved, key=uuid4())


@post(f"{ONE}/delete", opt=needs(Right.OPERATE))
async def delete_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    asked = await forms.form(request, Deletion)
    if asked.typed and asked.typed.lower() != name.lower():
        raise Rejected("invalid_request", f"That is not this tenant's name. Type {name} to delete it.")
    options = Options(wait=False, idempotency_key=asked.key, if_match=asked.etag)
    change = changes.delete(name, force=bool(asked.typed))
    return go(
        request, f"/operations/{(await coordinator.submit(request.plane.fencing, request.caller, change, options)).id}"
    )
