"""A request, with who is making it. Every route states the right that it needs, and one that states none is shut."""

import json
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.handlers import BaseRouteHandler
from litestar.params import QueryParameter

from fabricmgr.api.requestlog import notes
from fabricmgr.control.identity.authentication import Gate
from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Caller, Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected, some

Connection: TypeAlias = ASGIConnection[Any, Any, Any, Any]

OPEN = {"open": True}
"""For a route that needs no token, or that has a guard of its own."""


def needs(right: Right) -> dict[str, Right]:
    return {"right": right}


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
        """For a stream, which must end when its token does."""
        try:
            return await self.gate.admit(bearer(self), self.address) == self.caller
        except Rejected as error:
            return error.code == "database_unavailable"  # no event can be read meanwhile

    async def json(self) -> Any:
        try:
            return json.loads(await self.body(), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise Rejected("invalid_request", ForAnyone(f"The body is not JSON: {error}.")) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        twice = (ascii(name[:80]) for name, count in Counter(name for name, _ in pairs).items() if count > 1)
        raise Rejected("invalid_request", ForAnyone(f"The body gives the field {some(twice)} twice."))
    return fields


def address_of(connection: Connection) -> str:
    """The server has already put the forwarded address here, if a trusted proxy sent one."""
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
    caller.require(handler.opt["right"])
    check_query(connection, handler)
    if asked := connection.query_params.getall("dry_run", []):  # Only a route that takes it gets this far.
        notes(connection.scope).dry_run = all(each.lower() in ("true", "1") for each in asked)


def check_url(connection: Connection) -> None:
    if "\0" in connection.scope["path"] or b"%00" in connection.scope["query_string"]:
        raise Rejected("invalid_request", ForAnyone("A URL cannot hold a NUL character."))


def check_query(connection: Connection, handler: BaseRouteHandler) -> None:
    """A misspelt `dry_run` must not do the real thing."""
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
