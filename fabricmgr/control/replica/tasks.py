"""Background tasks that are kept track of, so that none is lost to the garbage collector or cut off at shutdown."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import structlog

from fabricmgr.store.database import Collision, DatabaseUnavailable

T = TypeVar("T")
log = structlog.get_logger()


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.finish()


async def nap(alarm: asyncio.Event, seconds: float) -> None:
    """Sleep, unless woken. Wake-ups that arrive together count as one."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await alarm.wait()
    alarm.clear()


async def attempt(job: Callable[[], Awaitable[T]]) -> T | None:
    """Run a background job. What it raises is logged, and gives None."""
    try:
        return await job()
    except Collision:
        log.warning("background job collided with another change")
    except DatabaseUnavailable as error:
        log.warning("database unavailable", cause=error.cause)
    except Exception:
        log.exception("background job failed")
    return None


async def repeat(job: Callable[[], Awaitable[object]], every_s: float, alarm: asyncio.Event | None = None) -> None:
    """Run a job until cancelled, whatever it raises."""
    alarm = alarm or asyncio.Event()

    async def succeeds() -> bool:
        await job()
        return True

    while True:
        await (nap(alarm, every_s) if await attempt(succeeds) else asyncio.sleep(min(every_s, 0.5)))
