"""Put the application together."""

from collections.abc import Sequence
from types import ModuleType

from litestar import Litestar, Router
from litestar.datastructures import State
from litestar.handlers import HTTPRouteHandler
from litestar.types import ControllerRouterHandler

from fabricmgr.api import metrics, openapi, params, probes, problems, routes
from fabricmgr.api.call import Call, answer_options, guard
from fabricmgr.control.identity.authentication import Gate
from fabricmgr.control.plane import Plane
from fabricmgr.discovery import import_all

MIB = 1024 * 1024


def handlers_in(package: ModuleType) -> list[HTTPRouteHandler]:
    modules = import_all(package)
    return [each for module in modules for each in vars(module).values() if isinstance(each, HTTPRouteHandler)]


def create_app(plane: Plane, beside: Sequence[ControllerRouterHandler] = (), *, api: bool = True) -> Litestar:
    """The API, the probes and the metrics, and whatever is served `beside` them."""
    versioned = Router("/api/v1", route_handlers=handlers_in(routes) if api else [], dependencies=params.DEPENDENCIES)
    return Litestar(
        route_handlers=[versioned, *probes.HANDLERS, metrics.scrape, *beside],
        state=State({"plane": plane, "gate": Gate(plane.replica)}),
        guards=[guard],
        before_request=answer_options,
        request_class=Call,
        request_max_body_size=MIB,
        exception_handlers={Exception: problems.respond},
        openapi_config=openapi.config() if api else None,
        logging_config=None,
    )
