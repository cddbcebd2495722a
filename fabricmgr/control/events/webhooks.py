"""Send the event log to each receiver: in order, at least once, and signed as Standard Webhooks has it.

A receiver's place in the log is a row that one replica holds for as long as its lease lasts. The row moves only after
the receiver has accepted an event, so a crash or a takeover can repeat one, but never skip one. A receiver that
answers 410 Gone keeps its place, and is sent nothing more until someone resumes it.
"""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import httpx
import structlog
from pydantic import HttpUrl, SecretStr
from pydantic_core import to_json
from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from fabricmgr.control.events import eventlog
from fabricmgr.control.replica.lease import Lapsed, Term
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import eventtypes
from fabricmgr.models.filters import EventFilters
from fabricmgr.models.fleet import Event
from fabricmgr.settings import Settings, SettingsError, reveal, trusting
from fabricmgr.store.events import cursors, events
from fabricmgr.store.events.events import NewEvent

log = structlog.get_logger()
_SHORTEST_KEY = 24


@dataclass(frozen=True, slots=True)
class Answer:
    status: int | None
    fault: str | None = None  # None if the message was accepted

    @property
    def is_gone(self) -> bool:
        return self.status == httpx.codes.GONE


@dataclass(frozen=True, slots=True)
class Receiver:
    url: str = field(repr=False)
    keys: tuple[bytes, ...] = field(repr=False)

    @property
    def cursor(self) -> str:
        return f"webhook:{self._digest}"

    @property
    def label(self) -> str:
        """Name the receiver for logs and metrics. The rest of its URL can hold a credential."""
        return f"{httpx.URL(self.url).host}#{self._digest[:6]}"

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()

    def signature(self, message_id: str, timestamp: int, body: bytes) -> str:
        signed = f"{message_id}.{timestamp}.".encode() + body
        return " ".join(f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in self.keys)

    async def send(self, http: httpx.AsyncClient, message_id: str, body: bytes, timeout_s: float) -> Answer:
        """Make one attempt. A redirect is not followed."""
        now = int(time.time())
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": self.signature(message_id, now, body),
        }
        try:
            async with asyncio.timeout(timeout_s), http.stream("POST", self.url, content=body, headers=headers) as got:
                answer = Answer(got.status_code, None if got.is_success else f"status {got.status_code}")
        except (httpx.TransportError, TimeoutError) as error:
            answer = Answer(None, f"{type(error).__name__} {error}".strip())
        if answer.fault:
            log.warning("webhook not delivered", receiver=self.label, id=message_id, cause=answer.fault)
        return answer


def receivers(settings: Settings) -> list[Receiver]:
    """The receivers of the event log."""
    for name in settings.webhook_events:
        if why := eventtypes.why_unknown(name):
            raise SettingsError(f"FABRICMGR_WEBHOOK_EVENTS: {why}")
    return listed(settings, settings.webhook_urls, "WEBHOOK_URLS")


def listed(settings: Settings, text: SecretStr | None, variable: str) -> list[Receiver]:
    # A comma may be part of a URL, so it divides two only where another begins.
    urls = dict.fromkeys(re.sub(r",(?=\s|https?://|$)", " ", reveal(text) or "").split())
    for number, url in enumerate(urls, 1):
        if not _is_url(url):
            raise SettingsError(f"FABRICMGR_{variable}: entry {number} is not an http:// or https:// URL.")
    return [Receiver(url, _keys(settings)) for url in urls]


def _is_url(text: str) -> bool:
    """Check a URL as httpx will dial it. Pydantic forgives a missing slash, and httpx does not."""
    try:
        return bool(HttpUrl(text) and httpx.URL(text).host)
    except (ValueError, httpx.InvalidURL):
        return False


def _keys(settings: Settings) -> tuple[bytes, ...]:
    with suppress(ValueError):
        secrets = (reveal(settings.webhook_secret) or "").split()
        keys = tuple(base64.b64decode(secret.removeprefix("whsec_"), validate=True) for secret in secrets)
        if keys and min(map(len, keys)) >= _SHORTEST_KEY:
            return keys
    raise SettingsError(
        f"Webhooks need FABRICMGR_WEBHOOK_SECRET: {_SHORTEST_KEY} or more bytes in base64, "
        "such as `whsec_$(openssl rand -base64 32)`."
    )


class Gone(Exception):
    """The receiver has asked for no more."""


class Courier:
    """Delivers events to one receiver, so that no receiver waits for another."""

    def __init__(self, replica: Replica, receiver: Receiver) -> None:
        self._replica = replica
        self._receiver = receiver
        self._tls = trusting(replica.settings.webhook_ca_file, "WEBHOOK_CA_FILE")

    async def register(self) -> None:
        """Start a new receiver at the end of the log."""
        async with self._replica.database.statements() as db:
            await cursors.start(db, self._receiver.cursor)

    async def run(self) -> None:
        """Returns at once if another replica serves this receiver, or if it is stopped."""
        term = self._replica.lease.term
        async with self._replica.database.statements() as db:
            position = await cursors.take(db, self._receiver.cursor, term.id)
        if position is not None:
            with suppress(Lapsed):
                try:
                    await self._follow(term, position)
                except eventlog.Gap as gap:
                    detail = f"Events up to {gap.pruned} expired before {self._receiver.label} accepted them."
                    await self._advance(term, gap.pruned, NewEvent("webhook.gap", detail, "error"))
                except Gone:
                    await self._stop(term)

    async def _follow(self, term: Term, position: int) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_result(lambda accepted: not accepted),
            wait=wait_random_exponential(0.25, max=self._replica.settings.backoff_max_s),
        )
        async with (
            httpx.AsyncClient(verify=self._tls, timeout=None) as http,
            aclosing(eventlog.batches(self._replica, position, EventFilters(), None)) as batches,
        ):
            async for batch in batches:
                term.check()
                for event in filter(self._is_wanted, batch.events):
                    await retrying(self._send, http, term, event)
                    await self._advance(term, position := event.id)
                if batch.through > position:
                    await self._advance(term, position := batch.through)

    def _is_wanted(self, event: Event) -> bool:
        wanted, family = self._replica.settings.webhook_events, event.type.partition(".")[0]
        return not wanted or event.type in wanted or family in (*wanted, "webhook")

    async def _send(self, http: httpx.AsyncClient, term: Term, event: Event) -> bool:
        term.check()
        # With the time in it, since a database restored from a backup gives out the same positions again.
        message_id = f"evt_{event.id}_{event.at:%Y%m%d%H%M%S%f}"
        body = to_json({"type": event.type, "timestamp": event.at, "data": event})
        answer = await self._receiver.send(http, message_id, body, self._replica.settings.webhook_timeout_s)
        if answer.is_gone:
            raise Gone
        return answer.fault is None

    async def _advance(self, term: Term, position: int, *news: NewEvent) -> None:
        async with self._replica.database.transaction() as tx:
            if not await cursors.advance(tx, self._receiver.cursor, term.id, position):
                raise Lapsed
            await events.append(tx, news)

    async def _stop(self, term: Term) -> None:
        label = self._receiver.label
        detail = f"{label} answered 410 Gone, and is sent nothing more until it is resumed."
        async with self._replica.database.transaction() as tx:
            if await cursors.stop(tx, self._receiver.cursor, term.id):
                await events.append(tx, [NewEvent("webhook.stopped", detail, "error", data={"receiver": label})])
