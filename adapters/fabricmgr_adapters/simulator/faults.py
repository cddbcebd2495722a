"""Faults that wait for a matching call."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal[
    "refuse",
    "temporary",
    "fail",
    "hang",
    "apply_then_fail",
    "apply_then_hang",
    "partial",
    "late",
    "gate_before",
    "gate_after",
]
READ_KINDS = ("refuse", "temporary", "fail", "hang")


@dataclass(eq=False)
class Fault:
    id: int
    device: str | None
    kind: Kind
    call: str | None
    skip: int
    count: int | None
    code: int | str | None
    delay_s: float | None
    fired: int = 0
    _held: list[asyncio.Event] = field(default_factory=list)

    def report(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"} | {"held": len(self._held)}

    async def hold(self) -> None:
        released = asyncio.Event()
        self._held.append(released)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), self.delay_s)
        finally:
            self._held.remove(released)

    async def release(self) -> None:
        """Returns once the writes that were held have landed."""
        held = set(self._held)
        for released in held:
            released.set()
        while held.intersection(self._held):
            await asyncio.sleep(0)


class Faults:
    def __init__(self) -> None:
        self.by_id: dict[int, Fault] = {}
        self._armed: dict[str | None, list[Fault]] = {}
        self.ids = itertools.count(1)

    def arm(self, fault: Fault) -> None:
        self.by_id[fault.id] = fault
        self._armed.setdefault(fault.device, []).append(fault)

    def disarm(self, fault: Fault) -> None:
        if fault in self._armed.get(fault.device, ()):
            self._armed[fault.device].remove(fault)

    def fire(self, device: str, call: str) -> Fault | None:
        """The first fault that is due. A fault with no call named matches every write."""
        for fault in self._armed.get(device, []) + self._armed.get(None, []):
            if fault.call != call and (fault.call or call == "read"):
                continue
            if fault.skip:
                fault.skip -= 1
                continue
            fault.fired += 1
            if fault.fired == fault.count:
                self.disarm(fault)
            return fault
        return None
