"""Give each request an id, put it on every log line that the request causes, and log how it ended."""

import secrets
import time

import structlog
from litestar.types import ASGIApp, Message, Receive, Scope, Send

log = structlog.get_logger()
_PROBES = ("/healthz", "/readyz", "/metrics")


def logged(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started, path = secrets.token_hex(8), time.monotonic(), scope["path"]

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                # The path alone: a query string can hold a sign-in code.
                (log.debug if path.endswith(_PROBES) else log.info)(
                    "request",
                    method=scope.get("method"),
                    path=path,
                    status=message["status"],
                    actor=getattr(scope.get("user"), "name", None),
                    ms=round((time.monotonic() - started) * 1000, 1),
                )
            await send(message)

        with structlog.contextvars.bound_contextvars(request=request_id):
            await app(scope, receive, answer)

    return handle
