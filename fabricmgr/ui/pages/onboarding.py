"""Draft a site from addresses and a tray sheet, and check its devices. The draft lives in the browser's form."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Literal

from litestar import Response, get, post
from pydantic import BaseModel, Json

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.site import doctor, documents, onboarding
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.sheets import decode_sheet
from fabricmgr.models import sitefile
from fabricmgr.models.onboarding import Draft, SheetImport
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Device, Rack, Site, Subnet
from fabricmgr.ui import drafts, forms
from fabricmgr.ui.faults import Faulty, Offer, beside
from fabricmgr.ui.pages.site import preview_or_apply
from fabricmgr.ui.render import html, page

ADMIN = needs(Right.ADMINISTER)


class Addresses(BaseModel):
    controllers: str = ""
    ufms: str = ""


class Work(BaseModel):
    step: Literal["import", "check", "apply"] = "apply"
    basis: Json[dict[str, str]]


@get("/site/draft", opt=ADMIN)
async def draft_page(request: Call) -> Response[str]:
    return await page(request, "draft.html")


@post("/site/discover", opt=ADMIN)
async def discover(request: Call) -> Response[str]:
    """Draft a site from addresses.

    The addresses join the present site, since a draft that left it out would remove it.
    """
    asked, (present, _) = await forms.form(request, Addresses), await documents.get(request.plane.database)
    taken = {each.name.lower() for each in (*present.racks, *present.subnets)}
    rack_names = (f"rack{number:02}" for number in count())
    subnet_names = chain(["compute"], (f"compute{number}" for number in count(2)))
    with beside("controllers"):
        racks = [*present.racks, *_devices(Rack, asked.controllers, "controller", rack_names, taken)]
        if not racks:
            raise Rejected("invalid_request", "Give the address of at least one rack's controller.")
        documents.check_drivers(outline := forms.checked(Site, **{**dict(present), "racks": racks}))
    with beside("ufms"):
        subnets = [*present.subnets, *_devices(Subnet, asked.ufms, "url", subnet_names, taken)]
        documents.check_drivers(outline := forms.checked(Site, **{**dict(outline), "subnets": subnets}))
    draft = await onboarding.discover(request.plane.settings, outline)
    return await _show(request, draft, await asyncio.to_thread(drafts.basis, present))


def _devices(kind: type[Device], text: str, field: str, names: Iterable[str], taken: set[str]) -> Iterator[Device]:
    given = [[part.strip() for part in line.rpartition("=")] for line in text.splitlines() if line.strip()]
    used = taken | {name.lower() for name, _, _ in given}
    free = (name for name in names if name not in used)
    return (forms.checked(kind, name=name or next(free), **{field: address}) for name, _, address in given)


@post("/site/draft", opt=ADMIN, request_max_body_size=MAX_DOCUMENT_BYTES)
async def work_on_draft(request: Call) -> Response[str]:
    work = await forms.form(request, Work)
    content = str((await request.form()).get("draft", "")).encode()  # not stripped: errors name its lines
    with beside("draft", "invalid_request", "too_large", "site_conflict"):
        document = await asyncio.to_thread(sitefile.load, content)
        if work.step == "apply":
            site, etag = await documents.get(request.plane.database)
            await asyncio.to_thread(_check_current, document, work.basis, site)
            return await preview_or_apply(request, document, etag)
        if work.step == "check":
            return html(request, "parts/checks.html", diagnosis=await doctor.examine(request.plane.replica, document))
    with beside("sheet"):
        text = decode_sheet(await forms.upload(request, "sheet", "a tray sheet"))
        sheet = forms.checked(SheetImport, site=document, sheet=text).sheet
        draft = await onboarding.import_sheet(request.plane.settings, document, sheet)
    return await _show(request, draft, work.basis, imported=True)


def _check_current(draft: Site, basis: dict[str, str], site: Site) -> None:
    """Refuse a draft that would undo what someone else has done since, and offer it with their changes in it."""
    merged = drafts.merge(draft, basis, site)
    if not (merged.theirs or merged.contested):
        return
    fault = f"Since this draft was made, someone else has changed {some([*merged.contested, *merged.theirs])}."
    if merged.contested:
        fault += f" You have changed {some(merged.contested)} too, and there the draft would replace theirs."
    # If the two sides clash, the next preview names the line.
    text = sitefile.dump(Site.model_construct(**merged.fields))
    offer = Offer("Bring the draft up to date", {"draft": text, "basis": json.dumps(drafts.basis(site))})
    raise Faulty({"draft": fault}, "stale", offer)


async def _show(request: Call, draft: Draft, basis: dict[str, str], *, imported: bool = False) -> Response[str]:
    text = await asyncio.to_thread(sitefile.dump, draft.site)
    reply = html(request, "parts/draft.html", draft=draft, text=text, imported=imported, basis=json.dumps(basis))
    reply.headers["HX-Retarget"] = "#draft"
    return reply


@get("/doctor", opt=needs(Right.OPERATE) | INSPECTS)
async def examine_site(request: Call) -> Response[str]:
    return await page(request, "doctor.html", diagnosis=await doctor.examine(request.plane.replica))
