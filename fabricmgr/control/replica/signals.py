"""Wake-ups between replicas, over LISTEN/NOTIFY. They can be lost, so whoever waits for one also keeps a timer."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from fabricmgr.control.replica.tasks import nap
from fabricmgr.store.database import CONNECTION_ERRORS, Database, DatabaseUnavailable
from fabricmgr.store.replica.replicas import CHANNEL

EVENTS = "events"  # the log has grown
DEVICES = "devices"  # the site, or who serves which device, has changed
CLOCK = "clock"  # something may be due sooner than was known
REPAIRS = "repairs"  # a node's health has changed, or a repair has come due


def device_topic(device_id: int) -> str:
    return f"device:{device_id}"


class Signals:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._alarms: dict[str, set[asyncio.Event]] = defaultdict(set)

    @contextmanager
    def alarm(self, topic: str) -> Iterator[asyncio.Event]:
        alarm = asyncio.Event()
        self._alarms[topic].add(alarm)
        try:
            yield alarm
        finally:
            self._alarms[topic].discard(alarm)

    def listeners(self, topic: str) -> int:
        return len(self._alarms.get(topic, ()))

    def ring(self, topic: str) -> None:
        """Wake the waiters in this process. `replicas.notify` reaches those in every replica."""
        for alarm in self._alarms.get(topic, ()):
            alarm.set()

    async def listen(self) -> None:
        """Pass PostgreSQL's notifications on to the waiters, until the connection is lost."""
        connection = await self._database.connect()
        lost = asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(CHANNEL, lambda _connection, _pid, _channel, topic: self.ring(topic))
            self.ring(EVENTS)  # whatever was sent while nobody listened
            self.ring(DEVICES)
            while True:
                await nap(lost, 5)
                await connection.execute("SELECT 1", timeout=5)
        except CONNECTION_ERRORS as error:
            raise DatabaseUnavailable(error) from error
        finally:
            connection.terminate()
