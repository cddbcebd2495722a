import pytest

from fabricmgr.store.recovery import backup
from tests.support.waiting import stop_for_restore


@pytest.fixture
def back_up(serve, database_url, tmp_path):
    """`restore = await back_up()`. Later, `await restore(api)` gives a server on the database as it was."""

    async def restore(api):
        await stop_for_restore(api, database_url)
        await backup.restore(database_url, tmp_path / "dump", "operator", replace=True)
        api = await serve()
        await api.ready()
        return api

    async def back_up():
        await backup.backup(database_url, tmp_path / "dump")
        return restore

    return back_up
