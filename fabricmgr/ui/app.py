"""The console's routes. Every handler in the `pages` package is served."""

import pkgutil
from importlib import import_module

from litestar import Litestar, Router
from litestar.datastructures import CacheControlHeader
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.static_files import create_static_files_router
from litestar.types import ControllerRouterHandler

from fabricmgr.api.call import OPEN
from fabricmgr.control.plane import Plane
from fabricmgr.ui import errors, pages, security
from fabricmgr.ui.render import STATIC


class _Fallback(HTTPRouteHandler):
    """A URL that matches no route reaches no router, so only the application itself can answer it."""

    def on_registration(self, app: Litestar) -> None:
        super().on_registration(app)
        app.exception_handlers[NotFoundException] = errors.not_found


@_Fallback("/not-found", http_method="GET", opt=OPEN, include_in_schema=False)
async def _nothing_here() -> None:
    raise NotFoundException


def handlers(plane: Plane) -> list[ControllerRouterHandler]:
    modules = (import_module(each.name) for each in pkgutil.iter_modules(pages.__path__, f"{pages.__name__}."))
    console = Router(
        "/",
        route_handlers=[each for m in modules for each in vars(m).values() if isinstance(each, HTTPRouteHandler)],
        opt=OPEN,
        guards=[security.guard],
        exception_handlers={Exception: errors.respond},
        response_headers=security.HEADERS,
        include_in_schema=False,
    )
    cached = CacheControlHeader(max_age=86_400)
    return [console, _nothing_here, create_static_files_router("/static", [STATIC], opt=OPEN, cache_control=cached)]
