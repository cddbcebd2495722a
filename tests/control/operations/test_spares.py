from tests.support.api import ok, problem
from tests.support.repairing import nodes_of, report, set_site, spares
from tests.support.reserving import day, reserve, trays


async def test_no_sale_or_reservation_takes_a_hot_spare(api, sim):
    racks = [rack | own for rack, own in zip(sim.site["racks"], ({}, {}, {"spare_trays": 0}), strict=True)]
    await set_site(api, spare_trays=2, racks=racks)
    assert await spares(api) == ["r00-n17", "r00-n18", "r01-n17", "r01-n18"]
    room = await api.read("/capacity")
    assert (room["gpus_free"], room["gpus_spare"], room["spare_trays"], room["racks_free"]) == (200, 16, 4, 3)
    assert [rack["gpus_free"] for rack in await api.items("/racks")] == [64, 64, 72]

    assert "hot spare" in problem(await api.allocate("blue", "r00-n18:0"), 409, "gpu_unavailable")["detail"]
    problem(await reserve(api, "blue", day(1), day(2), "r00-n18"), 409, "gpu_unavailable")
    problem(await api.post("/tenants/blue/allocate", json={"count": 204}), 409, "no_capacity")
    problem(await reserve(api, "blue", day(1), day(2), count=204), 409, "no_capacity")

    # A whole rack is all of it but its spares.
    ok(await api.post("/cordon", json={"racks": ["rack02"], "reason": "set aside"}))
    assert len(trays(ok(await reserve(api, "gold", day(1), day(2), racks=1)))) == 16
    ok(await api.post("/tenants/blue/allocate", json={"racks": 1}))
    assert await nodes_of(api, "blue") == [f"r01-n{number:02}" for number in range(1, 17)]

    # A person's replacement is a repair, and the next tray to come free makes up the number before it can be sold.
    swap = ok(await api.post("/tenants/blue/replace", json={"node": "r01-n01"}))
    assert swap["added"][0]["node"] == "r01-n17"
    assert (await api.read("/capacity"))["racks_short_of_spares"] == ["rack01"]
    ok(await api.post("/uncordon", json={"gpus": [{"node": "r01-n01"}]}))
    problem(await api.allocate("gold", "r01-n01"), 409, "gpu_unavailable")
    ok(await api.post("/tenants/blue/release", json={"racks": 1}))

    ok(await report(api, "r01-n18"))
    assert (await api.read("/capacity"))["racks_free"] == 0
    now = await spares(api, "rack01")
    assert len(now) == 2 and "r01-n18" not in now
    await set_site(api, spare_trays=0)
    assert await spares(api) == []


async def test_a_replacement_passes_over_the_spares_of_a_rack_that_is_down(api, sim):
    await set_site(api, spare_trays=1)
    ok(await api.allocate("blue", "r00-n01"))
    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n01"}, params={"abandon": "rack00"}))
    assert await nodes_of(api, "blue") == ["r01-n01"]
