"""What has happened: operations and events."""

from itertools import islice, takewhile
from typing import Annotated
from uuid import UUID

from cyclopts import Parameter, validators

from fabricmgr.cli import changes, output, times
from fabricmgr.cli.app import FABRIC, TENANTS, Failed, Json, app
from fabricmgr.client import Client, ClientError
from fabricmgr.models.filters import Severity
from fabricmgr.models.fleet import Event
from fabricmgr.models.tenants import Operation, OperationState
from fabricmgr.models.words import gpu_count, took

_COUNT = Parameter(validator=validators.Number(gte=0, lt=2**62))
Limit = Annotated[int, _COUNT, Parameter(help="How many of the latest to show.")]
Time = Annotated[str | None, Parameter(help="A date, a time, or a span back from now such as 12h.")]
TenantId = Annotated[int | None, Parameter(help="For a deleted tenant whose name another has taken.")]


@app.command(group=TENANTS)
def operations(
    id: Annotated[UUID | None, Parameter(help="Show this one, with each device's part.")] = None,
    /,
    *,
    tenant: str | None = None,
    tenant_id: TenantId = None,
    state: OperationState | None = None,
    node: str | None = None,
    since: Time = None,
    until: Time = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List operations, newest first, or show one."""
    with Client() as client:
        if id:
            _show_operation(client.operation(id), json)
            return
        matching = client.operations(
            tenant=tenant, tenant_id=tenant_id, state=state, node=node, since=times.past(since), until=times.past(until)
        )
        found = list(islice(matching, limit))
        more = next(matching, None)
    if json:
        output.print_json(found)
    else:
        output.table(
            ("id", "started", "tenant", "kind", "gpus", "state", "took", "by"),
            [
                (o.id, o.created_at, o.tenant, o.kind, _balance(o), output.state(o.state), took(o), o.actor)
                for o in found
            ],
            empty="No operation matches.",
        )
    if more:
        output.note("There are older ones: raise --limit.")


@app.command(group=FABRIC)
def events(
    *,
    follow: Annotated[bool, Parameter(name=("--follow", "-f"), help="Keep printing, through any outage.")] = False,
    after: Annotated[int | None, _COUNT, Parameter(help="Everything after the event with this id.")] = None,
    tenant: str | None = None,
    tenant_id: TenantId = None,
    device: str | None = None,
    type: Annotated[str | None, Parameter(help="A type, or a family of them such as `operation`.")] = None,
    severity: Severity | None = None,
    since: Time = None,
    until: Time = None,
    limit: Annotated[int | None, _COUNT, Parameter(help="How many of the latest: 50, or with --since all.")] = None,
    json: Annotated[Json, Parameter(help="Print JSON: a list, or with --follow an event to a line.")] = False,
) -> None:
    """Print the log of operations, drift, repairs and device state, oldest first."""
    if follow and (until or tenant_id or (since and after is not None)):
        raise Failed("--follow cannot go with --until or --tenant-id, nor with both --since and --after.")
    if limit is None and not since:
        limit = 50
    with Client() as client:
        newest_first = client.events(
            tenant=tenant,
            tenant_id=tenant_id,
            device=device,
            type=type,
            severity=severity,
            since=times.past(since),
            until=times.past(until),
        )
        if after is None:
            # Following on from what was listed, rather than from now, leaves no gap between the two.
            latest = list(islice(client.events(page_size=1), 1)) if follow else []
            past = list(islice(newest_first, limit))[::-1]
            after = max((event.id for event in latest + past), default=None)
        else:
            past = [] if follow else list(takewhile(lambda event: event.id > after, newest_first))[::-1]
        if json and not follow:
            output.print_json(past)
            return
        for event in past:
            _print_event(event, json)
        if follow:
            for event in client.follow_events(
                after, tenant=tenant, device=device, type=type, severity=severity, on_outage=_reconnecting
            ):
                _print_event(event, json)
        elif not past:
            output.note("No event matches.")


def _balance(operation: Operation) -> str:
    sides = ("+", operation.added), ("-", operation.removed)
    return " ".join(f"{sign}{gpu_count(gpus)}" for sign, gpus in sides if gpus)


def _show_operation(operation: Operation, json: bool) -> None:
    if json:
        output.print_json(operation)
        return
    output.fields(
        {
            "Operation": operation.id,
            "By": operation.actor,
            "Started": operation.created_at,
            "Error": operation.error and operation.error.detail,
            "Waiting for": ", ".join(operation.waiting_for),
        }
    )
    output.say()
    changes.show(operation)


def _print_event(event: Event, json: bool) -> None:
    if json:
        output.print_json(event, indent=None)
        return
    severity = output.state(event.severity)
    severity.pad_right(9 - len(severity))
    about = " ".join(name for name in (event.tenant, event.device) if name)
    output.say(
        output.text(f"{event.id:>6}  ", "dim"),
        event.at,
        "  ",
        severity,
        output.text(f"{event.type:<22} ", "bold"),
        event.detail,
        about and output.text(f"  [{about}]", "dim"),
    )


def _reconnecting(error: ClientError) -> None:
    output.warn(f"{error} Trying again until it is back; no event will be lost.")
