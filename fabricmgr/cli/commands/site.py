"""The site document."""

from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import files, output
from fabricmgr.cli.app import FABRIC, DryRun, Json, Yes, app, site
from fabricmgr.client import Client
from fabricmgr.models import sitefile
from fabricmgr.models.words import counted


@site.command
def apply(
    file: Annotated[files.File, Parameter(help="YAML or JSON, or - for standard input.")],
    /,
    *,
    readdress: Annotated[tuple[str, ...], Parameter(help="A subnet in use whose UFM has moved.")] = (),
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Replace the site with a file's, all or nothing. Asks before a default partition is given up."""
    document = files.read_site(file)
    with Client() as client:
        result = client.apply_site(document, dry_run=True, readdress=readdress)
        if not json:
            for change in result.changes:
                output.say(change)
            for edit in result.edits:
                output.say(f"  {edit.subject}, {edit.field}: was {edit.old}, becomes {edit.new}")
        for warning in result.warnings:
            output.warn(warning)
        if not dry_run:
            # An earlier server does not say which racks have one.
            if concerned := result.newly_managed if result.default_partitions is None else result.default_partitions:
                racks = counted(len(concerned), "rack")
                output.confirm(f"Delete the default partition of {racks}?", yes=yes)
            # What was agreed to was a difference from this very site.
            result = client.apply_site(document, if_match=result.etag, readdress=readdress)
    if json:
        output.print_json(result)
    elif dry_run and result.changes:
        output.note("This was a dry run, and nothing was changed.")
    else:
        output.say(f"Applied {counted(len(result.changes), 'change')}." if result.changes else "Nothing differs.")


@site.command
def show(*, json: Json = False) -> None:
    """Print the site as a file that `site apply` takes."""
    with Client() as client:
        document = client.site().document
    if json:
        output.print_json(document)
    else:
        print(sitefile.dump(document), end="")


@app.command(group=FABRIC)
def trust(rack: str, /, *, json: Json = False) -> None:
    """Accept the controller that now answers for a rack, although its identity has changed."""
    with Client() as client:
        found = client.trust_rack(rack)
    if json:
        output.print_json(found)
    else:
        output.say(
            f"The controller that now answers for {found.name} is trusted. It is ", output.state(found.state), "."
        )
