"""Share one event loop between bursts of requests and the upkeep of a whole fleet."""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

_GAP_S = 0.002
_LONGEST_S = 0.25
_BEAT_S = 0.5
_TOGETHER = 12
_TURN_S = 0.05


def backoff_s(failures: int, longest_s: float) -> float:
    """Jittered, so that devices which failed together do not come back together."""
    return min(longest_s, 0.25 * 2.0 ** min(failures, 20)) * random.uniform(0.5, 1)


def in_step(wait_s: float) -> float:
    """Shorten a long wait to end on a beat. A dozen devices that wake together cost half as much as one by one."""
    return wait_s - (time.monotonic() + wait_s) % _BEAT_S if wait_s > 4 * _BEAT_S else wait_s


class Turnstile:
    """Lets a burst through a few at a time, so that the first are at their devices while the last are still to come.

    It excludes nothing: a turn that takes long is waiting for something else, and the next is let in beside it.
    """

    def __init__(self, abreast: int) -> None:
        self._places = asyncio.Semaphore(abreast)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._places.acquire()
        release_once = cache(self._places.release)
        overdue = asyncio.get_running_loop().call_later(_TURN_S, release_once)
        try:
            yield
        finally:
            overdue.cancel()
            release_once()


class Pacer:
    """It watches how busy we are, and not how many devices are being waited for: one that hangs must delay no other."""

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
