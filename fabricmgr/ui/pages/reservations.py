"""Reservations, racks against time, and what could be sold."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from litestar import Response, get, post
from litestar.params import PathParameter
from pydantic import AfterValidator, BaseModel, Field, NaiveDatetime

from fabricmgr.api.call import Call, needs
from fabricmgr.client.hostlist import fold
from fabricmgr.control.operations import capacity, reserving
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.reservations import AtEnd, Period
from fabricmgr.models.base import Name
from fabricmgr.models.reservations import NewReservation, Reservation, ReservationPatch
from fabricmgr.models.tenants import Positive
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms, selection, timeline
from fabricmgr.ui.faults import Faulty, beside
from fabricmgr.ui.render import go, html, page

OPERATOR = needs(Right.OPERATE)
Id = Annotated[int, PathParameter(ge=1, lt=2**31)]
Utc = Annotated[NaiveDatetime, AfterValidator(lambda moment: moment.replace(tzinfo=UTC))]
_RACKS_SHOWN = 64


class Window(forms.Period):
    rack: Name | None = None


class Dates(BaseModel):
    starts_at: Utc | None = None
    ends_at: Utc
    at_end: AtEnd = "keep"


class Booking(Dates):
    tenant: Name
    unit: Literal["racks", "count", "gpus"] = "racks"
    amount: str


class Number(BaseModel):
    amount: Positive


class Goal(BaseModel):
    racks: int = Field(1, ge=1, le=10_000)


@get("/reservations", opt=needs(Right.READ_OWN))
async def list_reservations(request: Call) -> Response[str]:
    asked, database = await forms.filters(request, Window), request.plane.database
    paging = Paging(50, request.query_params.get("cursor"))
    found = await reserving.page(database, request.caller, paging, states=("booked", "active"))
    if not request.caller.may(Right.READ_ALL):
        return await page(request, "reservations.html", found=found)
    since, until = asked.moments()
    start = since or datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    shown = Period(start, until if until and until > start else start + timedelta(days=120))
    trays, more = await capacity.calendar_from(database, asked.rack, _RACKS_SHOWN)
    return await page(
        request,
        "reservations.html",
        found=found,
        asked=asked,
        capacity=await capacity.capacity(database, shown.start, shown.end) if shown.end > datetime.now(UTC) else None,
        rows=timeline.rows(trays, shown),
        ticks=timeline.ticks(shown),
        more=more,
    )


@get("/reservations/new", opt=OPERATOR)
async def new_reservation(request: Call) -> Response[str]:
    return await page(request, "reservation_new.html")


@post("/reservations/new", opt=OPERATOR)
async def reserve(request: Call) -> Response[str]:
    asked = await forms.form(request, Booking)
    with beside("amount"):
        amount = selection.parse(asked.amount) if asked.unit == "gpus" else (await forms.form(request, Number)).amount
    fields = asked.model_dump(exclude={"unit", "amount"}, exclude_none=True)
    wanted = forms.checked(NewReservation, **fields, **{asked.unit: amount})
    with beside("tenant", "not_found"), beside("amount", "no_capacity", "gpu_unavailable", "unknown_node"):
        planned = await reserving.create(request.plane.database, request.caller, wanted, Options(dry_run=True))
    seal = forms.seal(wanted, planned.gpus, planned.warnings)
    if not await forms.confirmed(request, seal):
        return _preview(request, planned, seal, "Book")
    made = await reserving.create(request.plane.database, request.caller, wanted, Options())
    return go(request, f"/reservations/{made.id}")


@get("/reservations/{id:int}", opt=needs(Right.READ_OWN))
async def show_reservation(request: Call, id: Id) -> Response[str]:
    found = await reserving.get(request.plane.database, request.caller, id)
    return await page(request, "reservation.html", found=found, trays=fold(each.node for each in found.gpus))


@post("/reservations/{id:int}", opt=OPERATOR)
async def change_reservation(request: Call, id: Id) -> Response[str]:
    asked, sent = await forms.form(request, Dates), await request.form()
    # Only what was edited is sent on: the fields lack seconds, and someone else may have changed the rest.
    edited = {name for name in asked.model_fields_set if sent.get(name) != sent.get(f"was_{name}")}
    patch, database = ReservationPatch(**asked.model_dump(include=edited)), request.plane.database
    before = await reserving.get(database, request.caller, id)
    if not edited and not before.waiting_for:
        raise Faulty({"ends_at": "Nothing has been changed."})
    with beside("ends_at", "gpu_unavailable"):
        planned = await reserving.update(database, request.caller, id, patch, Options(dry_run=True))
    seal = forms.seal(patch, before.etag, planned.warnings)
    if await forms.confirmed(request, seal):
        with forms.unless_outdated(request):
            await reserving.update(database, request.caller, id, patch, Options(if_match=before.etag))
            return go(request, f"/reservations/{id}")
    return _preview(request, planned, seal, "Save")


@post("/reservations/{id:int}/cancel", opt=OPERATOR, status_code=204)
async def cancel_reservation(request: Call, id: Id) -> None:
    await reserving.cancel(request.plane.database, request.caller, id, Options())


@get("/reservations/whole-racks", opt=needs(Right.READ_ALL))
async def plan_whole_racks(request: Call) -> Response[str]:
    asked = await forms.filters(request, Goal)
    try:
        plan = await capacity.plan(request.plane.database, asked.racks)
    except Rejected as refusal:
        if refusal.code != "no_capacity":
            raise
        return await page(request, "whole_racks.html", asked=asked, plan=None, why=refusal.detail)
    return await page(request, "whole_racks.html", asked=asked, plan=plan)


def _preview(request: Call, planned: Reservation, seal: str, verb: str) -> Response[str]:
    trays = fold(each.node for each in planned.gpus)
    return html(request, "parts/reservation.html", planned=planned, trays=trays, seal=seal, verb=verb)
