"""Let an operation's first readings run beside the commit of its claim.

A write must wait for that commit, but a reading need not. The tenant's lock already keeps our other writers off its
partitions, so the reading shows what one taken a moment later would. The transaction never waits for it.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fabricmgr.domain.devices import Listing

FRESH_S = 1.0  # After a slower commit, the device is read again.
_MOST = 8  # More would take longer to send than the commit does, while its locks are held.


class ReadAhead:
    def __init__(self) -> None:
        self._readings: dict[tuple[int, int], asyncio.Task[Listing]] = {}
        self._began_at = 0.0

    def start(self, device_id: int, number: int, read: Callable[[], Coroutine[Any, Any, Listing]]) -> None:
        if not self._readings:
            self._began_at = time.monotonic()
        if len(self._readings) < _MOST:
            self._readings[device_id, number] = asyncio.create_task(read())

    def take(self, device_id: int, number: int) -> asyncio.Task[Listing] | None:
        """The reading of this partition, if there is a fresh one. Each is given once."""
        if time.monotonic() > self._began_at + FRESH_S:
            self.drop()
        return self._readings.pop((device_id, number), None)

    def drop(self) -> None:
        for reading in self._readings.values():
            reading.cancel()  # This also keeps asyncio from reporting the failure of one that has ended.
        self._readings.clear()
