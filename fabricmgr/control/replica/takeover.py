"""Take over from replicas that have gone silent. Their operations become rollbacks, which the reconcilers finish."""

import structlog

from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import DEVICES
from fabricmgr.models.tenants import Failure
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import operations
from fabricmgr.store.replica import replicas

log = structlog.get_logger()
_INTERRUPTED = Failure(code="interrupted", detail="The server that was running it stopped. Ask again.")


async def recover(replica: Replica) -> None:
    async with replica.database.transaction() as tx:
        silent = await replicas.drop_silent(tx, replica.settings.lease_ttl_s)
        # Claims of our own are left behind when the database goes away at the wrong moment.
        forgotten = set(await replicas.claims_of(tx, replica.lease.term.id)) - replica.lease.claims
        if forgotten:
            await replicas.close_claims(tx, forgotten)
        if silent or forgotten:
            news = [NewEvent("replica.lost", f"{name} went silent, and was taken over.", "warning") for name in silent]
            await _hand_on(tx, news)


async def resign(replica: Replica) -> None:
    """Hand everything on at once, so that nobody has to wait out the lease."""
    async with replica.database.transaction() as tx:
        await replicas.leave(tx, replica.lease.term.id)
        await _hand_on(tx, [])


async def _hand_on(tx: Tx, news: list[NewEvent]) -> None:
    for operation in await operations.disown_orphans(tx, _INTERRUPTED):
        log.warning("undoing an interrupted operation", operation=str(operation.id), tenant=operation.tenant)
        news.append(events.about(operation))
    await events.append(tx, news)
    await replicas.notify(tx, [DEVICES])
