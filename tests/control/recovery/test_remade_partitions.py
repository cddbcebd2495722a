"""A partition that was deleted and made again since the backup has a new number, and may have a job running in it."""

import pytest

from tests.support import fabric
from tests.support.api import ok, problem, until_passes


async def take_databases_side(api):
    ok(await api.post("/recovery", json={"side": "database", "tenants": ["blue"]}))
    assert (await api.read("/recovery"))["tenants"] == []
    ok(await api.post("/resume", json={}))


async def force(api):
    ok(await api.post("/resume", json={"force": True}))


either_way = pytest.mark.parametrize("recover", [take_databases_side, force])


async def nodes_cut_off(sim, since):
    removals = [each for each in await sim.writes(since=since) if each["call"] in ("remove", "delete")]
    assert all(each["call"] == "remove" for each in removals), "a running partition was deleted"
    return {node for each in removals for node, _ in each["gpus"]}


@either_way
async def test_gpus_that_both_sides_give_a_tenant_never_leave_their_partition(api, sim, back_up, recover):
    ok(await api.set("blue", "r00-n01", "r00-n02"))
    restore, then = await back_up(), await fabric.fences(sim)
    ok(await api.release("blue", "r00-n01", "r00-n02"))
    ok(await api.set("blue", "r00-n01", "r00-n03"))
    api, since = await restore(api), await fabric.last_write(sim)
    (running,) = await sim.partitions("rack00")

    (blue,) = (await api.read("/recovery"))["tenants"]
    (effect,) = blue["effects"]
    assert (effect["partition"], effect["action"]) == (running["id"], "change")
    assert [[each["node"] for each in effect[key]] for key in ("gains", "loses")] == [["r00-n02"], ["r00-n03"]]

    await recover(api)
    await fabric.until_true_to_database(api, sim)
    assert await fabric.fences(sim) == then
    assert await nodes_cut_off(sim, since) == {"r00-n03"}


@either_way
async def test_a_tenant_made_again_keeps_its_new_pkey_and_partitions(api, sim, back_up, recover):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    restore, old_pkeys = await back_up(), await sim.pkeys()
    ok(await api.delete("/tenants/blue", params={"force": True}))
    ok(await api.post("/tenants", json={"name": "blue"}))
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    api, since, pkeys = await restore(api), await fabric.last_write(sim), await sim.pkeys()
    assert pkeys.keys() != old_pkeys.keys()

    (blue,) = (await api.read("/recovery"))["tenants"]
    assert [each["action"] for each in blue["effects"]] == ["keep"] * 3
    problem(await api.post("/resume", json={}), 409, "undecided")

    await recover(api)

    async def isolated():
        assert (await api.read("/audit"))["verdict"] == "isolated"

    await until_passes(isolated)
    assert await sim.writes(since=since) == []

    # The new number is the tenant's from now on, so it comes back when the tenant spans racks again.
    ok(await api.release("blue", "r01-n01"))
    ok(await api.allocate("blue", "r01-n01"))
    assert (await sim.pkeys()).keys() == pkeys.keys()


async def test_each_group_is_matched_with_the_partition_that_has_most_of_it(api, sim, back_up):
    async def give(group, *nodes):
        ok(await api.post("/tenants/blue/allocate", json={"gpus": [{"node": each} for each in nodes], "group": group}))

    await give("train", "r00-n01", "r00-n02", "r00-n03")
    await give("serve", "r00-n04")
    restore = await back_up()
    ok(await api.release("blue", "r00-n01", "r00-n02", "r00-n03", "r00-n04"))
    await give("serve", "r00-n03", "r00-n04")
    await give("train", "r00-n01", "r00-n02")
    api, since = await restore(api), await fabric.last_write(sim)

    await take_databases_side(api)
    held = sorted(sorted({node for node, _ in each["gpus"]}) for each in await sim.partitions("rack00"))
    assert held == [["r00-n01", "r00-n02", "r00-n03"], ["r00-n04"]]
    assert await nodes_cut_off(sim, since) == {"r00-n03"}
