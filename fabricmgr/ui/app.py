"""The console's routes. Every handler in the `pages` package is served."""

from litestar import Litestar, Router
from litestar.datastructures import CacheControlHeader
from litestar.exceptions import NotFoundException
from litestar.static_files import create_static_files_router
from litestar.types import ControllerRouterHandler

from fabricmgr.api.app import handlers_in
from fabricmgr.api.call import OPEN
from fabricmgr.ui import errors, pages, security
from fabricmgr.ui.render import STATIC


def handlers() -> list[ControllerRouterHandler]:
    console = Router(
        "/",
        route_handlers=handlers_in(pages),
        opt=OPEN,
        guards=[security.guard],
        exception_handlers={Exception: errors.respond},
        response_headers=security.HEADERS,
        include_in_schema=False,
    )
    cached = CacheControlHeader(max_age=86_400)
    return [console, create_static_files_router("/static", [STATIC], opt=OPEN, cache_control=cached)]


def catch_strays(app: Litestar) -> None:
    """Give a browser a page for an unknown URL.

    A URL that matches no route reaches no router, so only the application itself can give a browser a page.
    """
    app.exception_handlers[NotFoundException] = errors.not_found
