"""Maintenance windows, and tenants' notices."""

from typing import Annotated, get_args

from cyclopts import App, Parameter

from fabricmgr.cli import output, times
from fabricmgr.cli.app import TENANTS, DryRun, Failed, Json, app
from fabricmgr.cli.commands.allocation import Hostlist
from fabricmgr.cli.commands.maintenance import MAINTENANCE, Racks
from fabricmgr.client import Client, hostlist
from fabricmgr.domain.errors import some
from fabricmgr.models.windows import Window, WindowState

When = Annotated[str | None, Parameter(help="A date, a time, or a span from now such as 12h.")]

window = app.command(App(name="window", help="Plan maintenance that begins and ends by itself.", group=MAINTENANCE))


@window.command
def create(
    *gpus: Hostlist,
    rack: Racks = (),
    device: Annotated[str | None, Parameter(help="A rack's controller or a subnet's manager.")] = None,
    starts: When = None,
    ends: When,
    reason: Annotated[str, Parameter(help="For operators. No tenant sees it.")],
    notice: Annotated[str | None, Parameter(help="For tenants: what to expect, and what to do.")] = None,
    pause: Annotated[
        bool | None, Parameter(negative="--no-pause", help="Stop writes meanwhile. By default, only to a --device.")
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Plan work on trays, racks or a device, from now unless you give a start. Its tenants get notice."""
    if bool(gpus or rack) == bool(device):
        raise Failed("Name trays or give --rack, or else give --device.")
    starts_at, ends_at = times.future(starts), times.future(ends)
    assert ends_at
    with Client() as client:
        made = client.schedule_window(
            gpus or None,
            racks=rack,
            device=device,
            starts_at=starts_at,
            ends_at=ends_at,
            reason=reason,
            notice=notice,
            pause=pause,
            dry_run=dry_run,
        )
    _show(made, json=json)
    if dry_run and not json:
        output.note("This was a dry run, and nothing was changed.")


@window.command(name="list")
def list_windows(
    *, all: Annotated[bool, Parameter(help="Also those that are over.")] = False, json: Json = False
) -> None:
    """List the windows that are scheduled or active."""
    with Client() as client:
        found = list(client.windows(states=get_args(WindowState) if all else ()))
    if json:
        output.print_json(found)
        return
    output.table(
        ("id", "state", "on", "starts", "ends", "tenants", "reason"),
        [
            (w.id, output.state(w.state), hostlist.of_window(w), w.starts_at, w.ends_at, some(w.tenants), w.reason)
            for w in found
        ],
        empty="No maintenance is planned.",
    )


@window.command
def show(id: int, /, *, json: Json = False) -> None:
    """Show a window, and the tenants that it affects."""
    with Client() as client:
        _show(client.window(id), json=json)


@window.command(alias="cancel")
def end(id: int, /, *, json: Json = False) -> None:
    """End a window early, or cancel it. Cordons and pauses that a person set stay."""
    with Client() as client:
        client.close_window(id)
        closed = client.window(id)
    if json:
        output.print_json(closed)
    else:
        output.say(f"Window {id} {'is cancelled' if closed.state == 'cancelled' else 'has ended'}.")


@app.command(group=TENANTS)
def notices(
    tenant: Annotated[str | None, Parameter(help="Left out, your token's own.")] = None, /, *, json: Json = False
) -> None:
    """List a tenant's coming maintenance, failed trays, repairs and reservations that end."""
    with Client() as client:
        if not (name := tenant or client.whoami().tenant):
            raise Failed("Name a tenant.")
        found = list(client.notices(name))
    if json:
        output.print_json(found)
    else:
        rows = [(each.kind.replace("_", " "), each.text) for each in found]
        output.table(("kind", "notice"), rows, empty="There are no notices.")


def _show(found: Window, *, json: bool) -> None:
    if json:
        output.print_json(found)
        return
    output.fields(
        {
            "Window": found.id or None,
            "State": output.state(found.state),
            "On": hostlist.of_window(found),
            "Starts": found.starts_at,
            "Ends": found.ended_at or found.ends_at,
            "Writes": "paused meanwhile" if found.pause else "go on",
            "Reason": found.reason,
            "Notice": found.notice,
            "Tenants": ", ".join(found.tenants),
        }
    )
