"""A refusal, in the shape that whoever asked can show."""

from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from litestar import Request, Response

from fabricmgr.api import problems
from fabricmgr.api.call import Call
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Later, Rejected
from fabricmgr.ui import security
from fabricmgr.ui.faults import Faulty
from fabricmgr.ui.live import HELD
from fabricmgr.ui.render import go, html, is_htmx


def respond(connection: Request[Any, Any, Any], error: Exception) -> Response[str]:
    request = cast(Call, connection)
    problem = problems.describe(request, error)
    if isinstance(error, Faulty):
        refusal = error.told(request)
    else:
        refusal = Faulty.placed(problem) if request.method == "POST" else Faulty({"": problem.detail})
    if problem.status == 401 and not request.route_handler.opt.get("public"):
        here = urlsplit(request.headers.get("hx-current-url") or str(request.url))
        back = here._replace(scheme="", netloc="").geturl() if is_htmx(request) or request.method == "GET" else "/"
        reply = go(request, "/sign-in" if back == "/" else f"/sign-in?{urlencode({'next': back})}")
    elif HELD in request.headers:
        # The page stays, with whatever was typed in it. If the server is in trouble, the page says so by itself.
        reply = html(request, "parts/gone.html", refusal=refusal)
        reply.status_code = 200 if problem.status < 500 and problem.status != 429 else problem.status
    elif is_htmx(request):
        reply = html(request, "parts/refusal.html", refusal=refusal)
    else:
        reply = html(request, "error.html", problem=problem, refusal=refusal, reloads=request.method == "GET")
        reply.status_code = problem.status
    if isinstance(error, Later):
        reply.headers.update(error.headers)
    reply.headers.update(security.HEADERS)
    return reply


def not_found(connection: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    """Answer a URL that no route takes. Programs, and anything under /api, keep the API's answer."""
    request = cast(Call, connection)
    if f"{request.url.path}/".startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return problems.respond(request, error)
    return respond(request, Rejected("not_found", ForAnyone("There is no page at this address.")))
