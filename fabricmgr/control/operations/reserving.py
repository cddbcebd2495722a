"""Book, change and cancel reservations. `automation.reservations` starts and ends them.

A booking is checked under the site lock, which every allocation shares, so neither can miss the other. Trays are chosen
before that lock is taken, since counting a large site must delay no allocation.
"""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby

from fabricmgr.control.operations import capacity, idempotency
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.operations.placement import set_spares_aside
from fabricmgr.control.operations.selectors import named_gpus
from fabricmgr.control.replica.retries import retried
from fabricmgr.control.replica.signals import CLOCK
from fabricmgr.domain import placement
from fabricmgr.domain import reservations as rules
from fabricmgr.domain import windows as coming
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.checks import check_fresh, visible
from fabricmgr.domain.errors import Contended, Rejected, some
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.domain.placement import BadCount, NoCapacity, RackSpace, Tray
from fabricmgr.domain.reservations import CalendarTray, Period, spelt
from fabricmgr.domain.windows import Work
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.reservations import NewReservation, Reservation, ReservationPatch
from fabricmgr.store import locks
from fabricmgr.store.database import Database, Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.operations import allocations, calendar, reservations, space, tenants
from fabricmgr.store.operations.operations import Origin
from fabricmgr.store.operations.reservations import LIVE, ReservationRecord
from fabricmgr.store.paging import Paging
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import site, windows

_LONGEST = timedelta(days=3653)
_LATEST_START = timedelta(days=1)  # A start that is further in the past is more likely a slip than a way to say now.
_LATER_TRIES = 100
_PATIENCE_S = 10


async def create(database: Database, caller: Caller, request: NewReservation, options: Options) -> Reservation:
    return await retried(
        lambda: _create(database, caller, request, options),
        Contended,
        until=time.monotonic() + _PATIENCE_S,
        longest_wait_s=0.25,
    )


async def _create(database: Database, caller: Caller, request: NewReservation, options: Options) -> Reservation:
    fingerprint = hashlib.sha256(request.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    origin = Origin(caller.key, None if options.dry_run else options.idempotency_key, fingerprint)
    async with database.statements() as db:
        if earlier := await _earlier(db, origin):
            return earlier
        tenant = visible(caller, request.tenant, await tenants.find(db, request.tenant))
    racks = () if request.gpus else await capacity.count_racks(database, tenant.id)
    async with database.transaction() as tx:
        await locks.take(tx, locks.Lock.RESERVATIONS)
        if earlier := await _earlier(tx, origin):
            return earlier
        now = await reservations.now(tx)
        asked = Period(request.starts_at or now, request.ends_at)
        period = _remaining(asked, now, new_start=True)
        work = await windows.work_during(tx, period)
        nodes = await (_named(tx, request) if request.gpus else _choose(tx, racks, request, period, work))
        await site.lock(tx)
        await set_spares_aside(tx)
        tenant = visible(caller, request.tenant, await tenants.find(tx, request.tenant))
        trays = await trays_named(tx, nodes)
        if not request.gpus and not all(tray.free_for(period) for tray in trays):
            raise Contended("no_capacity", "Another request has just taken some of the trays. Try again.")
        _check(trays, tenant.id, period, hand_over=period.start == now)
        warnings = [*rules.doubts(trays, tenant.id, period, request.at_end), *await _over_limit(tx, tenant, trays)]
        warnings += coming.warnings(((tray.rack, tray.node) for tray in trays), work)
        reservation_id = await reservations.insert(tx, tenant.id, asked, request.at_end, len(trays), origin)
        await reservations.book(tx, reservation_id, [tray.id for tray in trays], period)
        booked = await _conclude(tx, caller, reservation_id, "booked", warnings, options)
        return booked.model_copy(update={"id": 0} if options.dry_run else {})


async def _earlier(db: Queries, origin: Origin) -> Reservation | None:
    if origin.idempotency_key is None or not (found := await reservations.with_key(db, origin)):
        return None
    if found[1] != origin.fingerprint:
        raise idempotency.conflict()
    return await _read(db, found[0])


def _remaining(asked: Period, now: datetime, *, new_start: bool) -> Period:
    """Check a period, and give the part of it that is still to come."""
    if new_start and asked.start < now - _LATEST_START:
        raise Rejected("invalid_request", f"starts_at: {spelt(asked.start)} is past. Leave it out to start now.")
    if asked.end <= max(asked.start, now):
        raise Rejected("invalid_request", "ends_at: give a time that is after the start, and in the future.")
    if asked.end > now + _LONGEST:
        raise Rejected("invalid_request", "ends_at: a reservation must end within ten years.")
    return Period(max(asked.start, now), asked.end)


async def _named(db: Queries, request: NewReservation) -> list[str]:
    selectors = request.gpus or ()
    nodes = list({each.node.lower(): each.node for each in selectors}.values())
    named = {gpu.id for gpu in await named_gpus(db, selectors)}
    on_them = await allocations.gpus_near(db, space.NOBODY, nodes)
    if split := sorted({gpu.node for gpu in on_them if gpu.id not in named}):
        raise Rejected("invalid_request", f"gpus: trays are booked whole. Leave out the indices of {some(split)}.")
    listed = {gpu.node.lower() for gpu in on_them}
    if empty := [node for node in nodes if node.lower() not in listed]:
        raise Rejected("unknown_gpu", f"The controller lists no GPUs for {some(empty)}. Check its tray number.")
    return nodes


async def trays_named(db: Queries, nodes: Sequence[str], *, without: int | None = None) -> list[CalendarTray]:
    """These trays, as they would be `without` one reservation."""
    racks = await allocations.racks_of(db, nodes)
    return [
        tray._replace(bookings=[each for each in tray.bookings if each.reservation != without])
        for tray in await calendar.trays(db, set(racks.values()))
        if tray.node.lower() in racks
    ]


def _shares(racks: Sequence[RackSpace], request: NewReservation) -> dict[str, int]:
    if request.racks:
        return placement.choose_whole_racks(racks, request.racks)
    return placement.choose_racks(racks, request.count or 0, request.segment, whole_trays=True)


async def _choose(
    db: Queries, racks: Sequence[RackSpace], request: NewReservation, period: Period, work: Sequence[Work]
) -> list[str]:
    """Choose trays for a count. Best are those that nobody will have to release by hand, before or after."""
    booked = await calendar.trays(db, await reservations.booked_racks(db))
    untroubled = Period(period.start) if request.at_end == "keep" else period
    for span, surely in ((untroubled, True), (period, False)):
        try:
            shares = _shares(rules.room_for(racks, booked, span, surely=surely), request)
            break
        except BadCount as error:
            raise Rejected("invalid_request", str(error)) from None
        except NoCapacity as error:
            refusal = str(error)
    else:
        later = await asyncio.to_thread(_when_it_would_fit, racks, booked, request, period)
        raise Rejected("no_capacity", f"{refusal} {later}".strip())
    if any(each.rack in shares for each in work):
        awaiting = await calendar.trays(db, await space.rack_ids(db, {each.rack for each in work if each.node}))
        vacant = {tray.node for tray in awaiting if tray.free_for(span, surely=surely)}
        room = rules.room_for(racks, booked, span, surely=surely)
        shares = coming.steer(room, lambda left: _shares(left, request), shares, work, vacant)
    chosen: list[str] = []
    for rack, each in groupby(await calendar.trays(db, await space.rack_ids(db, shares)), lambda tray: tray.rack):
        free = [tray for tray in each if tray.free_for(span, surely=surely)]
        size = max((tray.gpus for tray in free), default=1)
        offered = coming.sparing([Tray(t.node, range(size), False, t.switches) for t in free], work, shares[rack], size)
        try:
            chosen += placement.choose_gpus(offered, shares[rack], size)
        except NoCapacity as error:  # An allocation came between the count and the list.
            raise Contended("no_capacity", str(error)) from None
    return chosen


def _when_it_would_fit(
    racks: Sequence[RackSpace], booked: Sequence[CalendarTray], request: NewReservation, period: Period
) -> str:
    in_the_way = {each.reservation for tray in booked for each in tray.clashes(period)}
    if not in_the_way:
        return ""
    which = f"Reservations in that period: {some(map(str, sorted(in_the_way)))}."
    later = rules.later_periods(booked, period)
    for each in later[:_LATER_TRIES]:
        try:
            _shares(rules.room_for(racks, booked, each), request)
        except NoCapacity:
            continue
        return f"{which} It would fit from {spelt(each.start)}."
    return f"{which} It would not fit at any time up to {spelt(later[:_LATER_TRIES][-1].start)} either."


def _check(trays: Sequence[CalendarTray], tenant_id: int, period: Period, *, hand_over: bool) -> None:
    if why := rules.why_not(trays, tenant_id, period, hand_over=hand_over):
        raise Rejected("gpu_unavailable", why)


async def _over_limit(db: Queries, tenant: TenantRecord, trays: Sequence[CalendarTray]) -> list[str]:
    """Refuse what the tenant's limit can never allow, and warn of what it does not allow today."""
    booked = sum(tray.gpus for tray in trays)
    if tenant.gpu_limit is None:
        return []
    if booked > tenant.gpu_limit:
        raise Rejected(
            "quota_exceeded", f"That is {booked} GPUs, and {tenant.name}'s limit is {tenant.gpu_limit}. Raise it first."
        )
    has = sum(await space.counted_against(db, tenant.id))
    total = has + booked - sum(each.gpus for tray in trays for each in tray.holders if each.id == tenant.id)
    if total <= tenant.gpu_limit:
        return []
    return [f"With what it has today {tenant.name} would have {total} GPUs, and its limit is {tenant.gpu_limit}."]


async def update(
    database: Database, caller: Caller, reservation_id: int, patch: ReservationPatch, options: Options
) -> Reservation:
    """Move, extend or shorten a reservation on the same trays. Any change also confirms its end after a restore."""
    async with database.transaction() as tx:
        found = await _lock(tx, caller, reservation_id, options)
        asked, at_end = Period(patch.starts_at or found.starts_at, patch.ends_at or found.ends_at), patch.at_end
        moved = asked.start != found.starts_at
        if moved and found.state != "booked":
            raise Rejected("invalid_request", "starts_at: the reservation has already started.")
        trays = await trays_named(tx, await reservations.nodes_of(tx, found.id), without=found.id)
        warnings: list[str] = []
        if asked != (found.starts_at, found.ends_at):
            period = _remaining(asked, found.now, new_start=moved)
            if not moved and (why := rules.why_not_longer(trays, period)):
                raise Rejected("gpu_unavailable", why)
            _check(trays, found.tenant_id, period, hand_over=period.start == found.now)
            await reservations.book(tx, found.id, [tray.id for tray in trays], period)
        if asked.end > found.now:
            ahead = Period(max(asked.start, found.now), asked.end)
            warnings += rules.doubts(trays, found.tenant_id, ahead, at_end or found.at_end)
        await reservations.reschedule(tx, found.id, asked, at_end or found.at_end)
        return await _conclude(tx, caller, found.id, "changed", warnings, options)


async def cancel(database: Database, caller: Caller, reservation_id: int, options: Options) -> Reservation:
    """End a reservation now. The tenant keeps whatever it has, and the trays can be booked again."""
    async with database.transaction() as tx:
        await reservations.advance(tx, await _lock(tx, caller, reservation_id, options), "ended")
        return await _conclude(tx, caller, reservation_id, "cancelled", [], options)


async def _lock(tx: Tx, caller: Caller, reservation_id: int, options: Options) -> ReservationRecord:
    await site.lock(tx)
    found = await reservations.record(tx, reservation_id)
    if found is None or not caller.sees(found.tenant_id):
        raise _unknown(reservation_id)
    check_fresh(options.if_match, found.etag, f"Reservation {found.id}")
    if found.state not in LIVE:
        raise Rejected("reservation_over", f"Reservation {found.id} has {found.state}. Make a new one.")
    if await reservations.being_changed(tx, found):
        raise Rejected("tenant_busy", f"An operation is changing {found.tenant}. Retry when it has ended.")
    return found


async def _conclude(
    tx: Tx, caller: Caller, reservation_id: int, what: str, warnings: list[str], options: Options
) -> Reservation:
    result = await _read(tx, reservation_id)
    if options.dry_run:
        await tx.rollback()
    else:
        more = f", {result.gpu_count} GPUs from {spelt(result.starts_at)} to {spelt(result.ends_at)}"
        await events.append(tx, [reservations.news(result.id, result.tenant_id, what, more, actor=caller.name)])
        await replicas.notify(tx, [CLOCK])
    return result.model_copy(update={"warnings": warnings})


async def _read(db: Queries, reservation_id: int) -> Reservation:
    return (await reservations.page(db, Paging(1), reservation_id=reservation_id)).items[0]


def _unknown(reservation_id: int) -> Rejected:
    return Rejected("not_found", ForAnyone(f"There is no reservation {reservation_id}."))


async def page(
    database: Database,
    caller: Caller,
    paging: Paging,
    *,
    reservation_id: int | None = None,
    tenant: str | None = None,
    states: Sequence[str] | None = None,
) -> Page[Reservation]:
    async with database.statements() as db:
        found = await reservations.page(
            db, paging, reservation_id=reservation_id, tenant_id=caller.tenant_id, tenant=tenant, states=states
        )
    return (
        Page(items=[tenant_view.reservation(each) for each in found.items], next=found.next) if caller.tenant else found
    )


async def get(database: Database, caller: Caller, reservation_id: int) -> Reservation:
    if not (found := (await page(database, caller, Paging(1), reservation_id=reservation_id)).items):
        raise _unknown(reservation_id)
    return found[0]
