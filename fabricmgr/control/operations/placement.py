"""Choose GPUs for a request that gives only a count, and say how much room is left."""

from fabricmgr.domain import eligibility, placement
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Contended, Rejected
from fabricmgr.domain.inventory import TenantRecord, by_node
from fabricmgr.domain.placement import BadCount, NoCapacity, RackSpace
from fabricmgr.models.tenants import Selector
from fabricmgr.models.topology import Capacity, SegmentCapacity
from fabricmgr.store import locks
from fabricmgr.store.database import Database, Queries, Tx
from fabricmgr.store.operations import allocations, space
from fabricmgr.store.site import devices, maintenance


async def grow(tx: Tx, tenant: TenantRecord, count: int, segment: int | None = None) -> list[Selector]:
    """Choose GPUs to add. The placement lock lasts until they are reserved, so no two requests pick the same."""
    if tenant.gpu_limit is not None:  # before anything is said of the site's room
        has, unwiped = await space.counted_against(tx, tenant.id)
        eligibility.check_quota(tenant, has + unwiped, has + count, unwiped)
    racks = await _racks(tx, tenant.id)
    try:
        shares = placement.choose_racks(racks, count, segment)
    except BadCount as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None
    except NoCapacity as error:
        await _check_not_paused(tx)
        raise Rejected("no_capacity", ForAnyone(str(error))) from None

    trays = await space.trays(tx, shares, tenant.id)
    chosen: dict[str, list[int]] = {}
    try:
        for rack in (rack for rack in racks if rack.name in shares):
            chosen |= placement.choose_gpus(trays[rack.name], shares[rack.name], rack.tray_gpus)
    except NoCapacity as error:  # a request by name, or a fault, came between the count and the list
        raise Contended("no_capacity", ForAnyone(str(error))) from None
    return [Selector(node=node, indices=indices) for node, indices in chosen.items()]


async def shrink(tx: Tx, tenant: TenantRecord, count: int, group: str | None = None) -> list[Selector]:
    """Choose GPUs to release, on racks that can be written to if possible."""
    own = [gpu for gpu in await allocations.gpus_near(tx, tenant.id) if gpu.belongs_to(tenant.id)]
    own = [gpu for gpu in own if group is None or gpu.group.lower() == group.lower()]
    racks = await devices.with_subnets(tx, {gpu.rack_id for gpu in own})
    down = {rack.id for rack in racks.values() if rack.state != "ready" or rack.paused is not None}
    try:
        leaving = placement.choose_release(own, count, down)
    except BadCount as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None
    return [Selector(node=node, indices=sorted(indices)) for node, indices in by_node(leaving).items()]


async def capacity(database: Database) -> Capacity:
    """What a tenant with no GPUs could be given now."""
    async with database.transaction() as tx:
        racks = await _racks(tx, space.NOBODY)
    figures = placement.capacity(racks)
    return Capacity(
        gpus_free=figures.free_gpus,
        fragmentation=round(figures.fragmentation, 4),
        segments=[SegmentCapacity(segment=segment, largest=largest) for segment, largest in figures.largest.items()],
    )


async def _racks(tx: Tx, tenant_id: int) -> list[RackSpace]:
    await locks.take(tx, locks.Lock.PLACEMENT)
    await space.recount(tx)
    return await space.racks(tx, tenant_id)


async def _check_not_paused(db: Queries) -> None:
    if (why := await maintenance.site_paused(db)) is not None:
        raise Rejected("paused", f"Writes to the site are paused ({why}). Resume them first.")
