"""Each caller's share of one server: how many requests it may have at once, and how much time they may take.

A tenant's tokens and sessions have one share between them. Requests past those that may run wait in the caller's own
queue, which costs nobody else anything. A caller that has used up its time rests between requests, but only while
someone else is being served. All of it is counted in memory, by each process for itself.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeAlias

from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Later

Holder: TypeAlias = int | str
"""A tenant's id, or the key of any other caller."""

_BURST_S = 10  # how far ahead a caller may spend its share of the time
_LINGER_S = 0.1  # how long a caller that has been answered still counts as being served


class Lane(Enum):
    """Requests of one kind do not wait behind those of another. Each value names them in a refusal."""

    READ = "reads"
    INSPECTION = "requests that read devices"
    CHANGE = "changes"
    UPLOAD = "large requests"
    STREAM = "event streams"


@dataclass(frozen=True, slots=True)
class Allowance:
    running: int
    most: int  # running and waiting
    patience_s: float  # for its turn
    dearest_s: float  # the most that one is charged, since the rest of its time is spent waiting for a device


@dataclass(frozen=True, slots=True)
class Terms:
    part: float  # of the server's time
    lanes: dict[Lane, Allowance]


TENANT = Terms(
    part=0.1,
    lanes={
        Lane.READ: Allowance(running=2, most=50, patience_s=10, dearest_s=0.5),
        Lane.INSPECTION: Allowance(running=4, most=50, patience_s=30, dearest_s=2),
        Lane.CHANGE: Allowance(running=2, most=64, patience_s=60, dearest_s=0.05),
        Lane.UPLOAD: Allowance(running=1, most=4, patience_s=10, dearest_s=1),
        Lane.STREAM: Allowance(running=8, most=8, patience_s=1, dearest_s=0),
    },
)
STAFF = Terms(
    part=0.5,
    lanes={
        Lane.READ: Allowance(running=8, most=256, patience_s=10, dearest_s=0.5),
        Lane.INSPECTION: Allowance(running=32, most=256, patience_s=30, dearest_s=0.02),
        Lane.CHANGE: Allowance(running=256, most=1024, patience_s=60, dearest_s=0),
        Lane.UPLOAD: Allowance(running=2, most=16, patience_s=60, dearest_s=0),
        Lane.STREAM: Allowance(running=64, most=64, patience_s=1, dearest_s=0),
    },
)


@dataclass(slots=True)
class _Queue:
    turns: asyncio.Semaphore
    length: int = 0


@dataclass(slots=True)
class _Account:
    queues: dict[Lane, _Queue] = field(default_factory=dict)
    running: int = 0
    served_at: float = -math.inf
    spent_until: float = -math.inf  # when its share will have made up for the time that it has taken

    def is_blank(self, now: float) -> bool:
        over_share = max(self.spent_until, self.served_at + _LINGER_S) > now
        return not over_share and not any(queue.length for queue in self.queues.values())


def holder_of(caller: Caller) -> Holder:
    return caller.key if caller.tenant_id is None else caller.tenant_id


class Shares:
    def __init__(self) -> None:
        self._accounts: dict[Holder, _Account] = {}
        self._bulk = asyncio.Semaphore(1)

    @asynccontextmanager
    async def turn(self, caller: Caller, lane: Lane) -> AsyncIterator[None]:
        """Wait for the caller's turn, and hold it. Raises `rate_limited` if the queue is full or too slow."""
        terms = STAFF if caller.tenant_id is None else TENANT
        account, allowance = self._account(holder_of(caller)), terms.lanes[lane]
        if not (queue := account.queues.get(lane)):
            queue = account.queues[lane] = _Queue(asyncio.Semaphore(allowance.running))
        if queue.length >= allowance.most:
            raise _refusal(f"You have {allowance.most} {lane.value} under way, which is your share of this server.")
        queue.length += 1
        try:
            await _acquire(queue.turns, allowance.patience_s, f"Your earlier {lane.value} have not ended yet.")
            try:
                if allowance.dearest_s:
                    await self._rest(account)
                started, counts = time.monotonic(), lane is not Lane.STREAM
                account.running += counts
                try:
                    yield
                finally:
                    account.running -= counts
                    _charge(account, min(time.monotonic() - started, allowance.dearest_s) / terms.part)
            finally:
                queue.turns.release()
        finally:
            queue.length -= 1

    @asynccontextmanager
    async def bulk(self) -> AsyncIterator[None]:
        """Hold the one place for work that takes hundreds of megabytes, whoever asks for it."""
        await _acquire(self._bulk, STAFF.lanes[Lane.UPLOAD].patience_s, "The server is working on another large file.")
        try:
            yield
        finally:
            self._bulk.release()

    def _account(self, holder: Holder) -> _Account:
        if not (account := self._accounts.get(holder)):
            now = time.monotonic()
            self._accounts = {key: each for key, each in self._accounts.items() if not each.is_blank(now)}
            account = self._accounts[holder] = _Account()
        return account

    async def _rest(self, account: _Account) -> None:
        while (excess_s := account.spent_until - _BURST_S - time.monotonic()) > 0:
            lately = time.monotonic() - _LINGER_S
            others = (each for each in self._accounts.values() if each is not account)
            if not any(each.running or each.served_at > lately for each in others):
                account.spent_until -= excess_s  # Time that nobody else wanted is free.
                return
            await asyncio.sleep(min(excess_s, _LINGER_S))


def _charge(account: _Account, cost_s: float) -> None:
    account.served_at = now = time.monotonic()
    account.spent_until = max(account.spent_until, now) + cost_s


async def _acquire(turns: asyncio.Semaphore, patience_s: float, why_not: str) -> None:
    try:
        async with asyncio.timeout(patience_s if turns.locked() else None):
            await turns.acquire()
    except TimeoutError:
        raise _refusal(why_not) from None


def _refusal(why: str) -> Later:
    return Later("rate_limited", ForAnyone(f"{why} Nothing was changed. Try again shortly."), retry_after_s=1)
