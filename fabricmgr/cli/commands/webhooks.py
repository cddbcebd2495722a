"""The receivers of the event log."""

from typing import Annotated

from cyclopts import App, Parameter

from fabricmgr.cli import output
from fabricmgr.cli.app import FABRIC, Json, app
from fabricmgr.client import Client

webhook = app.command(App(name="webhook", help="The receivers that events are sent to.", group=FABRIC))


@webhook.command(name="list")
def list_webhooks(*, json: Json = False) -> None:
    """List the receivers, with how far behind each is."""
    with Client() as client:
        found = list(client.webhooks())
    if json:
        output.print_json(found)
        return
    output.table(
        ("receiver", "state", "behind", "stopped"),
        [(each.receiver, output.state(each.state), f"{each.delay_s:.0f} s", each.stopped_at) for each in found],
        empty="There are no receivers. FABRICMGR_WEBHOOK_URLS names them, on the server.",
    )


@webhook.command
def resume(
    receiver: Annotated[str, Parameter(help="As `webhook list` shows it.")],
    /,
    *,
    from_now: Annotated[bool, Parameter(help="Skip the events that it has missed.")] = False,
    json: Json = False,
) -> None:
    """Send again to a receiver that answered 410 Gone."""
    with Client() as client:
        resumed = client.resume_webhook(receiver, from_now=from_now)
    if json:
        output.print_json(resumed)
    else:
        output.say(f"{resumed.receiver} is ", output.state(resumed.state), ".")
