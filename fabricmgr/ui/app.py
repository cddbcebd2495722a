"""The console's routes."""

from litestar.types import ControllerRouterHandler

from fabricmgr.control.plane import Plane


def handlers(plane: Plane) -> list[ControllerRouterHandler]:
    return []
