"""Swap a tenant's failed tray for a spare."""

from collections.abc import Sequence

from fabricmgr.control.operations.selectors import named_gpus
from fabricmgr.domain import placement
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import Gpu, TenantRecord
from fabricmgr.domain.windows import Work, sparing
from fabricmgr.models.maintenance import Replacement, Uncordon
from fabricmgr.models.tenants import Selector
from fabricmgr.store import locks
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.operations import space
from fabricmgr.store.site import devices, maintenance


async def choose(
    tx: Tx, tenant: TenantRecord, request: Replacement, actor: str, work: Sequence[Work]
) -> tuple[list[Selector], list[Selector]]:
    """The GPUs to add and to remove. The failed tray is cordoned now, and stays so whatever follows."""
    tray = [Selector(node=request.node)]
    failed = [gpu for gpu in await named_gpus(tx, tray) if gpu.belongs_to(tenant.id)]
    if not failed:
        raise Rejected("gpu_unavailable", f"{tenant.name} has no GPU on {request.node}: nothing to replace.")
    if any(gpu.retiring for gpu in failed):
        raise Rejected("gpu_unavailable", f"A spare has already joined in place of {request.node}. Release the tray.")
    await locks.take(tx, locks.Lock.PLACEMENT)
    await maintenance.cordon_nodes(tx, [request.node], request.reason)
    await events.append(tx, [events.about_cordon(actor, Uncordon(gpus=tray), request.reason)])
    indices = [gpu.index for gpu in failed]
    leaving = [Selector(node=request.node, indices=indices)]
    if not request.spare:
        return in_groups_of(failed, await _choose_spare(tx, tenant, failed, work)), leaving
    spare = [Selector(node=request.spare, indices=indices)]
    if own := [str(gpu) for gpu in await named_gpus(tx, spare) if gpu.belongs_to(tenant.id)]:
        raise Rejected("gpu_unavailable", f"{tenant.name} already has {some(own)}. Choose a spare that is free.")
    return in_groups_of(failed, spare), leaving


def in_groups_of(failed: Sequence[Gpu], spare: Sequence[Selector]) -> list[Selector]:
    """Give each spare GPU the group of the failed one that it stands in for. The selectors must list their indices."""
    places = [(each.node, index) for each in spare for index in each.indices or ()]
    pairs = zip(places, sorted(failed, key=lambda gpu: gpu.index), strict=True)
    return [Selector(node=node, indices=[index], group=gpu.group) for (node, index), gpu in pairs]


async def spare_in_rack(tx: Tx, tenant: TenantRecord, failed: Sequence[Gpu], work: Sequence[Work]) -> list[Selector]:
    """Choose a spare in the failed tray's NVLink domain, if it has one, under the placement lock. Hot ones go first."""
    await space.recount(tx)
    trays = await space.for_repair(tx, failed[0].rack_id, tenant.id)
    roomy = [(tray, hot) for tray, hot in trays if len(tray.usable) >= len(failed) and tray.node != failed[0].node]
    if not roomy:
        return []
    awaiting_work = {each.node for each in work}
    # Part of a tray is best replaced from one that is already broken into.
    tray, _ = min(roomy, key=lambda each: (each[0].node in awaiting_work, len(each[0].usable), not each[1]))
    return [Selector(node=tray.node, indices=sorted(tray.usable)[: len(failed)])]


async def _choose_spare(tx: Tx, tenant: TenantRecord, failed: Sequence[Gpu], work: Sequence[Work]) -> list[Selector]:
    """Choose a spare. Prefer the failed tray's rack, which keeps the NVLink domain; then another of the tenant's
    racks; then the fullest rack that has room. Other racks keep their hot spares.
    """
    if at_home := await spare_in_rack(tx, tenant, failed, work):
        return at_home
    racks, record = await space.racks(tx, tenant.id), await devices.get(tx, failed[0].rack_id)
    home = next(rack for rack in racks if record and rack.name == record.name)
    alike = (
        r for r in racks if (r.tray_gpus, r.whole_nodes, r.fabric) == (home.tray_gpus, home.whole_nodes, home.fabric)
    )
    roomy = [rack for rack in alike if rack.free_trays or rack.spare_gpus >= len(failed)]
    if not roomy:
        raise Rejected("no_capacity", f"No free tray can stand in for {failed[0].node}. Free one, or name a spare.")
    rack = min(roomy, key=lambda rack: (not rack.own, rack.free_trays, rack.name))
    trays = await space.trays(tx, [rack.name], tenant.id)
    offered = sparing(trays[rack.name], work, len(failed), rack.tray_gpus)
    try:
        chosen = placement.choose_gpus(offered, len(failed), rack.tray_gpus)
    except placement.NoCapacity as error:  # a request by name came between the count and the list
        raise Contended("no_capacity", str(error)) from None
    return [Selector(node=node, indices=indices) for node, indices in chosen.items()]
