"""The event log, by the page or as it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime

import httpx
from httpx_sse import EventSource, ServerSentEvent

from fabricmgr.client.base import Connection, checked
from fabricmgr.client.errors import ClientError, Unreachable
from fabricmgr.client.operations import is_outage
from fabricmgr.client.replies import read_reply
from fabricmgr.models.fleet import Event
from fabricmgr.models.webhooks import Webhook, WebhookResume


class Events(Connection):
    def events(
        self,
        *,
        tenant: str | None = None,
        device: str | None = None,
        type: str | None = None,
        severity: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        tenant_id: int | None = None,
        page_size: int = 100,
    ) -> Iterator[Event]:
        """List events, newest first."""
        filters = {"tenant": tenant, "tenant_id": tenant_id, "device": device, "type": type, "severity": severity}
        return self._list(Event, "/events/history", **filters, since=since, until=until, limit=page_size)

    def follow_events(
        self,
        after: int | None = None,
        *,
        tenant: str | None = None,
        device: str | None = None,
        type: str | None = None,
        severity: str | None = None,
        on_outage: Callable[[ClientError], None] | None = None,
    ) -> Iterator[Event]:
        """Each event after that id, or from now, once and in order. Having connected, it outlasts any outage."""
        filters = {"tenant": tenant, "device": device, "type": type, "severity": severity}
        connected, failures = False, 0
        while True:
            try:
                headers = {"Last-Event-ID": None if after is None else str(after)}
                with closing(self.request("GET", "/events", params=filters, headers=headers, stream=True)) as stream:
                    connected, failures = True, 0
                    for message in self._messages(stream):
                        after = int(message.id) if message.id else after
                        if message.data:
                            yield read_reply(Event, message.data)
            except ClientError as error:
                if not (connected and is_outage(error)):
                    raise
                if on_outage and not failures:
                    on_outage(error)
                failures += 1
            time.sleep(min(0.2 * (failures + 1), 5))

    def webhooks(self) -> Iterator[Webhook]:
        return self._list(Webhook, "/webhooks")

    def resume_webhook(self, receiver: str, *, from_now: bool = False) -> Webhook:
        """Send again to a receiver that answered 410 Gone, from where it stopped or else from now."""
        body = checked(WebhookResume, receiver=receiver, from_now=from_now)
        return self._call(Webhook, "POST", "/webhooks/resume", body=body)

    def _messages(self, stream: httpx.Response) -> Iterator[ServerSentEvent]:
        """Yield each server-sent event. One that was cut short is dropped, and comes again on resuming."""
        try:
            yield from EventSource(stream).iter_sse()
        except httpx.RequestError as error:
            raise Unreachable(f"The connection to {self.url} was lost: {error}") from error
