"""Hold each request to its caller's share, from its first byte to its last, and stop it if the caller hangs up.

A guard calls `take_turn` once it knows who is asking. Whatever turns the request has taken are given back when it ends.
"""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from typing import Any

from litestar.handlers import BaseRouteHandler
from litestar.response import ServerSentEvent
from litestar.types import ASGIApp, Message, Receive, ReceiveMessage, Scope, Send

from fabricmgr.api.shares import Holder, Lane, Shares, holder_of
from fabricmgr.api.sockets import Line
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected

# Options for a route. Without one, a GET is a read and anything else is a change.
INSPECTS: dict[str, Any] = {"lane": Lane.INSPECTION}
BULKY: dict[str, Any] = {"lane": Lane.UPLOAD}
"""For a route that holds a whole fabric in memory, however small its request is."""

MIB = 1024 * 1024
SMALL_BYTES = 64 * 1024
BODY_PATIENCE_S = 10.0
_SLOWEST_BYTES_PER_S = 128 * 1024
_GRACE_S = 0.5  # Cutting a query short costs a database connection, so a read that is nearly done may finish.
_REFUSALS_PER_S = 20
_LONGEST_HOLD_S = 5


class Visit:
    """One request."""

    def __init__(self, scope: Any, receive: Receive, shares: Shares) -> None:
        self.caller: Caller | None = None
        self.line: Line = scope["line"]
        self.stop = asyncio.timeout(None)
        self.turns = AsyncExitStack()
        self._reads = scope["method"] in ("GET", "HEAD")
        self._receive, self._shares = receive, shares
        self._grace_s: float | None = None  # None while a hang-up must not stop it
        self._is_large = self._is_bulky = False
        self._received, self._patience_s = 0, BODY_PATIENCE_S

    async def admit(self, caller: Caller, route: BaseRouteHandler) -> None:
        """Wait for the caller's turn. A change that has had its turn runs to its end, whether or not anyone waits."""
        self.caller, lane = caller, route.opt.get("lane", Lane.READ if self._reads else Lane.CHANGE)
        if route.parsed_fn_signature.return_type.annotation is ServerSentEvent:
            lane = Lane.STREAM
        self.line.keep()
        self.stop_on_hang_up(0)
        if lane is Lane.UPLOAD:
            await self.make_room(MIB + 1)
        else:
            await self.turns.enter_async_context(self._shares.turn(caller, lane))
        # The thread that works on a fabric cannot be stopped, so its request keeps the place until it is done.
        self.stop_on_hang_up(_GRACE_S if self._reads and not self._is_bulky else None)

    async def make_room(self, size: int) -> None:
        """Wait until a body of this size may be held in memory."""
        if size <= SMALL_BYTES:
            return
        if self.caller is None:
            raise Rejected("too_large", ForAnyone(f"A request with no token is limited to {SMALL_BYTES // 1024} KiB."))
        if not self._is_large:
            await self.turns.enter_async_context(self._shares.turn(self.caller, Lane.UPLOAD))
            self._is_large = True
        if size > MIB and not self._is_bulky:
            await self.turns.enter_async_context(self._shares.bulk())
            self._is_bulky = True

    async def receive(self) -> ReceiveMessage:
        """The next piece of the body. One that trickles in would keep its turn from others, and so is refused."""
        if self._reads:
            return await self._receive()
        await self.make_room(self._received)
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._patience_s):
                message = await self._receive()
        except TimeoutError:
            detail = f"The body came too slowly. Send at least {_SLOWEST_BYTES_PER_S // 1024} KiB a second."
            raise Rejected("invalid_request", ForAnyone(detail)) from None
        if message["type"] != "http.request":
            raise Rejected("invalid_request", ForAnyone("The connection was closed before the body was read."))
        self._received += len(message["body"])
        earned_s = len(message["body"]) / _SLOWEST_BYTES_PER_S - (time.monotonic() - started)
        self._patience_s = min(self._patience_s + earned_s, BODY_PATIENCE_S)
        if not message["more_body"]:
            await self.make_room(min(self._received, MIB))
        return message

    def stop_on_hang_up(self, grace_s: float | None) -> None:
        self._grace_s = grace_s
        if self.line.is_closed:
            self.hung_up()

    def hung_up(self) -> None:
        if not self.stop.expired():
            now = asyncio.get_running_loop().time()
            self.stop.reschedule(None if self._grace_s is None else now + self._grace_s)


async def take_turn(scope: Any, caller: Caller, route: BaseRouteHandler) -> None:
    """An application that is not served through `shared_fairly` has no shares."""
    if "visit" in scope:
        await visit_of(scope).admit(caller, route)


def visit_of(scope: Any) -> Visit:
    visit: Visit = scope["visit"]
    return visit


def shared_fairly(app: ASGIApp) -> ASGIApp:
    shares, refused = Shares(), Counter[Holder]()

    async def hold_back(visit: Visit) -> None:
        """Delay a 429, or a client that ignores `Retry-After` would keep us busy with refusing it."""
        holder = holder_of(visit.caller) if visit.caller else ""
        await visit.turns.aclose()
        visit.line.expendable()
        visit.stop_on_hang_up(0)
        refused[holder] += 1
        try:
            await asyncio.sleep(min(refused[holder] / _REFUSALS_PER_S, _LONGEST_HOLD_S))
        finally:
            refused[holder] -= 1
            if not refused[holder]:
                del refused[holder]
            visit.stop_on_hang_up(None)

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        scope["visit"] = visit = Visit(scope, receive, shares)  # type: ignore[typeddict-unknown-key]

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 429:
                await hold_back(visit)
            await send(message)

        visit.line.on_close = visit.hung_up
        try:
            async with visit.turns, visit.stop:
                await app(scope, visit.receive, answer)
        except TimeoutError:
            if not visit.stop.expired():
                raise
        finally:
            if visit.line.on_close == visit.hung_up:
                visit.line.on_close = None
            # Without this, the scope and the visit would keep each other, and the body, until a collection.
            del scope["visit"]  # type: ignore[typeddict-item]

    return handle
