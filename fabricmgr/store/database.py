"""Connections and transactions. Queries are plain SQL, in named functions in the modules beside this one.

SQLAlchemy compiles each statement once, and asyncpg runs it. An operation makes some twenty statements, and running
them through SQLAlchemy too would take a large share of its CPU time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import asyncpg
from pydantic_core import to_json
from sqlalchemy import make_url, text

from fabricmgr.domain.errors import Contended, Rejected
from fabricmgr.store.connections import CONNECTION_ERRORS as CONNECTION_ERRORS
from fabricmgr.store.connections import Connection, Connector
from fabricmgr.store.pool import Pool

T = TypeVar("T")
Row: TypeAlias = Mapping[Any, Any]
"""Only for use within `store`, whose functions return typed values."""

# SQLSTATE classes that say "not now" and nothing about the statement: connection, rollback, resources, shutdown.
_PASSING = ("08", "25", "40", "53", "55P03", "57")
_DIALECT = make_url("postgresql+asyncpg://").get_dialect()(paramstyle="numeric_dollar")  # type: ignore[call-arg]
_BY_INDEX = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off"
# This changes nothing, yet a read-only database refuses the DELETE, and a full disk the file that the series spills to.
_WRITABLE = """DELETE FROM replicas WHERE false;
    SET LOCAL work_mem = '64kB'; SELECT count(*) FROM generate_series(1, 5000)"""
_TROUBLES = {"25006": "is read-only", "53100": "has no room on its disk", "53300": "has no connection to spare"}


class DatabaseUnavailable(Rejected):
    def __init__(self, cause: BaseException) -> None:
        trouble = _TROUBLES.get(getattr(cause, "sqlstate", ""), "cannot be reached")
        super().__init__("database_unavailable", f"The database {trouble}. Retry shortly.")
        self.cause = str(cause).partition("\n")[0] or type(cause).__name__


class Collision(DatabaseUnavailable, Contended):
    """PostgreSQL ended a deadlock by undoing this transaction. Whatever retries after an outage may retry this too."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(cause)
        Contended.__init__(self, "collision", "It collided with another change. Nothing was changed; try again.")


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
        """Run a statement, and return the number of rows changed."""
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
    def __init__(
        self,
        url: str,
        *,
        connections: int = 5,
        idle_timeout_s: float = 60,
        timeout_s: float = 120,
        report: Callable[[str], None] = lambda cause: None,
        replica: str | None = None,
    ) -> None:
        """`report` is told why the database is failing, each time that it does.

        `replica` is this process's name in the table of replicas, if it is one.
        """
        self.url, self._report = url, report
        self._connector = Connector(url, idle_timeout_s=idle_timeout_s, timeout_s=timeout_s, replica=replica)
        self._pool = Pool(self._connector, connections, report)

    async def connect(self) -> Connection:
        """A connection outside the pool, which nothing watches for silence."""
        try:
            return await self._connector.connect()
        except CONNECTION_ERRORS as error:
            raise DatabaseUnavailable(error) from error

    async def keeps_sessions(self) -> bool:
        try:
            return await self._connector.keeps_sessions()
        except CONNECTION_ERRORS as error:
            raise DatabaseUnavailable(error) from error

    def transaction(self, *, by_index: bool = False) -> AbstractAsyncContextManager[Tx]:
        """Open a transaction.

        Never hold one across a device call. If it raises `DatabaseUnavailable`, it may yet have committed.

        `by_index` is for one that touches few rows however large the site: each of its statements is planned once, with
        indexes, whatever the statistics said at the time.
        """
        return self._use(Tx, _BY_INDEX if by_index else "BEGIN")

    def statements(self) -> AbstractAsyncContextManager[Queries]:
        """Run statements that each commit alone, which saves the two round trips of a transaction."""
        return self._use(Queries, None)

    @asynccontextmanager
    async def _use(self, kind: type[Q], begin: str | None) -> AsyncIterator[Q]:
        try:
            connection = await self._pool.take()
        except CONNECTION_ERRORS as error:
            raise self._unavailable(error) from error
        try:
            if begin:
                await connection.execute(begin)
            yield kind(connection)
            # On a connection that has been dropped, COMMIT raises.
            if begin and (connection.is_closed() or connection.is_in_transaction()):
                await connection.execute("COMMIT")
        except BaseException as error:
            await self._clean_up(connection, error)
            if isinstance(error, asyncpg.DeadlockDetectedError):
                raise Collision(error) from error
            if isinstance(error, asyncpg.PostgresError) and not str(error.sqlstate).startswith(_PASSING):
                raise
            if isinstance(error, CONNECTION_ERRORS):
                raise self._unavailable(error) from error
            raise
        finally:
            self._pool.give_back(connection)

    async def _clean_up(self, connection: Connection, error: BaseException) -> None:
        if isinstance(error, OSError | asyncpg.ReadOnlySQLTransactionError):
            self._pool.abandon([connection])  # New connections may find a new primary.
        elif isinstance(error, asyncio.CancelledError):
            connection.terminate()  # It may be in the middle of a statement.
        elif not connection.is_closed() and connection.is_in_transaction():
            try:
                await connection.execute("ROLLBACK")
            except BaseException as second:
                connection.terminate()
                if not isinstance(second, CONNECTION_ERRORS):
                    raise

    def _unavailable(self, cause: BaseException) -> DatabaseUnavailable:
        error = DatabaseUnavailable(cause)
        self._report(error.cause)
        return error

    async def ping(self) -> None:
        """Raises `DatabaseUnavailable` unless the database answers, takes writes and has room on its disk."""
        try:
            async with asyncio.timeout(3), self.transaction() as tx:
                await tx.run(_WRITABLE)
        except TimeoutError as error:
            raise DatabaseUnavailable(error) from error

    async def close(self) -> None:
        await self._pool.close()
