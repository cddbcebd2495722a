"""Reservations, and what could be sold."""

from typing import Annotated, Literal

from litestar import Response, delete, get, patch, post
from litestar.openapi import ResponseSpec
from litestar.params import FromQuery, JSONBody, PathParameter, QueryParameter

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import Asked, Paged, When, moment
from fabricmgr.control.evidence import filters
from fabricmgr.control.operations import capacity, reserving
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Page
from fabricmgr.models.reservations import NewReservation, Reservation, ReservationPatch
from fabricmgr.models.topology import Capacity, ConsolidationPlan

TAGS = ["reservations"]
ONE = "/reservations/{id:int}"
DRY_RUN = {200: ResponseSpec(Reservation, generate_examples=False, description="What a dry run would have done.")}
Id = Annotated[int, PathParameter(ge=1, lt=2**31)]
States = Annotated[list[Literal["booked", "active", "ended", "failed"]] | None, QueryParameter(name="state")]


@post("/reservations", opt=needs(Right.OPERATE), tags=TAGS, responses=DRY_RUN)
async def create_reservation(request: Call, data: JSONBody[NewReservation], options: Asked) -> Response[Reservation]:
    """Book whole trays for a period. They are allocated at its start."""
    made = await reserving.create(request.plane.database, request.caller, data, options)
    if options.dry_run:
        return Response(made, status_code=200)
    return Response(made, headers={"ETag": made.etag, "Location": f"/api/v1/reservations/{made.id}"})


@get("/reservations", opt=needs(Right.READ_OWN), tags=TAGS)
async def list_reservations(
    request: Call, paging: Paged, tenant: FromQuery[str | None] = None, states: States = None
) -> Page[Reservation]:
    await filters.check(request.plane.database, request.caller, tenant=tenant)
    return await reserving.page(request.plane.database, request.caller, paging, tenant=tenant, states=states)


@get(ONE, opt=needs(Right.READ_OWN), tags=TAGS)
async def get_reservation(request: Call, id: Id) -> Response[Reservation]:
    found = await reserving.get(request.plane.database, request.caller, id)
    return Response(found, headers={"ETag": found.etag})


@patch(ONE, opt=needs(Right.OPERATE), tags=TAGS)
async def update_reservation(
    request: Call, id: Id, data: JSONBody[ReservationPatch], options: Asked
) -> Response[Reservation]:
    """Move, extend or shorten it, on the same trays."""
    changed = await reserving.update(request.plane.database, request.caller, id, data, options)
    return Response(changed, headers={} if options.dry_run else {"ETag": changed.etag})


@delete(
    ONE,
    opt=needs(Right.OPERATE),
    tags=TAGS,
    status_code=200,
    responses={204: ResponseSpec(None, description="Cancelled.")},
)
async def cancel_reservation(request: Call, id: Id, options: Asked) -> Response[Reservation | None]:
    """End it now. The tenant keeps the GPUs that it has, and the record stays. 200 answers a dry run."""
    cancelled = await reserving.cancel(request.plane.database, request.caller, id, options)
    return Response(cancelled) if options.dry_run else Response(None, status_code=204)


@get("/capacity", opt=needs(Right.READ_ALL), tags=["topology"])
async def get_capacity(request: Call, at: When = None, until: When = None) -> Capacity:
    """What could be sold from `at` (now) to `until` (for ever)."""
    return await capacity.capacity(request.plane.database, moment("at", at), moment("until", until))


@get("/capacity/plan", opt=needs(Right.READ_ALL), tags=["topology"])
async def plan_whole_racks(request: Call, racks: Annotated[int, QueryParameter(ge=1, le=10_000)]) -> ConsolidationPlan:
    """The fewest tray replacements that would leave this many racks whole. It changes nothing."""
    return await capacity.plan(request.plane.database, racks)
