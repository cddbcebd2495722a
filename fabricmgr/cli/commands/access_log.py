"""The access log."""

from itertools import islice
from typing import Annotated

from cyclopts import Parameter, validators

from fabricmgr.cli import output, times
from fabricmgr.cli.app import ACCESS, Json, app
from fabricmgr.client import Client
from fabricmgr.models.access_log import AccessEntry

Time = Annotated[str | None, Parameter(help="A date, a time, or a span back from now such as 12h.")]
Limit = Annotated[
    int | None,
    Parameter(validator=validators.Number(gte=0, lt=2**62), help="How many of the latest: 50, or with --since all."),
]


@app.command(name="access-log", group=ACCESS)
def access_log(
    *,
    actor: str | None = None,
    address: str | None = None,
    request_id: Annotated[str | None, Parameter(help="A reply's X-Request-Id.")] = None,
    refused: Annotated[bool | None, Parameter(negative="--accepted", help="Only those that ended so.")] = None,
    since: Time = None,
    until: Time = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List changing requests, sign-ins and refusals, newest first."""
    with Client() as client:
        matching = client.access_log(
            actor=actor,
            address=address,
            request_id=request_id,
            refused=refused,
            since=times.past(since),
            until=times.past(until),
        )
        found = list(islice(matching, 50 if limit is None and not since else limit))
        more = next(matching, None)
    if json:
        output.print_json(found)
    else:
        output.table(
            ("request", "at", "actor", "address", "method", "path", "outcome"),
            [(e.request_id, e.at, e.actor, e.address, e.method, e.path, _outcome(e)) for e in found],
            empty="No request matches.",
        )
    if more:
        output.note("There are older ones: raise --limit.")


def _outcome(entry: AccessEntry) -> str:
    parts = entry.status, entry.code, entry.dry_run and "(dry run)", entry.count > 1 and f"({entry.count} times)"
    return " ".join(str(part) for part in parts if part)
