"""The trials of a rack's controller."""

from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from typing import cast

from fabricmgr.control.fencing.qualify import overlap
from fabricmgr.control.fencing.qualify.bench import Bench, Stopped
from fabricmgr.control.fencing.qualify.findings import answer_to, sentence
from fabricmgr.control.fencing.qualify.inspection import Subject
from fabricmgr.control.fencing.qualify.listener import Listener
from fabricmgr.domain.devices import DEFAULT_PARTITION, DeviceError, Member, Partition, RackSurvey, Refused, Streams
from fabricmgr.domain.dialects import Answer
from fabricmgr.domain.planner import multicast_share
from fabricmgr.models.site import Rack


async def look(subject: Subject) -> None:
    """Judge what reads alone can show."""
    findings, survey = subject.findings, cast(RackSurvey, subject.survey)
    findings.judge("sound", survey.health == "healthy", f"It is {survey.health}.")
    trays, most = len({(gpu.chassis, gpu.tray) for gpu in survey.gpus}), survey.max_partitions
    findings.judge("room", most >= trays, f"It takes {most} partitions, for {trays} trays.", f"It takes {most}.")
    if default := subject.default:
        by = "uid" if default.by_uid else "location"
        answer = Answer(by, f"The factory default partition is there, with {len(default.members)} GPUs by {by}.")
        findings.skip("default_deleted", "That would cut NVLink for the whole rack. `mode: manage` does it.")
    else:
        answer = Answer("none", "There is no factory default partition.")
        findings.skip("default_deleted", "There is none.")
    findings.variants["default_partition"] = answer
    if not hasattr(subject.driver, "check_stream"):
        findings.skip("stream", "Its driver has no stream.")
        return
    try:
        await cast(Streams, subject.driver).check_stream()
    except DeviceError as error:
        findings.judge("stream", False, f"{sentence(error)} It will be polled.")
    else:
        findings.judge("stream", True)


async def write(subject: Subject, bench: Bench, listener: Listener) -> None:
    """Name GPUs as the site file says, and then the other way, which is the cure if a controller refuses the first."""
    by_uid = cast(Rack, subject.device).members_by == "uid"
    await _borrow(bench)
    try:
        await _as_configured(subject, bench, listener, by_uid)
    except Refused as refusal:
        bench.findings.stopped = sentence(refusal)
    for partition in filter(bench.scope.owns, (await bench.read()).values()):
        await bench.change("delete", replace(partition, name=None))
    first, rest = subject.halves()
    partition = replace(bench.blank(1), by_uid=not by_uid)
    with suppress(Refused), bench.findings.trying("other_members_by"):
        await bench.create(partition, first)
        await bench.change("add", partition, rest)
        await bench.change("remove", partition, rest)
        await bench.change("delete", partition)
        if bench.findings.stopped:
            bench.findings.stopped += f" The other way works: set `members_by: {'location' if by_uid else 'uid'}`."


async def _as_configured(subject: Subject, bench: Bench, listener: Listener, by_uid: bool) -> None:
    """Try the writes that an allocation makes, and then those that should be refused."""
    findings, (first, rest) = bench.findings, subject.halves()
    one, other = (replace(bench.blank(which), by_uid=by_uid) for which in (0, 1))
    one = replace(one, multicast_limit=await _multicast_limit(subject, bench, len(subject.members)))
    listener.forget()
    with findings.trying("create"):
        seen = await bench.create(one, first)
    await listener.judge()
    findings.judge("keeps_name", seen.name == one.name, "It reads back under another name.")
    if one.multicast_limit:
        asked, got = one.multicast_limit, seen.multicast_limit
        findings.judge("multicast", got == asked, f"We asked for {asked} and got {got}.", f"It got {got}.")
    with findings.trying("add"):
        await bench.change("add", one, rest)
    await _judge_health(bench, one)
    with findings.trying("remove"):
        await bench.change("remove", one, rest)
    with findings.trying("create"):
        await bench.create(other, rest)
    with findings.trying("delete"):
        await bench.change("delete", replace(other, members=rest))
    homes = [each.number for each in (await bench.read()).values() if each.members & rest]
    findings.judge("delete", not homes, f"Its GPUs went to partition {min(homes, default=0)}.")
    with findings.trying("create"):
        await bench.create(other, rest)
    await _conflicts(bench, one, first, rest)


async def _borrow(bench: Bench) -> None:
    """Take the trays' GPUs out of the factory default partition. One goes first, to prove that there is a way back."""
    if not (borrowed := bench.scope.borrowed):
        bench.findings.skip("default_lends", "These trays are not in one.")
        return
    default = Partition(DEFAULT_PARTITION, None, by_uid=bench.scope.default_by_uid)
    with bench.findings.trying("default_lends"):
        await bench.change("remove", default, {min(borrowed)})
        await bench.change("add", default, {min(borrowed)})
        await bench.change("remove", default, borrowed)


async def _multicast_limit(subject: Subject, bench: Bench, gpus: int) -> int:
    """The share that a tenant would get, but at most half of what is left, since a server may be handing it out too."""
    survey, found = cast(RackSurvey, subject.survey), await bench.read()
    left = survey.multicast_groups - sum(partition.multicast_limit for partition in found.values())
    fixed = cast(Rack, subject.device).multicast_limit
    if DEFAULT_PARTITION in found:
        bench.findings.skip("multicast", "The factory default partition holds them all. Run this again without it.")
        return 0
    if not (limit := multicast_share(gpus, len(survey.gpus), survey.multicast_groups, left // 2, fixed)):
        bench.findings.skip("multicast", "The rack has none to spare, or its `multicast_limit` is 0.")
    return limit


async def _judge_health(bench: Bench, partition: Partition) -> None:
    if (seen := (await bench.read()).get(partition.number)) is None:
        raise Stopped(f"partition {partition.number} has vanished")
    bench.findings.judge("healthy", seen.health == "healthy", f"It is {seen.health}.")


async def _conflicts(bench: Bench, partition: Partition, inside: Set[Member], elsewhere: Set[Member]) -> None:
    """Make the writes that a stale reading would lead to. All stay within the trial partitions."""
    findings = bench.findings
    with findings.trying("repeats"):
        added = await bench.provoke("add", partition, inside)
        removed = await bench.provoke("remove", partition, elsewhere)
    findings.variants["add_member_again"] = answer_to("Adding a member again", added)
    findings.variants["remove_non_member"] = answer_to("Removing a GPU that is no member", removed)
    await overlap.measure(bench, partition, inside)

    with findings.trying("exclusive"):
        refusal = await bench.provoke("add", partition, {min(elsewhere)})
    findings.judge("exclusive", refusal is not None, "It accepted the write.")
    findings.variants["conflict_codes"] = answer_to("Adding a GPU that is taken", refusal)
    if refusal is None:
        raise Stopped("it put a GPU that was taken into a second partition")

    if partition.by_uid:
        findings.skip("name_guards", "With `members_by: uid`, a partition is addressed by its id alone.")
        return
    with findings.trying("name_guards"):
        refusal = await bench.provoke("remove", replace(partition, name=f"{partition.name}_not"), {min(inside)})
    findings.judge("name_guards", refusal is not None, "It went by the id alone.")
