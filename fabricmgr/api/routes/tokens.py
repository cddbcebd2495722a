"""Bearer tokens, and the links that sign a browser in with one."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromQuery, JSONBody, PathParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Paged
from fabricmgr.control.evidence import filters
from fabricmgr.control.identity import sessions, tokens
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.tokens import Identity, IssuedToken, NewToken, SignInLink, Token

TAGS = ["tokens"]


@post("/tokens", opt=needs(Right.ADMINISTER), tags=TAGS)
async def create_token(request: Call, data: JSONBody[NewToken]) -> IssuedToken:
    """Issue a token. Only this reply shows it."""
    return await tokens.issue(request.plane.database, request.caller, data)


@get("/tokens", opt=needs(Right.ADMINISTER), tags=TAGS)
async def list_tokens(request: Call, paging: Paged, tenant: FromQuery[str | None] = None) -> Page[Token]:
    await filters.check(request.plane.database, request.caller, tenant=tenant)
    return await tokens.page(request.plane.database, paging, tenant)


@delete("/tokens/{id:int}", opt=needs(Right.ADMINISTER), tags=TAGS)
async def revoke_token(request: Call, id: Annotated[int, PathParameter(ge=1, lt=2**31)]) -> None:
    await tokens.revoke(request.plane.database, request.caller, id)


@get("/whoami", opt=needs(Right.READ_OWN), tags=TAGS)
async def whoami(request: Call) -> Identity:
    return Identity(name=request.caller.name, role=request.caller.role, tenant=request.caller.tenant)


@post("/sign-in-links", opt=needs(Right.READ_OWN), tags=TAGS)
async def create_sign_in_link(request: Call) -> SignInLink:
    """A link that signs one browser in to the console, once, as the caller."""
    until = None
    if request.gate.oidc and sessions.by_sso(request.caller):  # a JWT must not buy a session that outlives it
        until = (await request.gate.oidc.bearer(request.headers["authorization"].split()[-1])).expires_at
    return SignInLink(path=await sessions.link(request.plane.replica, request.caller, until))
