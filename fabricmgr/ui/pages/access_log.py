"""The access log."""

from typing import Literal

from litestar import Response, get

from fabricmgr.api.call import Call, needs
from fabricmgr.domain.access import Right
from fabricmgr.models.access_log import AccessFilters
from fabricmgr.models.base import Text
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import page


class AccessQuery(forms.Period):
    actor: Text | None = None
    address: Text | None = None
    request_id: Text | None = None
    outcome: Literal["accepted", "refused"] | None = None
    cursor: str | None = None


@get("/access-log", opt=needs(Right.ADMINISTER))
async def access_log(request: Call) -> Response[str]:
    asked = await forms.filters(request, AccessQuery)
    refused = asked.outcome == "refused" if asked.outcome else None
    filters = AccessFilters(asked.actor, asked.address, asked.request_id, refused, *asked.moments())
    found = await request.plane.access_log.page(Paging(50, asked.cursor), filters)
    return await page(request, "access_log.html", found=found, asked=asked)
