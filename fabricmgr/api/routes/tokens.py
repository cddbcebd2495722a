"""Bearer tokens, and the links that sign a browser in with one."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromQuery, JSONBody, PathParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged
from fabricmgr.control import access, filters, sessions
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.tokens import Identity, IssuedToken, NewToken, SignInLink, Token

TAGS = ["tokens"]


@post("/tokens", opt=needs(Right.ADMINISTER), tags=TAGS)
async def create_token(request: Call, data: JSONBody[NewToken]) -> IssuedToken:
    """The reply shows the token this once."""
    return await access.issue(request.plane, request.caller, data)


@get("/tokens", opt=needs(Right.ADMINISTER), tags=TAGS)
async def list_tokens(request: Call, paging: Paged, tenant: FromQuery[str | None] = None) -> Page[Token]:
    await filters.check(request.plane, request.caller, tenant=tenant)
    return await access.page(request.plane, paging, tenant)


@delete("/tokens/{id:int}", opt=needs(Right.ADMINISTER), tags=TAGS)
async def revoke_token(request: Call, id: Annotated[int, PathParameter(ge=1, lt=2**31)]) -> None:
    await access.revoke(request.plane, request.caller, id)


@get("/whoami", opt=needs(Right.READ_OWN), tags=TAGS)
async def whoami(request: Call) -> Identity:
    return Identity(name=request.caller.name, role=request.caller.role, tenant=request.caller.tenant)


@post("/sign-in-links", opt=needs(Right.READ_OWN), tags=TAGS)
async def create_sign_in_link(request: Call) -> SignInLink:
    """A link that signs one browser in to the console, once, as the caller."""
    until = None
    if request.gate.oidc and sessions.by_sso(request.caller):  # a JWT must not buy a session that outlives it
        until = (await request.gate.oidc.bearer(request.headers["authorization"].split()[-1])).expires_at
    return SignInLink(path=await sessions.link(request.plane, request.caller, until))
