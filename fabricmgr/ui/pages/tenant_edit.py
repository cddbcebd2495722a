"""Edit a tenant. Only the fields that were edited are saved, so someone else's change to another field stays."""

from typing import Any

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel, Json

from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import overview
from fabricmgr.control.operations import changes, tenancy
from fabricmgr.domain.access import Right
from fabricmgr.domain.devices import RATES_GBPS
from fabricmgr.domain.health import RepairPolicy
from fabricmgr.domain.inventory import PKeyPolicy
from fabricmgr.models.base import Count, Text
from fabricmgr.models.tenants import Tenant, TenantPatch, TenantQos
from fabricmgr.ui import forms, plans, selection, words
from fabricmgr.ui.faults import Faulty, Offer, beside
from fabricmgr.ui.render import go, html, page


class Edit(BaseModel):
    description: Text = ""
    gpu_limit: Count | None = None
    labels: str = ""
    pkey_policy: PKeyPolicy | None = None
    repair: RepairPolicy | None = None
    repair_grace_s: Count | None = None
    services: forms.Names = []
    mtu_kib: int | None = None
    rate_gbps: float | None = None
    service_level: int | None = None
    sharp: bool | None = None
    basis: Json[TenantPatch]  # the fields when the form was opened


@get("/tenants/{name:str}/edit", opt=needs(Right.OPERATE))
async def edit_page(request: Call, name: FromPath[str]) -> Response[str]:
    basis = _fields(tenant := await tenancy.get(request.plane.replica, request.caller, name))
    return await page(
        request,
        "tenant_edit.html",
        tenant=tenant,
        labels=_label_lines(basis),
        basis=basis.model_dump_json(),
        services=await overview.service_names(request.plane.database),
        rates=[f"{rate:g}" for rate in RATES_GBPS],
    )


@post("/tenants/{name:str}", opt=needs(Right.OPERATE))
async def edit_tenant(request: Call, name: FromPath[str]) -> Response[str]:
    plane, caller, edit = request.plane, request.caller, await forms.form(request, Edit)
    tenant = await tenancy.get(plane.replica, caller, name)
    edited = _edited(edit, _fields(tenant))
    on_devices = {field: edited.pop(field) for field in changes.ON_DEVICES & edited.keys()}
    policy = TenantPatch(**on_devices) if on_devices else None
    if policy:
        with beside(next(iter(on_devices.keys() - {"qos"}), "") if len(on_devices) == 1 else ""):
            plan = await plans.dry_run(request, changes.set_policy(name, policy), tenant)
        if not await forms.confirmed(request, seal := forms.seal(edit, tenant.etag)):
            moved, action = await selection.moved(plane, plan), "Save, and change the fabric"
            shown = {"plan": plan, "moved": moved, "action": action, "note": None, "fields": {}}
            return html(request, "parts/plan.html", seal=seal, **shown)
    # These are saved by themselves, so that they stay if the policy's operation is rolled back.
    if edited:
        await tenancy.update(plane.fencing, caller, name, TenantPatch(**edited), tenant.etag)
        tenant = await tenancy.get(plane.replica, caller, name)
    operation = policy and await tenancy.update(plane.fencing, caller, name, policy, tenant.etag)
    return go(request, f"/operations/{operation.id}" if operation else f"/tenants/{name}")


def _fields(tenant: Tenant) -> TenantPatch:
    return TenantPatch(**tenant.model_dump(include=set(TenantPatch.model_fields)))


def _edited(edit: Edit, now: TenantPatch) -> dict[str, Any]:
    """The fields to save. Raises `Faulty` for those that someone else has changed as well."""
    qos = edit.model_dump(include=set(TenantQos.model_fields), exclude_none=True)
    typed = edit.model_dump(include=set(TenantPatch.model_fields))
    typed |= {"labels": _read_labels(edit.labels, edit.basis), "qos": forms.checked(TenantQos, **qos) if qos else None}
    before, theirs = dict(edit.basis), dict(now)
    # What the form does not have, or has no default for, stays as it was.
    typed = before | typed | {field: before[field] for field in ("repair", "repair_grace_s") if typed[field] is None}
    edited = {
        field: value
        for field, value in forms.checked(TenantPatch, **typed)
        if value not in (before[field], theirs[field])
    }
    if contested := {field: theirs[field] for field in edited if theirs[field] != before[field]}:
        shown = theirs | {
            "labels": ", ".join(_label_lines(now)),
            "services": ", ".join(now.services),
            "qos": words.qos(now.qos),
        }
        faults = {field: _changed_to(shown[field]) for field in contested}
        basis = edit.basis.model_copy(update=contested).model_dump_json()
        raise Faulty(faults, "stale", Offer("Save mine over theirs", {"basis": basis}))
    return edited


def _changed_to(value: object) -> str:
    return f"Someone else has just {'emptied this' if value in (None, '') else f'changed this to “{value}”'}."


def _label_lines(fields: TenantPatch) -> dict[str, tuple[str, str]]:
    return {" ".join(f"{key}={value}".split()): (key, value) for key, value in fields.labels.items()}


def _read_labels(text: str, basis: TenantPatch) -> dict[str, str]:
    """Parse the labels.

    A line that was left alone keeps its label exactly, though the API allows line breaks, and `=` in a key.
    """
    shown, labels = _label_lines(basis), {}
    for line in filter(None, map(str.strip, text.splitlines())):
        key, equals, value = map(str.strip, line.partition("="))
        key, value = shown.get(line, (key, value))
        if not equals or not key or key in labels:
            raise Faulty({"labels": f"Write {line[:80]!r} as key=value, and give each key once."})
        labels[key] = value
    return labels
