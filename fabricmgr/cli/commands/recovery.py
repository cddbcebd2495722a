"""Backups, and what follows a restore."""

import asyncio
import getpass
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from fabricmgr.cli import output
from fabricmgr.cli.app import SERVER, DryRun, Failed, Json, Yes, app
from fabricmgr.client import Client
from fabricmgr.client.hostlist import fold_gpus
from fabricmgr.models.adoption import Decided, Difference
from fabricmgr.models.words import counted
from fabricmgr.settings import Settings

recovery = app.command(App(name="recovery", help="After a restore or a failover: settle what differs.", group=SERVER))


@app.command(group=SERVER)
def backup(file: Path, /) -> None:
    """Write the database to a file, while servers run. It needs the server's settings, and no token."""
    from fabricmgr.store.recovery import backup as backups

    _on_database(lambda url: backups.backup(url, file))
    output.say(f"Wrote {file}.")


@app.command(group=SERVER)
def restore(
    file: Path,
    /,
    *,
    replace: Annotated[bool, Parameter(help="Discard everything that the database holds now.")] = False,
) -> None:
    """Put a backup back, with every server stopped. The site is left paused."""
    from fabricmgr.store.recovery import backup as backups

    _on_database(lambda url: backups.restore(url, file, getpass.getuser(), replace=replace))
    output.say("Restored, and the site is paused. Start the server, then run `fabricmgr recovery show`.")
    output.warn("Tokens that were revoked after the backup work again. Check `fabricmgr token list`.")


def _on_database(work: Callable[[str], Coroutine[Any, Any, None]]) -> None:
    from fabricmgr import server
    from fabricmgr.store.database import DatabaseUnavailable
    from fabricmgr.store.recovery.backup import BackupError

    try:
        with server.database_url(Settings()) as url:
            asyncio.run(work(url))
    except BackupError as error:
        raise Failed(str(error)) from None
    except DatabaseUnavailable as error:
        raise Failed(f"The database cannot be reached: {error.cause}. Check FABRICMGR_DATABASE_URL.") from None


@recovery.command
def show(*, json: Json = False) -> None:
    """Read the devices, and show how each tenant differs from the database."""
    with Client() as client:
        found = client.differences()
    if json:
        output.print_json(found)
        return
    _show(found.tenants)
    for failure in found.unreadable:
        output.warn(f"{failure.device} cannot be read: {failure.error}")
    for line in found.unknown:
        output.note(line)
    if found.foreign:
        output.note(f"Nobody's: {counted(len(found.foreign), 'partition')}. See `fabricmgr adopt`.")
    if found.paused and not found.tenants and not found.unreadable:
        output.note("Writes are paused. `fabricmgr resume` allows them again.")


@recovery.command
def take(
    side: Literal["fabric", "database"],
    /,
    *tenants: str,
    all: Annotated[bool, Parameter(help="Every tenant that differs.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Take the fabric's side, which changes only the database, or the database's, which rewrites the fabric now."""
    if bool(tenants) == all:
        raise Failed("Either name the tenants, or give --all.")
    with Client() as client:
        names = list(tenants) or [each.tenant for each in client.differences().tenants]
        result = client.take_side(side, names, dry_run=True) if names else Decided(tenants=[], dry_run=dry_run)
        if not json:
            _show(result.tenants, side)
        if result.tenants and not dry_run:
            if side == "database":
                output.confirm("Rewrite their fences? Jobs on whatever is cut off will fail.", yes=yes)
            result = client.take_side(side, [each.tenant for each in result.tenants])
    if json:
        output.print_json(result)
    elif dry_run:
        output.note("This was a dry run, and nothing was changed.")
    elif result.tenants:
        output.say(f"Took the {side}'s side for {counted(len(result.tenants), 'tenant')}.")


def _show(differences: Sequence[Difference], side: str | None = None) -> None:
    if not differences:
        output.say("No tenant differs.")
    for each in differences:
        output.say(output.text(each.tenant, "bold"), "" if each.known else " (not in the database)")
        facts = {
            "only in the database": fold_gpus(each.only_in_database),
            "only on the fabric": fold_gpus(each.only_on_fabric),
            "gone from the rack": fold_gpus(each.missing),
            "decide together with": ", ".join(each.entangled_with),
            "the fabric's side is ruled out": "; ".join(each.obstacles),
        }
        for line in (*(f"{name}: {fact}" for name, fact in facts.items() if fact), *each.details):
            output.say("  ", line)
        rewrites = [effect.detail for effect in each.effects]
        rewrites += [f"{fold_gpus(each.unwiped)} comes from another tenant, unwiped."] if each.unwiped else []
        for line in rewrites if side != "fabric" else ():
            output.say("  on the database's side: ", line)
