"""The inventory of trays."""

import sys
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import output
from fabricmgr.cli.app import FABRIC, Failed, Json, app
from fabricmgr.client import Client
from fabricmgr.domain.sheets import write_sheet
from fabricmgr.models.hardware import CabledPort, TrayInventory


@app.command(group=FABRIC)
def inventory(
    node: str | None = None,
    /,
    *,
    rack: str | None = None,
    tenant: str | None = None,
    csv: Annotated[bool, Parameter(help="Print CSV, with a row for each GPU.")] = False,
    json: Json = False,
) -> None:
    """Show each tray's chassis serial, slot, GPUs, switch ports and failures.

    Parameters
    ----------
    node
        Show this one in full, as a repair ticket needs it.
    rack
        Only this rack's trays.
    tenant
        Only this tenant's trays.
    """
    if csv and json:
        raise Failed("Give either --csv or --json.")
    if node is not None and (rack or tenant):
        raise Failed("Give either a node, or --rack and --tenant.")
    with Client() as client:
        trays = list(client.inventory(rack=rack, tenant=tenant)) if node is None else [client.tray_inventory(node)]
    if csv:
        sys.stdout.write(_sheet(trays))
    elif json:
        output.print_json(trays if node is None else trays[0])
    elif node is None:
        rows = [
            (t.node, t.rack, t.chassis_serial, t.slot, output.state(t.word), t.failure_count, ", ".join(t.tenants))
            for t in trays
        ]
        columns = ("node", "rack", "chassis serial", "slot", "health", "failures", "tenant")
        output.table(columns, rows, empty="No trays.")
    else:
        _show(trays[0])


def _show(tray: TrayInventory) -> None:
    output.fields(
        {
            "node": tray.node,
            "health": output.state(tray.word),
            "rack": tray.rack,
            "chassis": tray.chassis,
            "chassis serial": tray.chassis_serial,
            "slot": tray.slot,
            "tray index": tray.tray,
            "nvlink domain": tray.domain_uuid,
            "controller": tray.controller_version,
            "tenant": ", ".join(tray.tenants),
            "in the site since": tray.added_at,
            "last read": tray.observed_at,
        }
    )
    output.say()
    output.table(
        ("gpu", "uid", "location", "health"), [(g.index, g.uid, g.location, output.state(g.health)) for g in tray.gpus]
    )
    ports: list[tuple[str, CabledPort]] = [(f"GPU {gpu.index}", port) for gpu in tray.gpus for port in gpu.ports]
    if ports := ports + [("service", port) for port in tray.service_ports]:
        output.say()
        links = {True: "up", False: "down", None: None}
        rows = [(of, p.guid, links[p.up], p.switch, p.switch_port, p.switch_guid) for of, p in ports]
        output.table(("port of", "guid", "link", "switch", "switch port", "switch guid"), rows)
    if tray.failures:
        output.say()
        failures = [(f.id, f.started_at, f.ended_at, f.source, f.reason) for f in tray.failures]
        output.table(("failure", "began", "ended", "source", "reason"), failures)
        if (more := (tray.failure_count or 0) - len(failures)) > 0:
            output.note(f"It had {more} more before these.")


def _sheet(trays: Sequence[TrayInventory]) -> str:
    header = "node rack chassis_serial slot tray health failures gpu uid tenant ports switch_ports"
    rows = [
        (
            *(t.node, t.rack, t.chassis_serial, t.slot, t.tray, t.word, t.failure_count, g.index, g.uid, g.tenant),
            "; ".join(port.guid for port in g.ports),
            "; ".join(f"{port.switch} {port.switch_port}" if port.switch else "" for port in g.ports),
        )
        for t in trays
        for g in t.gpus
    ]
    return write_sheet([header.split(), *(["" if cell is None else cell for cell in row] for row in rows)])
