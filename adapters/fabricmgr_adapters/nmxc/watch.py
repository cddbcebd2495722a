"""Hear of a controller's changes from its event stream, and poll it while that stream is of no use.

A controller may refuse `Subscribe`, or accept it and send no heartbeats. Neither means that it is down: only a read
that goes unanswered does.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fabricmgr.domain.devices import Change, Endpoint, Polling, Unreachable
from fabricmgr_adapters.nmxc import reads
from fabricmgr_adapters.nmxc.connection import Connection, NoStream
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

NO_HEARTBEATS = "the controller's event stream carries no heartbeats"

# These are counted in heartbeats.
_OVERDUE = 1.5
_RESUBSCRIBE = 20
_CHECK = 3


class Watch:
    def __init__(self, connection: Connection, endpoint: Endpoint) -> None:
        self._connection = connection
        self._heartbeat_s = max(1, round(endpoint.heartbeat_s))
        self._inbox: asyncio.Queue[pb.ServerNotification | Exception] = asyncio.Queue()
        self._polled: tuple[object, bytes] | None = None  # the hardware and the partitions, while we poll

    async def news(self) -> AsyncGenerator[pb.ServerNotification | Change | Polling, None]:
        """Each notification, each change that a poll finds, and each turn between the two. Ends only by raising."""
        listening = asyncio.create_task(self._listen())
        clock = asyncio.get_running_loop().time
        poll_at: float | None = None  # The first answer to Subscribe has a deadline of its own.
        reason = NO_HEARTBEATS
        try:
            while True:
                item = await self._next(poll_at)
                if isinstance(item, pb.ServerNotification):
                    beat = item.HasField("domain_state_info")
                    reason = NO_HEARTBEATS
                    if beat and self._polled:
                        self._polled = None
                        yield Change.HARDWARE  # It may have changed between the last poll and the new stream.
                        yield Polling(None)
                    if not self._polled and (beat or item.HasField("subscription_response")):
                        poll_at = clock() + _OVERDUE * self._heartbeat_s
                    yield item
                    continue
                if isinstance(item, NoStream):
                    reason = str(item)
                elif item:
                    raise item
                elif not self._polled and await self._was_only_late():
                    poll_at = clock() + self._heartbeat_s
                    continue
                starting = not self._polled
                if change := await self._poll():
                    yield change
                if starting:
                    yield Polling(reason, self._heartbeat_s)
                poll_at = clock() + self._heartbeat_s
        finally:
            listening.cancel()
            await asyncio.wait([listening])

    async def _listen(self) -> None:
        """Keep a stream open. One that was refused is asked for again, soon at first, as after a restart."""
        wait = 1
        while True:
            try:
                stream = self._connection.subscribe(self._heartbeat_s, _RESUBSCRIBE * self._heartbeat_s)
                async with aclosing(stream) as notifications:
                    async for item in notifications:
                        self._inbox.put_nowait(item)
            except Exception as error:
                self._inbox.put_nowait(error)
                if not isinstance(error, NoStream):
                    return
            await asyncio.sleep(wait * self._heartbeat_s)
            wait = min(2 * wait, _RESUBSCRIBE)

    async def _next(self, until: float | None) -> pb.ServerNotification | Exception | None:
        try:
            async with asyncio.timeout_at(until):
                return await self._inbox.get()
        except TimeoutError:
            return None

    async def _was_only_late(self) -> bool:
        """Give an overdue heartbeat one more period, and meanwhile ask whether the controller is there at all."""
        asking = self._connection.read(*reads.STATE, timeout_s=self._heartbeat_s)
        answer, _ = await asyncio.gather(asking, asyncio.sleep(self._heartbeat_s), return_exceptions=True)
        if isinstance(answer, BaseException) and self._inbox.empty():
            raise Unreachable(f"the controller has been silent for {(_OVERDUE + 1) * self._heartbeat_s:g} s")
        return not self._inbox.empty()

    async def _poll(self) -> Change | None:
        state, _ = await self._connection.read(*reads.STATE)
        gpus, _ = await self._connection.read(*reads.GPUS)
        partitions, _ = await self._connection.read(*reads.PARTITIONS)
        for gpu in gpus.gpu_info_list:
            gpu.ClearField("partition_id")
        hardware = state.control_plane_state, state.nmx_controller_health, gpus.SerializeToString()
        before, self._polled = self._polled, (hardware, partitions.SerializeToString())
        if before is None or before[0] != hardware:
            return Change.HARDWARE
        return Change.PARTITIONS if before != self._polled else None


async def check(connection: Connection) -> None:
    """Return at the first heartbeat of a new stream, which asks for one every second."""
    try:
        async with aclosing(connection.subscribe(1, _RESUBSCRIBE)) as notifications:
            await anext(notifications)
            async with asyncio.timeout(_CHECK):
                while not (await anext(notifications)).HasField("domain_state_info"):
                    pass
    except TimeoutError:
        raise NoStream(NO_HEARTBEATS) from None
