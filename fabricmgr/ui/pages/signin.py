"""Signing in and out."""

import re
from contextlib import suppress

from litestar import Response, get, post
from pydantic import BaseModel, field_validator

from fabricmgr.api import problems
from fabricmgr.api.call import Call, needs
from fabricmgr.api.requestlog import notes
from fabricmgr.control.identity import sessions, tokens
from fabricmgr.control.identity.oidc import Flow, Provider
from fabricmgr.domain.access import Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.ui import forms
from fabricmgr.ui.render import go, html
from fabricmgr.ui.security import COOKIE, PUBLIC, cookie

_FLOW_COOKIE, _FLOW_S = "fabricmgr_sso", 600
_CALLBACK = "/sign-in/callback"


class SignIn(BaseModel):
    token: str = ""
    code: str = ""
    state: str = ""
    next: str = "/"

    @field_validator("next")
    @classmethod
    def _stays_here(cls, path: str) -> str:
        return path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/"


class Departure(BaseModel):
    """What a browser keeps, in a cookie, while it is at the identity provider."""

    flow: Flow
    next: str


@get("/sign-in", opt=PUBLIC)
async def sign_in_page(request: Call) -> Response[str]:
    return _page(request, forms.query(request, SignIn))


@post("/sign-in", opt=PUBLIC)
async def sign_in(request: Call) -> Response[str]:
    asked = await forms.form(request, SignIn)
    try:
        with request.gate.throttle.attempt(request.address):
            caller = await tokens.authenticate(request.plane.replica, asked.token)
        return await _welcome(request, await sessions.start(request.plane.replica, caller), asked.next)
    except Rejected as error:
        return _page(request, asked, error)


@get(sessions.LINK_PATH, opt=PUBLIC)
async def sign_in_by_link(request: Call) -> Response[str]:
    asked = forms.query(request, SignIn)
    try:
        with request.gate.throttle.attempt(request.address):
            return await _welcome(request, await sessions.redeem(request.plane.replica, asked.code), asked.next)
    except Rejected as error:
        with suppress(Rejected):  # Whoever is signed in has no need of the link.
            await sessions.resume(request.plane.replica, request.cookies.get(COOKIE, ""))
            return go(request, asked.next)
        return _page(request, asked, error)


@get("/sign-in/sso", opt=PUBLIC)
async def leave_for_provider(request: Call) -> Response[str]:
    asked, flow = forms.query(request, SignIn), Flow.new(f"{request.url.scheme}://{request.url.netloc}{_CALLBACK}")
    try:
        reply = go(request, await _provider(request).authorization_url(flow))
    except Rejected as error:
        return _page(request, asked, error)
    kept = Departure(flow=flow, next=asked.next).model_dump_json().encode().hex()
    reply.set_cookie(cookie(request, _FLOW_COOKIE, kept, _FLOW_S))
    return reply


@get(_CALLBACK, opt=PUBLIC)
async def return_from_provider(request: Call) -> Response[str]:
    answer = forms.query(request, SignIn)
    try:
        kept = Departure.model_validate_json(bytes.fromhex(request.cookies.get(_FLOW_COOKIE, "")))
    except ValueError:
        return _page(
            request, answer, Rejected("unauthenticated", ForAnyone("This sign-in took too long. Start again."))
        )
    asked = SignIn(next=kept.next)
    try:
        if not answer.code:
            raise Rejected("unauthenticated", ForAnyone("The identity provider declined the sign-in."))
        request.gate.throttle.check(request.address)
        with request.gate.throttle.attempt(request.address):
            signed_in = await _provider(request).exchange(kept.flow, answer.code, answer.state)
        secret = await sessions.start(request.plane.replica, signed_in.caller, signed_in.expires_at)
        reply = await _welcome(request, secret, asked.next)
    except Rejected as error:
        reply = _page(request, asked, error)
    reply.delete_cookie(_FLOW_COOKIE)
    return reply


@post("/sign-out", opt=needs(Right.READ_OWN))
async def sign_out(request: Call) -> Response[str]:
    await sessions.end(request.plane.database, request.cookies[COOKIE])
    reply = go(request, "/sign-in")
    reply.delete_cookie(COOKIE)
    return reply


def _provider(request: Call) -> Provider:
    if request.gate.oidc is None:
        raise Rejected("not_found", ForAnyone("Single sign-on is not set up on this server. Sign in with a token."))
    return request.gate.oidc


async def _welcome(request: Call, secret: str, path: str) -> Response[str]:
    request.scope["user"] = await sessions.resume(request.plane.replica, secret)  # The access log names them.
    notes(request.scope).signed_in = True
    reply = go(request, path)
    reply.set_cookie(cookie(request, COOKIE, secret, sessions.SESSION_S))
    return reply


def _page(request: Call, asked: SignIn, error: Rejected | None = None) -> Response[str]:
    problem = problems.describe(request, error) if error else None
    reply = html(request, "signin.html", next=asked.next, error=problem and problem.detail, sso=bool(request.gate.oidc))
    reply.status_code = problem.status if problem else 200
    return reply
