"""Let callers who want the same reading at the same time share one, which began after each of them asked."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
_AT_ONCE = 2  # so that one slow reading does not hold up the next


@dataclass(slots=True)
class _Reading:
    task: asyncio.Task[Any]
    callers: int = 0


@dataclass(slots=True)
class _Subject:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    coming: _Reading | None = None  # the one that has not begun
    callers: int = 0


class Sharing:
    def __init__(self) -> None:
        self._subjects: dict[Hashable, _Subject] = {}

    async def next(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        """The result of the next `read` to begin for this key. It is stopped once nobody waits for it.

        Callers get the same object, so none may change it.
        """
        subject = self._subjects.setdefault(key, _Subject())

        async def in_turn() -> T:
            async with subject.slots:
                subject.coming = None
                return await read()

        reading = subject.coming = subject.coming or _Reading(asyncio.create_task(in_turn()))
        subject.callers += 1
        reading.callers += 1
        try:
            result: T = await asyncio.shield(reading.task)
            return result
        finally:
            subject.callers -= 1
            reading.callers -= 1
            if not reading.callers:
                reading.task.cancel()
                if subject.coming is reading:
                    subject.coming = None
            if not subject.callers:
                del self._subjects[key]
