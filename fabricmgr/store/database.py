"""Connections and transactions. Queries are plain SQL, in named functions in the modules beside this one."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import asyncpg
from pydantic_core import to_json
from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from fabricmgr.domain.errors import Rejected

Row: TypeAlias = Mapping[Any, Any]

# SQLSTATE classes that say "not now" and nothing about the statement: connection, rollback, resources, shutdown.
_PASSING = ("08", "25", "40", "53", "55P03", "57")
CONNECTION_ERRORS = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError
_statement = lru_cache(maxsize=1024)(text)


class DatabaseUnavailable(Rejected):
    def __init__(self, cause: BaseException) -> None:
        super().__init__("database_unavailable", "The database cannot be reached. Retry shortly.")
        self.cause = str(cause).partition("\n")[0] or type(cause).__name__


def as_json(value: object) -> str:
    return to_json(value).decode()


class Tx:
    def __init__(self, connection: AsyncConnection) -> None:
        self.connection = connection

    async def run(self, sql: str, /, **parameters: object) -> int:
        """The number of rows changed."""
        return (await self.connection.execute(_statement(sql), parameters)).rowcount

    async def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        return (await self.connection.execute(_statement(sql), parameters)).mappings().all()

    async def row(self, sql: str, /, **parameters: object) -> Row | None:
        return (await self.connection.execute(_statement(sql), parameters)).mappings().first()

    async def value(self, sql: str, /, **parameters: object) -> Any:
        return (await self.connection.execute(_statement(sql), parameters)).scalar()

    async def values(self, sql: str, /, **parameters: object) -> Sequence[Any]:
        return (await self.connection.execute(_statement(sql), parameters)).scalars().all()


def matching(conditions: Mapping[str, str], **values: object) -> str:
    """A WHERE clause of the conditions whose value was given, so that each mix of filters gets a plan of its own."""
    return " AND ".join(sql for name, sql in conditions.items() if values[name] is not None) or "true"


class Database:
    def __init__(self, url: str, *, connections: int = 5, idle_timeout_s: float = 60, timeout_s: float = 120) -> None:
        self.url = url
        self._timeout_s = timeout_s
        # A process that is paused inside a transaction must not keep its locks from whoever takes over.
        self._session = {
            "application_name": "fabricmgr",
            "idle_in_transaction_session_timeout": str(int(idle_timeout_s * 1000)),
            "jit": "off",
        }
        self.engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=connections,
            max_overflow=0,
            pool_timeout=10,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    async def connect(self) -> asyncpg.Connection:
        """A connection outside the pool. asyncpg reads the URL, and so takes what psql takes."""
        try:
            return await asyncpg.connect(
                self.url, timeout=5, command_timeout=self._timeout_s, server_settings=self._session
            )
        except CONNECTION_ERRORS as error:
            raise DatabaseUnavailable(error) from error

    def transaction(self) -> AbstractAsyncContextManager[Tx]:
        """Never hold one across a device call. If it raises `DatabaseUnavailable`, it may yet have committed."""
        return self._use(self.engine)

    def statements(self) -> AbstractAsyncContextManager[Tx]:
        """For statements that each stand alone, which saves two round trips."""
        return self._use(self._autocommit)

    @asynccontextmanager
    async def _use(self, engine: AsyncEngine) -> AsyncIterator[Tx]:
        try:
            async with engine.begin() as connection:
                yield Tx(connection)
        except (OSError, exc.TimeoutError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise DatabaseUnavailable(error) from error
        except (exc.DBAPIError, asyncpg.PostgresError) as error:
            cause = getattr(error, "orig", error)
            if getattr(error, "connection_invalidated", False) or str(getattr(cause, "sqlstate", "")).startswith(
                _PASSING
            ):
                raise DatabaseUnavailable(cause) from error
            raise

    async def ping(self) -> None:
        try:
            async with asyncio.timeout(3), self.statements() as tx:
                await tx.value("SELECT 1 FROM site")
        except TimeoutError as error:
            raise DatabaseUnavailable(error) from error

    async def close(self) -> None:
        await self.engine.dispose()
