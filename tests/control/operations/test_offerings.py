"""Groups, services, hosts, and a tenant's QoS and SHARP, judged from the devices' side."""

import re
from functools import partial
from itertools import product

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support import fabric
from tests.support.api import gpus, ok, problem, until_passes
from tests.support.offerings import STORAGE, assert_clean, grouped, members, nvlink, ports_of, with_offerings
from tests.support.offerings import cloud as cloud

pytestmark = pytest.mark.slow


def limited(api, *nodes):
    return api.servers | dict.fromkeys(ports_of(api.site, *nodes, service=True), "limited")


async def test_each_group_has_a_partition_and_schedulers_follow_it(api, sim):
    ok(await api.post("/tenants/blue/allocate", json=gpus("r00-n01", "r00-n02") | {"group": "train"}))
    ok(await api.post("/tenants/blue/allocate", json={"count": 4, "group": "infer"}))
    ok(await api.allocate("blue", "r00-n09", "r00-n01"))  # which leaves r00-n01 in its group
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n02"], ["r00-n03"], ["r00-n09"]]
    assert await sim.pkeys() == {}
    blue = await api.read("/tenants/blue")
    assert [(each["group"], each["size"]) for each in blue["partitions"]] == [("train", 8), ("infer", 4), (None, 4)]
    assert blue["groups"]["infer"] == [{"node": "r00-n03", "indices": [0, 1, 2, 3]}]
    assert {gpu["group"] for gpu in await api.items("/gpus", node="r00-n02")} == {"train"}
    assert (
        await api.get("/tenants/blue/topology", params={"format": "imex", "node": "r00-n02"})
    ).text == "r00-n01\nr00-n02\n"
    labels = (await api.read("/tenants/blue/topology", format="k8s-labels"))["items"]
    assert len({str(each["metadata"]["labels"]) for each in labels}) == 3
    for path in ("/tenants/blue/topology", "/topology"):
        blocks = (await api.get(path, params={"format": "slurm-block"})).text
        assert re.findall(r"BlockName=\S+-p\d+\S* Nodes=(\S+)", blocks) == ["r00-n[01-02]", "r00-n03", "r00-n09"]

    moved = ok(await api.post("/tenants/blue/allocate", json=gpus("r00-n02") | {"group": "INFER"}))
    assert [(step["phase"], step["group"]) for step in moved["steps"]] == [("remove", "train"), ("add", "infer")]
    assert (moved["added"], moved["removed"], moved["moved"][0]["node"]) == ([], [], "r00-n02")
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n03", "spare": "r00-n12"}))
    assert await nvlink(sim, "rack00") == [["r00-n01"], ["r00-n02", "r00-n12"], ["r00-n09"]]
    ok(await api.post("/tenants/blue/release", json={"count": 4, "group": "train"}))
    assert await nvlink(sim, "rack00") == [["r00-n02", "r00-n12"], ["r00-n09"]]
    await assert_clean(api)
    assert (
        "group"
        in problem(await api.put("/tenants/blue/gpus", json=grouped(**{"a b": "r00-n01"})), 400, "invalid_request")[
            "detail"
        ]
    )


async def test_a_group_that_is_renamed_keeps_its_multicast_groups(api, sim):
    rack = " ".join(f"r00-n{number:02}" for number in range(1, 19))
    for name in ("old", "new"):
        ok(await api.put("/tenants/blue/gpus", json=grouped(**{name: rack})))
        assert [each["multicast_limit"] for each in await sim.partitions("rack00")] == [1024]


START = grouped(a="r00-n01 r00-n02", b="r00-n03", none="r01-n01") | {"hosts": ["login1"]}
SCENARIOS = {
    "swap": ("put", "/gpus", grouped(a="r00-n01 r00-n03", b="r00-n02", none="r01-n01"), 4),
    "regroup": ("put", "/gpus", grouped(a="r00-n01 r00-n04", c="r00-n02", b="r00-n03"), 8),
    "hosts": ("put", "/gpus", START | {"hosts": ["login2"]}, 4),
    "services": ("patch", "", {"services": []}, 1),
    "tuning": ("patch", "", {"qos": {"service_level": 3}, "sharp": False}, 2),
    "delete": ("delete", "?force=true", None, 5),
}


@pytest.mark.parametrize(
    "scenario", [each if each == "swap" else pytest.param(each, marks=pytest.mark.slow) for each in SCENARIOS]
)
async def test_a_failure_of_any_write_restores_the_devices(cloud, sim, scenario):
    method, path, body, writes = SCENARIOS[scenario]
    ok(await cloud.set("gold", "r00-n18", "r01-n18"))
    ok(await cloud.put("/tenants/blue/gpus", json=START))

    async def record():
        blue = await cloud.read("/tenants/blue")
        return [blue[key] for key in ("gpus", "groups", "hosts", "services", "qos", "sharp")]

    before, blue = await sim.state(), await record()
    # After an unanswered change of settings, the next has to wait out the deadline.
    for kind in ("refuse", "apply_then_fail", *(() if scenario == "tuning" else ("fail", "partial"))):
        for index in range(writes):
            fault = await sim.fault(None, kind, skip=index)
            reply = await until_passes(partial(_sent, cloud, method, f"/tenants/blue{path}", body))
            operation = problem(reply, 502, "device_failed")["operation"]
            assert (await fault.fired(), operation["state"]) == (1, "rolled_back"), (kind, index)
            assert (await sim.state(), await record()) == (before, blue), (kind, index)

    since = await fabric.last_write(sim)
    ok(await until_passes(partial(_sent, cloud, method, f"/tenants/blue{path}", body)))
    assert len(await sim.writes(since=since)) == writes  # so each of them was failed above
    await assert_clean(cloud)


async def _sent(api, method, path, body):
    reply = await api.request(method, path, json=body)
    assert reply.status_code != 409, reply.text
    return reply


async def test_a_move_whose_rollback_is_refused_is_finished_by_the_reconciler(api, sim):
    ok(await api.put("/tenants/blue/gpus", json=grouped(a="r00-n01 r00-n02", b="r00-n03")))
    before = await sim.state()
    await sim.fault("rack00", "apply_then_fail", call="add")
    refusals = await sim.fault("rack00", "refuse", call="remove", skip=1, count=None)
    reply = await api.put("/tenants/blue/gpus", json=grouped(a="r00-n01", b="r00-n02 r00-n03"))
    operation = (reply.json().get("operation")) or ok(reply, 202)
    assert (operation["state"], await nvlink(sim, "rack00")) == ("rolling_back", [["r00-n01"], ["r00-n02", "r00-n03"]])
    await refusals.clear()
    await api.until_operation(operation, "rolled_back")
    assert await sim.state() == before


async def test_ports_join_a_service_with_their_node_and_leave_with_it(cloud, sim):
    ok(await cloud.allocate("blue", "r00-n01"))
    told = ok(await cloud.allocate("gold", "r00-n02", "r01-n01", "r01-n02:0,1"))["warnings"]
    assert "Only a whole node joins a service, so these do not: r01-n02." in told
    assert await members(sim) == limited(cloud, "r00-n01", "r00-n02", "r01-n01")
    storage = (await sim.pkeys())[STORAGE]
    assert (storage["name"], storage["ip_over_ib"]) == ("storage", False)
    blue, gold, server = min(ports_of(cloud.site, "r00-n01")), min(ports_of(cloud.site, "r00-n02")), min(cloud.servers)
    assert not storage["members"][gold]["index0"]
    pairs = (blue, server), (gold, server), (blue, gold)
    assert [await sim.can_talk(*pair) for pair in pairs] == [True, True, False]
    assert (await cloud.read("/tenants/blue"))["pkey"] is None
    await assert_clean(cloud)

    ok(await cloud.release("gold", "r00-n02", "r01-n01:3"))
    assert await members(sim) == limited(cloud, "r00-n01")
    ok(await cloud.delete("/tenants/blue?force=true"))
    assert await members(sim) == cloud.servers
    problem(await cloud.patch("/tenants/gold", json={"services": ["tape"]}), 400, "invalid_request")
    problem(await cloud.post("/tenants", json={"name": "red", "services": ["tape"]}), 400, "invalid_request")
    del cloud.site["subnets"][0]["services"]
    assert "gold uses" in problem(await cloud.put("/site", json=cloud.site), 409, "site_conflict")["detail"]


async def test_our_ports_in_a_service_are_repaired_and_its_servers_left_alone(cloud, sim):
    ok(await cloud.allocate("blue", "r00-n01"))
    ok(await cloud.allocate("gold", "r00-n02"))
    ok(await cloud.post("/tenants", json={"name": "red"}))
    ok(await cloud.allocate("red", "r00-n03"))
    ok(await cloud.post("/pause", json={"reason": "to look"}))
    await sim.add_ports("compute", STORAGE, [["r00-n01", 0]], membership="full")
    await sim.remove_ports("compute", STORAGE, [["r00-n02", 1]])
    await sim.add_ports("compute", STORAGE, ["r00-n03", "r00-n04"], membership="limited")
    await sim.add_ports("compute", STORAGE, guids=["0x00000000000000aa"], membership="full")
    found = await cloud.read("/audit")
    assert found["verdict"] == "breached"
    assert {(each["code"], *each["tenants"]) for each in found["findings"]} == {
        ("shared_pkey", "blue", "gold", "red"),
        ("wrong_flags", "blue"),
        ("missing_member", "gold"),
        ("service_stray", "red"),
        ("free_in_shared_pkey",),
    }
    ok(await cloud.post("/resume", json={}))

    async def repaired():
        assert await members(sim) == limited(cloud, "r00-n01", "r00-n02") | {"0x00000000000000aa": "full"}
        await assert_clean(cloud)

    await until_passes(repaired)


async def test_the_doctor_finds_a_service_that_has_no_server(cloud, sim):
    async def statuses():
        return [each["status"] for each in (await cloud.read("/doctor"))["checks"] if each["check"] == "services"]

    ok(await cloud.allocate("blue", "r00-n01"))
    assert await statuses() == ["ok"]
    await sim.add_ports("compute", STORAGE, guids=list(cloud.servers), membership="limited")
    await sim.add_ports("compute", STORAGE, guids=sorted(ports_of(cloud.site, "login1")), membership="full")
    assert await statuses() == ["warning"]


async def test_a_failure_of_any_write_leaves_a_tenant_without_its_whole_rack_or_new_service(cloud, sim):
    ok(await cloud.patch("/tenants/gold", json={"services": []}))
    ok(await cloud.allocate("gold", "r02-n01"))
    for method, path, body, writes in [
        ("patch", "/tenants/gold", {"services": ["storage"]}, 1),
        ("post", "/tenants/blue/allocate", {"racks": 2, "group": "a"}, 4),
    ]:
        before = await sim.state()
        for kind, index in product(("refuse", "apply_then_fail"), range(writes)):
            fault = await sim.fault(None, kind, skip=index)
            problem(await until_passes(partial(_sent, cloud, method, path, body)), 502, "device_failed")
            assert (await fault.fired(), await sim.state()) == (1, before), (kind, index)
        since = await fabric.last_write(sim)
        ok(await until_passes(partial(_sent, cloud, method, path, body)))
        assert len(await sim.writes(since=since)) == writes  # so each of them was failed above
    await assert_clean(cloud)


async def test_a_free_tray_in_a_pkey_that_is_shared_by_hand_is_flagged_and_left(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    await sim.create_pkey("compute", STORAGE, ["r00-n01"], membership="limited")
    await assert_clean(api)
    ok(await api.release("blue", "r00-n01"))
    (finding,) = (await api.read("/audit"))["findings"]
    assert (finding["code"], finding["observed"]) == ("free_in_shared_pkey", sorted(await members(sim)))
    assert await sim.writes("compute") == []


async def test_a_service_on_a_subnet_of_its_own_uses_the_service_ports(serve):
    async with Simulator(racks=2, planes=2, subnets=2, shared_pkeys=[STORAGE]) as sim:
        site, servers = with_offerings(sim.site, storage_subnet="compute2")
        await sim.create_pkey("compute2", STORAGE, guids=servers, membership="full")
        api = await (await serve(ufm_token=sim.token)).set_up(site)
        api.site, api.servers = site, dict.fromkeys(servers, "full")
        ok(await api.post("/tenants/blue/allocate", json=gpus("r00-n01", "r01-n01") | {"hosts": ["login1"]}))
        assert await sim.writes("compute2") == []
        ok(await api.patch("/tenants/blue", json={"services": ["storage"]}))
        assert await members(sim, subnet="compute2") == limited(api, "r00-n01", "r01-n01", "login1")
        assert list(await sim.pkeys("compute2")) == [STORAGE]
        await assert_clean(api)

        await sim.create_pkey("compute2", "0x55", guids=sorted(ports_of(site, "r00-n01", "r00-n05", service=True)))
        (finding,) = (await api.read("/audit"))["findings"]
        assert (finding["code"], finding["tenants"]) == ("foreign_partition", ["blue"])
        assert (await api.read("/audit", tenant="blue"))["verdict"] == "breached"

        async def withheld():
            assert await api.states("r00-n05") == ["external"] * 4

        await until_passes(withheld)
        ok(await api.release("blue", "r00-n01"))
        assert await members(sim, subnet="compute2") == limited(api, "r01-n01", "login1")
        assert await sim.violations("client") == []
        await api.stop()


async def test_a_host_has_one_tenant_and_gives_it_a_pkey(cloud, sim):
    ok(await cloud.allocate("blue", "r00-n01"))
    assert ok(await cloud.post("/tenants/blue/allocate", json={"hosts": ["LOGIN1"]}))["hosts_added"] == ["login1"]
    ok(await cloud.set("blue", "r00-n02"))  # which leaves hosts alone
    blue = await cloud.read("/tenants/blue")
    assert (blue["hosts"], blue["gpu_count"]) == (["login1"], 4)
    assert await members(sim, blue["pkey"]) == dict.fromkeys(ports_of(cloud.site, "login1", "r00-n02"), "full")
    assert await members(sim) == limited(cloud, "login1", "r00-n02")
    await assert_clean(cloud)
    for verb in ("allocate", "release"):
        problem(await cloud.post(f"/tenants/gold/{verb}", json={"hosts": ["login1"]}), 409, "gpu_unavailable")
    problem(await cloud.post("/tenants/gold/allocate", json={"hosts": ["login9"]}), 400, "unknown_node")
    own = await cloud.headers_for("tenant_admin", "gold")
    problem(await cloud.post("/tenants/gold/allocate", json={"hosts": ["login2"]}, headers=own), 403, "forbidden")
    problem(await cloud.put("/site", json=cloud.site | {"hosts": []}), 409, "site_conflict")

    ok(await cloud.set("blue"))
    problem(await cloud.delete("/tenants/blue"), 409, "tenant_not_empty")
    ok(await cloud.post("/tenants/blue/release", json={"hosts": ["login1"]}))
    assert list(await sim.pkeys()) == [STORAGE]
    ok(await cloud.post("/tenants/gold/allocate", json={"hosts": ["login1"]}))


async def test_a_tenant_s_qos_and_sharp_override_the_subnet_s(cloud, sim):
    async def settings():
        pkey = (await sim.pkeys())[(await cloud.read("/tenants/blue"))["pkey"]]
        return *pkey["qos"].values(), pkey["sharp"]

    ok(await cloud.patch("/tenants/blue", json={"qos": {"service_level": 2}, "sharp": False}))
    ok(await cloud.allocate("blue", "r00-n01", "r01-n01"))
    assert await settings() == (4, 2, 200, False)
    ok(await cloud.patch("/tenants/blue", json={"qos": {"rate_gbps": 100}}))
    assert await settings() == (4, 0, 100, False)
    before = await sim.state()
    await sim.delete_pkey("compute", (await cloud.read("/tenants/blue"))["pkey"])
    await fabric.until_state_is(sim, before)
    ok(await cloud.patch("/tenants/blue", json={"qos": None, "sharp": None}))
    assert await settings() == (4, 0, 200, True)


async def test_an_older_ufm_is_not_asked_for_sharp(api, sim):
    ok(await api.patch("/tenants/blue", json={"sharp": True}))
    told = ok(await api.allocate("blue", "r00-n01", "r01-n01"))["warnings"]
    assert any("SHARP is left as it is on compute" in each for each in told)
    assert "SHARP is left as it is" in ok(await api.patch("/tenants/blue", json={"sharp": False}))["warnings"][0]
    assert [write["call"] for write in await sim.writes("compute")] == ["add"]


async def test_the_report_lists_each_group_service_and_host(cloud, sim):
    ok(await cloud.patch("/tenants/blue", json={"qos": {"service_level": 2}}))
    ok(await cloud.put("/tenants/blue/gpus", json=grouped(a="r00-n01 r00-n02", b="r00-n03") | {"hosts": ["login1"]}))
    report = await cloud.read("/tenants/blue/report")
    assert (report["verdict"], report["hosts"]) == ("isolated", ["login1"])
    assert [
        (each["device"], each["group"], each["service"], [m["present"] for m in each["members"]], each["strangers"])
        for each in report["devices"]
    ] == [
        ("rack00", "a", None, [True] * 8, 0),
        ("rack00", "b", None, [True] * 4, 0),
        ("compute", None, None, [True] * 13, 0),
        ("compute", None, "storage", [True] * 13, 0),
    ]
    page = (await cloud.get("/tenants/blue/report.html")).text
    assert all(words in page for words in ("the host login1", "for the group b", "for the service storage"))
    assert [each["status"] for each in (await cloud.read("/doctor"))["checks"] if each["check"] == "qos"] == ["ok"]

    await sim.create_pkey("compute", "0x55", guids=sorted(ports_of(cloud.site, "login1")))
    assert (await cloud.read("/tenants/blue/report"))["verdict"] == "breached"
