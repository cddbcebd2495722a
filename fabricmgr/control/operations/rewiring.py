"""Give GPUs new InfiniBand ports, as when a tray or an adapter has been swapped."""

from fabricmgr.control.operations.changes import NewPorts
from fabricmgr.control.replica.signals import DEVICES
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.store import locks
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import nodes, site


async def check(tx: Tx, new: NewPorts, tenant_id: int | None) -> None:
    # The new ports have no rows yet, so no constraint keeps two tenants from taking the same one.
    await locks.take(tx, locks.Lock.PKEYS)
    for guid, node, index in await nodes.places_of(tx, new.guids):
        if node != new.node or index not in new.ports:
            raise Rejected("site_conflict", f"Port {guid} is {node}:{index}'s. Free it first.")
    if taken := await partitions.spoken_for(tx, new.guids, tenant_id):
        raise Rejected("site_conflict", f"Port {some(taken)} is, or may still be, in another tenant's PKey.")


async def store(tx: Tx, new: NewPorts, actor: str) -> None:
    await nodes.set_ports(tx, new.node, new.ports)
    await site.assign_subnets(tx)
    detail = f"The site changed: new ports for {new.node}:{','.join(map(str, new.ports))}."
    await events.append(tx, [NewEvent("site.applied", detail, actor=actor)])
    await replicas.notify(tx, [DEVICES])


async def store_unowned(tx: Tx, new: NewPorts, actor: str) -> None:
    """Store the ports of GPUs that no tenant has, which needs no operation."""
    if await nodes.in_use(tx, new.node, new.ports):
        raise Rejected("site_conflict", f"GPUs of {new.node} are changing hands. Retry when they have settled.")
    await check(tx, new, None)
    await store(tx, new, actor)
