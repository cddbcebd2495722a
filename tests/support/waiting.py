"""Conditions that a quick machine meets before anyone looks, and a slow one does not."""

import asyncpg

from fabricmgr.store.site import devices
from tests.support.api import eventually


async def until_site_is_read(api):
    """A change to the site waits only a few seconds for the devices to be read under it."""

    async def all_read():
        async with api.plane.database.statements() as tx:
            return not await devices.unread_since_change(tx)

    await eventually(all_read)
    await api.ready()


async def stop_for_restore(api, database_url):
    await api.stop()
    await until_unused(database_url)


async def until_unused(database_url):
    """PostgreSQL lists a stopped server's connections for a little longer, and a restore is refused meanwhile."""
    connection = await asyncpg.connect(database_url)

    async def unused():
        sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1"
        return not await connection.fetchval(sql, "fabricmgr")

    try:
        await eventually(unused)
    finally:
        await connection.close()
