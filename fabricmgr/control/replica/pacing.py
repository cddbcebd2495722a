"""Keep work on the whole fleet, such as connecting to every rack at once, cheap and out of the way of requests."""

import asyncio
import itertools
import random
import time

_GAP_S = 0.002
_LONGEST_S = 0.25
_BEAT_S = 0.5
_TOGETHER = 12


def backoff_s(failures: int, longest_s: float) -> float:
    """How long to wait before a retry, with jitter, so that devices which failed together come back apart."""
    return min(longest_s, 0.25 * 2.0 ** min(failures, 20)) * random.uniform(0.5, 1)


def in_step(wait_s: float) -> float:
    """Shorten a long wait to end on a beat. A dozen devices that wake together cost half as much as one by one."""
    return wait_s - (time.monotonic() + wait_s) % _BEAT_S if wait_s > 4 * _BEAT_S else wait_s


class Pacer:
    """Spaces out work while this process is busy.

    It watches how busy we are, and not how many devices are being waited for: one that hangs must delay no other.
    """

    def __init__(self, reading_slots: asyncio.Semaphore) -> None:
        self._reading_slots = reading_slots
        self._queue = asyncio.Lock()
        self._turns = itertools.count(1)

    async def turn(self) -> None:
        async with self._queue:
            if next(self._turns) % _TOGETHER:
                return
            async with self._reading_slots:  # behind those that have their reading, and wait to store it
                asked = time.monotonic()
            await asyncio.sleep(_GAP_S)
            late_s = time.monotonic() - asked - _GAP_S
            if late_s > _GAP_S:
                await asyncio.sleep(min(3 * late_s, _LONGEST_S))
