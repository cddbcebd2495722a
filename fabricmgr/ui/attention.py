"""What someone on call should look at, worst first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabricmgr.domain.errors import some
from fabricmgr.domain.overview import DeviceSummary, Fleet, RackSummary
from fabricmgr.models.fleet import Audit
from fabricmgr.models.health import Repairs
from fabricmgr.models.tenants import Operation
from fabricmgr.models.words import counted
from fabricmgr.ui.words import label, sentence, summary


@dataclass(frozen=True, slots=True)
class Concern:
    tone: str
    title: str
    detail: str
    link: str
    device: str | None = None


def concerns(fleet: Fleet, audit: Audit, unfinished: Sequence[Operation], repairs: Repairs) -> list[Concern]:
    found = [*_findings(audit, fleet), *_repairs(repairs), *_operations(unfinished), *_pauses(fleet)]
    found += (concern for device in fleet.devices for concern in _device(device))
    found += (concern for rack in fleet.racks for concern in _gpus(rack))
    return sorted(found, key=lambda concern: concern.tone != "bad")


def _link(device: DeviceSummary) -> str:
    return f"/racks/{device.name}" if device.kind == "rack" else "/site"


def _findings(audit: Audit, fleet: Fleet) -> Iterator[Concern]:
    breached = {device.name for device in fleet.devices if device.status == "breached"}
    down = {device.name for device in fleet.devices if device.state == "unavailable"}
    for each in audit.findings:
        if each.severity == "breach":
            title = "Isolation is breached on {}" if each.device in breached else "{} had a breach when last read"
            yield Concern("bad", title.format(each.device), each.detail, "/audit", each.device)
        elif each.code != "unreadable" or each.device not in down:  # A device that is down has its own entry.
            yield Concern("warn", f"{label(each.code)} on {each.device}", each.detail, "/audit", each.device)


def _operations(unfinished: Sequence[Operation]) -> Iterator[Concern]:
    for each in unfinished:
        tone, state = ("bad", "stuck") if each.state == "stuck" else ("warn", "waiting")
        detail = f"{summary(each)} failed, and {some(each.waiting_for) or 'a device'} has yet to be put back."
        yield Concern(tone, f"A rollback for {each.tenant} is {state}", detail, f"/operations/{each.id}")


def _repairs(repairs: Repairs) -> Iterator[Concern]:
    if repairs.status and repairs.status.halted:
        yield Concern("bad", "Automatic repairs have stopped", "They wait until a person resumes them.", "/repairs")
    if waiting := [each for each in repairs.items if each.waiting_code not in (None, "grace")]:
        trays = some(f"{each.node} of {each.tenant}" for each in waiting)
        yield Concern("warn", "Failed trays wait for repair", f"{trays}.", "/repairs")


def _pauses(fleet: Fleet) -> Iterator[Concern]:
    paused = [device for device in fleet.devices if device.paused is not None]
    if fleet.paused or (len(paused) == len(fleet.devices) > 1):
        yield Concern("warn", "All writes are paused", fleet.paused or paused[0].paused or "", "/maintenance")
    else:
        for each in paused:
            yield Concern("warn", f"Writes to {each.name} are paused", each.paused or "", _link(each), each.name)


def _device(device: DeviceSummary) -> Iterator[Concern]:
    name, link = device.name, _link(device)
    if device.state == "unavailable":
        yield Concern("bad", f"{name} is unavailable", sentence(device.error), link, name)
    if device.ports_down:
        detail = "Their GPUs cannot reach other racks. The events name each port."
        yield Concern("warn", f"{counted(device.ports_down, 'port')} down on {name}", detail, "/events?type=port", name)
    for warning in device.warnings:
        yield Concern("warn", f"Check {name}", warning, link, name)


def _gpus(rack: RackSummary) -> Iterator[Concern]:
    if rack.unhealthy:
        name, detail = rack.device.name, "Unhealthy GPUs keep their owner, and are not handed out."
        yield Concern("warn", f"{counted(rack.unhealthy, 'unhealthy GPU')} in {name}", detail, f"/racks/{name}", name)
