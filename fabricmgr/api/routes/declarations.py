"""All the tenants at once, for `export`, `diff` and `apply`."""

from typing import Annotated

from litestar import get, post
from litestar.params import JSONBody, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import BULKY
from fabricmgr.control.declarations import present, rehearsal
from fabricmgr.domain.access import Right
from fabricmgr.models.declarations import Declaration, DeclarationPlan
from fabricmgr.models.site import MAX_DOCUMENT_BYTES

TAGS = ["tenants"]
VIEWER = needs(Right.READ_ALL) | BULKY


@get("/declaration", opt=VIEWER, tags=TAGS)
async def export_declaration(request: Call) -> Declaration:
    """Every tenant as it is, without the trays that are due to leave it."""
    return await present.export(request.plane.replica)


@post("/declaration/plan", opt=VIEWER, tags=TAGS, status_code=200, request_max_body_size=MAX_DOCUMENT_BYTES)
async def plan_declaration(
    request: Call,
    data: JSONBody[Declaration],
    prune: Annotated[bool, QueryParameter(description="Delete the tenants that are not declared.")] = False,
) -> DeclarationPlan:
    """Check a declaration against the site, and list the requests that would make it true. Nothing is changed."""
    return await rehearsal.plan(request.plane.replica, request.caller, data, prune=prune)
