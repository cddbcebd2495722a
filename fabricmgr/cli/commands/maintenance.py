"""Cordons, pauses, failed trays and wipes."""

from typing import Annotated

from cyclopts import App, Group, Parameter

from fabricmgr.cli import changes, output, times
from fabricmgr.cli.app import DryRun, Failed, Json, Yes, app
from fabricmgr.cli.changes import PLAINLY, Abandon, How
from fabricmgr.cli.commands.allocation import Hostlist, Hosts
from fabricmgr.client import Client
from fabricmgr.client.base import checked
from fabricmgr.client.hostlist import fold, fold_gpus
from fabricmgr.models.maintenance import RESTORED, Maintenance
from fabricmgr.models.site import Node

MAINTENANCE = Group("Maintenance", sort_key=2.5)
node = app.command(App(name="node", help="One node of the site document.", group=MAINTENANCE))

Racks = Annotated[tuple[str, ...], Parameter(help="A whole rack.")]
Device = Annotated[str | None, Parameter(help="A rack or subnet. Left out, the whole site.")]
Reason = Annotated[str, Parameter(help="Why, for whoever is refused because of it.")]


@app.command(group=MAINTENANCE)
def maintenance(*, json: Json = False) -> None:
    """List what is paused, cordoned or waiting for a wipe."""
    with Client() as client:
        _show(client.maintenance(), json)


@app.command(group=MAINTENANCE)
def cordon(*gpus: Hostlist, rack: Racks = (), reason: Reason, json: Json = False) -> None:
    """Keep GPUs, trays or racks from being allocated. Whoever has them keeps them."""
    with Client() as client:
        _show(client.cordon(gpus or None, racks=rack, reason=reason), json)


@app.command(group=MAINTENANCE)
def uncordon(*gpus: Hostlist, rack: Racks = (), json: Json = False) -> None:
    """Let GPUs, trays or racks be allocated again."""
    with Client() as client:
        _show(client.uncordon(gpus or None, racks=rack), json)


@app.command(group=MAINTENANCE)
def pause(
    device: Device = None,
    /,
    *,
    reason: Reason = "",
    restored: Annotated[bool, Parameter(help="The database was put back in time: `resume` then checks it.")] = False,
    json: Json = False,
) -> None:
    """Stop all writes to a device or to the site. Returns when those under way have ended."""
    if restored == bool(reason) or (restored and device):
        raise Failed("Give --reason or, for the whole site after its database was put back, --restored alone.")
    with Client() as client:
        found = client.pause(device, reason=reason or RESTORED, restored=restored)
    _show(found, json)
    if busy := [name for name in found.busy if device is None or name.lower() == device.lower()]:
        raise Failed(f"It is paused, but earlier work on {', '.join(busy)} has not ended. Pause again to wait for it.")


@app.command(group=MAINTENANCE)
def resume(
    device: Device = None,
    /,
    *,
    force: Annotated[bool, Parameter(help="In a recovery: rewrite the tenants that the database knows.")] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Allow writes again. Whatever has drifted meanwhile is repaired."""
    with Client() as client:
        found = client.resume(device, force=force, dry_run=dry_run)
    for each in () if json else found.affected:
        output.say(output.text(each.tenant, "bold"))
        for effect in each.effects:
            output.say("  ", effect)
    if dry_run and not json:
        output.note("This was a dry run, and nothing was changed.")
    else:
        _show(found, json)


@app.command(group=MAINTENANCE)
def replace(
    tenant: str,
    node: Annotated[str, Parameter(help="The tray that has failed.")],
    /,
    *,
    spare: Annotated[str | None, Parameter(help="Left out, a free tray, in the same rack if possible.")] = None,
    reason: Annotated[str | None, Parameter(help="For the failed tray's cordon.")] = None,
    abandon: Abandon = (),
    how: How = PLAINLY,
) -> None:
    """Swap a tenant's tray for a spare in one operation, and cordon it."""
    with Client() as client:
        changes.run(
            how,
            lambda options: client.replace_tray(tenant, node, spare=spare, reason=reason, abandon=abandon, **options),
        )


@app.command(group=MAINTENANCE)
def wiped(
    *gpus: Hostlist,
    hosts: Hosts = (),
    started: Annotated[str | None, Parameter(help="When the wipe began: refused if released again since.")] = None,
    json: Json = False,
) -> None:
    """Confirm that released GPUs or hosts were reset and wiped, which returns them to the pool."""
    with Client() as client:
        result = client.confirm_wipe(gpus, hosts=hosts, started_at=times.past(started))
    if json:
        output.print_json(result)
    else:
        done = f"{fold_gpus(result.gpus)} {fold(result.hosts)}".strip()
        output.say(f"Wiped: {done}" if done else "None of those was waiting for a wipe.")


@node.command(name="show")
def show_node(name: str, /, *, json: Json = False) -> None:
    """Show a node's tray and ports."""
    with Client() as client:
        found = client.node(name)
    if json:
        output.print_json(found)
    else:
        ports = {f"GPU {index}": " ".join(guids) for index, guids in enumerate(found.hcas)}
        ports |= {"service ports": " ".join(found.service_ports)} if found.service_ports else {}
        output.fields({"name": found.name, "chassis": found.chassis, "tray": found.tray, **ports})


@node.command(name="set")
def set_node(
    name: str,
    /,
    *hcas: Annotated[str, Parameter(help="Each GPU's port GUID, in order. Join several of one GPU with commas.")],
    from_ufm: Annotated[bool, Parameter(help="Take the ports that UFM lists under the node's name.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Give a node new ports, as after swapping its tray. A tenant's PKey follows."""
    if bool(hcas) == from_ufm:
        raise Failed("Either give each GPU's port GUID, or --from-ufm.")
    with Client() as client:
        found = client.node(name, from_ufm=from_ufm)
        if hcas:
            found = checked(Node, **{**dict(found), "hcas": [guids.split(",") for guids in hcas]})
        else:
            for index, guids in enumerate(found.hcas):
                output.note(f"{found.name}:{index}  {' '.join(guids)}")
            output.confirm("A host can give its ports any name. Are these really this node's?", yes=yes or dry_run)
        result = client.put_node(found, dry_run=dry_run)
    if json:
        output.print_json(result)
        return
    for operation in result.operations:
        changes.show(operation)
    done = "would change" if dry_run else "have changed"
    output.say(f"The ports of {found.name} {done}." if result.changes else "Nothing differs.")


def _show(found: Maintenance, json: bool) -> None:
    if json:
        output.print_json(found)
        return
    rows = [("the site", "in recovery" if found.recovery else "paused", found.paused)] if found.paused else []
    rows += [(each.device, "paused", each.reason) for each in found.paused_devices]
    rows += [(name, "paused", "until it has been compared with the database") for name in found.uncompared]
    for each in found.cordons:
        what = (each.node or each.rack) + ("" if each.index is None else f":{each.index}")
        rows.append((what, "cordoned", each.reason))
    unwiped = fold_gpus(found.awaiting_wipe), fold(found.hosts_awaiting_wipe)
    rows += [(what, "held", "waiting for a wipe") for what in unwiped if what]
    output.table(("what", "state", "reason"), rows, empty="Nothing is paused, cordoned or waiting for a wipe.")
    if found.settles_at:
        output.warn(f"A write that got no answer may still land until {output.text(found.settles_at)}.")
