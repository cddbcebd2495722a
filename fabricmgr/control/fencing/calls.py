"""Make one step's calls to one device: within the step's deadline, under the lease, and each write in its turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from fabricmgr.control.fencing.admission import Busy, Turn
from fabricmgr.control.fencing.connections import Connection, Connections
from fabricmgr.control.fencing.readahead import ReadAhead
from fabricmgr.control.replica.lease import Term
from fabricmgr.domain.devices import Listing, OutcomeUnknown, Refused, Temporary, Unreachable
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.settings import Settings

T = TypeVar("T")


class Claimant(Protocol):
    term: Term
    turns: dict[int, Turn]  # taken ahead, by device
    ahead: ReadAhead

    async def next_step(self) -> float: ...


class Calls:
    def __init__(self, settings: Settings, connections: Connections, device: DeviceRecord, claim: Claimant) -> None:
        self.settings, self.device = settings, device
        self.deadline = 0.0
        self._connections, self._admission, self._claim = connections, connections.admission, claim
        self._turn: Turn | None = None

    @property
    def connection(self) -> Connection:
        return self._connections[self.device]

    @contextmanager
    def step(self, deadline: float) -> Iterator[None]:
        self.deadline, self._turn = deadline, self._claim.turns.pop(self.device.id, None)
        try:
            yield
        finally:
            self._admission.give_back([self._turn] if self._turn else [])

    async def read(self, call: Callable[[], Awaitable[T]]) -> T:
        """Reads have slots of their own, so none waits behind a write."""
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()), self.connection.reads:
                self._check()
                return await call()
        except TimeoutError:
            raise Unreachable("it did not answer in time") from None

    async def listing(self, number: int) -> Listing:
        """Read the partition with this number, unless a reading was begun while the claim was being recorded."""
        early = self._claim.ahead.take(self.device.id, number)
        return await (early or self.read(lambda: self.connection.driver.partitions(number)))

    def read_ahead(self, number: int, deadline: float) -> None:
        self.deadline = deadline
        self._claim.ahead.start(
            self.device.id, number, lambda: self.read(lambda: self.connection.driver.partitions(number))
        )

    async def wait_for_turn(self, *, urgent: bool) -> bool:
        """Get this step's turn to write. Returns whether it had to wait, which makes an earlier reading stale."""
        if self._turn:
            return False
        if turns := self._admission.take([self.device.id], urgent=urgent):
            (self._turn,) = turns
            return False
        try:
            until = time.monotonic() + self.settings.device_timeout_s
            (self._turn,) = await self._admission.wait([self.device.id], until, urgent=urgent)
        except Busy:
            raise Unreachable("it has more writes waiting than it can serve in time") from None
        self.deadline = await self._claim.next_step()
        return True

    async def write(self, call: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self.device.paused is not None or self.device.mode != "manage":
            raise Refused("writes to it are paused" if self.device.mode == "manage" else "it is view-only")
        await self.wait_for_turn(urgent=True)
        turn = self._turn
        assert turn
        writing = asyncio.create_task(self._send(turn, call))
        try:
            while True:
                left_s = self.deadline - time.monotonic()
                await asyncio.wait([writing], timeout=min(left_s, self.settings.device_timeout_s / 4))
                if writing.done():
                    break
                if turn.moved_up:
                    # It is in the device's own queue and will land, so giving up would only lose track of it.
                    turn.moved_up, self.deadline = False, await self._claim.next_step()
                elif time.monotonic() >= self.deadline:
                    raise OutcomeUnknown("it did not answer a write in time")
        finally:
            if writing.cancel():
                await asyncio.wait([writing])
            if turn.sent_at is not None:
                self._admission.abandon(turn, self.deadline + self.settings.settle_s)
        writing.result()

    async def _send(self, turn: Turn, call: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._check()
        turn.sent_at, turn.moved_up = time.monotonic(), False
        try:
            await call()
        except Unreachable:
            turn.sent_at = None
            raise
        except (Refused, Temporary):
            self._admission.answered(turn)
            raise
        self._admission.answered(turn)

    def _check(self) -> None:
        self._claim.term.check()
        if time.monotonic() >= self.deadline:
            raise Unreachable("the step ran out of time")
