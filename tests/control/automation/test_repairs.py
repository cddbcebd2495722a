import asyncio

import pytest

from tests.support.api import ok, problem, until_passes
from tests.support.offerings import assert_clean, grouped, members, nvlink, ports_of, with_offerings
from tests.support.repairing import (
    automatic,
    metric_lines,
    nodes_of,
    report,
    set_site,
    spares,
    until_health,
    until_repair,
)
from tests.support.reserving import day, reserve, trays, until_reservation

RACK = [f"r00-n{number:02}" for number in range(1, 19)]


async def test_a_spare_joins_the_group_pkey_and_services_and_the_failed_tray_leaves_when_released(serve, sim):
    site, _ = with_offerings(sim.site)
    api = await (await serve()).set_up(site | {"spare_trays": 1, "require_wipe": True})
    await automatic(api, "blue", gpu_limit=16, services=["storage"])
    ok(await api.put("/tenants/blue/gpus", json=grouped(train="r00-n01 r00-n02", none="r00-n03 r01-n01")))

    await sim.set_gpu_health("r00-n02", 1, "no_nvlink")
    repair = await until_repair(api, "r00-n02", state="retiring", spare="r00-n18", waiting_code="grace")
    assert (repair["source"], repair["reason"], repair["automatic"]) == ("controller", "GPU 1: no nvlink", True)
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n02", "r00-n18"], ["r00-n03"]]
    blue = await api.read("/tenants/blue")
    for pkey in (blue["pkey"], "0x7000"):
        assert ports_of(site, "r00-n18") <= (await members(sim, pkey)).keys()
    assert (blue["gpu_count"], blue["retiring"]) == (20, [{"node": "r00-n02", "indices": [0, 1, 2, 3]}])
    assert "would have 20 GPUs" in problem(await api.allocate("blue", "r00-n04"), 409, "quota_exceeded")["detail"]
    problem(await api.post("/tenants/blue/replace", json={"node": "r00-n02"}), 409, "gpu_unavailable")

    own = await api.headers_for("tenant_admin", "blue")
    told = ok(await api.get("/events/history", params={"type": "tray"}, headers=own))["items"]
    assert [each["type"] for each in told] == ["tray.replaced", "tray.failed"]
    assert told[0]["detail"].startswith("r00-n18 has joined in place of r00-n02, which leaves at 20")
    # Another faulty tray, which has no spare, would otherwise be the first to go.
    ok(await api.post("/cordon", json={"gpus": [{"node": "r01-n01"}], "reason": "suspect"}))
    ok(await api.post("/tenants/blue/release", json={"count": 4}, headers=own))
    ok(await api.post("/uncordon", json={"gpus": [{"node": "r01-n01"}]}))
    await until_repair(api, "r00-n02", state="done")
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n18"], ["r00-n03"]]
    # The failed tray awaits a wipe, and the limit still leaves it out.
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 20}))
    ok(await api.allocate("blue", "r00-n04"))

    await sim.set_gpu_health("r00-n02", 1, "healthy")
    await until_health(api, "r00-n02", healthy=True)
    assert [each["node"] for each in (await api.read("/maintenance"))["cordons"]] == ["r00-n02"]
    assert await spares(api, "rack00") == ["r00-n17"]
    await assert_clean(api)


async def test_a_monitor_gone_mad_takes_only_the_hourly_limit_and_no_repair_happens_twice(api, serve, sim):
    other = await serve()
    await set_site(api, repairs_per_hour=3)
    for tenant, nodes in (("blue", RACK[:4]), ("gold", RACK[4:8])):
        await automatic(api, tenant, grace_s=0)
        ok(await api.allocate(tenant, *nodes))
    monitor = await api.headers_for("monitor")

    async def settled(done):
        found = await api.items("/repairs")
        waits = sorted(each["waiting_code"] or each["state"] for each in found)
        assert waits == ["done"] * done + ["halted"] * (8 - done)
        return found

    for reply in await asyncio.gather(
        *(report(each, node, headers=monitor) for node in RACK[:8] for each in (api, other))
    ):
        ok(reply)
    await until_passes(lambda: settled(3))
    assert len({node for held in await nvlink(sim, "rack00") for node in held} & {*RACK[:8]}) == 5
    assert (await api.read("/repairs"))["status"] == {"halted": "limit", "repairs_per_hour": 3, "repairs_this_hour": 3}
    assert {"fabricmgr_repairs_halted 1.0", 'fabricmgr_repairs_waiting{reason="halted"} 5.0'} <= {
        *await metric_lines(api)
    }

    problem(await api.post("/repairs/resume", headers=monitor), 403, "forbidden")
    assert ok(await api.post("/repairs/resume"))["halted"] is None
    found = await until_passes(lambda: settled(6))
    assert [len(await nodes_of(api, tenant)) for tenant in ("blue", "gold")] == [4, 4]
    made = [(each["actor"], each["kind"]) for each in await api.items("/operations") if "repair" in each["actor"]]
    done = [each["id"] for each in found if each["state"] == "done"]
    assert sorted(made) == sorted((f"repair {id_}", kind) for id_ in done for kind in ("allocate", "release"))
    assert len(await api.items("/events/history", type="repair.halted")) == 2


@pytest.mark.slow
async def test_a_whole_rack_that_fails_loses_no_more_than_the_limit_however_it_comes_back(api, sim):
    await set_site(api, spare_trays=8)
    await automatic(api, "blue", grace_s=0)
    ok(await api.allocate("blue", *RACK[:10]))

    async def every_gpu(nodes, health):
        await asyncio.gather(*(sim.set_gpu_health(node, index, health) for node in nodes for index in range(4)))

    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")
    assert (await until_health(api, "r00-n01", healthy=None))["sources"] == []
    await every_gpu(RACK, "no_nvlink")
    await sim.up("rack00")
    for node in RACK[:10]:
        await until_repair(api, node, waiting_code="no_spare")
    assert await nvlink(sim, "rack00") == [RACK[:10]]
    assert 'fabricmgr_spare_trays{rack="rack00"} 0.0' in await metric_lines(api)

    await every_gpu(RACK[10:], "healthy")

    async def halted():
        states = sorted(each["waiting_code"] or each["state"] for each in await api.items("/repairs"))
        assert states == ["done"] * 4 + ["halted"] * 6

    await until_passes(halted)
    await every_gpu(RACK[:10], "healthy")
    await until_passes(lambda: _none_open(api))
    (held,) = await nvlink(sim, "rack00")
    assert (len(held), len(set(held) & set(RACK[:10]))) == (10, 6)
    assert (await api.read("/repairs"))["status"]["halted"] == "limit"


async def _none_open(api):
    assert await api.items("/repairs", open=True) == []


async def test_a_repair_waits_for_a_person_a_cordon_a_pause_and_a_spare_in_its_own_rack(api, sim):
    ok(await api.allocate("blue", *RACK[:2]))
    ok(await api.allocate("gold", *RACK[2:]))
    ok(await report(api, "r00-n01", reason="the operator's secret"))
    await until_repair(api, "r00-n01", state="waiting", waiting_code="manual")
    assert 'fabricmgr_tenant_failed_trays{tenant="blue"} 1.0' in await metric_lines(api)
    told = await api.get("/repairs", headers=await api.headers_for("tenant", "blue"))
    assert ok(told)["items"][0]["node"] == "r00-n01" and "secret" not in told.text and "dcgm" not in told.text

    ok(await api.post("/cordon", json={"racks": ["rack00"], "reason": "work"}))
    ok(await api.post("/pause", json={"device": "rack00", "reason": "work"}))
    await automatic(api, "blue")
    await until_repair(api, "r00-n01", waiting_code="cordoned")
    ok(await api.post("/uncordon", json={"racks": ["rack00"]}))
    await until_repair(api, "r00-n01", waiting_code="paused")
    ok(await api.post("/resume", json={"device": "rack00"}))
    await until_repair(api, "r00-n01", waiting_code="no_spare")
    assert await nodes_of(api, "blue") == RACK[:2]

    ok(await api.release("gold", "r00-n09"))
    await until_repair(api, "r00-n01", state="retiring", spare="r00-n09")
    # Taking the spare away must not leave the tenant with neither tray.
    ok(await api.release("blue", "r00-n09"))
    await until_repair(api, "r00-n01", state="cancelled")
    assert (await nodes_of(api, "blue"), await nodes_of(api, "blue", "retiring")) == (RACK[:2], [])

    ok(await report(api, "r00-n03"))
    ok(await api.post("/tenants/gold/replace", json={"node": "r00-n03"}))
    await until_repair(api, "r00-n03", state="done", spare="r00-n09", automatic=False)
    assert len(await api.items("/repairs")) == 2


@pytest.mark.slow
async def test_a_repair_that_rolls_back_is_tried_again_and_keeps_the_reservation_whole(api, sim):
    await automatic(api, "blue", grace_s=1)
    booked = ok(await reserve(api, "blue", None, day(1), "r00-n01", "r01-n01"))
    await until_reservation(api, booked, state="active")
    refusal = await sim.fault("compute", "refuse", count=None)
    await sim.set_port(sim.site["racks"][0]["nodes"][0]["hcas"][2][0], up=False)
    await until_repair(api, "r00-n01", waiting_code="device_failed", source="ports")
    assert await refusal.fired()
    await refusal.clear()

    spare = (await until_repair(api, "r00-n01", state="done"))["spare"]
    assert trays(await api.read(f"/reservations/{booked['id']}")) == await nodes_of(api, "blue") == [spare, "r01-n01"]
    assert (await api.read("/repairs"))["status"]["repairs_this_hour"] == 1
    await api.until_nothing_is_held()
    await assert_clean(api)


@pytest.mark.slow
async def test_on_a_shared_tray_only_the_tenant_whose_gpu_failed_is_moved(api, sim):
    for tenant, gpus in (("blue", "r00-n01:0,1"), ("gold", "r00-n01:2,3")):
        await automatic(api, tenant, grace_s=0)
        ok(await api.allocate(tenant, gpus))
    await sim.set_gpu_health("r00-n01", 3, "no_nvlink")
    await until_repair(api, "r00-n01", state="done", tenant="gold", indices=[2, 3])
    assert (await nodes_of(api, "blue"), len(await api.items("/repairs"))) == (["r00-n01"], 1)


@pytest.mark.slow
async def test_after_lost_commits_nothing_joins_or_leaves_until_a_person_says_so(api):
    await automatic(api, "blue", grace_s=2)
    ok(await api.allocate("blue", *RACK[:2]))
    ok(await report(api, "r00-n01"))
    await until_repair(api, "r00-n01", state="retiring")
    ok(await api.post("/pause", json={"reason": "put back", "restored": True}))
    ok(await report(api, "r00-n02"))
    ok(await api.post("/resume", json={}))
    await until_repair(api, "r00-n01", state="retiring", waiting_code="halted")
    await until_repair(api, "r00-n02", state="waiting", waiting_code="halted")
    ok(await api.post("/repairs/resume"))
    await until_passes(lambda: _none_open(api))
    assert await nodes_of(api, "blue") == RACK[2:4]


async def test_a_tenant_reports_its_own_tray_within_a_limit(api):
    await automatic(api, "blue")
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r00-n03:0"))
    ok(await api.allocate("gold", "r00-n04"))
    own = {"headers": await api.headers_for("tenant_admin", "blue")}
    others, imagined = [problem(await report(api, node, **own), 400, "unknown_node") for node in ("r00-n04", "r99-n04")]
    assert others["detail"] == imagined["detail"].replace("r99", "r00")
    problem(await report(api, "r00-n03", **own), 403, "forbidden")

    for _ in range(2):
        assert [each["source"] for each in ok(await report(api, "r00-n01", **own))["sources"]] == ["tenant"]
    await until_repair(api, "r00-n01", state="retiring", source="tenant")
    ok(await report(api, "r00-n01", healthy=True, **own))
    problem(await report(api, "r00-n02", **own), 409, "quota_exceeded")

    await set_site(api, tenant_reports_per_day=2)
    ok(await report(api, "r00-n02", **own))
    await until_repair(api, "r00-n02", state="retiring")
    ok(await api.post("/uncordon", json={"gpus": [{"node": "r00-n02"}]}))
    await until_health(api, "r00-n02", healthy=True)
