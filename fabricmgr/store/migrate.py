"""Bring a database up to this release's schema."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from fabricmgr.store.database import Database
from fabricmgr.store.locks import Lock

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the migrations inside the package; a checkout has them beside it.
_SCRIPTS = next(path for path in (_PACKAGE / "migrations", _PACKAGE.parent / "migrations") if path.is_dir())


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return config


def _pending(connection: Connection) -> bool:
    """A revision that this release does not know is a newer release's, whose changes only add."""
    scripts = ScriptDirectory.from_config(configuration(connection))
    current = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in scripts.walk_revisions()}
    return current is None or (current in known and current != scripts.get_current_head())


@asynccontextmanager
async def connected(database: Database) -> AsyncIterator[AsyncConnection]:
    """A transaction of SQLAlchemy's own, which is what Alembic works in."""
    engine = create_async_engine("postgresql+asyncpg://", async_creator=database.connect, poolclass=NullPool)
    async with engine.begin() as connection:
        yield connection


async def is_behind(database: Database) -> bool:
    async with connected(database) as connection:
        return await connection.run_sync(_pending)


async def migrate(database: Database) -> bool:
    """Whether there was anything to do. Of replicas that start together, one migrates and the others wait."""
    async with connected(database) as connection:
        await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        await connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({Lock.MIGRATION}, 0)")
        if pending := await connection.run_sync(_pending):
            await connection.run_sync(lambda sync: command.upgrade(configuration(sync), "head"))
        return pending
