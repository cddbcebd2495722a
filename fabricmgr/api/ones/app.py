"""An application of its own, since it words its errors and reads its tokens differently."""

import re
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.datastructures import Headers
from litestar.exceptions import NotFoundException
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from fabricmgr.api import problems
from fabricmgr.api.app import MIB
from fabricmgr.api.call import Call, Connection, answer_options, guard
from fabricmgr.api.ones import inventory, login, operations, tenants
from fabricmgr.api.ones.wire import Fault, check_fabric

_OURS = re.compile(
    r"/(api/(fm|user|auth|config)|autoAllocateGpusToTenants|fabrics|getAllFabrics|getFabricByName|login|refresh)(/|$)"
)


def in_front_of(app: Litestar) -> ASGIApp:
    routes = [*tenants.HANDLERS, *operations.HANDLERS, *inventory.HANDLERS]
    ones = Litestar(
        route_handlers=[*login.HANDLERS, *(Router(base, route_handlers=routes) for base in ("/api/fm", "/"))],
        state=app.state,
        guards=[_guard],
        before_request=answer_options,
        request_class=Call,
        request_max_body_size=MIB,
        exception_handlers={Exception: _respond},
        openapi_config=None,
        logging_config=None,
    )

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (ones if _is_ours(scope) else app)(scope, receive, send)

    return dispatch


def _is_ours(scope: Scope) -> bool:
    if scope["path"].startswith("/operations/"):  # the console has pages there too, which only a browser asks for
        headers = Headers.from_scope(scope)
        browser = "text/html" in headers.get("accept", "") or "hx-request" in headers
        return "authorization" in headers and not browser
    return bool(_OURS.match(scope["path"]))


async def _guard(connection: Connection, handler: BaseRouteHandler) -> None:
    await guard(connection, handler, login.token_of)
    check_fabric(connection.app.state.plane.settings.ones_fabric, connection.path_params.get("fabric"))


def _respond(request: Request[Any, Any, Any], error: Exception) -> Response[dict[str, str]]:
    headers = getattr(error, "headers", None)
    if isinstance(error, NotFoundException):
        error = Fault(404, "NOT_FOUND", "fabricmgr does not serve this ONES route.")
    elif not isinstance(error, Fault):
        problem = problems.describe(request, error)
        error = Fault(problem.status, problem.code.upper(), problem.detail)
    body = {"status": "error", "error": error.code, "message": error.message}
    return Response(body, status_code=error.status, headers=headers or problems.HEADERS.get(error.status))
