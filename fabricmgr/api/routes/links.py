"""Links into the console."""

from litestar import post
from pydantic import Field

from fabricmgr.api.call import Call, needs
from fabricmgr.control import sessions
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Output


class SignInLink(Output):
    path: str = Field(description="Open it on this server within an hour.")


@post("/sign-in-links", opt=needs(Right.READ_OWN), tags=["tokens"])
async def create_sign_in_link(request: Call) -> SignInLink:
    """A link that signs one browser in to the console, once, as the caller."""
    until = None
    if request.gate.oidc and sessions.by_sso(request.caller):  # a JWT must not buy a session that outlives it
        until = (await request.gate.oidc.bearer(request.headers["authorization"].split()[-1])).expires_at
    return SignInLink(path=await sessions.link(request.plane, request.caller, until))
