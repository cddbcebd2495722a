"""Keep work on the whole fleet, such as connecting to every rack at once, from crowding out requests."""

import asyncio
import time

_GAP_S = 0.002
_LONGEST_S = 0.25


class Pacer:
    """It watches how busy we are, and not how many devices are being waited for: one that hangs must delay no other."""

    def __init__(self, reading_slots: asyncio.Semaphore) -> None:
        self._reading_slots = reading_slots
        self._queue = asyncio.Lock()

    async def turn(self) -> None:
        async with self._queue:
            async with self._reading_slots:  # behind those that have their reading, and wait to store it
                asked = time.monotonic()
            await asyncio.sleep(_GAP_S)
            late_s = time.monotonic() - asked - _GAP_S
            if late_s > _GAP_S:
                await asyncio.sleep(min(3 * late_s, _LONGEST_S))
