"""Bring a database up to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from fabricmgr.store import locks
from fabricmgr.store.database import Database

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


async def is_behind(database: Database) -> bool:
    async with database.transaction() as tx:
        return await tx.connection.run_sync(_pending)


async def migrate(database: Database) -> bool:
    """Whether there was anything to do. Of replicas that start together, one migrates and the others wait."""
    async with database.transaction() as tx:
        await tx.run("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        await locks.take(tx, locks.Lock.MIGRATION)
        if pending := await tx.connection.run_sync(_pending):
            await tx.connection.run_sync(lambda connection: command.upgrade(configuration(connection), "head"))
        return pending
