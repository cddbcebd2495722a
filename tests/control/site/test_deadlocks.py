"""Operators and reconcilers take their locks in one order."""

import asyncio
from uuid import uuid4

import asyncpg
import pytest
from structlog.testing import capture_logs

from fabricmgr.control.replica.tasks import attempt
from fabricmgr.domain.errors import Rejected
from fabricmgr.store.events import gaps
from fabricmgr.store.replica import replicas
from tests.support.api import eventually, gpus, ok


@pytest.fixture
async def connect(database_url):
    opened = []

    async def another():
        opened.append(await asyncpg.connect(database_url))
        return opened[-1]

    yield another
    for each in opened:
        await each.close()


async def until_blocked_by(holder, watcher, sessions=1):
    sql = "SELECT count(*) >= $2 FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
    await eventually(lambda: watcher.fetchval(sql, holder.get_server_pid(), sessions))


async def test_an_uncordon_does_not_deadlock_with_a_reconciler_that_stores_the_same_tray(api, sim, connect):
    ok(await api.post("/cordon", json=gpus("r00-n01", "r00-n01:0") | {"reason": "ticket"}))
    holder, watcher = await connect(), await connect()
    # The reconciler stores GPUs, then events, then trays. A lock on the events stops it half way.
    await holder.execute("BEGIN; LOCK events IN SHARE MODE")
    await sim.set_tray("r00-n01", present=False)
    await until_blocked_by(holder, watcher)
    lifting = asyncio.create_task(api.post("/uncordon", json=gpus("r00-n01")))
    behind_it = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'transactionid' AND query ~ 'cordon|FROM devices'"""
    await eventually(lambda: watcher.fetchval(behind_it))
    assert await holder.execute("SELECT FROM nodes WHERE name = 'r00-n01' FOR UPDATE NOWAIT") == "SELECT 1"
    await holder.execute("ROLLBACK")
    assert ok(await lifting)["cordons"] == []
    assert {gpu["health"] for gpu in await api.items("/gpus", node="r00-n01")} == {"missing"}


async def test_a_site_change_takes_no_node_before_its_racks_reconciler_is_done(api, sim, connect):
    ok(await api.post("/cordon", json=gpus("r00-n01") | {"reason": "ticket"}))
    repaired = await sim.swap_tray("r00-n01")
    holder, watcher = await connect(), await connect()
    await holder.execute("BEGIN; SELECT FROM devices WHERE name = 'rack00' FOR NO KEY UPDATE")  # as a reconciler does
    changing = asyncio.create_task(api.put("/nodes/r00-n01", json=repaired))
    behind_it = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query ~ 'lower.name.'"""
    await eventually(lambda: watcher.fetchval(behind_it))
    assert await holder.execute("SELECT FROM nodes WHERE name = 'r00-n01' FOR NO KEY UPDATE NOWAIT") == "SELECT 1"
    await holder.execute("ROLLBACK")
    assert ok(await changing)["changes"]


async def test_an_incidents_clock_is_read_after_the_wait_for_its_device(api, connect):
    holder, watcher = await connect(), await connect()
    await holder.execute("BEGIN")
    rack = await holder.fetchval("SELECT id FROM devices WHERE name = 'rack00' FOR NO KEY UPDATE")
    async with api.plane.database.transaction() as tx:
        pid, watching = await tx.value("SELECT pg_backend_pid()"), asyncio.create_task(gaps.watch_on(tx, rack))
        await eventually(lambda: watcher.fetchval("SELECT pg_blocking_pids($1)", pid))
        freed_at = await holder.fetchval("SELECT clock_timestamp()")
        await holder.execute("ROLLBACK")
        assert (await watching).now > freed_at


async def test_a_deadlock_is_not_called_an_outage(api):
    both = asyncio.Barrier(2)

    async def lock(*names):
        async with api.plane.database.transaction() as tx:
            await tx.run("SET LOCAL deadlock_timeout = '50ms'")
            for name in names:
                await tx.run("SELECT FROM tenants WHERE name = :name FOR UPDATE", name=name)
                if name == names[0]:
                    await both.wait()

    ends = await asyncio.gather(lock("blue", "gold"), lock("gold", "blue"), return_exceptions=True)
    assert [each.code for each in ends if isinstance(each, Rejected)] == ["collision"]
    with capture_logs() as logs:
        await asyncio.gather(attempt(lambda: lock("blue", "gold")), attempt(lambda: lock("gold", "blue")))
    assert [each["event"] for each in logs if each["log_level"] == "warning"] == [
        "background job collided with another change"
    ]


async def test_a_replica_that_is_being_taken_over_takes_no_device(serve, sim, connect):
    api, lapsed = await serve(reconcile=False), uuid4()
    ok(await api.put("/site", json=sim.site))
    holder, watcher = await connect(), await connect()
    async with api.plane.database.statements() as db:
        await replicas.join(db, lapsed, "lapsed", True, 600)
        await holder.execute(f"BEGIN; DELETE FROM replicas WHERE id = '{lapsed}'")
        taking = asyncio.create_task(replicas.take_share(db, lapsed))
        await until_blocked_by(holder, watcher)
        await holder.execute("COMMIT")
        assert await taking == {}
