"""Show how each webhook's receiver stands, and resume one that has stopped."""

from fabricmgr.control.events.webhooks import receivers
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.webhooks import Webhook, WebhookResume
from fabricmgr.store.events import cursors, events
from fabricmgr.store.events.events import NewEvent


async def standing(replica: Replica) -> list[Webhook]:
    labels = {receiver.cursor: receiver.label for receiver in receivers(replica.settings)}
    if not labels:
        return []
    async with replica.database.statements() as db:
        places = await cursors.places(db, labels)
    return [
        Webhook(receiver=labels[name], state="stopped" if at else "active", stopped_at=at, delay_s=delay_s)
        for name, at, delay_s in places
    ]


async def resume(replica: Replica, caller: Caller, request: WebhookResume) -> Webhook:
    """Send to a stopped receiver again. One that is active stays as it is, so a repeat skips nothing."""
    label = request.receiver
    known = {receiver.label: receiver.cursor for receiver in receivers(replica.settings)}
    if label not in known:
        raise Rejected("not_found", f"There is no receiver {label[:80]!r}. This server has: {some(known) or 'none'}.")
    async with replica.database.transaction() as tx:
        if await cursors.resume(tx, known[label], from_now=request.from_now):
            detail = f"Webhooks to {label} were resumed from {'now' if request.from_now else 'where they stopped'}."
            await events.append(tx, [NewEvent("webhook.resumed", detail, actor=caller.name, data=request.model_dump())])
    return next(each for each in await standing(replica) if each.receiver == label)
