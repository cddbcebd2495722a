"""Listen to a device as a reconciler would, to learn whether it announces a trial's write."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from fabricmgr.control.fencing.qualify.findings import Findings, sentence
from fabricmgr.domain.devices import Change, Device, DeviceError, Polling

_INTERVALS = 4  # A driver takes 2.5 heartbeats to give up on a stream, and one more to poll.
_STEP_S = 0.05


class Listener:
    def __init__(
        self, findings: Findings, interval_s: float, read_timeout_s: float, interrupted: Callable[[], bool]
    ) -> None:
        self._findings = findings
        self._patience_s = _INTERVALS * interval_s + read_timeout_s
        self._interrupted = interrupted
        self._heard = False
        self._polled = False
        self._failure: DeviceError | None = None

    @asynccontextmanager
    async def on(self, driver: Device) -> AsyncIterator[None]:
        """The driver must be one of its own, since a stream that fails takes its connection with it."""
        task = asyncio.create_task(self._listen(driver))
        try:
            await self._wait()  # A driver reports a change as soon as it listens.
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def forget(self) -> None:
        self._heard = False

    async def judge(self) -> None:
        """Wait for news of a write that was made since `forget`."""
        await self._wait()
        if self._heard:
            self._findings.judge("announces", True, detail="It was noticed by polling." if self._polled else "")
        elif not self._interrupted():
            silence = f"Nothing announced it within {self._patience_s:g} s, so drift waits for FABRICMGR_RESYNC_S."
            self._findings.judge("announces", False, sentence(self._failure) if self._failure else silence)

    async def _wait(self) -> None:
        deadline = time.monotonic() + self._patience_s
        while not (self._heard or self._failure or self._interrupted()) and time.monotonic() < deadline:
            await asyncio.sleep(_STEP_S)

    async def _listen(self, driver: Device) -> None:
        try:
            async with aclosing(driver.changes()) as changes:
                async for change in changes:
                    self._heard |= isinstance(change, Change)
                    self._polled |= isinstance(change, Polling)
        except DeviceError as error:
            self._failure = error
