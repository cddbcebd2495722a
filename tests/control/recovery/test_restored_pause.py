"""A recovery is a fact in the database, whatever the reason for its pause says."""

from alembic import command

from fabricmgr.store import migrate
from fabricmgr.store.database import Database
from tests.support.api import ok, problem


async def test_a_restore_guards_the_resumption_however_it_was_declared(api, sim):
    ok(await api.set("blue", "r00-n01"))
    assert ok(await api.post("/pause", json={"reason": "firmware"}))["recovery"] is None
    await sim.delete_partition("rack00", (await sim.partitions("rack00"))[0]["id"])
    for declared in ({"reason": "restored from a backup"}, {"reason": "back to Monday", "restored": True}):
        assert ok(await api.post("/pause", json=declared))["recovery"] == "restore"
        assert ok(await api.post("/pause", json={"reason": "another"}))["paused"] == declared["reason"]
        assert (await api.read("/recovery"))["recovery"] == "restore"
        problem(await api.post("/resume", json={}), 409, "undecided")
    assert ok(await api.post("/resume", json={"force": True}))["recovery"] is None

    of_a_rack = {"device": "rack00", "reason": "restored from a backup"}
    assert ok(await api.post("/pause", json=of_a_rack))["recovery"] is None
    assert "whole site" in (await api.post("/pause", json=of_a_rack | {"restored": True})).json()["detail"]


async def test_a_site_that_the_first_release_left_restored_is_still_in_recovery(new_database, serve):
    database = Database(url := await new_database("template0"))
    async with migrate.connected(database) as connection:
        await connection.run_sync(lambda sync: command.upgrade(migrate.configuration(sync), "0001"))
        await connection.exec_driver_sql("UPDATE site SET paused = 'restored from a backup'")
    await migrate.migrate(database)
    await database.close()
    assert (await (await serve(url=url)).read("/maintenance"))["recovery"] == "restore"
