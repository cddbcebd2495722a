"""The trials of a subnet's manager."""

import asyncio
import time
from collections.abc import Set
from dataclasses import replace
from typing import cast

from fabricmgr.control.fencing.qualify import overlap
from fabricmgr.control.fencing.qualify.bench import Bench, patiently
from fabricmgr.control.fencing.qualify.findings import answer_to, sentence
from fabricmgr.control.fencing.qualify.inspection import Subject, invented_port
from fabricmgr.control.fencing.qualify.listener import Listener
from fabricmgr.domain.devices import DeviceError, Member, Partition, Qos, SetsQos, SubnetManager
from fabricmgr.domain.dialects import Answer, ForcesNames
from fabricmgr.domain.errors import some
from fabricmgr.models.site import Subnet

_ECHO_S = 1  # UFM's driver reports each change stamp again after a second, which must not pass for news of our write.


class _Behind(Exception):
    """A port's table does not show a write yet."""


async def look(subject: Subject) -> None:
    """Judge what reads alone can show."""
    driver, findings = cast(SubnetManager, subject.driver), subject.findings
    default = await driver.default_pkey()
    if default.membership is None:
        findings.judge("default_limited", False, "It does not report this, so no audit can say `isolated`.")
    else:
        findings.judge("default_limited", default.membership == "limited", "They are full: every port reaches all.")
    try:
        verdicts = await driver.hardening()
    except DeviceError as error:
        findings.skip("keys", sentence(error))
        return
    unsafe, unknown = ([name for name, safe in verdicts.items() if safe is which] for which in (False, None))
    if len(unknown) == len(verdicts):
        findings.skip("keys", "It reports none of them.")
    else:
        unreported = f"Not reported: {', '.join(unknown)}." if unknown else ""
        findings.judge("keys", not unsafe, f"Unsafe: {', '.join(unsafe)}. See `fabricmgr doctor`.", unreported)


async def write(subject: Subject, bench: Bench, listener: Listener) -> None:
    """Try the writes that an allocation makes, and then those whose answer differs between versions."""
    findings, asked = bench.findings, cast(Subnet, subject.device).qos
    qos = asked.value() if asked else Qos()
    first, rest = subject.halves()
    pkey = replace(bench.blank(0), qos=qos)
    await asyncio.sleep(_ECHO_S + 2 * bench.settings.ufm_poll_s)
    listener.forget()

    with findings.trying("create"):
        seen = await bench.create(pkey, first)
    await _tables_follow(subject, bench, pkey, inside=first, outside=rest)
    await listener.judge()
    named = seen.name == pkey.name
    findings.judge("keeps_name", named, "It stores none, so our PKeys are known only by their members.")
    await _judge_qos(bench, seen, qos)
    with findings.trying("add"):
        grown = await bench.change("add", pkey, rest)
    if grown and grown.qos:
        findings.judge("qos", grown.qos == qos, f"Adding ports changed it to {grown.qos}.", f"It got {qos}.")
    await _tables_follow(subject, bench, pkey, inside=first | rest, outside=set())
    with findings.trying("remove"):
        await bench.change("remove", pkey, rest)
    await _tables_follow(subject, bench, pkey, inside=first, outside=rest)

    with findings.trying("repeats"):
        added = await bench.provoke("add", pkey, first)
        removed = await bench.provoke("remove", pkey, rest)
    findings.variants["add_member_again"] = answer_to("Adding a member again", added)
    findings.variants["remove_non_member"] = answer_to("Removing a port that is no member", removed)
    await overlap.measure(bench, pkey, first)
    refusal = await bench.provoke("add", pkey, {invented_port(bench.scope.members)})
    findings.variants["unknown_guid"] = answer_to("Adding a GUID that is not on the fabric", refusal)

    with findings.trying("delete"):
        await bench.change("delete", pkey)
    await _tables_follow(subject, bench, pkey, inside=set(), outside=first | rest)

    if not named and hasattr(bench.driver, "create_named"):
        send, whole = cast(ForcesNames, bench.driver).create_named, replace(pkey, members=first)
        refusal = await bench.provoke("create", pkey, first, lambda: send(whole))
        findings.variants["early_partition_name"] = answer_to("A name that this version does not store", refusal)
        if refusal is None:
            await bench.change("delete", pkey)

    with findings.trying("create"):
        await bench.create(pkey, first)
    with findings.trying("remove"):
        emptied = await bench.change("remove", pkey, first)
    findings.variants["last_member"] = (
        Answer("kept", "A PKey outlives its last port.")
        if emptied
        else Answer("gone", "A PKey goes with its last port.")
    )


async def _judge_qos(bench: Bench, seen: Partition, qos: Qos) -> None:
    findings = bench.findings
    if seen.qos is None:
        findings.skip("qos", "It does not report a PKey's QoS.")
    elif seen.qos == qos:
        findings.variants["qos_on_add"] = Answer("honour", "A new PKey has its QoS at once.")
    else:
        findings.variants["qos_on_add"] = Answer("ignore", f"A new PKey has {seen.qos} until a second call sets it.")
        with findings.trying("qos"):
            # The write changes no member, so to the bench it is an addition of none.
            if refusal := await bench.provoke(
                "add", seen, set(), lambda: cast(SetsQos, bench.driver).set_qos(seen, qos)
            ):
                raise refusal
            await bench.until(seen.number, lambda now: now is not None and now.qos == qos)


async def _tables_follow(
    subject: Subject, bench: Bench, pkey: Partition, inside: Set[Member], outside: Set[Member]
) -> None:
    """Time the subnet manager's sweep after the last write. A failure here stops no trial, and is waited for once."""
    findings, late_s = bench.findings, 0.0
    if (witness := subject.witness) is None:
        findings.skip("tables_follow", "Only a `witness` can read them, so the sweep was not timed.")
        return
    behind: list[Member] = []

    async def look() -> None:
        nonlocal behind, late_s
        late_s = time.monotonic() - bench.answered_at if behind else 0
        tables = (await witness.tables(inside | outside)).tables
        joined = {port for port, table in tables.items() if pkey.number in table.full and table.index0 == pkey.number}
        left = {port for port, table in tables.items() if pkey.number not in table.keys}
        if behind := sorted((inside - joined) | (outside - left)):
            raise _Behind

    try:
        await patiently(look, bench.settings.device_timeout_s, _Behind, unless=bench.interrupted)
    except DeviceError as error:
        subject.witness = None
        findings.skip("tables_follow", f"The witness cannot be read: {error}.")
        return
    except _Behind:
        subject.witness = None
        if bench.interrupted():
            return
    findings.samples["tables_follow"].append(late_s)
    findings.judge("tables_follow", not behind, f"After {late_s:.0f} s, they did not on {some(behind)}.")
