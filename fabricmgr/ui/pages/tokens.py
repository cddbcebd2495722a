"""Bearer tokens."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from litestar import Response, get, post
from litestar.params import PathParameter
from pydantic import BaseModel, Field

from fabricmgr.api.call import Call, needs
from fabricmgr.control.identity import tokens
from fabricmgr.domain.access import Right
from fabricmgr.models.tokens import NewToken
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import html, page


class Lifetime(BaseModel):
    days: int | None = Field(None, ge=1, le=3650)


@get("/tokens", opt=needs(Right.ADMINISTER))
async def list_tokens(request: Call) -> Response[str]:
    found = await tokens.page(request.plane.database, Paging(100, request.query_params.get("cursor")))
    return await page(request, "tokens.html", found=found)


@post("/tokens", opt=needs(Right.ADMINISTER))
async def issue_token(request: Call) -> Response[str]:
    token, days = await forms.form(request, NewToken), (await forms.form(request, Lifetime)).days
    token.expires_at = datetime.now(UTC) + timedelta(days=days) if days else None
    issued = await tokens.issue(request.plane.database, request.caller, token)
    return forms.done(html(request, "parts/issued.html", token=issued))


@post("/tokens/{id:int}/revoke", opt=needs(Right.ADMINISTER))
async def revoke_token(request: Call, id: Annotated[int, PathParameter(ge=1, lt=2**31)]) -> Response[str]:
    seal = forms.seal(id)
    if await tokens.is_last_admin(request.plane.database, id) and not await forms.confirmed(request, seal):
        return html(request, "parts/last_admin.html", seal=seal, configured=bool(request.plane.settings.admin_token))
    await tokens.revoke(request.plane.database, request.caller, id)
    return Response("", status_code=204)
