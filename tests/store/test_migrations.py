import asyncio

from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from fabricmgr.store import migrate
from fabricmgr.store.database import Database
from fabricmgr.store.tables import metadata


async def test_migrations_from_empty_give_exactly_the_tables_and_run_once(new_database):
    database = Database(await new_database("template0"))
    assert await migrate.is_behind(database)
    assert sorted(await asyncio.gather(migrate.migrate(database), migrate.migrate(database))) == [False, True]
    async with migrate.connected(database) as transaction:
        differences = await transaction.run_sync(
            lambda connection: compare_metadata(
                MigrationContext.configure(connection, opts={"compare_server_default": True}), metadata
            )
        )
    assert differences == []
    assert not await migrate.is_behind(database)
    await database.close()


async def test_a_database_that_a_newer_release_has_migrated_is_left_as_it_is(database_url):
    database = Database(database_url)
    async with database.transaction() as tx:
        await tx.run("UPDATE alembic_version SET version_num = '9999'")
    assert not await migrate.migrate(database)
    await database.close()
