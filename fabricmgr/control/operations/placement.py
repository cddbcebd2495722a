"""Choose GPUs for a request that gives only a count, or a number of racks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from fabricmgr.domain import eligibility, placement, windows
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Contended, Rejected
from fabricmgr.domain.inventory import Gpu, TenantRecord
from fabricmgr.domain.placement import BadCount, NoCapacity, RackSpace
from fabricmgr.domain.reservations import spelt
from fabricmgr.domain.windows import Work
from fabricmgr.models.tenants import Selector
from fabricmgr.models.words import counted
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.operations import allocations, reservations, space
from fabricmgr.store.site import devices, maintenance


class NoRoomForEver(Rejected):
    """There is no room for an allocation, which has no end. There may be for a period."""

    def __init__(self, detail: str, racks: Sequence[RackSpace], choose: windows.Chooser) -> None:
        super().__init__("no_capacity", detail)
        self.racks, self._choose = racks, choose

    def fits(self, room: Sequence[RackSpace]) -> bool:
        try:
            self._choose(room)
        except NoCapacity:
            return False
        return True


async def set_spares_aside(tx: Tx) -> None:
    """Count the racks that have changed, so that a tray that has come free is a spare before it can be sold."""
    await locks.take(tx, locks.Lock.PLACEMENT)
    await space.recount(tx)


async def counted_racks(tx: Tx, tenant_id: int) -> list[RackSpace]:
    """Each rack's room. The placement lock lasts until the GPUs are taken, so no two requests pick the same."""
    await set_spares_aside(tx)
    return await space.racks(tx, tenant_id)


async def grow(
    tx: Tx, tenant: TenantRecord, count: int, segment: int | None, advice: list[str], work: Sequence[Work]
) -> list[Selector]:
    """Choose GPUs to add, and add to `advice` if fewer racks would do."""
    await _check_limit(tx, tenant, count)
    racks = await counted_racks(tx, tenant.id)
    shares = await _clear_of(work, tx, tenant, racks, lambda room: placement.choose_racks(room, count, segment))
    if len(shares) > 2 and (whole := placement.as_whole_racks(racks, count)) and whole < len(shares):
        advice.append(ForAnyone(f"This takes {len(shares)} racks. {whole} whole racks would do: ask for `racks`."))
    return await _on_trays(tx, tenant, racks, shares, work)


async def grow_by_racks(tx: Tx, tenant: TenantRecord, number: int, work: Sequence[Work]) -> list[Selector]:
    racks = await counted_racks(tx, tenant.id)
    await _check_limit(tx, tenant, number * min((rack.trays * rack.tray_gpus for rack in racks), default=0))
    shares = await _clear_of(work, tx, tenant, racks, lambda room: placement.choose_whole_racks(room, number))
    return await _on_trays(tx, tenant, racks, shares, work)


async def shrink(tx: Tx, tenant: TenantRecord, count: int, group: str | None = None) -> list[Selector]:
    """Choose GPUs to release, on racks that can be written to if possible."""
    own, down = await holdings(tx, tenant.id)
    own = [gpu for gpu in own if group is None or gpu.group.lower() == group.lower()]
    if group is not None and count > len(own):
        where = f"in the group {group}" if group else "outside its groups"
        detail = f"{tenant.name} has {counted(len(own), 'GPU')} {where}, so it cannot release {count}."
        raise Rejected("invalid_request", ForAnyone(detail))
    with _bad_counts():
        return Selector.of(placement.choose_release(own, count, down))


async def shrink_by_racks(tx: Tx, tenant: TenantRecord, number: int) -> list[Selector]:
    own, down = await holdings(tx, tenant.id)
    sizes = await space.rack_sizes(tx, {gpu.rack_id for gpu in own})
    with _bad_counts():
        return Selector.of(placement.choose_racks_to_release(own, sizes, number, down))


async def _check_limit(db: Queries, tenant: TenantRecord, more: int) -> None:
    """This comes first, so that a tenant cannot learn the site's room by asking for too much."""
    if tenant.gpu_limit is not None:
        has, unwiped = await space.counted_against(db, tenant.id)
        eligibility.check_quota(tenant, has + unwiped, has + more, unwiped)


@contextmanager
def _bad_counts() -> Iterator[None]:
    try:
        yield
    except BadCount as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None


async def _choose(db: Queries, racks: Sequence[RackSpace], choose: windows.Chooser) -> dict[str, int]:
    try:
        with _bad_counts():
            return choose(racks)
    except NoCapacity as error:
        if (why := await maintenance.site_paused(db)) is not None:
            raise Rejected("paused", f"Writes to the site are paused ({why}). Resume them first.") from None
        idle, first = await reservations.idle(db)
        booked = f" {idle} more GPUs are idle but booked, from {spelt(first)}." if first else ""
        raise NoRoomForEver(ForAnyone(f"{error}{booked}"), racks, choose) from None


async def _clear_of(
    work: Sequence[Work], db: Queries, tenant: TenantRecord, racks: Sequence[RackSpace], choose: windows.Chooser
) -> dict[str, int]:
    """Choose racks, and choose again if the first choice is about to be worked on."""
    usual = await _choose(db, racks, choose)
    if not any(each.rack in usual for each in work):
        return usual
    size = {rack.name: rack.tray_gpus for rack in racks}
    trays = await space.trays(db, {each.rack for each in work if each.node} & size.keys(), tenant.id)
    free = {tray.node for rack, each in trays.items() for tray in each if len(tray.usable) == size[rack]}
    return windows.steer(racks, choose, usual, work, free)


async def _on_trays(
    db: Queries, tenant: TenantRecord, racks: Sequence[RackSpace], shares: Mapping[str, int], work: Sequence[Work]
) -> list[Selector]:
    trays = await space.trays(db, shares, tenant.id)
    chosen: dict[str, list[int]] = {}
    try:
        for rack in (rack for rack in racks if rack.name in shares):
            offered = windows.sparing(trays[rack.name], work, shares[rack.name], rack.tray_gpus)
            chosen |= placement.choose_gpus(offered, shares[rack.name], rack.tray_gpus)
    except NoCapacity as error:  # a request by name, or a fault, came between the count and the list
        raise Contended("no_capacity", ForAnyone(str(error))) from None
    return [Selector(node=node, indices=indices) for node, indices in chosen.items()]


async def holdings(db: Queries, tenant_id: int) -> tuple[list[Gpu], set[int]]:
    """The tenant's GPUs, and those of its racks that cannot be written to."""
    own = [gpu for gpu in await allocations.gpus_near(db, tenant_id) if gpu.belongs_to(tenant_id)]
    racks = await devices.with_subnets(db, {gpu.rack_id for gpu in own})
    return own, {rack.id for rack in racks.values() if rack.state != "ready" or rack.paused is not None}
