"""Single nodes of the site document."""

from typing import Annotated

from litestar import Response, get, put
from litestar.params import FromPath, JSONBody, QueryParameter

from fabricmgr.api import replies
from fabricmgr.api.call import Call, needs
from fabricmgr.api.openapi import CHANGE_RESPONSES
from fabricmgr.api.params import DryRun, IfMatch
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.site import nodes
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.maintenance import NodeResult
from fabricmgr.models.site import Node

TAGS = ["site"]


@get("/nodes/{name:str}", opt=needs(Right.READ_ALL), tags=TAGS)
async def get_node(request: Call, name: FromPath[str]) -> Response[Node]:
    """One node of the site document. The ETag is the site's."""
    node, etag = await nodes.get(request.plane.database, name)
    return Response(node, headers={"ETag": etag})


@get("/nodes/{name:str}/draft", opt=needs(Right.READ_ALL) | INSPECTS, tags=TAGS)
async def draft_node(request: Call, name: FromPath[str]) -> Node:
    """The node with the ports that UFM now lists under its name, to check and then put."""
    return await nodes.draft(request.plane.readers, name)


@put("/nodes/{name:str}", opt=needs(Right.ADMINISTER), tags=TAGS, responses={502: CHANGE_RESPONSES[502]})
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
    result = await nodes.put(request.plane.fencing, request.caller, data, rack=rack, dry_run=dry_run, if_match=if_match)
    for operation in result.operations:
        if replies.answer(request, operation).status_code != 200:
            raise Rejected("database_unavailable", f"The database went away. See operation {operation.id}, and retry.")
    return result
