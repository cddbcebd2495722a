"""Incidents: breaches, and stretches in which tenants were unverified."""

from itertools import islice
from typing import Annotated, Literal

from cyclopts import Parameter

from fabricmgr.cli import output, past, times
from fabricmgr.cli.app import FABRIC, Json, app
from fabricmgr.cli.commands.history import Limit, TenantId, Time
from fabricmgr.client import Client


@app.command(group=FABRIC)
def incidents(
    *,
    tenant: str | None = None,
    tenant_id: TenantId = None,
    device: str | None = None,
    severity: Literal["breach", "unverified"] | None = None,
    open: Annotated[bool | None, Parameter(negative="--ended", help="Only the open ones, or only the ended.")] = None,
    since: Time = None,
    until: Time = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List breaches and unverified stretches, newest first."""
    with Client() as client:
        matching = client.incidents(
            tenant=tenant,
            tenant_id=tenant_id,
            device=device,
            severity=severity,
            open=open,
            since=times.past(since),
            until=times.past(until),
        )
        found = list(islice(matching, limit))
        more = next(matching, None)
    if json:
        output.print_json(found)
    else:
        past.show_incidents(found, empty="No incident matches.")
    if more:
        output.note("There are older ones: raise --limit.")
