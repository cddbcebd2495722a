"""A forced resume, judged from the devices: no write may put a GPU with one tenant while any of it is another's."""

import pytest

from tests.support import fabric
from tests.support.api import ok, problem, until_passes

FORCE = {"force": True}


def tray(*nodes):
    return {(node, index) for node in nodes for index in range(4)}


async def until_fences_are(sim, wanted):
    async def reached():
        assert await fabric.fences(sim) == wanted

    await until_passes(reached)


async def test_a_tray_that_a_lost_tenant_runs_on_stays_out_of_its_old_tenants_pkey(api, sim, back_up):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    restore = await back_up()
    ok(await api.delete("/tenants/blue", params=FORCE))
    ok(await api.post("/tenants", json={"name": "green"}))
    ok(await api.set("green", "r00-n01"))
    api, since = await restore(api), await fabric.last_write(sim)

    preview = ok(await api.post("/resume", json=FORCE, params={"dry_run": True}))
    assert (preview["recovery"], await sim.writes(since=since)) == ("restore", [])
    affected = ok(await api.post("/resume", json=FORCE))["affected"]
    assert affected == preview["affected"]
    said = {each["tenant"]: " ".join(each["effects"]) for each in affected}
    assert list(said) == ["blue", "green"] and "not given r00-n01:0,1,2,3" in said["blue"]
    assert (await api.until_event("maintenance.resumed"))["data"] == {"tenants": ["blue", "green"]}

    green = {("rack00", "green"): tray("r00-n01")}
    await until_fences_are(sim, green | {(device, "blue"): tray("r01-n01") for device in ("rack01", "compute")})

    async def grows():
        ok(await api.allocate("blue", "r01-n02"))

    await until_passes(grows)
    blue = {(device, "blue"): tray("r01-n01", "r01-n02") for device in ("rack01", "compute")}
    assert await fabric.fences(sim) == green | blue

    (theirs,) = await sim.partitions("rack00")
    await sim.delete_partition("rack00", theirs["id"])
    await fabric.until_true_to_database(api, sim)


@pytest.mark.slow
async def test_no_gpu_returns_until_its_ports_have_left_the_other_tenant(api, sim, back_up):
    ok(await api.set("blue", "r00-n01"))
    ok(await api.set("gold", "r01-n01"))
    restore, then = await back_up(), await fabric.fences(sim)
    ok(await api.set("blue", "r00-n02"))
    ok(await api.allocate("gold", "r00-n01"))  # Gold gains a partition and a PKey that the backup lacks.
    api, since = await restore(api), await fabric.last_write(sim)

    fault = await sim.fault("compute", "refuse", count=None)
    assert "stays paused" in problem(await api.post("/resume", json=FORCE), 409, "undecided")["detail"]
    assert await fault.fired() and {write["call"] for write in await sim.writes(since=since)} <= {"remove", "delete"}
    await fault.clear()

    async def resumes():
        ok(await api.post("/resume", json=FORCE))

    await until_passes(resumes)
    await until_fences_are(sim, then)
    assert await sim.violations() == []


@pytest.mark.slow
async def test_a_rack_that_force_could_not_read_is_compared_when_it_returns(api, sim, back_up):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    restore = await back_up()
    ok(await api.set("blue", "r01-n01"))
    ok(await api.set("gold", "r00-n01"))
    api = await restore(api)
    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")

    assert ok(await api.post("/resume", json=FORCE))["uncompared"] == ["rack00"]
    wanted = {("rack00", "gold"): tray("r00-n01")} | {(each, "blue"): tray("r01-n01") for each in ("rack01", "compute")}
    await until_fences_are(sim, wanted)
    await sim.up("rack00")
    assert (await api.until_event("recovery.needed"))["data"] == {"tenants": ["blue", "gold"]}
    assert await fabric.fences(sim) == wanted


async def test_force_is_refused_where_a_lost_tenant_has_only_the_ports(api, sim):
    ok(await api.set("blue", "r00-n01"))
    ok(await api.post("/pause", json={"reason": "back to Monday", "restored": True}))
    await sim.delete_partition("rack00", (await sim.partitions("rack00"))[0]["id"])
    await sim.create_pkey("compute", "0x500", ["r00-n01"], name="fm_green_0123abcd")
    refusal = problem(await api.post("/resume", json=FORCE), 409, "undecided")
    assert "green has the ports of r00-n01:0" in refusal["detail"]
