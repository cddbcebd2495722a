"""A database that is silent, read-only, full or short of connections. Without the pool's watch, a wait is 120 s."""

import asyncio
import secrets
import subprocess
from contextlib import AsyncExitStack
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg
import pytest
from structlog.testing import capture_logs

from fabricmgr.store import pool
from fabricmgr.store.cluster import Cluster
from fabricmgr.store.database import Database, DatabaseUnavailable
from fabricmgr.store.migrate import migrate
from fabricmgr.store.replica import replicas
from tests.support import fabric
from tests.support.api import eventually, ok, problem, until_passes
from tests.support.black_hole import BlackHole
from tests.support.processes import query

pytestmark = pytest.mark.slow

PATIENCE_S = 60


@pytest.fixture
async def proxy(database_url):
    async with BlackHole(database_url) as proxy:
        yield proxy


@pytest.fixture
async def connect(monkeypatch):
    """Makes a `Database` that loses patience sooner. `.causes` holds what it reported."""
    monkeypatch.setattr(pool, "_OVERDUE_S", 0.3)
    monkeypatch.setattr(pool, "_LOOK_EVERY_S", 0.2)
    async with AsyncExitStack() as stack:

        def connect(url, idle_timeout_s=600, replica=None):
            causes = []
            database = Database(url, report=causes.append, idle_timeout_s=idle_timeout_s, replica=replica)
            database.causes = causes
            stack.push_async_callback(database.close)
            return database

        yield connect


async def ask(database, sql="SELECT 1"):
    async with asyncio.timeout(PATIENCE_S), database.statements() as db:
        return await db.value(sql)


async def alter(postgres, database_url, change):
    """Change a setting of the database, and end its sessions, which would keep the old one."""
    name = urlsplit(database_url).path[1:]
    await query(postgres, f"ALTER DATABASE {name} {change}")
    await query(postgres, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")


async def test_a_replica_that_freezes_after_preparing_a_statement_loses_its_locks(database_url, connect):
    frozen = await asyncpg.connect(database_url, server_settings={"application_name": "fabricmgr"})
    await frozen.execute("SET idle_in_transaction_session_timeout = '5s'; BEGIN; UPDATE site SET revision = 41")
    await frozen.prepare("SELECT CAST($1 AS int)")
    database = connect(database_url, idle_timeout_s=1)
    assert await ask(database, "UPDATE site SET revision = revision + 1 RETURNING revision") == 1
    frozen.terminate()


async def test_an_attempt_that_the_silence_swallowed_fails_nobody_after_it(proxy, connect):
    database = connect(proxy.url(query="connect_timeout=3"))
    proxy.swallow()
    swallowed = asyncio.create_task(ask(database))

    async def has_tried():
        return proxy.swallowed > 0

    await eventually(has_tried)
    proxy.heal()
    async with database.statements():  # The next caller must open a connection of its own.
        with pytest.raises(DatabaseUnavailable):
            await swallowed
        assert await ask(database) == 1


async def test_dead_connections_are_dropped_together_and_their_locks_freed(proxy, connect):
    database = connect(proxy.url())
    await asyncio.gather(*(ask(database, "SELECT pg_sleep(0.1)") for _ in range(4)))
    with pytest.raises(DatabaseUnavailable):
        async with asyncio.timeout(PATIENCE_S), database.transaction() as tx:
            await tx.run("UPDATE site SET revision = 41")
            proxy.swallow()
            proxy.heal()
    assert proxy.swallowed and "went silent" in database.causes[0]
    assert await ask(database, "UPDATE site SET revision = revision + 1 RETURNING revision") == 1


async def test_a_dead_connection_that_waits_for_a_lock_goes_with_the_others(proxy, connect, database_url):
    database, holder = connect(proxy.url()), await asyncpg.connect(database_url)
    await holder.execute("SELECT pg_advisory_lock(1)")
    queued = asyncio.create_task(ask(database, "SELECT pg_advisory_lock(1)"))
    await eventually(lambda: holder.fetchval("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND objid = 1)"))
    with pytest.raises(DatabaseUnavailable):
        async with asyncio.timeout(PATIENCE_S), database.transaction():
            proxy.swallow()
            proxy.heal()
    with pytest.raises(DatabaseUnavailable):
        await queued
    await holder.close()


async def test_the_sessions_of_a_replica_without_a_lease_leave_a_locks_queue_together(connect, database_url):
    other, own = connect(database_url, replica="other"), connect(database_url, replica="own")
    async with own.statements() as db:
        await replicas.join(db, uuid4(), "other", True, 600)
    sessions, lock = [await other.connect() for _ in range(4)], "SELECT pg_advisory_xact_lock(1)"
    await sessions[0].execute(f"BEGIN; {lock}")
    queue = asyncio.gather(*(each.execute(f"BEGIN; {lock}") for each in sessions[1:3]), return_exceptions=True)
    ours = asyncio.create_task(ask(own, lock))
    await ask(own, "SELECT pg_sleep(1)")  # The pool has looked by now.
    assert not ours.done() and not any(each.is_closed() for each in sessions)

    await query(database_url, "UPDATE replicas SET expires_at = now()")
    await ours
    await queue
    assert await sessions[3].fetchval("SELECT 1") == 1  # It was in nobody's way.
    for each in sessions:
        each.terminate()


async def test_a_slow_statement_and_a_slow_caller_are_left_alone(connect, database_url):
    database = connect(database_url)
    async with database.transaction() as tx:
        assert await tx.value("SELECT 7 FROM pg_sleep(1.5)") == 7
        await asyncio.sleep(1.2)
    assert database.causes == []


async def test_a_silent_first_host_is_passed_over(proxy, connect, database_url):
    async with BlackHole(database_url) as first:
        first.swallow()
        assert await ask(connect(proxy.url(first))) == 1
        assert first.swallowed


async def test_of_several_hosts_only_one_that_takes_writes_will_do(proxy, connect, postgres, database_url):
    await alter(postgres, database_url, "SET default_transaction_read_only = on")
    async with BlackHole(database_url) as other:
        database = connect(proxy.url(other))
        with pytest.raises(DatabaseUnavailable):
            await ask(database)
        await alter(postgres, database_url, "RESET ALL")
        assert await ask(database) == 1


async def test_requests_share_the_connections_that_there_are(connect, postgres, database_url):
    role = f"few_{secrets.token_hex(4)}"
    await query(postgres, f"CREATE ROLE {role} LOGIN PASSWORD 'few' CONNECTION LIMIT 2")
    parts = urlsplit(database_url)
    database = connect(parts._replace(netloc=f"{role}:few@{parts.netloc.partition('@')[2]}").geturl())
    await ask(database)
    assert await asyncio.gather(*(ask(database, "SELECT 1 FROM pg_sleep(0.02)") for _ in range(20))) == [1] * 20
    assert "too many connections for role" in database.causes[0]


async def test_a_read_only_database_is_not_ready_and_the_log_says_why(serve, postgres, database_url):
    api = await serve(reconcile=False)
    with capture_logs() as lines:
        await alter(postgres, database_url, "SET default_transaction_read_only = on")

        async def refused():
            problem(await api.get("/readyz"), 503, "database_unavailable")
            assert any("DELETE in a read-only transaction" in line.get("cause", "") for line in lines)

        await until_passes(refused)
    problem(await api.get("/readyz"), 503, "database_unavailable")
    ok(await api.get("/tenants"))
    await query(postgres, f"ALTER DATABASE {urlsplit(database_url).path[1:]} RESET ALL")

    async def ready():
        ok(await api.get("/readyz"))

    await until_passes(ready)


async def test_readiness_asks_for_room_on_the_disk(connect, database_url):
    with pytest.raises(DatabaseUnavailable) as raised:
        await connect(f"{database_url}{'&' if '?' in database_url else '?'}temp_file_limit=0").ping()
    assert isinstance(raised.value.__cause__, asyncpg.ConfigurationLimitExceededError)


async def test_a_full_disk_is_not_ready(connect, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("this account cannot mount a small disk")
    try:
        with Cluster(tmp_path / "data", durable=False) as cluster:
            database = connect(cluster.url())
            await migrate(database)
            await database.ping()
            with pytest.raises(OSError, match="No space"):
                (tmp_path / "filler").write_bytes(bytes(128 << 20))
            with pytest.raises(DatabaseUnavailable, match="no room on its disk"):
                await database.ping()
            (tmp_path / "filler").unlink()
            await database.ping()
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


async def test_requests_are_answered_in_the_silence_and_drift_is_repaired_after_it(proxy, serve, sim):
    api = await (await serve(url=proxy.url(), lease_ttl_s=15)).set_up(sim.site)
    ok(await api.allocate("blue", "r00-n01"))
    before, [partition] = await fabric.fences(sim), await sim.partitions("rack00")
    proxy.swallow()
    await sim.add_gpus("rack00", partition["id"], [("r00-n02", 0)])
    async with asyncio.timeout(PATIENCE_S):
        replies = await asyncio.gather(api.get("/readyz"), *(api.get("/tenants") for _ in range(30)))
    for reply in replies:
        problem(reply, 503, "database_unavailable")
    assert await fabric.fences(sim) != before

    proxy.heal()

    async def repaired():
        return await fabric.fences(sim) == before

    async def allocates():
        ok(await api.allocate("gold", "r01-n01"))

    await eventually(repaired)
    await until_passes(allocates)  # The pool may still be finding its last dead connections.


async def test_a_change_that_the_silence_catches_midway_is_answered_and_then_ends(proxy, serve, sim):
    api = await (await serve(url=proxy.url(), lease_ttl_s=120, device_timeout_s=60)).set_up(sim.site)
    gate = await sim.fault("rack00", "gate_before")
    request = asyncio.create_task(api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    proxy.swallow()
    await gate.release()
    operation = ok(await asyncio.wait_for(request, PATIENCE_S), 202)
    proxy.heal()
    await api.until_operation(operation, "succeeded")
    await fabric.assert_true_to_database(api, sim)
