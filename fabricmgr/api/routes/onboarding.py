"""Drafting a site document, checking the devices, and single nodes."""

from typing import Annotated

from litestar import Response, get, post, put
from litestar.params import FromPath, JSONBody, QueryParameter

from fabricmgr.api import replies
from fabricmgr.api.call import Call, needs
from fabricmgr.api.openapi import CHANGE_RESPONSES
from fabricmgr.api.params import DryRun, IfMatch
from fabricmgr.control import doctor, nodes, onboarding
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.maintenance import NodeResult
from fabricmgr.models.onboarding import Diagnosis, Draft, SheetImport
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Node, Site

TAGS = ["onboarding"]
# These dial addresses from the request with the server's credentials, which is as much as applying a site can do.
ADMIN = needs(Right.ADMINISTER)


@post("/site/discover", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def discover_site(request: Call, data: JSONBody[Site]) -> Draft:
    """Fill in the trays of a document that has only addresses. Nothing is stored."""
    return await onboarding.discover(request.plane, data)


@post("/site/import", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def import_sheet(request: Call, data: JSONBody[SheetImport]) -> Draft:
    """Fill in a draft's hosts from a sheet, and their ports from the sheet or from UFM. Nothing is stored."""
    return await onboarding.import_sheet(request.plane, data.site, data.sheet)


@get("/doctor", opt=needs(Right.OPERATE), tags=TAGS)
async def examine_site(request: Call) -> Diagnosis:
    """Check every device of the site now."""
    return await doctor.examine(request.plane)


@post("/doctor", opt=ADMIN, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def examine_draft(request: Call, data: JSONBody[Site]) -> Diagnosis:
    """Check the devices of a document that has not been applied."""
    return await doctor.examine(request.plane, data)


@get("/nodes/{name:str}", opt=needs(Right.READ_ALL), tags=["site"])
async def get_node(request: Call, name: FromPath[str]) -> Response[Node]:
    """One node of the site document. The ETag is the site's."""
    node, etag = await nodes.get(request.plane, name)
    return Response(node, headers={"ETag": etag})


@get("/nodes/{name:str}/draft", opt=needs(Right.READ_ALL), tags=["site"])
async def draft_node(request: Call, name: FromPath[str]) -> Node:
    """The node with the ports that UFM now lists under its name, to check and then put."""
    return await nodes.draft(request.plane, name)


@put("/nodes/{name:str}", opt=ADMIN, tags=["site"], responses={502: CHANGE_RESPONSES[502]})
async def put_node(
    request: Call,
    name: FromPath[str],
    data: JSONBody[Node],
    rack: Annotated[str | None, QueryParameter(description="For a node that is new, or has moved.")] = None,
    dry_run: DryRun = False,
    if_match: IfMatch = None,
) -> NodeResult:
    """Add or change one node. New ports for an allocated GPU run as an operation, and UFM must list them."""
    if data.name.lower() != name.lower():
        raise Rejected("invalid_request", f"name: the body is for {data.name}, and the URL for another node.")
    result = await nodes.put(request.plane, request.caller, data, rack=rack, dry_run=dry_run, if_match=if_match)
    for operation in result.operations:
        if replies.answer(request, operation).status_code != 200:
            raise Rejected("database_unavailable", f"The database went away. See operation {operation.id}, and retry.")
    return result
