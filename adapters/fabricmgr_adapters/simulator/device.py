"""What controllers and UFMs have in common: the path of a call through latency and faults."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from typing import Any, ClassVar, TypeVar

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.faults import Fault, Faults
from fabricmgr_adapters.simulator.isolation import Isolation
from fabricmgr_adapters.simulator.journal import Journal, Write

Member = TypeVar("Member")
Result = TypeVar("Result")


class Refusal(Exception):
    """A device's answer other than success: a return code, an HTTP status, or the name of a gRPC status."""

    def __init__(self, code: int | str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Device(ABC):
    # The codes that mean "no", "not now" and "outcome unknown".
    REFUSED: ClassVar[int]
    TEMPORARY: ClassVar[int]
    UNKNOWN: ClassVar[int]

    def __init__(self, name: str, behaviour: Behaviour, journal: Journal, faults: Faults, isolation: Isolation) -> None:
        self.name = name
        self.behaviour = self._first_behaviour = behaviour
        self.calls: Counter[str] = Counter()
        self.peers: set[object] = set()
        self.awake = asyncio.Event()
        self._writing = asyncio.Lock()
        self._journal = journal
        self._faults = faults
        self._isolation = isolation
        self._tasks: set[asyncio.Task[Any]] = set()

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def parse_code(self, code: int | str) -> int | str: ...

    @abstractmethod
    def hardware_changed(self) -> None: ...

    @abstractmethod
    def configure(self, behaviour: Behaviour) -> None: ...

    def reset(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.behaviour = self._first_behaviour
        self.calls.clear()
        self.peers.clear()
        self.awake.set()

    async def admit(self, call: str, peer: object) -> None:
        self.calls[call] += 1
        self.peers.add(peer)
        await self.awake.wait()

    async def read(self) -> None:
        fault = self._faults.fire(self.name, "read")
        if fault and fault.kind == "hang":
            await fault.hold()
        elif self.behaviour.read_latency_s:
            await asyncio.sleep(self.behaviour.read_latency_s)
        if fault:
            raise self._failure(fault)

    def edit(self, write: Write, members: Sequence[Member], effect: Callable[[Sequence[Member]], Result]) -> Result:
        """A change made at the device's own console."""
        write.origin = "outside"
        self._journal.record(write)
        return self._apply(write, members, effect)

    async def write(
        self, write: Write, members: Sequence[Member], effect: Callable[[Sequence[Member]], Result]
    ) -> Result:
        """A client's write. As on a real device, it goes on when the client hangs up."""
        self._journal.record(write)
        fault = self._faults.fire(self.name, write.call)
        write.fault = fault.kind if fault else None
        work = self._spawn(self._carry_out(write, members, effect, fault))
        try:
            return await asyncio.shield(work)
        except Refusal as refusal:
            write.code = refusal.code
            raise
        except asyncio.CancelledError:
            if work.cancelled():
                raise Refusal(self.UNKNOWN, "the simulator was reset") from None
            if write.fault == "gate_before" and write.outcome == "pending":
                write.origin = "late"
            raise

    async def _carry_out(
        self,
        write: Write,
        members: Sequence[Member],
        effect: Callable[[Sequence[Member]], Result],
        fault: Fault | None,
    ) -> Result:
        async def land_late(fault: Fault) -> None:
            await fault.hold()
            with suppress(Refusal):
                self._apply(write, members, effect)

        if self.behaviour.write_latency_s:
            async with self._writing if self.behaviour.serial_writes else nullcontext():
                await asyncio.sleep(self.behaviour.write_latency_s)
        if fault is None:
            return self._apply(write, members, effect)
        match fault.kind:
            case "gate_before":
                await fault.hold()
                return self._apply(write, members, effect)
            case "gate_after":
                try:
                    return self._apply(write, members, effect)
                finally:
                    await fault.hold()
            case "refuse" | "temporary":
                write.outcome = "refused"
            case "fail" | "hang":
                write.outcome = "dropped"
            case "apply_then_fail" | "apply_then_hang":
                with suppress(Refusal):
                    self._apply(write, members, effect)
            case "partial":
                self._apply(write, members[: max(1, len(members) // 2)], effect)
                write.outcome = "partial" if len(members) > 1 else "applied"
            case "late":
                write.origin = "late"
                self._spawn(land_late(fault))
        if fault.kind in ("hang", "apply_then_hang"):
            await fault.hold()
        raise self._failure(fault)

    def _apply(self, write: Write, members: Sequence[Member], effect: Callable[[Sequence[Member]], Result]) -> Result:
        try:
            result = effect(members)
        except Refusal as refusal:
            write.outcome, write.code = "refused", refusal.code
            raise
        write.outcome, write.applied_at = "applied", time.time()
        self._journal.violations += self._isolation.judge(write)
        return result

    def _failure(self, fault: Fault) -> Refusal:
        usual = {"refuse": self.REFUSED, "temporary": self.TEMPORARY}.get(fault.kind, self.UNKNOWN)
        return Refusal(usual if fault.code is None else fault.code, f"simulated fault: {fault.kind}")

    def _spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        with suppress(asyncio.CancelledError, Refusal):  # The client that it was meant for may be gone.
            task.result()
