"""A request, with who is making it. Every route states the right that it needs, and one that states none is shut."""

import asyncio
import io
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from litestar import Request, Response
from litestar.connection import ASGIConnection
from litestar.datastructures import FormMultiDict, State
from litestar.enums import RequestEncodingType
from litestar.handlers import BaseRouteHandler, HTTPRouteHandler
from litestar.params import QueryParameter

from fabricmgr.api import bodies
from fabricmgr.api.requestlog import notes
from fabricmgr.api.visits import SMALL_BYTES, take_turn, visit_of
from fabricmgr.control.identity.authentication import Gate
from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Caller, Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.base import validated

Connection: TypeAlias = ASGIConnection[Any, Any, Any, Any]

OPEN = {"open": True}
"""For a route that needs no token, or that has a guard of its own."""


def needs(right: Right) -> dict[str, Right]:
    return {"right": right}


def right_for(handler: BaseRouteHandler) -> Right:
    """The right that a route needs. Litestar adds an OPTIONS to every path, which only lists the path's methods."""
    if isinstance(handler, HTTPRouteHandler) and handler.http_methods == {"OPTIONS"}:
        return Right.READ_OWN
    right: Right = handler.opt["right"]
    return right


class Call(Request[Caller, None, State]):
    @property
    def plane(self) -> Plane:
        plane: Plane = self.app.state.plane
        return plane

    @property
    def gate(self) -> Gate:
        gate: Gate = self.app.state.gate
        return gate

    @property
    def address(self) -> str:
        return address_of(self)

    @property
    def caller(self) -> Caller:
        return self.user

    async def still_welcome(self) -> bool:
        """Check the caller's token again, since a stream must end when its token does."""
        try:
            return await self.gate.admit(bearer(self), self.address) == self.caller
        except Rejected as error:
            return error.code == "database_unavailable"  # no event can be read meanwhile

    async def json(self) -> Any:
        body = await self.body()
        if self.headers.get("content-encoding") == "gzip":
            if not ((caller := self.scope.get("user")) and caller.may(Right.OPERATE)):
                raise Rejected("invalid_request", ForAnyone("Only an operator's body may be compressed."))
            await visit_of(self.scope).make_room(bodies.MAX_INFLATED_BYTES)
            body = await asyncio.to_thread(bodies.inflate, body)
        # Litestar would check a large one against the route's model on the event loop.
        if len(body) > SMALL_BYTES and (data := self.route_handler.parsed_fn_signature.parameters.get("data")):
            return await bodies.parsed(lambda body: validated(data.annotation, bodies.from_json(body)), body)
        return await bodies.parsed(bodies.from_json, body)

    async def content(self) -> bytes:
        """The body, for a route that reads it once. `body` would keep a copy until the request ends."""
        out = io.BytesIO()
        async for piece in self.stream():
            out.write(piece)
        return out.getvalue()

    async def form(self) -> FormMultiDict:
        if self.content_type[0] != RequestEncodingType.URL_ENCODED:
            return await super().form()
        return FormMultiDict(await bodies.parsed(bodies.from_form, await self.body()))


def address_of(connection: Connection) -> str:
    """The caller's address. The server has already put the forwarded address here, if a trusted proxy sent one."""
    return connection.client.host if connection.client else ""


def bearer(connection: Connection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Rejected("unauthenticated", ForAnyone("Send a token, as `Authorization: Bearer TOKEN`."))
    return token.strip()


async def guard(
    connection: Connection, handler: BaseRouteHandler, token_of: Callable[[Connection], str] = bearer
) -> None:
    check_url(connection)
    if handler.opt.get("open"):
        return
    connection.scope["user"] = caller = await connection.app.state.gate.admit(
        token_of(connection), address_of(connection)
    )
    await take_turn(connection.scope, caller, handler)
    caller.require(right_for(handler))
    check_query(connection, handler)
    if asked := connection.query_params.getall("dry_run", []):  # Only a route that takes it gets this far.
        notes(connection.scope).dry_run = all(each.lower() in ("true", "1") for each in asked)


async def answer_options(request: Request[Any, Any, Any]) -> Response[None] | None:
    """Answer OPTIONS with every method of the path. Litestar's own answer has those of its first handler alone."""
    if request.method != "OPTIONS":
        return None
    route = next(each for each in request.app.routes if each.path_format == request.scope["path_template"])
    return Response(None, status_code=204, headers={"Allow": ", ".join(sorted(route.methods))})


def check_url(connection: Connection) -> None:
    if "\0" in connection.scope["path"] or b"%00" in connection.scope["query_string"]:
        raise Rejected("invalid_request", ForAnyone("A URL cannot hold a NUL character."))


def check_query(connection: Connection, handler: BaseRouteHandler) -> None:
    """Refuse unknown parameters. A misspelt `dry_run` must not do the real thing."""
    if unknown := [name[:80] for name in connection.query_params if name not in _query_names(handler)]:
        known = some(sorted(_query_names(handler)), 20) or "none"
        raise Rejected(
            "invalid_request", ForAnyone(f"Unknown query parameter {some(unknown)}. This route takes: {known}.")
        )


@cache
def _query_names(handler: BaseRouteHandler) -> frozenset[str]:
    signature = handler.parsed_fn_signature
    providers = (each for name, each in handler.resolve_dependencies().items() if name in signature.parameters)
    return frozenset(
        parameter.kwarg_definition.name or name
        for each in (signature, *(provider.parsed_fn_signature for provider in providers))
        for name, parameter in each.parameters.items()
        if isinstance(parameter.kwarg_definition, QueryParameter)
    )
