"""Lend connections, and give up on those that have gone dead without closing.

No time limit can tell a slow statement from a dead connection. So when an answer is overdue, the pool asks PostgreSQL
over a new connection whether it is still working on it. While answers come in time, that costs nothing.

asyncpg's own pool cannot drop its idle connections at once, nor make do with fewer than it was told to open.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

import asyncpg

from fabricmgr.store.connections import CONNECTION_ERRORS, REPLICA_LOCK, Backend, Connection, Connector

_OVERDUE_S = 2
_LOOK_EVERY_S = 1
_LONGEST_UNEXPLAINED_S = 6  # when PostgreSQL has no connection to spare for the question
_LONGEST_QUESTION_S = 2
_LONGEST_WAIT_S = 10  # for a connection
_ASK_FOR_MORE_AFTER_S = 5
_FAIL_FAST_S = 1
_THESE = """pg_stat_activity JOIN unnest($1::int[], $2::timestamptz[]) these(pid, backend_start)
    USING (pid, backend_start)"""
_WORKING = f"""SELECT pid, backend_start FROM {_THESE}
    WHERE state NOT LIKE 'idle%' AND wait_event_type IS DISTINCT FROM 'Client'"""

# A session whose client froze or vanished between preparing a statement and running it counts as active. PostgreSQL's
# limit on idle transactions does not reach it, so this applies the same limit to those of ours that block somebody.
_END_STALLED = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE (datname, usename, application_name) = (current_database(), current_user, 'fabricmgr')
    AND state = 'active' AND wait_event = 'ClientRead'
    AND state_change < now() - CAST(current_setting('idle_in_transaction_session_timeout') AS interval)
    AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')"""

# A replica that vanishes leaves its sessions in the queues for locks, and each in turn would keep one until that limit.
# So those of another replica that has no lease are ended together, if they wait for a lock or block somebody.
_END_ORPHANED = f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE (datname, usename, locktype) = (current_database(), current_user, 'advisory') AND classid = {REPLICA_LOCK}
    AND objid NOT IN (SELECT hashtext(name) FROM replicas WHERE expires_at > now() UNION SELECT hashtext($1))
    AND (wait_event_type = 'Lock' OR wait_event_type = 'Client'
        AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock'))"""


class Pool:
    def __init__(self, connector: Connector, size: int, report: Callable[[str], None]) -> None:
        self._connector, self._report = connector, report
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._lent: set[Connection] = set()
        self._abandoned: deque[Backend] = deque(maxlen=4 * size)  # PostgreSQL may still hold their locks and places
        self._watcher: asyncio.Task[None] | None = None
        self._silent_until = self._connected_at = 0.0
        self._closed = False

    async def take(self) -> Connection:
        """Raises one of `CONNECTION_ERRORS`. Pass the connection to `give_back`, whatever becomes of it."""
        if self._closed:
            raise ConnectionError("this process is stopping")
        if not self._slots.locked() and (connection := self._last_used()):
            await self._slots.acquire()  # which does not wait
        else:
            try:
                async with asyncio.timeout(_LONGEST_WAIT_S):
                    connection = await self._wait_for_one()
            except TimeoutError as error:
                raise TimeoutError(str(error) or f"no connection came free within {_LONGEST_WAIT_S} s") from None
        self._lent.add(connection)
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        return connection

    def give_back(self, connection: Connection) -> None:
        self._lent.remove(connection)
        self._slots.release()
        if self._closed:
            connection.terminate()
        elif not connection.is_closed():
            self._idle.append(connection)

    def abandon(self, connections: Iterable[Connection]) -> None:
        """Drop these, and the idle ones too, which lead to the same place."""
        for connection in [*connections, *self._idle]:
            connection.terminate()
            if not connection.pooled:  # A pooler may lend the backend to someone else.
                self._abandoned.append(connection.backend)
        self._idle.clear()

    async def close(self) -> None:
        self._closed = True
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        idle, self._idle = self._idle, []
        await asyncio.gather(*(each.close(timeout=1) for each in idle), return_exceptions=True)

    def _last_used(self) -> Connection | None:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    async def _wait_for_one(self) -> Connection:
        while True:
            await self._slots.acquire()
            try:
                return self._last_used() or await self._connect()
            except BaseException as error:
                if not (isinstance(error, asyncpg.TooManyConnectionsError) and (self._lent or self._idle)):
                    self._slots.release()
                    raise
                # The pool shrinks for a while, and this caller queues for a connection that it already has.
                asyncio.get_running_loop().call_later(_ASK_FOR_MORE_AFTER_S, self._slots.release)
                self._report(f"{error}; requests share the connections that are open")

    async def _connect(self) -> Connection:
        # Without this, those who queue would each wait out the same silence in turn.
        if (began := time.monotonic()) < self._silent_until:
            raise TimeoutError("it is not answering")
        try:
            connection = await self._connector.connect()
        except TimeoutError:
            if self._connected_at < began:  # Otherwise the silence that swallowed this attempt is over.
                self._silent_until = time.monotonic() + _FAIL_FAST_S
            raise
        self._connected_at = time.monotonic()
        if abandoned := list(self._abandoned):
            self._abandoned.clear()
            try:
                await _about(connection, f"SELECT pg_terminate_backend(pid) FROM {_THESE}", abandoned)
            except BaseException:
                connection.terminate()
                raise
        return connection

    async def _watch(self) -> None:
        suspects: dict[Connection, float] = {}
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            due = time.monotonic() - _OVERDUE_S
            overdue = {each: each.asked_at for each in self._lent if each.asked_at and each.asked_at < due}
            if not overdue:
                continue
            try:
                working = await self._working([each.backend for each in overdue])
            except asyncpg.TooManyConnectionsError:
                dead = [each for each, at in overdue.items() if at < time.monotonic() - _LONGEST_UNEXPLAINED_S]
            except CONNECTION_ERRORS:
                dead = list(overdue)
            else:
                # An answer may be on its way, so a statement is given up only at the second look.
                earlier, suspects = suspects, {each: at for each, at in overdue.items() if each.backend not in working}
                dead = [each for each, at in suspects.items() if earlier.get(each) == at]
            waiting = {each for each, at in overdue.items() if each.asked_at == at}
            if waiting.intersection(dead):
                self._report("connections went silent without closing, and were dropped")
                # One that waits for a lock looks alive until it has it, and then keeps it from the next in the queue.
                self.abandon(waiting)

    async def _working(self, backends: Collection[Backend]) -> set[Backend]:
        connection = await self._connect()
        try:
            async with asyncio.timeout(_LONGEST_QUESTION_S):
                await connection.execute(_END_STALLED)
                if self._connector.replica:
                    await connection.execute(_END_ORPHANED, self._connector.replica)
            return {Backend(*row) for row in await _about(connection, _WORKING, backends)}
        finally:
            connection.terminate()


async def _about(connection: Connection, sql: str, backends: Collection[Backend]) -> list[asyncpg.Record]:
    async with asyncio.timeout(_LONGEST_QUESTION_S):
        return list(await connection.fetch(sql, *zip(*backends, strict=True)))
