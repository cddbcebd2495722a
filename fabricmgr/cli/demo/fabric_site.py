"""Brings the racks of a capture under management, by the steps that an operator takes on a real site."""

from dataclasses import dataclass

from fabricmgr.cli import output
from fabricmgr.cli.demo.stage import Stage
from fabricmgr.cli.demo.tour import check, heading, prompt
from fabricmgr.domain.sheets import write_sheet
from fabricmgr.models.site import Site
from fabricmgr.models.words import counted


@dataclass(frozen=True, slots=True)
class Onboarded:
    racks: dict[str, list[str]]
    """The hosts in each rack that have a port for every GPU, and so can join a tenant that spans racks."""
    ports: dict[str, set[str]]
    """Each host's ports by the capture, and not by our site document."""


def onboard(stage: Stage) -> Onboarded:
    client, truth = stage.client, Site.model_validate(stage.sim("site"))
    heading("Onboarding", "We give the devices' addresses and a sheet of host names. Nobody types a GUID.")
    outline = truth.model_copy(update={"racks": [rack.model_copy(update={"nodes": []}) for rack in truth.racks]})

    prompt("site discover --outline outline.yaml > draft.yaml")
    draft = client.discover_site(outline)
    placeholders = {node.name for rack in draft.site.racks for node in rack.nodes}
    output.say(f"{counted(len(placeholders), 'tray')} in {counted(len(draft.site.racks), 'rack')}.")

    # A tray whose adapters give no name is missing from the sheet, as it would be from the operator's.
    named = [(rack, node) for rack in truth.racks for node in rack.nodes if node.name not in placeholders]
    sheet = write_sheet([("rack", "tray", "host"), *((rack.name, node.tray, node.name) for rack, node in named)])
    prompt("site import trays.csv --into draft.yaml > site.yaml")
    imported = client.import_sheet(draft.site, sheet)
    for warning in (*draft.warnings, *imported.warnings):
        output.out.print(output.text(f"warning: {warning}", "dim"))

    prompt("site apply site.yaml")
    stage.apply(imported.site)
    racks = {rack.name: [node.name for node in rack.nodes if all(node.hcas)] for rack in imported.site.racks}
    rows = [(rack.name, str(len(rack.nodes)), str(len(racks[rack.name]))) for rack in imported.site.racks]
    output.table(("rack", "trays", "with a name and every port"), rows, empty="There is no rack.")
    output.say()

    ports = {node.name: {guid for gpu in node.hcas for guid in gpu} for _, node in named}
    found = {node.name: {guid for gpu in node.hcas for guid in gpu} for r in imported.site.racks for node in r.nodes}
    hosts = [host for rack in racks.values() for host in rack]
    check("Each of those hosts got its own ports, and no others.", all(found[host] == ports[host] for host in hosts))
    return Onboarded(racks, ports)
