"""Small HTTP servers on loopback, which stand in for an identity provider or a webhook's receiver."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn


@asynccontextmanager
async def serving(app, **options):
    """Yields the address of an ASGI application."""
    config = uvicorn.Config(
        app, interface="asgi3", lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=0.1, **options
    )
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"{'https' if config.is_ssl else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task
