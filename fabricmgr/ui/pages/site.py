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
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.faults import Faulty, beside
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
    content = await forms.upload(request, "file", "a site file")
    with beside("file"):
        return await preview_or_apply(request, await asyncio.to_thread(sitefile.load, content))


@get("/site/manage", opt=needs(Right.ADMINISTER))
async def management_page(request: Call) -> Response[str]:
    site, _ = await documents.get(request.plane.database)
    names = [device.name for device in (*site.subnets, *site.racks) if device.mode == "observe"]
    return await page(request, "manage.html", names=names, chosen=request.query_params.get("device"))


@post("/site/manage", opt=needs(Right.ADMINISTER))
async def manage(request: Call) -> Response[str]:
    if not (names := (await request.form()).getall("device", [])):
        raise Faulty({"device": "Tick at least one device."})
    site, etag = await documents.get(request.plane.database)
    for device in (*site.subnets, *site.racks):
        device.mode = "manage" if device.name in names else device.mode
    return await preview_or_apply(request, site, etag)


async def preview_or_apply(request: Call, document: Site, made_from: str | None = None) -> Response[str]:
    """`made_from` is the ETag of the site that the document is an edit of, if it is one."""
    readers, consent = request.plane.readers, await forms.form(request, Consent)
    result, etag = await documents.apply(readers, request.caller, document, dry_run=True, if_match=made_from)
    seal = await asyncio.to_thread(lambda: forms.seal(document.model_dump_json(), etag))
    if not await forms.confirmed(request, seal) or (result.default_partitions and not consent.manage):
        return html(request, "parts/site_preview.html", result=result, seal=seal)
    await documents.apply(readers, request.caller, document, if_match=etag)
    return go(request, "/")


@post("/racks/{name:str}/trust", opt=needs(Right.ADMINISTER))
async def trust_rack(request: Call, name: FromPath[str]) -> Response[str]:
    await documents.trust(request.plane.replica, request.caller, name)
    return go(request, f"/racks/{name}")
