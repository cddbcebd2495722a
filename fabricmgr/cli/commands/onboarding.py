"""From addresses and a spreadsheet to a site document, and from existing partitions to tenants."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import files, output
from fabricmgr.cli.app import FABRIC, DryRun, Failed, Json, Yes, app, site
from fabricmgr.client import Client
from fabricmgr.client.base import checked
from fabricmgr.client.hostlist import fold, fold_gpus
from fabricmgr.domain.errors import some
from fabricmgr.domain.sheets import decode_sheet
from fabricmgr.models import sitefile
from fabricmgr.models.adoption import Candidate, Candidates, read_ref
from fabricmgr.models.onboarding import Check, Draft
from fabricmgr.models.site import Site
from fabricmgr.models.words import counted

_MOST_DETAILS = 3


@site.command
def discover(
    *controllers: Annotated[str, Parameter(help="Each rack's controller, as grpcs://HOST:PORT or NAME=grpcs://…")],
    ufm: Annotated[tuple[str, ...], Parameter(help="A subnet's UFM, as https://HOST or NAME=https://HOST.")] = (),
    outline: Annotated[files.File | None, Parameter(help="Take the addresses from this site document.")] = None,
    sheet: Annotated[Path | None, Parameter(help="Also write the trays to this new CSV file, to fill in.")] = None,
    json: Json = False,
) -> None:
    """Print a draft site document, view-only, with every tray that the controllers list."""
    if bool(controllers or ufm) == bool(outline):
        raise Failed("Either give the controllers' addresses, or --outline.")
    racks = [_named(each, "controller", f"rack{number:02}") for number, each in enumerate(controllers)]
    subnets = [_named(each, "url", f"compute{number if number > 1 else ''}") for number, each in enumerate(ufm, 1)]
    with Client() as client:
        draft = client.discover_site(
            files.read_site(outline) if outline else checked(Site, racks=racks, subnets=subnets)
        )
    if not any(rack.nodes for rack in draft.site.racks):
        raise Failed(" ".join(["No tray was found.", *(each.rstrip(".") + "." for each in draft.warnings[:3])]))
    if sheet:
        try:
            with sheet.open("x", encoding="utf-8", newline="") as file:
                file.write(draft.sheet)
        except OSError as error:
            raise Failed(f"{sheet} cannot be written: {error.strerror}.") from None
    _print_draft(draft, json)
    output.note("Controllers do not know their hosts' names. Add them with `fabricmgr site import`.")


@site.command(name="import")
def import_sheet(
    sheet: Annotated[
        files.File, Parameter(help="CSV with the columns host and uid, or rack, tray and host; or pdsh's output.")
    ],
    /,
    *,
    into: Annotated[files.File | None, Parameter(help="The draft to fill in. Left out, the site as applied.")] = None,
    json: Json = False,
) -> None:
    """Print a site document with a sheet's hosts in their trays. It changes nothing until you apply it.

    The controllers find each host's tray from its GPUs' UIDs. To collect those:

    `pdsh -w HOSTS nvidia-smi --query-gpu=platform.gpu_fabric_guid,pci.bus_id --format=csv,noheader > gpus.txt`
    """
    text = decode_sheet(files.read(sheet))
    with Client() as client:
        _print_draft(client.import_sheet(files.read_site(into) if into else client.site().document, text), json)


@app.command(group=FABRIC)
def doctor(
    draft: Annotated[files.File | None, Parameter(help="A site document to check before you apply it.")] = None,
    /,
    *,
    all: Annotated[bool, Parameter(help="List each check of each device, also those that pass.")] = False,
    json: Json = False,
) -> int:
    """Check each device, and say how to fix what is wrong. Exits with 1 if anything is an error."""
    with Client() as client:
        diagnosis = client.doctor(files.read_site(draft) if draft else None)
    if json:
        output.print_json(diagnosis)
    elif not diagnosis.checks:
        output.say("There are no devices to check. Name a site file that has some, or apply one first.")
    else:
        for alike in [[check] for check in diagnosis.checks] if all else diagnosis.alike():
            _show_checks(alike)
        passed = sum(check.status == "ok" for check in diagnosis.checks)
        output.say(f"{passed} of {counted(len(diagnosis.checks), 'check')} passed.")
    return int(diagnosis.status == "error")


@app.command(group=FABRIC)
def adopt(
    tenant: Annotated[str | None, Parameter(help="The new tenant's name.")] = None,
    /,
    *partitions: Annotated[str, Parameter(help="Its partitions and PKey: rack00:3 rack00:4=GROUP compute:0x20")],
    all: Annotated[bool, Parameter(help="Adopt everything in the preview that has no obstacle.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Turn existing partitions into tenants, writing to no device. With no arguments, only preview."""
    if bool(tenant) != bool(partitions) or (tenant and all):
        raise Failed("Give a tenant's name and its partitions, such as `blue rack00:3 compute:0x20`, or --all.")
    with Client() as client:
        named = {tenant: list(map(read_ref, partitions))} if tenant else None
        found = client.adopt(named, dry_run=dry_run) if named else client.adoptable()
        if not json:
            _show(found)
        ready = {t.name: [read_ref(str(p)) for p in t.partitions] for t in found.tenants if not t.obstacles}
        blocked = [each.name for each in found.tenants if each.obstacles]
        if all and ready and not dry_run:
            output.confirm(f"Adopt {counted(len(ready), 'tenant')}?", yes=yes)
            found = client.adopt(ready)
    if json:
        output.print_json(found)
    if (tenant or all) and not ready and (blocked or found.unreadable):
        raise Failed("Nothing can be adopted as things stand, so nothing was changed.")
    if json:
        return
    if dry_run or not (tenant or all):
        output.note("This was a preview, and nothing was changed.")
    elif ready:
        left = f" Left out: {some(blocked)}." if blocked else ""
        output.say(f"Adopted {counted(len(ready), 'tenant')}. No device was written to.{left}")
    else:
        output.say("Nothing is left to adopt.")


def _show_checks(alike: Sequence[Check]) -> None:
    """Show checks that have one fix. Devices that say the same share a line."""
    first, details = alike[0], _by_text((check.detail, check.device) for check in alike)
    status = output.text(f"{first.status:8}", str(output.state(first.status).style))
    for detail, devices in list(details.items())[:_MOST_DETAILS]:
        output.say(status, output.text(f"{some(devices)} {first.check}: ", "bold"), detail)
    if others := [device for devices in list(details.values())[_MOST_DETAILS:] for device in devices]:
        output.say(f"        And the like on {some(dict.fromkeys(others))}. --all lists each.")
    if first.fix:
        output.say(output.text("        Fix: ", "dim"), first.fix)


def _show(found: Candidates) -> None:
    candidates, defaults = found.apart_from_defaults()
    rows = [(each.name, " ".join(map(str, each.partitions)), _holdings(each), each.pkey_policy) for each in candidates]
    where = " on the devices that could be read" if found.unreadable else ""
    empty = f"There is no {'other ' if defaults else ''}foreign partition{where}."
    if defaults:
        output.warn(
            f"{some(defaults)}: the factory default partition is nobody's, and cannot be adopted. "
            "Give each job a partition of its own."
        )
    output.table(("tenant", "partitions", "gpus", "pkey policy"), rows, empty=empty)
    for obstacle, names in _by_text((why, each.name) for each in candidates for why in each.obstacles).items():
        output.warn(f"{some(names)} cannot be adopted: {obstacle}.")
    for error, devices in _by_text((each.error, each.device) for each in found.unreadable).items():
        output.warn(f"{some(devices)} cannot be read: {error}")


def _holdings(found: Candidate) -> str:
    hosts, services = fold(found.hosts), ", ".join(found.services)
    return "; ".join(filter(None, (fold_gpus(found.gpus), hosts and f"hosts {hosts}", services and f"uses {services}")))


def _by_text(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each text once, with the names of all that it is said of."""
    names = defaultdict(list)
    for text, name in pairs:
        names[text].append(name)
    return names


def _named(text: str, field: str, default: str) -> dict[str, str]:
    name, equals, address = text.partition("=")
    return {"name": name, field: address} if equals else {"name": default, field: text}


def _print_draft(draft: Draft, json: bool) -> None:
    if json:
        output.print_json(draft)
        return
    print(sitefile.dump(draft.site), end="")
    for warning in draft.warnings:
        output.warn(warning)
