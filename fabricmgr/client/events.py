"""The event log, by the page or as it grows."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import httpx

from fabricmgr.client.base import Connection
from fabricmgr.client.errors import ClientError, Unreachable
from fabricmgr.client.operations import is_outage
from fabricmgr.models.fleet import Event


class Events(Connection):
    def events(
        self,
        *,
        tenant: str | None = None,
        device: str | None = None,
        type: str | None = None,
        severity: str | None = None,
        page_size: int = 100,
    ) -> Iterator[Event]:
        """Newest first."""
        return self._list(
            Event, "/events/history", tenant=tenant, device=device, type=type, severity=severity, limit=page_size
        )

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
                    for message in _messages(self._lines(stream)):
                        after = int(message["id"]) if "id" in message else after
                        if message.get("data"):
                            yield Event.model_validate_json(message["data"])
            except ClientError as error:
                if not (connected and is_outage(error)):
                    raise
                if on_outage and not failures:
                    on_outage(error)
                failures += 1
            time.sleep(min(0.2 * (failures + 1), 5))

    def _lines(self, stream: httpx.Response) -> Iterator[str]:
        # Not iter_lines(): it also breaks at Unicode's line separators, which an event's text may hold.
        rest = ""
        try:
            for chunk in stream.iter_text():
                *lines, rest = (rest + chunk).split("\n")
                yield from (line.removesuffix("\r") for line in lines)
        except httpx.RequestError as error:
            raise Unreachable(f"The connection to {self.url} was lost: {error}") from error


def _messages(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """The fields of each server-sent event. One that was cut short is dropped, and comes again on resuming."""
    fields: dict[str, str] = {}
    for line in lines:
        if line:
            name, _, value = line.partition(":")
            fields[name] = value.removeprefix(" ")
        else:
            yield fields
            fields = {}
