"""Give each request an id, put it on every log line that the request causes, and log how it ended.

Changes, sign-ins and refusals go in the access log too. This wraps the whole server, so no route can forget to.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

import structlog
from litestar.datastructures import Headers
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from fabricmgr.control.identity.access_log import AccessLog
from fabricmgr.models.access_log import AccessEntry
from fabricmgr.models.problems import Problem

log = structlog.get_logger()
_PROBES = ("/healthz", "/readyz", "/metrics")
_READS = ("GET", "HEAD", "OPTIONS")


@dataclass(slots=True)
class Notes:
    """What the access log needs to know about a request, and cannot see from outside."""

    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    refusal: Problem | None = None  # The console sends some of these as a page or a redirect.
    dry_run: bool = False
    signed_in: bool = False  # A link or an identity provider does that with a GET.
    outsider: str | None = None  # Someone whom the identity provider knows, and who has no role here.


def notes(scope: Scope) -> Notes:
    found: Notes = scope.setdefault("state", {}).setdefault("notes", Notes())
    return found


def logged(app: ASGIApp, access_log: AccessLog, region: str | None) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        noted, started, path = notes(scope), time.monotonic(), scope["path"]

        def record(sent: int) -> None:
            status = noted.refusal.status if noted.refusal else sent
            refused = status >= 400 and (path, status) != ("/readyz", 503)
            if refused or noted.signed_in or scope.get("method") not in _READS:
                access_log.note(_entry(scope, noted, path, status, region), scope.get("user"))
            # The path alone: a query string can hold a sign-in code.
            (log.debug if path.endswith(_PROBES) else log.info)(
                "request",
                method=scope.get("method"),
                path=path,
                status=sent,
                actor=getattr(scope.get("user"), "name", None),
                address=_address(scope),
                ms=round((time.monotonic() - started) * 1000, 1),
            )

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", noted.request_id.encode())]
                asyncio.get_running_loop().call_soon(record, message["status"])  # The reply goes out first.
            await send(message)

        with structlog.contextvars.bound_contextvars(request=noted.request_id):
            await app(scope, receive, answer)

    return handle


def _entry(scope: Scope, noted: Notes, path: str, status: int, region: str | None) -> AccessEntry:
    caller = scope.get("user")
    return AccessEntry(
        id=0,  # The database numbers them.
        at=noted.at,
        actor=_plain(name) if (name := caller.name if caller else noted.outsider) else None,
        role=caller.role if caller else None,
        tenant=caller.tenant if caller else None,
        address=_plain(_address(scope), 64) or None,
        user_agent=_plain(Headers.from_scope(scope).get("user-agent", "")) or None,
        method=_plain(str(scope.get("method")), 16),
        path=_plain(path),
        status=status,
        code=noted.refusal.code if noted.refusal else None,
        request_id=noted.request_id,
        action=getattr(scope.get("route_handler"), "handler_name", None),
        source="fabricmgr",
        region=region and _plain(region),
        dry_run=noted.dry_run,
        count=1,
        last_at=noted.at,
    )


def _address(scope: Scope) -> str:
    return client[0] if (client := scope.get("client")) else ""


def _plain(text: str, longest: int = 300) -> str:
    """Cut a sender's text short, and escape what a terminal would obey or PostgreSQL would refuse."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[: longest + 1])
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
