"""Numbers return to their pools, and tables that nobody reads stop growing."""

import asyncio

import pytest

from fabricmgr.store.operations import tidying
from tests.support import fabric
from tests.support.api import eventually, ok, problem
from tests.support.processes import query

LONG_AGO = """UPDATE partitions SET retired_at = now() - interval '{0}', changed_at = now() - interval '{0}'
    WHERE retired_at IS NOT NULL"""


@pytest.fixture
async def scarce(serve, sim):
    """Two PKeys for three tenants. `a` has had the first and keeps a tray, and `b` has the second."""
    site = sim.site | {"subnets": [sim.site["subnets"][0] | {"pkey_range": ["0x10", "0x11"]}]}
    api = await (await serve(settle_s=600)).set_up(site, tenants="abc")
    ok(await api.set("a", "r00-n01", "r01-n01"))
    ok(await api.set("a", "r00-n01"))
    ok(await api.set("b", "r00-n02", "r01-n02"))
    return api


async def pkeys(api):
    return [tenant["pkey"] for tenant in await api.items("/tenants")]


async def test_an_unused_pkey_goes_to_another_tenant_after_a_rest(scarce, sim, database_url):
    api = scarce
    problem(await api.set("c", "r00-n03", "r01-n03"), 409, "no_capacity")
    await query(database_url, LONG_AGO.format("1 hour"))
    ok(await api.set("c", "r00-n03", "r01-n03"))
    problem(await api.set("a", "r00-n01", "r01-n01"), 409, "no_capacity")
    assert await pkeys(api) == [None, "0x11", "0x10"]

    # The first tenant books the number again, and so has two records of it.
    ok(await api.set("c"))
    await query(database_url, LONG_AGO.format("1 hour"))
    ok(await api.set("a", "r00-n01", "r01-n01"))
    ok(await api.allocate("a", "r02-n01"))
    assert await pkeys(api) == ["0x10", "0x11", None]
    await fabric.assert_true_to_database(api, sim)


async def test_a_pkey_that_a_write_may_still_bring_back_stays_booked(scarce, database_url):
    await query(database_url, LONG_AGO.format("1 hour"))
    await query(database_url, "UPDATE partitions SET unsettled_until = now() + interval '1 hour' WHERE number = 16")
    problem(await scarce.set("c", "r00-n03", "r01-n03"), 409, "no_capacity")


async def test_of_its_owner_and_another_only_one_gets_a_rested_pkey(scarce, sim, database_url):
    await query(database_url, LONG_AGO.format("1 hour"))
    replies = await asyncio.gather(scarce.set("a", "r00-n01", "r01-n01"), scarce.set("c", "r00-n03", "r01-n03"))
    assert sorted(reply.status_code for reply in replies) == [200, 409]
    await fabric.assert_true_to_database(scarce, sim)


async def test_notes_for_placement_are_merged_and_none_is_lost(serve, sim, database_url):
    api = await (await serve(lease_ttl_s=4)).set_up(sim.site)
    free = await api.read("/capacity")
    for tray in range(1, 5):
        ok(await api.allocate("blue", f"r00-n0{tray}"))
    await eventually(lambda: query(database_url, "SELECT FROM stale_space HAVING count(*) = 1"))
    assert await api.read("/capacity") != free
    assert await query(database_url, "SELECT sum(free_trays) FROM rack_space") == [(3 * 18 - 4,)]


async def test_old_records_of_deleted_partitions_go_and_their_numbers_stay_usable(api, sim, database_url):
    async def forget(age):
        await query(database_url, LONG_AGO.format(age))
        async with api.plane.database.statements() as db:
            await tidying.forget_old_partitions(db)
        return await query(database_url, "SELECT number FROM partitions ORDER BY number")

    ok(await api.set("blue", "r00-n01"))
    ok(await api.set("gold", "r00-n02"))
    ok(await api.set("blue"))
    assert await forget("89 days") == [(1,), (2,)]
    assert await forget("91 days") == [(2,)]

    ok(await api.set("gold"))
    await query(database_url, "UPDATE partitions SET number = 32764")
    ok(await api.set("gold", "r00-n02"))
    assert await forget("91 days") == [(32765,)]
    ok(await api.set("blue", "r00-n01"))
    assert sorted(each["id"] for each in await sim.partitions("rack00")) == [1, 32765]
