"""How repairs bear on a change to a tenant. A tenant with no failed tray asks nothing here."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC

from fabricmgr.control.operations import replacement
from fabricmgr.control.operations.changes import Change
from fabricmgr.domain import repairs as rules
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import Gpu, TenantRecord
from fabricmgr.domain.repairs import MustWait
from fabricmgr.domain.windows import Work
from fabricmgr.models.maintenance import Uncordon
from fabricmgr.models.tenants import Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import allocations, repairs, reservations
from fabricmgr.store.operations.repairs import RepairRecord
from fabricmgr.store.site import maintenance


async def choose(
    tx: Tx, tenant: TenantRecord, repair_id: int, work: Sequence[Work], *, joining: bool
) -> tuple[list[Selector], list[Selector]]:
    """The spare's GPUs to add, or after the grace the failed tray's to remove. Raises `MustWait`.

    Each happens once: the row is checked under the tenant's lock, and moves on as the GPUs are committed.
    """
    repair = next(iter(await repairs.lock_open(tx, tenant.id, repair_id)), None)
    if repair is None or joining == (repair.state == "retiring"):
        raise Rejected("stale", f"Repair {repair_id} has moved on since it came due.")
    failed = [
        gpu
        for gpu in await allocations.gpus_near(tx, tenant.id)
        if gpu.node == repair.node and gpu.belongs_to(tenant.id)
    ]
    if not failed:
        raise Rejected("stale", f"{tenant.name} no longer has {repair.node}.")
    if not joining:
        rules.check_tray_may_leave(await repairs.circumstances(tx, repair.id))
        return [], Selector.of(gpu for gpu in failed if gpu.retiring)
    await locks.take(tx, locks.Lock.PLACEMENT)  # so that no two repairs take the hour's last turn
    rules.check_spare_may_join(await repairs.circumstances(tx, repair.id))
    if not (spare := await replacement.spare_in_rack(tx, tenant, failed, work)):
        raise MustWait("no_spare", f"A free, healthy tray in {repair.rack}. `fabricmgr replace` can use another rack.")
    await repairs.start(tx, repair.id)
    return replacement.in_groups_of(failed, spare), []


def admit(change: Change, joining: Sequence[Gpu]) -> Sequence[Gpu]:
    """Lift the obstacle from hot spares for a repair, whether it is automatic or a person's."""
    return [replace(gpu, obstacle=None) if change.is_repair and gpu.obstacle == "spare" else gpu for gpu in joining]


async def commit(
    tx: Tx,
    tenant: TenantRecord,
    change: Change,
    after: Sequence[Gpu],
    joining: Sequence[Gpu],
    leaving: Sequence[Gpu],
    actor: str,
) -> list[NewEvent]:
    """Record what a change that commits does to the tenant's repairs."""
    kept, news = {gpu.node for gpu in after}, []
    # A spare that leaves as planned, or because it has failed in its turn, has not been given back.
    planned = change.replacement or change.reservation
    given_back = {gpu.node for gpu in leaving if not (planned or gpu.retiring)} - kept
    for repair in await repairs.lock_open(tx, tenant.id):
        if repair.id == change.repair and joining:
            news += await _begin_grace(tx, repair, joining[0].node, actor)
        elif repair.node not in kept:
            ended = await repairs.end(
                tx, repair.id, "done", joining[0].node if change.replacement and joining else None
            )
            news.append(ended.news("retired", "has left.", actor=actor))
        elif repair.spare in given_back:
            await repairs.mark_retiring(tx, repair.id, retiring=False)
            ended = await repairs.end(tx, repair.id, "cancelled")
            news.append(ended.news("kept", f"stays, since its spare {repair.spare} was released.", "warning", actor))
    return news


async def _begin_grace(tx: Tx, repair: RepairRecord, spare: str, actor: str) -> list[NewEvent]:
    reason = f"failed, and replaced by {spare}"
    await maintenance.cordon_nodes(tx, [repair.node], reason)
    await reservations.move(tx, repair.tenant_id, repair.node, spare)
    await repairs.mark_retiring(tx, repair.id, retiring=True)
    repair = await repairs.begin_grace(tx, repair.id, spare)
    when = f"{repair.leaves_at.astimezone(UTC):%H:%M:%SZ}" if repair.leaves_at else "once"
    return [
        events.about_cordon(actor, Uncordon(gpus=[Selector(node=repair.node)]), reason),
        repair.news("replaced", f"leaves at {when}. {spare} has joined in its place.", "warning", actor),
    ]
