"""A connection that arrives just as the server stops."""

import asyncio
import socket

import pytest
import uvicorn
import uvloop

from fabricmgr.api.sockets import Doorway
from tests.support.api import until_passes


async def answer(_scope, _receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@pytest.mark.parametrize("turns", range(7))
def test_it_does_not_hold_up_the_shutdown(turns):
    async def arrive_and_stop():
        config = uvicorn.Config(answer, interface="asgi3", lifespan="off", ws="none", log_config=None)
        config.load()
        server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
        doorway = Doorway(server, listener)
        doorway.open()
        with socket.create_connection(listener.getsockname()) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            for _ in range(turns):  # One of these ends between the connection's start and the news of it.
                await asyncio.sleep(0)
            await doorway.close()

        async def forgotten():
            assert not server.server_state.connections

        await asyncio.sleep(0)
        await until_passes(forgotten, 5)

    uvloop.run(arrive_and_stop())
