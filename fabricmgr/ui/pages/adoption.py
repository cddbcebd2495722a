"""Make tenants of what the fabric holds: at first, or after a restore."""

from collections.abc import Mapping

from litestar import Response, get, post

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.recovery import decisions, differences
from fabricmgr.control.site import adoption
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.adoption import Adoptee, Adoption, Decision, read_ref
from fabricmgr.ui import forms
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, html, page


@get("/adoption", opt=needs(Right.READ_ALL) | INSPECTS)
async def show_candidates(request: Call) -> Response[str]:
    return await page(request, "adoption.html", found=await adoption.preview(request.plane.readers))


@post("/adoption", opt=needs(Right.OPERATE))
async def adopt(request: Call) -> Response[str]:
    fields = {name: str(value).strip() for name, value in (await request.form()).items()}
    tenants = [_adoptee(fields, name.removeprefix("take-")) for name in fields if name.startswith("take-")]
    if not tenants:
        raise Rejected("invalid_request", "Tick the tenants to adopt.")
    asked = forms.checked(Adoption, tenants=tenants)
    found = await adoption.adopt(request.plane.readers, request.caller, asked, dry_run=True)
    if not await forms.confirmed(request, seal := forms.seal(found.tenants)):
        return html(request, "parts/adoption.html", found=found, seal=seal)
    await adoption.adopt(request.plane.readers, request.caller, asked)
    return go(request, "/tenants")


def _adoptee(fields: Mapping[str, str], row: str) -> Adoptee:
    with beside(f"partitions-{row}"):
        partitions = list(map(read_ref, fields.get(f"partitions-{row}", "").replace(",", " ").split() or [""]))
    with beside(f"name-{row}"):
        return forms.checked(Adoptee, name=fields.get(f"name-{row}", ""), partitions=partitions)


@get("/recovery", opt=needs(Right.READ_ALL) | INSPECTS)
async def show_differences(request: Call) -> Response[str]:
    return await page(request, "recovery.html", found=await differences.find(request.plane.readers))


@post("/recovery", opt=needs(Right.OPERATE))
async def take_side(request: Call) -> Response[str]:
    fields = await request.form()
    if not (names := fields.getall("tenant", [])):
        raise Faulty({"tenant": "Tick the tenants to decide."})
    decision = forms.checked(Decision, side=fields.get("side"), tenants=names)
    tenants = (await decisions.decide(request.plane.fencing, request.caller, decision, dry_run=True)).tenants
    if not await forms.confirmed(request, seal := forms.seal(decision, tenants)):
        return html(request, "parts/decision.html", side=decision.side, tenants=tenants, seal=seal)
    await decisions.decide(request.plane.fencing, request.caller, decision)
    return go(request, "/recovery")
