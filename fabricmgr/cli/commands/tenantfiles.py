"""Tenants in a file."""

from collections import defaultdict
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from fabricmgr.cli import changes, files, output
from fabricmgr.cli.app import TENANTS, Failed, Json, Yes, app
from fabricmgr.client import ApiError, Client, ClientError, InvalidInput, hostlist, tenantfile
from fabricmgr.client.tenantfile import TenantFile
from fabricmgr.domain.errors import some
from fabricmgr.models.declarations import DeclarationPlan, PlannedStep
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.models.words import counted

DIFFERS = 3
FEW_TENANTS = 3
SHOWN_FAULTS = 20

File = Annotated[files.File, Parameter(help="YAML or JSON, as `export` prints it, or - for standard input.")]
Prune = Annotated[bool, Parameter(help="Delete the tenants that the file lacks, and release their GPUs.")]


@app.command(group=TENANTS)
def export(*, json: Json = False) -> None:
    """Print the tenants as a file that `apply` takes."""
    with Client() as client:
        declaration = client.declaration()
    if json:
        output.print_json(tenantfile.document(declaration))
    else:
        print(tenantfile.dump(declaration), end="")


@app.command(group=TENANTS)
def diff(file: File, /, *, prune: Prune = False, json: Json = False) -> int:
    """Show what `apply` would do. Exits with 0 if nothing, and 3 if something."""
    with Client() as client:
        plan = _checked_plan(client, file, prune=prune)
    if json:
        output.print_json(plan)
    else:
        _show(plan)
    return DIFFERS if plan.steps else 0


@app.command(group=TENANTS)
def apply(file: File, /, *, prune: Prune = False, yes: Yes = False, json: Json = False) -> None:
    """Make the tenants what a file says. Checks all of it first, and asks before it takes anything away."""
    done: list[PlannedStep] = []

    def record(step: PlannedStep) -> None:
        done.append(step)
        if not json:
            output.say(output.state("done"), ": ", _title(step))

    with Client() as client:
        plan = _checked_plan(client, file, prune=prune)
        if not json:
            _show(plan)
        if losers := dict.fromkeys(step.tenant for step in plan.steps if step.takes_away()):
            output.confirm(f"This can stop the work of {some(losers)}. Go on?", yes=yes)
        failure = None
        try:
            client.apply_plan(plan, record)
        except ClientError as error:
            failure = error
        except KeyboardInterrupt:
            output.note("The server will finish or undo the step under way. Apply the file again to finish.")
            raise
    taken = {(step.action, step.tenant) for step in done}
    left = [step for step in plan.steps if (step.action, step.tenant) not in taken]
    if json:
        problem = failure.problem if isinstance(failure, ApiError) else None
        output.print_json({"done": done, "left": left, "problem": problem})
    if left:
        raise Failed(_unfinished(left, failure))
    if done and not json:
        output.say(f"Applied {counted(len(done), 'step')}.")


def _checked_plan(client: Client, path: Path, *, prune: bool) -> DeclarationPlan:
    """Read a file and have it planned. Prints the warnings, and raises if the file cannot be applied."""
    try:
        file = TenantFile(files.read(path))
    except InvalidInput as error:
        raise Failed(f"{path}: {error}") from None
    if prune and not file.declaration.tenants:
        raise Failed(f"{path} has no tenants, and --prune never empties a site. Use `fabricmgr tenant delete`.")
    plan = client.plan_declaration(file.declaration, prune=prune)
    for note in file.located(plan.notes) if plan.notes else ():
        output.warn(f"{path}: {note}")
    if plan.faults:
        *first, last = file.located(plan.faults[:SHOWN_FAULTS])
        for fault in first:
            output.error(f"{path}: {fault}")
        unshown = plan.faults[SHOWN_FAULTS:]
        more = f" It has {counted(len(unshown), 'more fault')}." if unshown else ""
        raise Failed(f"{path}: {last}{more} Nothing was changed.")
    if prune and not file.is_whole:
        _check_few_are_deleted(path, file, plan)
    if plan.undeclared and not prune:
        output.note(f"Not in the file, and left alone: {some(plan.undeclared)}.")
    warned: dict[str, list[str]] = defaultdict(list)
    for step in plan.steps:
        for warning in step.warnings:
            warned[warning].append(step.tenant)
    for warning, tenants in warned.items():
        output.warn(f"{some(dict.fromkeys(tenants))}: {warning}")
    return plan


def _check_few_are_deleted(path: Path, file: TenantFile, plan: DeclarationPlan) -> None:
    """A file without its last line may have lost most of its tenants, and still be valid."""
    kept = len(file.declaration.tenants) - sum(step.action == "create" for step in plan.steps)
    deleted = len(plan.undeclared)
    if deleted > (max(kept, FEW_TENANTS) if kept else 0):
        raise Failed(
            f"{path} may be cut off: --prune would delete {deleted} of the site's {counted(deleted + kept, 'tenant')}. "
            f"If the file is whole, end it with the line `{tenantfile.LAST_LINE}`."
        )


def _show(plan: DeclarationPlan) -> None:
    for step in plan.steps:
        wait = step.awaits_wipe and f", after the wipe of {hostlist.fold(step.awaits_wipe)}"
        output.say(output.text(_title(step), "bold"), wait or "")
        for name, value in step.fields.items():
            former = f"{dumps(step.former[name], ensure_ascii=False)} -> " if name in step.former else ""
            output.say(Text("  ~ ", "yellow"), f"{name}: {former}{dumps(value, ensure_ascii=False)}")
        changes.show_movements(step)
        for group, gpus in _groups_joined(step).items():
            output.say(f"    into {f'group {group}' if group else 'no group'}: ", hostlist.fold_gpus(gpus))
    if not plan.steps:
        output.say("Nothing differs.")


def _groups_joined(step: PlannedStep) -> dict[str, list[NodeGpus]]:
    """Where the GPUs that change their group go, and the new ones that have one."""
    added, moved = ({each.node: set(each.indices) for each in side} for side in (step.added, step.moved))
    groups: dict[str, list[NodeGpus]] = defaultdict(list)
    for each in step.holdings.gpus if step.holdings else ():
        joining = moved.get(each.node, set()).union(added.get(each.node, ()) if each.group else ())
        if indices := joining.intersection(each.indices or joining):
            groups[each.group or ""].append(NodeGpus(node=each.node, indices=sorted(indices)))
    return groups


def _title(step: PlannedStep) -> str:
    return f"{step.action} {step.tenant}"


def _unfinished(left: Sequence[PlannedStep], failure: ClientError | None) -> str:
    steps = f"Left to do: {some(map(_title, left), SHOWN_FAULTS)}."
    if failure:
        failed = next(step for step in left if not step.awaits_wipe)
        return f"{_title(failed)} failed: {failure} {steps} Apply the file again to finish."
    nodes = hostlist.fold({node for step in left for node in step.awaits_wipe})
    return f"{steps} Wipe {nodes}, say so with `fabricmgr wiped`, and apply the file again to finish."
