"""The access log."""

from typing import Annotated

from litestar import get
from litestar.params import FromQuery, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged, When, moment
from fabricmgr.domain.access import Right
from fabricmgr.models.access_log import AccessEntry, AccessFilters
from fabricmgr.models.base import Page


@get("/access-log", opt=needs(Right.ADMINISTER), tags=["evidence"])
async def list_access_log(
    request: Call,
    paging: Paged,
    actor: FromQuery[str | None] = None,
    address: FromQuery[str | None] = None,
    request_id: FromQuery[str | None] = None,
    refused: Annotated[bool | None, QueryParameter(description="Whether the status is 400 or more.")] = None,
    since: When = None,
    until: When = None,
) -> Page[AccessEntry]:
    """Each changing request, sign-in and refusal, newest first. The period includes `since`, and not `until`."""
    wanted = AccessFilters(actor, address, request_id, refused, moment("since", since), moment("until", until))
    return await request.plane.access_log.page(paging, wanted)
