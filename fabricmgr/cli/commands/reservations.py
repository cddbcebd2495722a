"""Reservations, and what could be sold."""

from typing import Annotated

from cyclopts import App, Parameter

from fabricmgr.cli import output, times
from fabricmgr.cli.app import FABRIC, TENANTS, Failed, Json, app
from fabricmgr.cli.commands.allocation import Hostlist, Racks, one_way
from fabricmgr.client import Client, hostlist
from fabricmgr.domain.reservations import AtEnd
from fabricmgr.models.reservations import Reservation
from fabricmgr.models.topology import Capacity, ConsolidationPlan
from fabricmgr.models.words import counted

When = Annotated[str | None, Parameter(help="A date, a time, or a span from now such as 30d.")]
DryRun = Annotated[bool, Parameter(help="Check it, but change nothing.")]

reservation = App(name="reservation", help="Book trays for a period.", group=TENANTS)
app.command(reservation)


@reservation.command
def create(
    tenant: str,
    /,
    *gpus: Hostlist,
    ends: When,
    starts: When = None,
    count: Annotated[int | None, Parameter(help="This many GPUs, on whole trays of the server's choice.")] = None,
    segment: Annotated[int | None, Parameter(help="With --count: how many trays must share a rack.")] = None,
    racks: Racks = None,
    at_end: Annotated[AtEnd, Parameter(help="What becomes of the trays at the end.")] = "keep",
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Book whole trays for a tenant. They are allocated at the start, which is now unless you give one."""
    one_way(gpus, count, racks)
    starts_at, ends_at = times.future(starts), times.future(ends)
    assert ends_at
    with Client() as client:
        made = client.reserve(
            tenant,
            gpus or None,
            starts_at=starts_at,
            ends_at=ends_at,
            count=count,
            segment=segment,
            racks=racks,
            at_end=at_end,
            dry_run=dry_run,
        )
    _show(made, json=json, dry_run=dry_run)


@reservation.command(name="list")
def list_reservations(
    *,
    tenant: str | None = None,
    all: Annotated[bool, Parameter(help="Also those that have ended or failed.")] = False,
    json: Json = False,
) -> None:
    """List the reservations that are booked or active."""
    with Client() as client:
        found = list(client.reservations(tenant=tenant, states=() if all else ("booked", "active")))
    if json:
        output.print_json(found)
        return
    output.table(
        ("id", "tenant", "state", "GPUs", "starts", "ends", "at end", "waiting for"),
        [
            (r.id, r.tenant, output.state(r.state), r.gpu_count, r.starts_at, r.ends_at, r.at_end, r.waiting_for)
            for r in found
        ],
        empty="There are no reservations.",
    )


@reservation.command
def show(id: int, /, *, json: Json = False) -> None:
    """Show a reservation and its trays."""
    with Client() as client:
        _show(client.reservation(id), json=json)


@reservation.command
def update(
    id: int,
    /,
    *,
    starts: When = None,
    ends: When = None,
    at_end: AtEnd | None = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Move, extend or shorten a reservation, on the same trays."""
    if not (starts or ends or at_end):
        raise Failed("Give --starts, --ends or --at-end.")
    with Client() as client:
        changed = client.update_reservation(
            id, starts_at=times.future(starts), ends_at=times.future(ends), at_end=at_end, dry_run=dry_run
        )
    _show(changed, json=json, dry_run=dry_run)


@reservation.command
def cancel(id: int, /, *, json: Json = False) -> None:
    """End a reservation now. The tenant keeps the GPUs that it has."""
    with Client() as client:
        client.cancel_reservation(id)
        ended = client.reservation(id)
    if json:
        output.print_json(ended)
    else:
        kept = f" {ended.tenant} keeps its GPUs until they are released." if ended.started_at else ""
        output.say(f"Cancelled reservation {id}.{kept}")


def _show(found: Reservation, *, json: bool, dry_run: bool = False) -> None:
    if json:
        output.print_json(found)
        return
    output.fields(
        {
            "Reservation": found.id or None,
            "Tenant": found.tenant,
            "State": output.state(found.state),
            "Trays": f"{hostlist.fold(each.node for each in found.gpus)} ({counted(found.gpu_count, 'GPU')})",
            "Starts": found.starts_at,
            "Ends": found.ends_at,
            "At the end": "they are released" if found.at_end == "release" else "the tenant keeps them",
        }
        | ({"Waiting for": found.waiting_for} if found.waiting_for else {})
    )
    for warning in found.warnings:
        output.warn(warning)
    if dry_run:
        output.note("That was a dry run: nothing was changed.")


@app.command(group=FABRIC)
def capacity(
    *,
    at: When = None,
    until: When = None,
    plan: Annotated[int | None, Parameter(help="List the fewest replacements that leave N racks whole.")] = None,
    json: Json = False,
) -> None:
    """Show what could be sold, from now and for ever unless you give a period."""
    if plan is not None and (at or until):
        raise Failed("--plan is for the site as it is now. Leave out --at and --until.")
    with Client() as client:
        found = client.capacity(times.future(at), times.future(until)) if plan is None else client.capacity_plan(plan)
    if json:
        output.print_json(found)
    elif isinstance(found, Capacity):
        _show_capacity(found)
    else:
        _show_plan(found)


def _show_capacity(found: Capacity) -> None:
    shapes = [("whole racks", counted(found.largest_in_racks, "rack"))]
    shapes += [("in one rack", counted(found.largest_in_one_rack, "GPU"))]
    shapes += [(f"segments of {row.segment}", counted(row.largest, "GPU")) for row in found.segments]
    output.table(("shape", "largest request"), shapes)
    output.say(f"{counted(found.gpus_free, 'GPU')} free on whole trays, {counted(found.racks_free, 'whole rack')}.")
    if found.spare_trays or found.racks_short_of_spares:
        short = f" Short of them: {hostlist.fold(found.racks_short_of_spares)}." if found.racks_short_of_spares else ""
        output.say(f"Hot spares, beside those: {counted(found.spare_trays, 'tray')}.{short}")
    if found.gpus_booked:
        output.say(f"Booked, and idle now: {counted(found.gpus_booked, 'GPU')}.")


def _show_plan(found: ConsolidationPlan) -> None:
    racks = hostlist.fold(found.racks)
    if not found.replacements:
        output.say(f"Already whole: {racks}.")
        return
    output.say(f"To leave {racks} whole, make {counted(len(found.replacements), 'replacement')}:")
    for each in found.replacements:
        output.say(f"  fabricmgr replace {each.tenant} {each.node} --spare {each.spare} --reason 'freeing {each.rack}'")
    output.say(f"  fabricmgr uncordon '{hostlist.fold(each.node for each in found.replacements)}'")
    output.warn(
        f"Each takes a tray from a running tenant, and gives it one in another rack: {', '.join(found.tenants)}."
    )
