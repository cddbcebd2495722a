"""Who a browser is. Every page states the right that it needs, and one that states none is shut."""

import hmac
from typing import Any, cast
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.datastructures import Cookie
from litestar.handlers import BaseRouteHandler

from fabricmgr.api.call import Call, right_for
from fabricmgr.api.visits import take_turn
from fabricmgr.control.identity import sessions
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected

COOKIE = "fabricmgr_session"
PUBLIC = {"public": True}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    request = cast(Call, connection)
    changing = request.method != "GET"
    if changing and not _from_here(request):
        raise Rejected("forbidden", ForAnyone("This form was sent from another site."))
    if handler.opt.get("public"):
        return
    if not (secret := request.cookies.get(COOKIE)):
        raise Rejected("unauthenticated", ForAnyone("Sign in first."))
    request.scope["user"] = caller = await sessions.resume(request.plane.replica, secret)
    await take_turn(request.scope, caller, handler)
    caller.require(right_for(handler))
    if changing:
        sent = str((await request.form()).get("csrf", ""))
        if not hmac.compare_digest(sent.encode(), csrf_token(request).encode()):
            raise Rejected(
                "forbidden", ForAnyone("This form belongs to another session. Reload the page and try again.")
            )


def csrf_token(request: Call) -> str:
    return hmac.digest(request.cookies.get(COOKIE, "").encode(), b"csrf", "sha256").hex()


def cookie(request: Call, name: str, value: str, lifetime_s: int) -> Cookie:
    """Make a cookie. It is SameSite=Lax, so that a link from a chat or an alert opens signed in."""
    secure = request.url.scheme == "https"
    return Cookie(name, value=value, max_age=lifetime_s, httponly=True, samesite="lax", secure=secure)


def _from_here(request: Call) -> bool:
    """Whether a request came from our own page.

    The sign-in form has no session to tie a CSRF token to. Over plain HTTP, browsers send only `Origin`.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    return origin is None or urlsplit(origin).netloc == request.headers.get("host")
