"""The site: its subnets, and a new site file, which is previewed before it is applied."""

import asyncio
import hashlib

from litestar import Response, get, post
from litestar.datastructures import UploadFile
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.control import fleet, overview, site
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import sitefile
from fabricmgr.models.site import MAX_DOCUMENT_BYTES
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import go, html, page


class Consent(BaseModel):
    previewed: str | None = None  # the digest of the file whose changes were shown
    etag: str | None = None
    manage: bool = False


@get("/site", opt=needs(Right.READ_ALL))
async def show_site(request: Call) -> Response[str]:
    subnets = (await fleet.subnets(request.plane, Paging())).items
    return await page(request, "site.html", subnets=subnets, racks=len(await overview.rack_names(request.plane)))


@get("/site/site.yaml", opt=needs(Right.READ_ALL))
async def download_site(request: Call) -> Response[str]:
    text = await asyncio.to_thread(sitefile.dump, (await site.get(request.plane))[0])
    return Response(text, media_type="application/yaml", headers={"Content-Disposition": "attachment"})


@post("/site", opt=needs(Right.ADMINISTER), request_max_body_size=MAX_DOCUMENT_BYTES)
async def apply_site(request: Call) -> Response[str]:
    consent, upload = await forms.form(request, Consent), (await request.form()).get("file")
    if not isinstance(upload, UploadFile):
        raise Rejected("invalid_request", "Choose a site file first.")
    content = await upload.read()
    document, digest = await asyncio.to_thread(sitefile.load, content), hashlib.sha256(content).hexdigest()
    result, etag = await site.apply(request.plane, request.caller, document, dry_run=True)
    if (consent.previewed, consent.etag) != (digest, etag) or (result.newly_managed and not consent.manage):
        return html(request, "parts/site_preview.html", result=result, digest=digest, etag=etag)
    await site.apply(request.plane, request.caller, document, if_match=etag)
    return go(request, "/")
