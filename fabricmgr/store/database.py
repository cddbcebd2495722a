"""Connections and transactions. Queries are plain SQL, in named functions in the modules beside this one.

SQLAlchemy compiles each statement once, and asyncpg runs it. An operation makes some twenty statements, and running
them through SQLAlchemy too would take a large share of its CPU time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import asyncpg
from pydantic_core import from_json, to_json
from sqlalchemy import make_url, text

from fabricmgr.domain.errors import Rejected

T = TypeVar("T")
Row: TypeAlias = Mapping[Any, Any]
"""Only for use within `store`, whose functions return typed values."""

CONNECTION_ERRORS = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError
# SQLSTATE classes that say "not now" and nothing about the statement: connection, rollback, resources, shutdown.
_PASSING = ("08", "25", "40", "53", "55P03", "57")
_DIALECT = make_url("postgresql+asyncpg://").get_dialect()(paramstyle="numeric_dollar")  # type: ignore[call-arg]
_BY_INDEX = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off"


class DatabaseUnavailable(Rejected):
    def __init__(self, cause: BaseException) -> None:
        super().__init__("database_unavailable", "The database cannot be reached. Retry shortly.")
        self.cause = str(cause).partition("\n")[0] or type(cause).__name__


def as_json(value: object) -> str:
    return to_json(value).decode()


@lru_cache(maxsize=1024)
def _compiled(sql: str) -> tuple[str, Sequence[str]]:
    statement = text(sql).compile(dialect=_DIALECT)
    return statement.string, statement.positiontup or ()


class Queries:
    """A connection on which each statement may commit by itself."""

    def __init__(self, connection: asyncpg.Connection) -> None:
        self._connection = connection

    async def run(self, sql: str, /, **parameters: object) -> int:
        """The number of rows changed."""
        count = (await self._connection.execute(*self.bind(sql, parameters))).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        return [dict(row) for row in await self._connection.fetch(*self.bind(sql, parameters))]

    async def row(self, sql: str, /, **parameters: object) -> Row | None:
        return next(iter(await self.rows(sql, **parameters)), None)

    async def all(self, kind: Callable[..., T], sql: str, /, **parameters: object) -> list[T]:
        """Build a `kind` from each row, whose columns are named after its fields."""
        return [kind(**row) for row in await self._connection.fetch(*self.bind(sql, parameters))]

    async def first(self, kind: Callable[..., T], sql: str, /, **parameters: object) -> T | None:
        return next(iter(await self.all(kind, sql, **parameters)), None)

    async def values(self, sql: str, /, **parameters: object) -> Sequence[Any]:
        return [row[0] for row in await self._connection.fetch(*self.bind(sql, parameters))]

    async def value(self, sql: str, /, **parameters: object) -> Any:
        return next(iter(await self.values(sql, **parameters)), None)

    @staticmethod
    def bind(sql: str, parameters: Mapping[str, object]) -> list[object]:
        statement, names = _compiled(sql)
        return [statement, *(parameters[name] for name in names)]


class Tx(Queries):
    """A connection inside a transaction, as a function needs that takes a lock or writes more than once."""

    async def as_of_one_moment(self) -> None:
        """Make every read see the same moment, in place of a lock. It must come before them."""
        await self._connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    async def rollback(self) -> None:
        """Undo the transaction, as a dry run does. Nothing more may be written in it."""
        await self._connection.execute("ROLLBACK")


def matching(conditions: Mapping[str, str], **values: object) -> str:
    """A WHERE clause of the conditions whose value was given, so that each mix of filters gets a plan of its own."""
    return " AND ".join(sql for name, sql in conditions.items() if values[name] is not None) or "true"


Q = TypeVar("Q", bound=Queries)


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
        self._pool = asyncpg.create_pool(
            connect=lambda *_, **__: self.connect(),
            init=_read_json,
            reset=_nothing_to_reset,
            min_size=0,
            max_size=connections,
            max_inactive_connection_lifetime=0,
        )

    async def connect(self) -> asyncpg.Connection:
        """A connection outside the pool. asyncpg reads the URL, and so takes what psql takes."""
        try:
            return await asyncpg.connect(
                self.url,
                timeout=5,
                command_timeout=self._timeout_s,
                statement_cache_size=500,
                max_cached_statement_lifetime=0,
                server_settings=self._session,
            )
        except CONNECTION_ERRORS as error:
            raise DatabaseUnavailable(error) from error

    def transaction(self, *, by_index: bool = False) -> AbstractAsyncContextManager[Tx]:
        """Never hold one across a device call. If it raises `DatabaseUnavailable`, it may yet have committed.

        `by_index` is for one that touches few rows however large the site: each of its statements is planned once, with
        indexes, whatever the statistics said at the time.
        """
        return self._use(Tx, _BY_INDEX if by_index else "BEGIN")

    def statements(self) -> AbstractAsyncContextManager[Queries]:
        """For statements that each stand alone, which saves two round trips."""
        return self._use(Queries, None)

    @asynccontextmanager
    async def _use(self, kind: type[Q], begin: str | None) -> AsyncIterator[Q]:
        try:
            await self._pool
            async with self._pool.acquire(timeout=10) as connection:
                try:
                    if begin:
                        await connection.execute(begin)
                    yield kind(connection)
                    if connection.is_in_transaction():
                        await connection.execute("COMMIT")
                except BaseException as error:
                    with suppress(*CONNECTION_ERRORS):
                        if isinstance(error, OSError | asyncio.CancelledError):
                            connection.terminate()  # it may be dead, or in the middle of a statement
                        elif connection.is_in_transaction():
                            await connection.execute("ROLLBACK")
                    raise
        except CONNECTION_ERRORS as error:
            if isinstance(error, asyncpg.PostgresError) and not str(error.sqlstate).startswith(_PASSING):
                raise
            raise DatabaseUnavailable(error) from error

    async def ping(self) -> None:
        try:
            async with asyncio.timeout(3), self.statements() as db:
                await db.value("SELECT 1 FROM site")
        except TimeoutError as error:
            raise DatabaseUnavailable(error) from error

    async def close(self) -> None:
        await (await self._pool).close()


async def _read_json(connection: asyncpg.Connection) -> None:
    for name in ("json", "jsonb"):
        await connection.set_type_codec(name, schema="pg_catalog", encoder=str, decoder=from_json)


async def _nothing_to_reset(connection: asyncpg.Connection) -> None:
    """No statement changes its session, so the pool need not spend a round trip on that."""
