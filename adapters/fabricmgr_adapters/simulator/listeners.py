"""Servers that can be taken down and brought back on the same port."""

import socket
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import grpc
import uvicorn
from litestar import Litestar


class Listener(ABC):
    def __init__(self, scheme: str, host: str, port: int) -> None:
        self._scheme = scheme
        self._host = host
        self._port = port
        self._placeholder: socket.socket | None = None
        self.is_up = False

    def url(self, host: str) -> str:
        return f"{self._scheme}://{self._address(host)}"

    async def up(self) -> None:
        if self.is_up:
            return
        if self._placeholder:
            self._placeholder.close()
        try:
            await self._start()
        except (OSError, RuntimeError, OverflowError) as error:
            raise OSError(f"cannot listen on {self._address(self._host)}: {error}") from None
        self.is_up = True

    async def down(self) -> None:
        if self.is_up:
            self.is_up = False
            await self.stop()
            self._placeholder = self._bind()  # Refuses connections, and keeps the port from being handed out.

    @abstractmethod
    async def stop(self) -> None: ...

    @abstractmethod
    async def _start(self) -> None: ...

    def _address(self, host: str) -> str:
        return f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"

    def _bind(self) -> socket.socket:
        bound = socket.socket(socket.AF_INET6 if ":" in self._host else socket.AF_INET)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((self._host, self._port))
        return bound


class GrpcListener(Listener):
    def __init__(
        self, handler: grpc.GenericRpcHandler, host: str, port: int, credentials: grpc.ServerCredentials | None
    ) -> None:
        super().__init__("grpcs" if credentials else "grpc", host, port)
        self._handler = handler
        self._credentials = credentials

    async def _start(self) -> None:
        self._server = grpc.aio.server(handlers=[self._handler], options=[("grpc.so_reuseport", 0)])
        if self._credentials:
            self._port = self._server.add_secure_port(self._address(self._host), self._credentials)
        else:
            self._port = self._server.add_insecure_port(self._address(self._host))
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(None)


class HttpListener(Listener):
    def __init__(self, app: Litestar, host: str, port: int, cert: Path | None = None, key: Path | None = None) -> None:
        super().__init__("https" if cert else "http", host, port)
        self._config = uvicorn.Config(
            app, lifespan="off", log_config=None, timeout_keep_alive=75, ws="none", ssl_certfile=cert, ssl_keyfile=key
        )

    async def _start(self) -> None:
        if not self._config.loaded:
            self._config.load()
        bound = self._bind()
        self._port = bound.getsockname()[1]
        # Server.serve would take over the signals, and wait politely for clients on the way out.
        self._server = uvicorn.Server(self._config)
        self._server.lifespan = self._config.lifespan_class(self._config)
        await self._server.startup([bound])

    async def stop(self) -> None:
        for server in self._server.servers:
            server.close()
        connection: Any
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
