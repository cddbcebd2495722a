"""A breach that an operation comes upon is recorded as the operation ends, when much may have changed."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from fabricmgr.store.site import site
from tests.support.api import eventually, ok

pytestmark = pytest.mark.slow


@pytest.fixture
async def unwatched(serve, sim):
    """A server with no reconcilers, on which blue spans two racks and gold has a tray."""
    watcher = await (await serve()).set_up(sim.site)
    ok(await watcher.allocate("blue", "r00-n01", "r01-n01"))
    ok(await watcher.allocate("gold", "r02-n01"))
    api = await serve(reconcile=False)
    await watcher.stop()
    return api


async def breach(api, **filters):
    [found] = await eventually(lambda: api.items("/incidents", severity="breach", **filters))
    return found


async def own_side(api, tenant):
    report = await api.read(f"/tenants/{tenant}/report", since="2001-01-01T00:00Z")
    [found] = (each for each in report["incidents"] if each["severity"] == "breach")
    return found


async def intrude(sim):
    [partition] = await sim.partitions("rack00")
    await sim.add_gpus("rack00", partition["id"], [("r00-n09", 0)])


async def note_a_reading(api):
    """Do what another server's reconciler does when it finds nothing new."""
    async with api.plane.database.statements() as db:
        return await db.value("UPDATE devices SET observed_at = now() WHERE name = 'rack00' RETURNING observed_at")


@asynccontextmanager
async def growing(api, sim):
    """Blue grows in both racks, and the operation cannot end until the block does."""
    gate = await sim.fault("rack01", "gate_after")
    allocating = asyncio.create_task(api.allocate("blue", "r00-n02", "r01-n02"))
    yield gate
    await gate.release()
    ok(await allocating)


async def until_mended(sim, gate):
    async def mended():
        return ["r00-n09", 0] not in (await sim.partitions("rack00"))[0]["gpus"]

    await gate.wait_held()
    await eventually(mended)


async def test_its_last_clean_reading_is_from_before_it_even_if_the_operation_waited_for_a_lock(unwatched, serve, sim):
    api = unwatched

    async def waits():
        async with api.plane.database.statements() as db:
            return await db.value(
                """SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND wait_event = 'advisory'"""
            )

    async with api.plane.database.transaction() as tx:
        await site.lock(tx)
        gate = await sim.fault("rack01", "gate_after")
        allocating = asyncio.create_task(api.allocate("blue", "r00-n02", "r01-n02"))
        await eventually(waits)
        clean_at = await note_a_reading(api)
        await intrude(sim)
    await until_mended(sim, gate)
    await note_a_reading(api)
    await gate.release()
    ok(await allocating)

    found = await breach(api)
    assert (found["gpus"], datetime.fromisoformat(found["last_clean_at"])) == (["r00-n09:0"], clean_at)
    await serve()
    assert (await breach(api, open=False))["ended_by"] == "operation"


async def test_a_later_breach_of_the_same_partition_does_not_hide_it(unwatched, serve, sim):
    await intrude(sim)
    began = datetime.now(UTC)
    async with growing(unwatched, sim) as gate:
        await until_mended(sim, gate)
        await note_a_reading(unwatched)
        await intrude(sim)
        api = await serve()
        assert datetime.fromisoformat((await breach(api))["last_clean_at"]) > began

    for seen_as in ({}, {"tenant": "blue"}):
        assert datetime.fromisoformat((await breach(api, **seen_as))["last_clean_at"]) < began
    assert datetime.fromisoformat((await own_side(api, "blue"))["last_clean_at"]) < began


async def test_it_names_a_tenant_that_has_given_the_gpu_up_meanwhile(unwatched, sim):
    [(number, pkey)] = (await sim.pkeys()).items()
    await sim.add_ports("compute", number, [("r02-n01", 0)], name=pkey["name"])
    [stranger] = (await sim.pkeys())[number]["members"].keys() - pkey["members"].keys()

    async def removed():
        return stranger not in (await sim.pkeys())[number]["members"]

    async with growing(unwatched, sim) as gate:
        await gate.wait_held()
        await eventually(removed)
        ok(await unwatched.release("gold", "r02-n01"))

    found = await breach(unwatched)
    assert (found["gpus"], found["tenants"]) == (["r02-n01:0"], ["blue", "gold"])
    assert (await own_side(unwatched, "gold"))["gpus"] == ["r02-n01:0"]
