"""The switch fabric, and its cables beside their plan."""

import sys
from collections import Counter
from typing import Annotated

from cyclopts import App, Parameter

from fabricmgr.cli import files, output
from fabricmgr.cli.app import FABRIC, Failed, Json, app
from fabricmgr.cli.files import File
from fabricmgr.client import Client
from fabricmgr.domain.errors import some
from fabricmgr.models.topology import SwitchFabric
from fabricmgr.models.words import counted

Subnet = Annotated[str | None, Parameter(help="Needed only on a site with several.")]

cabling = app.command(App(name="cabling", help="Switches, links, and checks against a cabling plan.", group=FABRIC))


@cabling.command
def show(*, subnet: Subnet = None, json: Json = False) -> None:
    """List the switches, with their tiers and groups."""
    with Client() as client:
        fabric = client.switches(_the_subnet(client, subnet))
    if json:
        output.print_json(fabric)
    else:
        rows = [(switch.name, switch.tier, switch.group, len(switch.ports), switch.guid) for switch in fabric.switches]
        output.table(("switch", "tier", "group", "host ports", "guid"), rows)
        output.note(_summary(fabric))


@cabling.command
def upload(file: File, /, *, subnet: Subnet = None, json: Json = False) -> None:
    """Take the links from a file of ibnetdiscover's output, or from standard input for -."""
    with Client() as client:
        fabric = client.upload_ibnetdiscover(_the_subnet(client, subnet), files.read(file))
    if json:
        output.print_json(fabric)
    else:
        output.say(_summary(fabric))


@cabling.command
def export(*, subnet: Subnet = None) -> None:
    """Print the links as they are, as a cabling plan in CSV."""
    with Client() as client:
        sys.stdout.write(client.cabling(_the_subnet(client, subnet)))


@cabling.command
def check(plan: File, /, *, subnet: Subnet = None, json: Json = False) -> int:
    """List missing, unexpected, swapped and degraded links against a plan in CSV. Exits 1 if there are any."""
    with Client() as client:
        report = client.check_cabling(_the_subnet(client, subnet), files.read(plan))
    if json:
        output.print_json(report)
    elif report.faults:
        output.table(("fault", "line", "detail"), [(fault.kind, fault.line, fault.detail) for fault in report.faults])
        kinds = report.counts or Counter(fault.kind for fault in report.faults)  # An older server sends no counts.
        cut = f" The first {len(report.faults):,} are listed." if sum(kinds.values()) > len(report.faults) else ""
        output.note(
            ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()), f"; {report.found:,} links are up.{cut}"
        )
    else:
        output.say(f"All {counted(report.found, 'link')} are as planned.")
    return 1 if report.faults else 0


def _the_subnet(client: Client, given: str | None) -> str:
    if given is not None:
        return given
    names = [subnet.name for subnet in client.subnets()]
    if len(names) != 1:
        raise Failed(f"Say which subnet with --subnet: {some(names)}." if names else "The site has no subnet.")
    return names[0]


def _summary(fabric: SwitchFabric) -> str:
    counts = f"{counted(fabric.links, 'link')} to {counted(fabric.nodes, 'node')} of the site"
    return f"{fabric.subnet}: {counts}, from {fabric.source}, changed {output.ago(fabric.changed_at)}."
