"""Draft a site from addresses and a tray sheet, and check its devices. The draft lives in the browser's form."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Literal

from litestar import Response, get, post
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.site import doctor, documents, onboarding
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.sheets import decode_sheet
from fabricmgr.models import sitefile
from fabricmgr.models.onboarding import Draft, SheetImport
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site
from fabricmgr.ui import forms
from fabricmgr.ui.pages.site import preview_or_apply
from fabricmgr.ui.render import html, page

ADMIN = needs(Right.ADMINISTER)


class Addresses(BaseModel):
    controllers: str = ""
    ufms: str = ""


class Work(BaseModel):
    step: Literal["import", "check", "apply"] = "apply"


@get("/site/draft", opt=ADMIN)
async def draft_page(request: Call) -> Response[str]:
    return await page(request, "draft.html")


@post("/site/discover", opt=ADMIN)
async def discover(request: Call) -> Response[str]:
    """The addresses join the present site, since a draft that left it out would remove it."""
    asked, (present, _) = await forms.form(request, Addresses), await documents.get(request.plane.database)
    taken = {each.name.lower() for each in (*present.racks, *present.subnets)}
    rack_names = (f"rack{number:02}" for number in count())
    subnet_names = chain(["compute"], (f"compute{number}" for number in count(2)))
    racks = [*present.racks, *_devices(asked.controllers, "controller", rack_names, taken)]
    subnets = [*present.subnets, *_devices(asked.ufms, "url", subnet_names, taken)]
    if not racks:
        raise Rejected("invalid_request", "Give the address of at least one rack's controller.")
    outline = forms.checked(Site, **{**dict(present), "racks": racks, "subnets": subnets})
    return await _show(request, await onboarding.discover(request.plane.settings, outline))


def _devices(text: str, field: str, names: Iterable[str], taken: set[str]) -> Iterator[dict[str, str]]:
    given = [[part.strip() for part in line.rpartition("=")] for line in text.splitlines() if line.strip()]
    used = taken | {name.lower() for name, _, _ in given}
    free = (name for name in names if name not in used)
    return ({"name": name or next(free), field: address} for name, _, address in given)


@post("/site/draft", opt=ADMIN, request_max_body_size=MAX_DOCUMENT_BYTES)
async def work_on_draft(request: Call) -> Response[str]:
    step = (await forms.form(request, Work)).step
    content = str((await request.form()).get("draft", "")).encode()  # not stripped: errors name its lines
    if step == "apply":
        return await preview_or_apply(request, content)
    document = await asyncio.to_thread(sitefile.load, content)
    if step == "check":
        return html(request, "parts/checks.html", diagnosis=await doctor.examine(request.plane.replica, document))
    text = decode_sheet(await forms.upload(request, "sheet", "a tray sheet"))
    sheet = forms.checked(SheetImport, site=document, sheet=text).sheet
    return await _show(request, await onboarding.import_sheet(request.plane.settings, document, sheet), imported=True)


async def _show(request: Call, draft: Draft, *, imported: bool = False) -> Response[str]:
    text = await asyncio.to_thread(sitefile.dump, draft.site)
    reply = html(request, "parts/draft.html", draft=draft, text=text, imported=imported)
    reply.headers["HX-Retarget"] = "#draft"
    return reply


@get("/doctor", opt=needs(Right.OPERATE))
async def examine_site(request: Call) -> Response[str]:
    return await page(request, "doctor.html", diagnosis=await doctor.examine(request.plane.replica))
