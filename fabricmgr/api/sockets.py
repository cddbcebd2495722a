"""Accept connections, and keep those that have shown no token from crowding out those that have.

We accept them ourselves, since a server of asyncio's gives no hold on a socket until its TLS handshake is over.
"""

import asyncio
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
import uvicorn
from litestar.types import ASGIApp, Receive, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fabricmgr.control.replica.tasks import Tasks

log = structlog.get_logger()

FIRST_REQUEST_S = 10.0
MAX_HEAD_BYTES = 32 * 1024
MAX_PARAMETERS = 500  # of a query or of cookies. Litestar keeps the last thousand of each that it has parsed.
MAX_ANONYMOUS = 1024
_MOST_PIPELINED = 16
_ACCEPTED_TOGETHER = 16


class Doorway:
    """When there are too many connections, close the oldest that has shown no token, or else the longest idle."""

    def __init__(self, server: uvicorn.Server, listener: socket.socket) -> None:
        self.server = server
        self._listener = listener
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2  # Devices and the database need the rest.
        self._open: set[Line] = set()
        self._anonymous: dict[Line, None] = {}  # oldest first
        self._idle: dict[Line, None] = {}
        self._handshakes, self._reopening = Tasks(), Tasks()
        self._loop = asyncio.get_running_loop()

    def open(self) -> None:
        self._listener.setblocking(False)
        self._listener.listen(self.server.config.backlog)
        self._loop.add_reader(self._listener, self._accept)

    async def close(self) -> None:
        """Take no more connections. The server ends those that it has."""
        self._loop.remove_reader(self._listener)
        self._listener.close()
        await self._reopening.cancel()
        # A handshake is made to fail. If it were cancelled, uvloop could close the socket and never tell its `Line`.
        for line in [each for each in self._open if not each.transport]:
            line.cut()
        await self._handshakes.finish()

    def _accept(self) -> None:
        for _ in range(_ACCEPTED_TOGETHER):
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                log.warning("connection not accepted", error=str(error))
                self._loop.remove_reader(self._listener)
                self._reopening.start(self._open_again())
                return
            if self._make_room():
                line = Line(self, accepted)
                self._open.add(line)
                self._anonymous[line] = None
                self._handshakes.start(self._greet(line, accepted))
            else:
                accepted.close()

    async def _open_again(self) -> None:
        await asyncio.sleep(0.5)
        self.open()

    def _make_room(self) -> bool:
        if len(self._open) < self._most and len(self._anonymous) < MAX_ANONYMOUS:
            return True
        # A newcomer is anonymous too, so a few of them are spared while there is an idle connection to close.
        spare_them = self._idle and len(self._anonymous) < min(self._most, MAX_ANONYMOUS) // 4
        if line := next(iter(self._idle if spare_them else self._anonymous), None):
            line.cut()
        return line is not None

    async def _greet(self, line: "Line", accepted: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: line, accepted, ssl=self.server.config.ssl)
        except OSError:
            line.cut()

    def note_busy(self, line: "Line") -> None:
        self._anonymous.pop(line, None)
        self._idle.pop(line, None)

    def note_idle(self, line: "Line") -> None:
        if line in self._open and line not in self._anonymous:
            self._idle[line] = None

    def note_closed(self, line: "Line") -> None:
        self.note_busy(line)
        self._open.discard(line)


class Line(HttpToolsProtocol):
    """One connection. Each of its requests finds it in its scope, as `line`."""

    def __init__(self, doorway: Doorway, accepted: socket.socket) -> None:
        super().__init__(doorway.server.config, doorway.server.server_state, {})
        self.is_closed = False
        self.on_close: Callable[[], None] | None = None
        self._doorway = doorway
        self._socket = accepted
        self._undigested = 0  # bytes that have come since the last whole head or piece of a body
        self._patience = self.loop.call_later(FIRST_REQUEST_S, self.cut)

    def keep(self) -> None:
        """Spare it until its request is answered, which is for a caller who is known and within its share."""
        self._doorway.note_busy(self)

    def expendable(self) -> None:
        self._doorway.note_idle(self)

    def cut(self) -> None:
        self._patience.cancel()
        self._doorway.note_closed(self)
        if self.transport:
            self.transport.abort()
        else:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which fails the handshake

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._patience.cancel()
        self._doorway.note_closed(self)
        self.is_closed = True
        if self.on_close:
            self.on_close()

    def data_received(self, data: bytes) -> None:
        self._undigested += len(data)
        super().data_received(data)
        if self._undigested > 2 * MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("")

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(
            f"This is not HTTP, or its URL and headers are over {MAX_HEAD_BYTES // 1024} KiB,"
            f" or it has over {MAX_PARAMETERS} parameters or cookies."
        )

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED or _is_too_large(self.url, self.headers):
            raise ValueError  # The parser stops, and the answer is 400.
        self._patience.cancel()
        self._undigested = 0
        scope: Any = self.scope
        scope["line"] = self
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._undigested = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.expendable()
        if not self.pipeline:
            # Any byte stops uvicorn's own timer, and only a whole head stops this one.
            self._patience = self.loop.call_later(self.timeout_keep_alive + FIRST_REQUEST_S, self.transport.close)
        super().on_response_complete()


def hanging_up_at_shutdown(app: ASGIApp) -> ASGIApp:
    """Close the connection of a request that a shutdown can wait for no longer.

    uvicorn would answer 500. But the change may have been made, and a lost connection tells clients to find out.
    """

    async def handle(scope: Any, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            log.warning("request cut off by the shutdown", method=scope["method"], path=scope["path"])
            scope["line"].cut()
            while (await receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)

    return handle


def _is_too_large(url: bytes, headers: list[tuple[bytes, bytes]]) -> bool:
    size = len(url) + sum(len(name) + len(value) for name, value in headers)
    cookies = sum(value.count(b";") + 1 for name, value in headers if name == b"cookie")
    return size > MAX_HEAD_BYTES or max(url.count(b"&") + 1, cookies) > MAX_PARAMETERS
