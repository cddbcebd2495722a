"""The first release's CLI and client drive today's server, and its database and backup open whole."""

import asyncio
import json
from itertools import cycle

import pytest

from tests.support import fabric
from tests.support.api import ADMIN_TOKEN, Api, ok
from tests.support.processes import query

pytestmark = pytest.mark.slow

COLUMNS = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"


@pytest.fixture
def site_file(sim, tmp_path):
    (tmp_path / "site.json").write_text(json.dumps(sim.site))
    return tmp_path / "site.json"


async def test_the_released_cli_runs_a_site_on_todays_server(release, serve, sim, site_file):
    api = await serve()
    printed = await release.program("use_cli", site_file.parent, url=api.url, token=ADMIN_TOKEN)
    assert json.loads(printed["tenant show blue --json"])["gpu_count"] == 12
    assert json.loads(printed["audit --json"])["verdict"] == "isolated"
    assert json.loads(printed[f"site apply {site_file.parent}/shown.yaml --json"])["changes"] == []
    assert [len(await sim.partitions(rack)) for rack in ("rack00", "rack01", "rack02")] == [1, 1, 0]


async def test_the_released_database_and_its_backup_open_whole(release, today, serve, sim, new_database, site_file):
    async def records(url, *arguments):
        return await release.program("use_client", *arguments, url=url, token=ADMIN_TOKEN)

    async def row_counts(url, tables):
        return {table: await query(url, f"SELECT count(*) FROM {table}") for table in tables}

    upgraded, restored = await new_database("template0"), await new_database("template0")
    backup = site_file.with_name("backup")
    async with release.server(database_url=upgraded, ufm_token=sim.token) as url:
        before = await records(url, "fill", site_file)
    await release.python("-m", "fabricmgr", "backup", backup, database_url=upgraded)
    assert await query(upgraded, "SELECT * FROM alembic_version") == [("0001",)]
    assert all(before.values()) and all(before["cordons"].values())
    events = before.pop("events")

    columns = set(await query(upgraded, COLUMNS))
    # `stale_space` only lists the racks to count again, and migrations add to it.
    rows = await row_counts(upgraded, {table for table, _ in columns} - {"stale_space"})
    await today.python("-m", "fabricmgr", "migrate", database_url=upgraded)
    assert columns <= set(await query(upgraded, COLUMNS))
    assert await row_counts(upgraded, rows) == rows

    await today.python("-m", "fabricmgr", "restore", backup, database_url=restored)
    for database in (upgraded, restored):
        api = await serve(url=database)
        if database == restored:  # A restore pauses the site, which resumes only if it agrees with the devices.
            await api.ready()
            await release.python("-m", "fabricmgr", "resume", url=api.url, token=ADMIN_TOKEN)
        after = await records(api.url)
        kept = after.pop("events")
        assert [event for event in events if event not in kept] == []
        assert after == before
        assert ok(await api.get("/audit"))["verdict"] == "isolated"
        await api.stop()


async def test_the_two_releases_never_run_at_once(release, today, serve, sim, new_database):
    database, stop, served = await new_database("template0"), asyncio.Event(), []

    async def churn(api):
        for tray in cycle(("n01", "n02")):
            served.append(ok(await api.set("blue", f"r00-{tray}", f"r01-{tray}")))
            if stop.is_set():
                return

    async with release.server(database_url=database, ufm_token=sim.token) as url, Api(url) as old:
        load = asyncio.create_task(churn(await old.set_up(sim.site)))
        for command in (["migrate"], ["serve", "--port", "0"]):
            refusal = await today.python("-m", "fabricmgr", *command, status=1, database_url=database)
            assert "0.1 is still running" in " ".join(refusal.split())
        stop.set()
        await load
    assert len(served) > 1
    assert await query(database, "SELECT * FROM alembic_version") == [("0001",)]

    # One that was killed leaves its lease behind, and that is waited out.
    await query(database, "INSERT INTO replicas VALUES (gen_random_uuid(), 'killed', true, now() + '3 s')")
    since = await fabric.last_write(sim)
    await today.python("-m", "fabricmgr", "migrate", database_url=database)
    refusal = await release.python("-m", "fabricmgr", "serve", "--port", "0", status=1, database_url=database)
    assert "0.1 cannot run on it" in refusal

    api = await serve(url=database)
    await api.ready()
    assert (ok(await api.get("/audit"))["verdict"], await sim.writes(since=since)) == ("isolated", [])
    ok(await api.allocate("blue", "r02-n01"))
    await fabric.assert_true_to_database(api, sim)
