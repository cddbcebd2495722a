"""Running an operation from a terminal, and showing one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.live import Live
from rich.text import Text

from fabricmgr.cli import output
from fabricmgr.cli.app import PLAINLY, Abandon, How
from fabricmgr.cli.output import state, text
from fabricmgr.client import ApiError, Unreachable
from fabricmgr.client.hostlist import fold, fold_gpus
from fabricmgr.client.operations import ChangeOptions
from fabricmgr.models.tenants import Operation, Step
from fabricmgr.models.words import counted, duration, gpu_count, took

if TYPE_CHECKING:
    from fabricmgr.models.declarations import PlannedStep

__all__ = ["PLAINLY", "Abandon", "How", "run", "show", "show_movements"]

BAR_WIDTH = 24
LIVE_ROWS = 20
_ABANDONED = "abandon it: nothing is written now"


def run(how: How, change: Callable[[ChangeOptions], Operation | None]) -> Operation | None:
    """Make a change and show its outcome: `run(how, lambda options: client.allocate(tenant, gpus, **options))`."""
    try:
        operation = _watched(how, change)
    except ApiError as error:
        if error.operation and not how.json:
            show(error.operation)
        raise
    if how.json:
        output.print_json(operation)
    elif operation:
        show(operation)
    return operation


def _watched(how: How, change: Callable[[ChangeOptions], Operation | None]) -> Operation | None:
    live = Live(console=output.err, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    seen: list[Operation] = []

    def progress(operation: Operation) -> None:
        seen[:] = [operation]
        if output.err.is_interactive:
            live.start()
            steps = sorted(operation.steps, key=lambda step: step.state == "done")[:LIVE_ROWS]
            done = sum(step.state == "done" for step in operation.steps)
            heading = (f"{done} of {len(operation.steps)} done", "", "")
            rows = ((step.device, _describe(step), state(step.state)) for step in steps)
            live.update(output.grid(heading, rows), refresh=True)

    try:
        return change(
            ChangeOptions(
                dry_run=how.dry_run,
                wait=not how.no_wait,
                progress=progress,
                idempotency_key=how.idempotency_key,
                if_match=how.if_match,
            )
        )
    except (KeyboardInterrupt, Unreachable):
        live.stop()
        if seen:
            output.note(f"The server will finish or undo this by itself. See `fabricmgr operations {seen[0].id}`.")
        raise
    finally:
        live.stop()


def show(operation: Operation) -> None:
    """What it changes, and each device's part on a timeline."""
    title, time = text(f"{operation.kind} {operation.tenant}", "bold"), took(operation)
    output.say(title, ": ", state(operation.state), time and f" in {time}")
    show_movements(operation)
    if operation.state == "planned":
        rows = [(step.device, _ABANDONED if step.state == "deferred" else _describe(step)) for step in operation.steps]
        output.table(("device", "step"), rows, empty="No device would be written to.")
    else:
        output.table(
            ("device", "step", "state", "time", "timeline"),
            [
                (step.device, _describe(step), state(step.state), duration(step.duration_ms), _bar(step, operation))
                for step in operation.steps
            ],
            empty="No device needed a write.",
        )
    # Why a rollback has not ended, which the operation's own error does not say.
    undoing = {step.device: step.error for step in operation.steps if step.phase == "rollback"}
    for device in operation.waiting_for:
        if why := undoing.get(device):
            output.warn(f"{device} is not rolled back yet: {why}")
    for warning in operation.warnings:
        output.warn(warning)
    if operation.state == "planned":
        output.note("This was a dry run, and nothing was changed.")
    elif operation.ended_at is None:
        output.note(f"It has not ended. See `fabricmgr operations {operation.id}`.")


def show_movements(change: "Operation | PlannedStep") -> None:
    """Show the GPUs and hosts that join, leave or change their group."""
    for sign, gpus, hosts in (
        (Text("  + ", "green"), change.added, change.hosts_added),
        (Text("  - ", "red"), change.removed, change.hosts_removed),
        (Text("  ~ ", "yellow"), change.moved, ()),
    ):
        if hosts:
            output.say(sign, fold(hosts), text(f"  ({counted(len(hosts), 'host')})", "dim"))
        if gpus:
            output.say(sign, fold_gpus(gpus), text(f"  ({counted(gpu_count(gpus), 'GPU')})", "dim"))


def _describe(step: Step) -> str:
    if step.parked:
        return f"park {step.parked} again" if step.phase == "rollback" else f"unpark {step.parked}"
    fence, member = ("partition", "GPU") if isinstance(step.partition, int) else ("PKey", "port")
    what, members = f"{fence} {step.partition}", counted(step.members, member)
    if step.group or step.service:
        what += f" ({step.group or step.service})"
    if step.phase == "rollback":
        return f"roll back {what}"
    if step.effect == "change" and not step.members:
        return f"change the settings of {what}"
    if step.effect == "change":
        return f"add {members} to {what}" if step.phase == "add" else f"remove {members} from {what}"
    return f"create {what} with {members}" if step.effect == "create" else f"delete {what}"


def _bar(step: Step, operation: Operation) -> Text | None:
    if not (step.started_at and step.ended_at):
        return None
    start = min(each.started_at for each in operation.steps if each.started_at)
    whole = (max(each.ended_at for each in operation.steps if each.ended_at) - start).total_seconds() or 1
    first, last = (round((at - start).total_seconds() / whole * BAR_WIDTH) for at in (step.started_at, step.ended_at))
    first = min(first, BAR_WIDTH - 1)
    length = max(last - first, 1)
    return Text.assemble(
        ("·" * first, "dim"), ("━" * length, state(step.state).style), ("·" * (BAR_WIDTH - first - length), "dim")
    )
