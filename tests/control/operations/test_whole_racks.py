"""Whole racks: asking for them, counting them, and the plan that frees them."""

from tests.support.api import ok, problem, until_passes
from tests.support.fabric import assert_true_to_database


async def ask(api, tenant, verb="allocate", **body):
    return await api.post(f"/tenants/{tenant}/{verb}", json=body)


def racks(operation, side="added"):
    names = [each["node"][:3] for each in operation[side]]
    return {rack: names.count(rack) for rack in names}


async def test_whole_racks_have_every_tray_healthy_and_go_back_whole(api, sim):
    await sim.set_gpu_health("r00-n02", 1, "degraded")

    async def counted():
        capacity = await api.read("/capacity")
        assert (capacity["racks_free"], capacity["largest_in_racks"], capacity["largest_in_one_rack"]) == (2, 2, 72)

    await until_passes(counted)
    assert "The most that would fit is 2" in problem(await ask(api, "blue", racks=3), 409, "no_capacity")["detail"]
    assert racks(ok(await ask(api, "blue", racks=2))) == {"r01": 18, "r02": 18}
    ok(await api.allocate("blue", "r00-n01"))
    await assert_true_to_database(api, sim)

    assert "has 2 whole racks" in problem(await ask(api, "blue", "release", racks=3), 400, "invalid_request")["detail"]
    assert racks(ok(await ask(api, "blue", "release", racks=1)), "removed") == {"r02": 18}
    await assert_true_to_database(api, sim)
    for body in ({"racks": 1, "count": 72}, {"racks": 0}, {"racks": 1, "segment": 18}):
        problem(await ask(api, "gold", **body), 400, "invalid_request")
    ok(await api.patch("/tenants/gold", json={"gpu_limit": 71}))
    problem(await ask(api, "gold", racks=1), 409, "quota_exceeded")


async def test_a_count_that_takes_more_racks_than_it_needs_says_so(api):
    planned = ok(await api.post("/tenants/blue/allocate?dry_run=true", json={"count": 144, "segment": 12}))
    assert len(racks(planned)) == 3
    assert any("2 whole racks would do" in each for each in planned["warnings"])
    planned = ok(await api.post("/tenants/blue/allocate?dry_run=true", json={"count": 144}))
    assert (len(racks(planned)), [each for each in planned["warnings"] if "whole racks" in each]) == (2, [])


async def test_carrying_out_the_plan_leaves_the_racks_whole(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r00-n03", "r01-n01"))
    ok(await api.allocate("gold", "r02-n01", "r02-n02:0,1"))
    before = await sim.state()
    plan = await api.read("/capacity/plan", racks=2)
    assert (plan["racks"], plan["tenants"], len(plan["replacements"])) == (["rack01", "rack02"], ["blue", "gold"], 3)
    assert "The most is 2" in problem(await api.get("/capacity/plan?racks=3"), 409, "no_capacity")["detail"]
    assert await sim.state() == before

    for each in plan["replacements"]:
        ok(await api.post(f"/tenants/{each['tenant']}/replace", json={"node": each["node"], "spare": each["spare"]}))
    ok(await api.post("/uncordon", json={"gpus": [{"node": each["node"]} for each in plan["replacements"]]}))
    assert (await api.read("/capacity"))["racks_free"] == 2
    assert (await api.read("/capacity/plan", racks=2))["replacements"] == []
