"""Bring a database up to this release's schema."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from fabricmgr.domain.errors import some
from fabricmgr.store.database import Database
from fabricmgr.store.locks import Lock

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the migrations inside the package; a checkout has them beside it.
_SCRIPTS = next(path for path in (_PACKAGE / "migrations", _PACKAGE.parent / "migrations") if path.is_dir())


class FirstReleaseRuns(Exception):
    """Version 0.1 would misread what later ones store. docs/install/upgrade.md has the reasons."""


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return config


def _revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _pending(connection: Connection) -> bool:
    """Whether a migration is due. A revision that is unknown here is a newer release's, which only adds."""
    scripts = ScriptDirectory.from_config(configuration(connection))
    current = _revision(connection)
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
    """Migrate the database.

    Whether there was anything to do. Of replicas that start together, one migrates and the others wait.
    """
    async with connected(database) as connection:
        await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        await connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({Lock.MIGRATION}, 0)")
        if await connection.run_sync(_revision) == "0001":
            await _keep_first_release_out(connection)
        if pending := await connection.run_sync(_pending):
            await connection.run_sync(lambda sync: command.upgrade(configuration(sync), "head"))
        return pending


async def _keep_first_release_out(connection: AsyncConnection) -> None:
    """Wait out the leases of replicas that have died, and lock out new ones. Raises if any replica is alive."""
    seen = None
    while True:
        attempt = await connection.begin_nested()
        await connection.exec_driver_sql("LOCK TABLE replicas")
        sql = "SELECT name, expires_at FROM replicas WHERE expires_at > clock_timestamp()"
        if not (leases := set(await connection.exec_driver_sql(sql))):
            await attempt.commit()
            return
        await attempt.rollback()  # which lets their heartbeats through
        if alive := leases - (seen := seen or leases):
            names = some(sorted(lease.name for lease in alive))
            raise FirstReleaseRuns(
                f"fabricmgr 0.1 is still running on this database, as {names}, and "
                "the two must not run at once. Nothing was changed. Stop every replica of it, and then try again."
            )
        await asyncio.sleep(0.25)
