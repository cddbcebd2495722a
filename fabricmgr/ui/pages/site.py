"""The site: its subnets, and a new site file, which is previewed before it is applied."""

import asyncio

from litestar import Response, get, post
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control.evidence import fleet, overview
from fabricmgr.control.site import documents
from fabricmgr.domain.access import Right
from fabricmgr.models import sitefile
from fabricmgr.models.site import MAX_DOCUMENT_BYTES
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import go, html, page


class Consent(BaseModel):
    manage: bool = False


@get("/site", opt=needs(Right.READ_ALL))
async def show_site(request: Call) -> Response[str]:
    subnets = (await fleet.subnets(request.plane.replica, Paging())).items
    return await page(
        request, "site.html", subnets=subnets, racks=len(await overview.rack_names(request.plane.database))
    )


@get("/site/site.yaml", opt=needs(Right.READ_ALL))
async def download_site(request: Call) -> Response[str]:
    text = await asyncio.to_thread(sitefile.dump, (await documents.get(request.plane.database))[0])
    return Response(text, media_type="application/yaml", headers={"Content-Disposition": "attachment"})


@post("/site", opt=needs(Right.ADMINISTER), request_max_body_size=MAX_DOCUMENT_BYTES)
async def apply_site(request: Call) -> Response[str]:
    return await preview_or_apply(request, await forms.upload(request, "file", "a site file"))


async def preview_or_apply(request: Call, content: bytes) -> Response[str]:
    document, consent = await asyncio.to_thread(sitefile.load, content), await forms.form(request, Consent)
    result, etag = await documents.apply(request.plane.replica, request.caller, document, dry_run=True)
    seal = forms.seal(content, etag)
    if not await forms.confirmed(request, seal) or (result.newly_managed and not consent.manage):
        return html(request, "parts/site_preview.html", result=result, seal=seal)
    await documents.apply(request.plane.replica, request.caller, document, if_match=etag)
    return go(request, "/")


@post("/racks/{name:str}/trust", opt=needs(Right.ADMINISTER))
async def trust_rack(request: Call, name: FromPath[str]) -> Response[str]:
    await documents.trust(request.plane.replica, request.caller, name)
    return go(request, f"/racks/{name}")
