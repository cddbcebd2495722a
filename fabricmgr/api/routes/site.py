"""The site document."""

from typing import Annotated

from litestar import Response, get, post, put
from litestar.params import FromPath, JSONBody, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import DryRun, IfMatch
from fabricmgr.control.evidence import fleet
from fabricmgr.control.site import documents
from fabricmgr.domain.access import Right
from fabricmgr.models.fleet import RackDetail
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site, SiteResult

TAGS = ["site"]


@get("/site", opt=needs(Right.READ_ALL), tags=TAGS)
async def get_site(request: Call) -> Response[Site]:
    """The site document as last applied, with its defaults filled in."""
    document, etag = await documents.get(request.plane.database)
    return Response(document, headers={"ETag": etag})


@put("/site", opt=needs(Right.ADMINISTER), tags=TAGS, request_max_body_size=MAX_DOCUMENT_BYTES)
async def apply_site(
    request: Call,
    data: JSONBody[Site],
    dry_run: DryRun = False,
    if_match: IfMatch = None,
    readdress: Annotated[list[str] | None, QueryParameter(description="A subnet in use whose UFM has moved.")] = None,
) -> Response[SiteResult]:
    """Replace the site document, all or nothing. It works while devices are down."""
    result, etag = await documents.apply(
        request.plane.readers, request.caller, data, dry_run=dry_run, if_match=if_match, readdress=readdress or ()
    )
    return Response(result, headers={"ETag": etag})


@post("/racks/{name:str}/trust", opt=needs(Right.ADMINISTER), tags=TAGS, status_code=200)
async def trust_rack(request: Call, name: FromPath[str]) -> RackDetail:
    """Accept the controller that now answers at this rack's address, although its identity has changed."""
    await documents.trust(request.plane.replica, request.caller, name)
    return await fleet.rack(request.plane.replica, name)
