"""Open a connection to whichever host is the primary, and tell whether a pooler in between will do."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg
from pydantic_core import from_json

from fabricmgr.store import address

CONNECTION_ERRORS = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError
_HEAD_START_S = 0.25  # that each host has on the next
REPLICA_LOCK = 21  # Each session of a replica shares an advisory lock, which tells other replicas whose it is.
_START_SESSION = f"""SELECT pid, backend_start, (SELECT count(set_config(name, value, false))
        FROM unnest($1::text[], $2::text[]) setting(name, value)), pg_advisory_lock_shared({REPLICA_LOCK}, hashtext($3))
    FROM pg_stat_get_activity(pg_backend_pid())"""


class Backend(NamedTuple):
    """One of PostgreSQL's processes. The time tells it from another that has the same id, as after a failover."""

    pid: int
    started_at: datetime


class Connection(asyncpg.Connection):  # type: ignore[misc]
    """Notes since when it has been waiting for an answer."""

    backend: Backend
    pooled: bool
    asked_at: float | None = None

    async def execute(self, query: str, *arguments: object, timeout: float | None = None) -> Any:
        self.asked_at = time.monotonic()
        try:
            return await super().execute(query, *arguments, timeout=timeout)
        finally:
            self.asked_at = None

    async def fetch(self, query: str, *arguments: object) -> Any:
        self.asked_at = time.monotonic()
        try:
            return await super().fetch(query, *arguments)
        finally:
            self.asked_at = None


class Connector:
    def __init__(self, url: str, *, idle_timeout_s: float, timeout_s: float, replica: str | None = None) -> None:
        self.replica = replica
        self._address = address.parse(url)
        self._urls = list(self._address.urls)  # the host that last answered comes first
        self._timeout_s = timeout_s
        # They are set after connecting, since a pooler refuses them, or drops them, in the start-up packet.
        self._session = {
            # A process that is paused inside a transaction must not keep its locks from whoever takes over.
            "idle_in_transaction_session_timeout": str(int(idle_timeout_s * 1000)),
            "jit": "off",
            # PostgreSQL would keep a vanished client's place for two hours.
            "tcp_keepalives_idle": "10",
            "tcp_keepalives_interval": "5",
            "tcp_keepalives_count": "3",
        }

    async def connect(self) -> Connection:
        """Raises one of `CONNECTION_ERRORS`, within the address's time limit."""
        deadline = asyncio.get_running_loop().time() + self._address.connect_s
        connection = await self._first_to_answer(deadline)
        try:
            async with asyncio.timeout_at(deadline):
                [(pid, started_at, *_)] = await connection.fetch(
                    _START_SESSION, list(self._session), list(self._session.values()), self.replica
                )
                for name in ("json", "jsonb"):
                    await connection.set_type_codec(name, schema="pg_catalog", encoder=str, decoder=from_json)
        except BaseException as error:
            connection.terminate()
            if isinstance(error, TimeoutError):  # A pooler lets clients in, and then queues them.
                raise asyncpg.TooManyConnectionsError("it gave us no session, as a full pooler does") from None
            raise
        connection.backend, connection.pooled = Backend(pid, started_at), pid != connection.get_server_pid()
        return connection

    async def keeps_sessions(self) -> bool:
        """False behind a pooler that lends a session for one transaction, where LISTEN and prepared statements fail."""
        async with AsyncExitStack() as stack:

            async def plain() -> Connection:
                deadline = asyncio.get_running_loop().time() + self._address.connect_s
                connection = await self._first_to_answer(deadline, statement_cache_size=0)
                stack.push_async_callback(connection.close, timeout=1)
                return connection

            listener, heard = await plain(), asyncio.Event()
            # A pooler makes up the id that it tells its client. A statement without arguments is not prepared.
            direct = f"SELECT WHERE pg_backend_pid() = {listener.get_server_pid()}"
            if await listener.execute(direct, timeout=self._address.connect_s) == "SELECT 1":
                return True
            async with asyncio.timeout(self._address.connect_s):
                await listener.add_listener("fabricmgr_probe", lambda *_: heard.set())
                await (await plain()).execute("NOTIFY fabricmgr_probe")
            try:
                return await asyncio.wait_for(heard.wait(), self._address.connect_s)
            except TimeoutError:
                return False

    async def _first_to_answer(self, deadline: float, statement_cache_size: int = 500) -> Connection:
        """Try the hosts side by side, so that a silent one does not keep us from the next."""

        async def attempt(url: str, after_s: float) -> Connection:
            await asyncio.sleep(after_s)
            try:
                connection: Connection = await asyncpg.connect(
                    url,
                    ssl=self._address.tls,
                    connection_class=Connection,
                    timeout=deadline - asyncio.get_running_loop().time(),
                    command_timeout=self._timeout_s,
                    statement_cache_size=statement_cache_size,
                    max_cached_statement_lifetime=0,
                    server_settings={"application_name": "fabricmgr"},
                )
            except TimeoutError:
                raise TimeoutError(f"it did not answer within {self._address.connect_s} s") from None
            self._urls.sort(key=lambda each: each != url)
            return connection

        attempts = [asyncio.create_task(attempt(url, at * _HEAD_START_S)) for at, url in enumerate(self._urls)]
        chosen: Connection | None = None
        try:
            for each in asyncio.as_completed(attempts):
                try:
                    chosen = await each
                    return chosen
                except CONNECTION_ERRORS:
                    continue
            return attempts[0].result()  # which raises what the likeliest host said
        finally:
            for task in attempts:
                if not task.cancel() and not task.cancelled() and not task.exception() and task.result() is not chosen:
                    task.result().terminate()
