"""Schedule maintenance windows, and start and end them. `automation.windows` does that when they are due.

Every change of state is one transaction under the site lock, with its cordons, its pauses and its events. So it
happens once, however many replicas try, and no allocation is booked on what it saw before.
"""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from fabricmgr.control.evidence import notices
from fabricmgr.control.operations import idempotency
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.operations.selectors import named_gpus
from fabricmgr.control.replica.signals import CLOCK, device_topic
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.reservations import spelt
from fabricmgr.models.base import Page
from fabricmgr.models.windows import LIVE, NewWindow, Window, WindowState
from fabricmgr.store.database import Database, Queries, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import reservations
from fabricmgr.store.operations.operations import Origin
from fabricmgr.store.paging import Paging
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, maintenance, site, windows

_LATEST_START = timedelta(days=1)  # A start that is further in the past is more likely a slip than a way to say now.
_FURTHEST_END = timedelta(days=3653)


async def schedule(database: Database, caller: Caller, request: NewWindow, options: Options) -> Window:
    """Give the tenants affected notice. A window whose start has come begins in the same transaction."""
    fingerprint = hashlib.sha256(request.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    origin = Origin(caller.key, None if options.dry_run else options.idempotency_key, fingerprint)
    async with database.transaction() as tx:
        await site.lock(tx)
        if origin.idempotency_key and (earlier := await windows.with_key(tx, origin)):
            if earlier[1] != fingerprint:
                raise idempotency.conflict()
            return await _read(tx, earlier[0])
        now = await reservations.now(tx)
        window_id = await windows.insert(tx, await _checked(tx, request, now), origin, caller.name)
        if request.starts_at and request.starts_at > now:
            await _announce(tx, window_id, caller.name)
        else:
            await _move(tx, {window_id: "active"}, caller.name)
        await replicas.notify(tx, [CLOCK])
        made = await _read(tx, window_id)
        if options.dry_run:
            await tx.rollback()
            return made.model_copy(update={"id": 0})
        return made


async def _checked(db: Queries, request: NewWindow, now: datetime) -> NewWindow:
    """Check a request, and fill in what it leaves out."""
    start = request.starts_at or now
    if start < now - _LATEST_START:
        raise Rejected("invalid_request", f"starts_at: {spelt(start)} is past. Leave it out to start now.")
    if request.ends_at <= max(start, now):
        raise Rejected("invalid_request", "ends_at: give a time that is after the start, and in the future.")
    if request.ends_at > now + _FURTHEST_END:
        raise Rejected("invalid_request", "ends_at: a window must end within ten years.")
    await named_gpus(db, request.gpus)
    known = {device.name.lower(): device for device in await devices.everything(db)}
    if unknown := [name for name in (*request.racks, request.device) if name and name.lower() not in known]:
        raise Rejected("not_found", f"The site has no rack or subnet called {some(unknown)}.")
    if subnets := [name for name in request.racks if known[name.lower()].kind != "rack"]:
        raise Rejected("invalid_request", f"racks: {some(subnets)} is a subnet. Give it as `device`.")
    settled = {
        "racks": list(dict.fromkeys(known[name.lower()].name for name in request.racks)),
        "device": request.device and known[request.device.lower()].name,
        "starts_at": start,
        "notice": (request.notice or "").strip() or None,
        "pause": bool(request.device) if request.pause is None else request.pause,
    }
    return request.model_copy(update=settled)


async def close(database: Database, caller: Caller, window_id: int, *, dry_run: bool = False) -> Window:
    """Cancel a window that has not begun, or end one early. One that is over stays as it is."""
    async with database.transaction() as tx:
        await site.lock(tx)
        if (found := await _read(tx, window_id)).state in LIVE:
            await _move(tx, {window_id: "ended" if found.started_at else "cancelled"}, caller.name)
        closed = await _read(tx, window_id)
        if dry_run:
            await tx.rollback()
        return closed


async def advance(database: Database) -> None:
    """Start and end the windows that are due. One whose whole period passed while no server ran just ends."""
    async with database.transaction() as tx:
        await site.lock(tx)
        if due := await windows.due(tx):
            await _move(tx, {each.id: "ended" if each.over else "active" for each in due}, None)


async def _move(tx: Tx, states: Mapping[int, WindowState], actor: str | None) -> None:
    concerned = await windows.devices_of(tx, states.keys())
    await maintenance.wait_for_reconcilers(tx, concerned)
    for window_id, state in states.items():
        await windows.set_state(tx, window_id, state)
        await _announce(tx, window_id, actor)
    await windows.mark(tx)
    await replicas.notify(tx, [device_topic(each) for each in concerned])


async def _announce(tx: Tx, window_id: int, actor: str | None) -> None:
    """Log a window's new state once for operators, and once for each tenant that it affects."""
    window = await _read(tx, window_id)
    what = "started" if window.state == "active" else window.state
    where = some([*window.racks, *(each.node for each in window.gpus)]) or window.device
    detail = f"Window {window.id} on {where}, {spelt(window.starts_at)} to {spelt(window.ends_at)}: {what}"
    if what == "ended" and not window.started_at:
        detail += " without having started, since no server was running"
    data = {"window": window.id, "starts_at": window.starts_at, "ends_at": window.ends_at}
    news = [NewEvent(f"window.{what}", f"{detail}. {window.reason}", device=window.device, actor=actor, data=data)]
    for part in await windows.affected(tx, window_id=window_id):
        notice = notices.of_window(part)
        told = data | {"text": notice.text, "gpus": notice.gpus}
        news.append(NewEvent(f"notice.{what}", notice.text, tenant_id=part.tenant_id, data=told))
    await events.append(tx, news)


async def page(database: Database, paging: Paging, states: Sequence[str] | None = None) -> Page[Window]:
    async with database.statements() as db:
        return await windows.page(db, paging, states=states or LIVE)


async def get(database: Database, window_id: int) -> Window:
    async with database.statements() as db:
        return await _read(db, window_id)


async def _read(db: Queries, window_id: int) -> Window:
    if not (found := (await windows.page(db, Paging(1), window_id=window_id)).items):
        raise Rejected("not_found", f"There is no maintenance window {window_id}.")
    return found[0]
