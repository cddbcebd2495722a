"""Learn whether a device carries writes out side by side or one at a time, which bounds how fast a site can change."""

import asyncio
import time
from collections.abc import Set
from contextlib import suppress

from fabricmgr.control.fencing.qualify.bench import Bench
from fabricmgr.domain.devices import Member, OutcomeUnknown, Partition, Refused, Temporary
from fabricmgr.domain.dialects import Answer

_AT_ONCE = 4
_NOISE_S = 0.2


async def measure(bench: Bench, partition: Partition, inside: Set[Member]) -> None:
    """Add a trial partition's own members to it again, several times at once. That changes nothing in any order."""
    took_s: list[float] = []

    async def one() -> None:
        started = time.monotonic()
        with suppress(Refused, Temporary):
            await bench.driver.add(partition, inside)
        took_s.append(time.monotonic() - started)

    async def all_at_once() -> None:
        results = await asyncio.gather(*(one() for _ in range(_AT_ONCE)), return_exceptions=True)
        if failure := next(filter(None, results), None):
            raise OutcomeUnknown(f"of {_AT_ONCE} writes at once, one failed: {failure}")

    await bench.provoke("add", partition, inside, all_at_once)
    first, last = min(took_s), max(took_s)
    times = f"Of {_AT_ONCE} repeated writes at once, the first took {first:.2f} s and the last {last:.2f} s"
    if last < _NOISE_S:
        answer = Answer(None, f"{times}: too quick to tell whether they queue.")
    elif last > first * (_AT_ONCE + 1) / 2:
        answer = Answer("serial", f"{times}: they queue, so a timeout must allow for the writes ahead.")
    else:
        answer = Answer("overlapping", f"{times}: they overlap.")
    bench.findings.variants["serial_writes"] = answer
