"""Tell a receiver how one operation ended, because the request asked for that, as ONES clients can.

A request only chooses among the receivers in the settings, so it cannot make the server dial an address of its own.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeAlias
from uuid import UUID

import httpx

from fabricmgr.control.events import webhooks
from fabricmgr.control.events.webhooks import Receiver
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.tasks import repeat
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import Settings, trusting
from fabricmgr.store.database import Database
from fabricmgr.store.events import callbacks, events
from fabricmgr.store.events.callbacks import Callback as Callback
from fabricmgr.store.events.events import NewEvent

Render: TypeAlias = Callable[[UUID], Awaitable[str]]
GIVE_UP_AFTER_S = 86_400.0
_POLL_S = 0.5
_ATTEMPTS_KEPT = 20


def allowed(settings: Settings) -> list[Receiver]:
    return webhooks.listed(settings, settings.ones_webhook_urls, "ONES_WEBHOOK_URLS")


def receiver_at(settings: Settings, url: str) -> Receiver:
    for receiver in allowed(settings):
        if receiver.url == url:
            return receiver
    raise Rejected("invalid_request", "webhookUrl: the server's FABRICMGR_ONES_WEBHOOK_URLS does not list this URL.")


async def register(database: Database, operation_id: UUID, receiver: Receiver, body: str | None = None) -> None:
    async with database.statements() as db:
        await callbacks.add(db, operation_id, receiver.cursor, body)


async def of_operation(database: Database, operation_id: UUID) -> Callback:
    async with database.statements() as db:
        if found := await callbacks.get(db, operation_id):
            return found
    raise Rejected("not_found", f"No webhook was registered for operation {operation_id}.")


def start(replica: Replica, render: Render) -> None:
    """Start a task for each receiver, so that none waits for another."""
    for receiver in allowed(replica.settings):
        replica.upkeep.start(repeat(_Sender(replica, receiver, render).send_what_is_due, _POLL_S))
    replica.upkeep.start(repeat(partial(_prune, replica), 3600))


async def _prune(replica: Replica) -> None:
    async with replica.database.statements() as db:
        await callbacks.prune(db, replica.settings.event_retention_days)


class _Sender:
    def __init__(self, replica: Replica, receiver: Receiver, render: Render) -> None:
        self._database, self._settings = replica.database, replica.settings
        self._receiver, self._render = receiver, render
        self._tls = trusting(replica.settings.webhook_ca_file, "WEBHOOK_CA_FILE")

    async def send_what_is_due(self) -> None:
        timeout_s = self._settings.webhook_timeout_s
        while True:
            async with self._database.statements() as db:
                due = await callbacks.take_next(db, self._receiver.cursor, timeout_s + self._settings.lease_ttl_s)
            if due is None:
                return
            body = due.body or await self._render(due.operation_id)
            async with httpx.AsyncClient(verify=self._tls, timeout=None) as http:
                answer = await self._receiver.send(http, str(due.id), body.encode(), timeout_s)
            await self._record(due, answer)

    async def _record(self, sent: Callback, answer: webhooks.Answer) -> None:
        hopeless = answer.is_gone or sent.age_s > GIVE_UP_AFTER_S
        state: callbacks.State = "delivered" if answer.fault is None else "failed" if hopeless else "pending"
        attempt = {"number": sent.attempts + 1, "at": datetime.now(UTC), "status": answer.status, "fault": answer.fault}
        again_in_s = min(2.0 ** min(sent.attempts, 16), self._settings.backoff_max_s)
        async with self._database.transaction() as tx:
            await callbacks.record(tx, sent.id, state, [*sent.latest, attempt][-_ATTEMPTS_KEPT:], again_in_s)
            if state == "failed":
                label = self._receiver.label
                detail = f"{label} was not told how operation {sent.operation_id} ended: {answer.fault}."
                await events.append(tx, [NewEvent("webhook.abandoned", detail, "warning", data={"receiver": label})])
