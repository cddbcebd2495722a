"""The password is a fabricmgr token, and logging in hands it back. So there is no session to store, or to end."""

from litestar import post
from litestar.params import JSONBody
from pydantic import BaseModel

from fabricmgr.api.call import OPEN, Call, Connection, needs
from fabricmgr.api.ones.wire import Json, success
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected

_CHECK_AGAIN_S = 3600


class Login(BaseModel):
    password: str


class Refresh(BaseModel):
    refresh_token: str


def token_of(connection: Connection) -> str:
    scheme, _, rest = (header := connection.headers.get("authorization", "")).partition(" ")
    if token := (rest if scheme.lower() == "bearer" else header).strip():
        return token
    raise Rejected("unauthenticated", ForAnyone("Send a token in the Authorization header."))


async def _checked(request: Call, token: str) -> str:
    request.scope["user"] = await request.gate.admit(token.strip(), request.address)
    return token.strip()


def _for_gateway(token: str) -> Json:
    return {"data": {"message": "Logged in.", "token": token, "isPwdResetNeeded": False}}


def _for_direct(token: str) -> Json:
    return {"access_token": token, "refresh_token": token, "token_type": "Bearer", "expires_in": _CHECK_AGAIN_S}


@post("/api/user/login", opt=OPEN, status_code=200)
async def gateway_login(request: Call, data: JSONBody[Login]) -> Json:
    return _for_gateway(await _checked(request, data.password))


@post("/api/user/refresh", opt=needs(Right.READ_OWN), status_code=200)
async def gateway_refresh(request: Call) -> Json:
    return _for_gateway(token_of(request))


@post("/login", opt=OPEN, status_code=200)
async def direct_login(request: Call, data: JSONBody[Login]) -> Json:
    return _for_direct(await _checked(request, data.password))


@post("/refresh", opt=OPEN, status_code=200)
async def direct_refresh(request: Call, data: JSONBody[Refresh]) -> Json:
    return _for_direct(await _checked(request, data.refresh_token))


@post(["/api/user/logout", "/api/auth/logout"], opt=OPEN, status_code=200)
async def logout() -> Json:
    return success("The token stays valid until it is revoked.")


HANDLERS = [gateway_login, gateway_refresh, direct_login, direct_refresh, logout]
