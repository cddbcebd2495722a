"""Real processes that share one database, and die, pause or lose it."""

import asyncio
import signal

import asyncpg
import httpx
import pytest

from fabricmgr.store.cluster import Cluster
from tests.support import fabric
from tests.support.api import eventually, ok, problem, until_passes
from tests.support.processes import query

pytestmark = pytest.mark.slow

ASYNC = {"headers": {"Prefer": "respond-async"}}


async def caught_midway(server, sim):
    """blue's move from rack00 to rack01, which has made its new partition and not yet deleted the old one."""
    ok(await server.api.allocate("blue", "r00-n01"))
    before = await sim.state()
    gate = await sim.fault("rack01", "gate_after")
    operation = ok(await server.api.set("blue", "r01-n01", **ASYNC), 202)
    await gate.wait_held()
    return before, gate, operation


async def until_every_rack_is_repaired(api, sim):
    ok(await api.allocate("gold", "r00-n09", "r01-n09", "r02-n09"))
    wanted = await sim.state()
    for partition in (await api.read("/tenants/gold"))["partitions"]:
        if partition["kind"] == "rack":
            await sim.delete_partition(partition["device"], partition["id"])
    assert await sim.state() != wanted
    await fabric.until_state_is(sim, wanted)


async def test_replicas_share_the_devices_and_take_over_from_a_dead_one(
    launch, launch_on_short_lease, sim, database_url
):
    survivor, doomed = await launch("serve"), await launch_on_short_lease("serve")
    api = await survivor.api.set_up(sim.site)

    async def shared_evenly():
        assert await query(database_url, "SELECT count(replica_id) FROM devices GROUP BY replica_id") == [(2,), (2,)]

    await until_passes(shared_evenly)
    before, gate, operation = await caught_midway(doomed, sim)
    await doomed.kill()
    await gate.release()
    assert (await api.until_operation(operation, "rolled_back"))["error"]["code"] == "interrupted"
    assert await sim.state() == before
    await api.until_event("replica.lost")
    await until_every_rack_is_repaired(api, sim)


async def test_a_paused_replica_is_taken_over_and_does_no_harm_when_it_wakes(launch, launch_on_short_lease, sim):
    api = await (await launch("serve")).api.set_up(sim.site)
    # With so long a deadline, only its lease can stop it from deleting blue's partition.
    sleeper = await launch_on_short_lease("serve", device_timeout_s=60)
    before, gate, operation = await caught_midway(sleeper, sim)
    sleeper.signal(signal.SIGSTOP)
    await gate.release()
    await api.until_operation(operation, "rolled_back")
    assert await sim.state() == before

    since = await fabric.last_write(sim)
    sleeper.signal(signal.SIGCONT)

    async def its_saga_has_ended():
        return any(line["event"] == "operation" and line["operation"] == operation["id"] for line in sleeper.lines())

    await eventually(its_saga_has_ended)
    assert await sim.writes(since=since) == []
    assert (await api.read(f"/operations/{operation['id']}"))["state"] == "rolled_back"
    ok(await sleeper.api.allocate("gold", "r02-n01"))
    await fabric.assert_true_to_database(api, sim)


async def test_serving_and_reconciling_can_be_separate_processes(launch, sim):
    api = (await launch("serve", "--no-reconcile")).api
    ok(await api.put("/site", json=sim.site))
    ok(await api.post("/tenants", json={"name": "gold"}))
    problem(await api.allocate("gold", "r00-n01"), 503, "device_unavailable")
    assert {each["total"] for each in (await sim.counts()).values()} == {0}

    daemon = await launch("reconcile")
    await api.ready()
    await until_every_rack_is_repaired(api, sim)
    assert (await daemon.api.get("/tenants")).status_code == 404


@pytest.mark.parametrize("immediate", [False, True], ids=["clean", "immediate"])
async def test_a_database_restart_costs_some_503s_and_nothing_else(launch, sim, immediate):
    with Cluster(None, durable=False) as cluster:
        server = await launch("serve", database_url=cluster.url(), lease_ttl_s=10, device_timeout_s=10)
        api = await server.api.set_up(sim.site)
        _, gate, operation = await caught_midway(server, sim)
        cluster.stop(immediate=immediate)
        await gate.release()
        refusal = await api.allocate("gold", "r02-n01")
        problem(refusal, 503, "database_unavailable")
        assert "Retry-After" in refusal.headers
        assert [(await api.get(probe)).status_code for probe in ("/healthz", "/readyz")] == [200, 503]

        cluster.start()
        await api.until_operation(operation, "succeeded")
        await until_every_rack_is_repaired(api, sim)
        await fabric.assert_true_to_database(api, sim)
        assert await api.items("/events/history", type="replica.lost") == []


async def test_sigterm_lets_running_operations_end(launch, sim):
    server = await launch("serve", device_timeout_s=30)
    await server.api.set_up(sim.site)
    _, gate, unwatched = await caught_midway(server, sim)
    second_gate = await sim.fault("rack02", "gate_before")
    awaited = asyncio.create_task(server.api.allocate("gold", "r02-n01"))
    await second_gate.wait_held()
    server.signal(signal.SIGTERM)

    async def stopping():
        return any(line["event"].startswith("stopping") for line in server.lines())

    await eventually(stopping)
    await second_gate.release()
    assert ok(await awaited)["state"] == "succeeded"
    await gate.release()
    assert await server.ended() == 0

    api = (await launch("serve")).api
    assert (await api.read(f"/operations/{unwatched['id']}"))["state"] == "succeeded"
    assert (await fabric.fences(sim)).keys() == {("rack01", "blue"), ("rack02", "gold")}


async def test_a_shutdown_that_can_wait_no_longer_answers_202_or_hangs_up(launch, sim, database_url):
    server = await launch("serve", device_timeout_s=3, lease_ttl_s=60)
    await server.api.set_up(sim.site)
    gate = await sim.fault("rack00", "gate_before")
    running = asyncio.create_task(server.api.allocate("blue", "r00-n01"))
    await gate.wait_held()
    holder = await asyncpg.connect(database_url)
    await holder.execute("BEGIN; LOCK tenants, operations IN EXCLUSIVE MODE")
    unbooked = asyncio.create_task(server.api.allocate("gold", "r01-n01"))
    await gate.release()
    blocked = """SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query ~ 'lower.name'"""
    await eventually(lambda: query(database_url, blocked))
    server.signal(signal.SIGTERM)

    operation = ok(await running, 202)
    with pytest.raises(httpx.TransportError):
        await unbooked
    await holder.close()
    assert await server.ended() == 0
    assert [line for line in server.lines() if "exception" in line] == []
    api = (await launch("serve")).api
    assert (await api.read(f"/operations/{operation['id']}"))["state"] == "succeeded"
    assert (await fabric.fences(sim)).keys() == {("rack00", "blue")}


async def test_the_private_cluster_survives_a_kill(launch, sim, tmp_path):
    private = {"database_url": "", "data_dir": tmp_path / "data", "lease_ttl_s": 4}
    server = await launch("serve", **private)
    await server.api.set_up(sim.site)
    before, gate, operation = await caught_midway(server, sim)
    await server.kill()
    await gate.release()

    server = await launch("serve", **private)
    await server.api.until_operation(operation, "rolled_back")
    assert await sim.state() == before
    await fabric.assert_true_to_database(server.api, sim)
    server.signal(signal.SIGTERM)
    assert await server.ended() == 0
    assert list(tmp_path.rglob("postmaster.pid")) == []


async def test_replicas_that_start_together_migrate_once(launch, new_database):
    url = await new_database("template0")
    blocker = await asyncpg.connect(url)
    # Whoever comes first stalls inside its migration, so that the second is sure to arrive meanwhile.
    await blocker.execute("BEGIN; CREATE TABLE tenants ()")
    starting = asyncio.gather(launch("serve", database_url=url), launch("serve", database_url=url))

    async def both_wait():
        sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        assert await query(url, sql) == [(2,)]

    await until_passes(both_wait)
    await blocker.close()
    one, other = await starting
    ok(await one.api.post("/tenants", json={"name": "blue"}))
    assert (await other.api.read("/tenants/blue"))["name"] == "blue"
    assert await query(url, "SELECT count(*) FROM alembic_version") == [(1,)]
