"""The plan and the report of `fabricmgr qualify`, as text."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fabricmgr.cli import output
from fabricmgr.client.hostlist import fold
from fabricmgr.models.qualification import DeviceReport, Qualification
from fabricmgr.models.words import counted, duration

if TYPE_CHECKING:
    from fabricmgr.control.fencing.qualify.journal import Journal

_MEASURES = {
    "read": "A read takes",
    "write": "A write takes",
    "write_shows": "A write shows after",
    "gpus_free": "GPUs come free after",
    "tables_follow": "Tables follow after",
}
_OUTCOMES = {
    "passed": ("Passed", "green", "nothing that fabricmgr needs was contradicted"),
    "failed": ("Failed", "red", "something that fabricmgr needs was contradicted"),
    "incomplete": ("Incomplete", "yellow", "some trials did not run"),
    "not_restored": ("Not restored", "red", "something could not be put back"),
}


def show_plan(journal: "Journal") -> None:
    output.note(f"The trials cut NVLink and InfiniBand for whatever runs on {fold(journal.nodes)}.")
    output.note("They write to these devices, whatever their `mode`:" if journal.scopes else "No write can be tried.")
    for scope in journal.scopes:
        made = " and ".join(map(scope.spell, sorted(scope.partitions)))
        output.note(f"  {scope.device}: create, change and delete {made}.")
        if scope.borrowed:
            output.note(
                f"  {scope.device}: take {counted(len(scope.borrowed), 'GPU')} out of the factory default partition, "
                "and return them. No device can tell whether a job is using them there."
            )
    if journal.server:
        output.note(f"The server at {journal.server} has the trays as nobody's, and will keep them cordoned meanwhile.")
    else:
        output.note("No server was asked. If one manages these trays, answer no, and set FABRICMGR_URL and _TOKEN.")


def show(report: Qualification) -> None:
    output.say(f"fabricmgr {report.fabricmgr_version} tried {fold(report.nodes)} at ", report.started_at, ".")
    for device in report.devices:
        _show_device(device)
    if report.advice:
        output.say()
        output.say(output.text("Timeouts", "bold"))
    for each in report.advice:
        if each.current_s < each.at_least_s:
            advice = output.text(
                f"Raise {each.setting} from {each.current_s:g} to at least {each.at_least_s}", "yellow"
            )
        else:
            advice = output.text(f"Keep {each.setting} at {each.current_s:g}. It needs {each.at_least_s}")
        output.say("  ", advice, f": {each.why}")
    output.say()
    show_remains(report.left, report.remarks, output.say)
    verdicts = [each.verdict for device in report.devices for each in device.assumptions]
    tally = ", ".join(f"{verdicts.count(v)} {v.replace('_', ' ')}" for v in ("confirmed", "contradicted", "not_tried"))
    word, style, meaning = _OUTCOMES[report.outcome]
    output.say(output.text(word, f"bold {style}"), f": {meaning} ({tally}).")
    if not report.left:
        output.say("Nothing of the trials is left on the devices.")


def show_remains(left: Sequence[str], remarks: Sequence[str], say: Callable[..., None]) -> None:
    for remark in remarks:
        say(output.text("Note: ", "yellow"), remark)
    for thing in left:
        say(output.text("Left: ", "bold red"), thing)
    if left:
        say("Mend the cause, then run `fabricmgr qualify SITE_FILE --clean-up` on this machine.")


def _show_device(device: DeviceReport) -> None:
    output.say()
    output.say(output.text(device.name, "bold"), f", version {device.version}" if device.version else "")
    if device.stopped:
        output.say("  ", output.text(f"{'stopped':14}", "yellow"), device.stopped)
    for each in device.assumptions:
        style = {"confirmed": "green", "not_tried": "dim"}.get(each.verdict, "red" if each.needed else "yellow")
        copes = " fabricmgr works without this." if each.verdict == "contradicted" and not each.needed else ""
        words = f"{each.claim}. {each.detail}".rstrip() + copes
        output.say("  ", output.text(f"{each.verdict.replace('_', ' '):14}", style), words)
    for variant in device.variants:
        output.say("  ", output.text(f"{'seen' if variant.value else 'not seen':14}", "dim"), variant.detail)
    for timing in device.timings:
        median, longest = duration(timing.median_s * 1000), duration(timing.longest_s * 1000)
        figures = f"{median} at the median and {longest} at most, of {timing.samples}."
        output.say("  ", output.text(f"{'measured':14}", "dim"), f"{_MEASURES[timing.measure]} {figures}")
