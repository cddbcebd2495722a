"""Racks that already carry other people's work."""

import copy

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support import fabric
from tests.support.api import eventually, ok, problem
from tests.support.waiting import until_site_is_read


def viewed(site):
    site = copy.deepcopy(site)
    for device in site["racks"] + site["subnets"]:
        device["mode"] = "observe"
    return site


@pytest.fixture
async def lived_in(sim):
    """`llm` spans two racks, `solo` has one rack and a PKey, and `lab` has half a tray and no PKey."""
    for rack in ("rack00", "rack01"):
        await sim.delete_partition(rack, 32766)
    await sim.create_partition("rack00", "llm", ["r00-n01", "r00-n02"], id=7)
    await sim.create_partition("rack01", "llm b", ["r01-n01"], id=1, by="uid")
    await sim.create_pkey("compute", "0x20", ["r00-n01", "r00-n02", "r01-n01"], name="llm-ib")
    await sim.create_partition("rack00", "solo", ["r00-n05"], id=2)
    await sim.create_pkey("compute", "0x100", ["r00-n05"], name="solo")
    await sim.create_partition("rack01", "lab", [("r01-n09", 0), ("r01-n09", 1)], id=3)


def request(candidates):
    return {
        "tenants": [
            {"name": each["name"], "partitions": [{"device": p["device"], "id": p["id"]} for p in each["partitions"]]}
            for each in candidates
        ]
    }


def one(name, *partitions):
    return {"tenants": [{"name": name, "partitions": [{"device": device, "id": id} for device, id in partitions]}]}


async def test_a_live_site_is_discovered_and_adopted_without_a_write_and_then_grows(serve, sim, lived_in):
    api, before = await serve(resync_s=1), await sim.state()
    outline = {
        "subnets": [{"name": "compute", "url": sim.site["subnets"][0]["url"]}],
        "racks": [{"name": rack["name"], "controller": rack["controller"]} for rack in sim.site["racks"][:2]],
    }
    draft = ok(await api.post("/site/discover", json=outline))
    rows = [f"{rack['name']},{node['tray']},{node['name']}" for rack in sim.site["racks"][:2] for node in rack["nodes"]]
    sheet = "\n".join(["rack,tray,host", *rows])
    site = ok(await api.post("/site/import", json={"site": draft["site"], "sheet": sheet}))["site"]
    await api.set_up(site, tenants=())

    found = (await api.read("/adoption"))["tenants"]
    assert {each["name"]: (len(each["partitions"]), each["pkey_policy"], each["obstacles"]) for each in found} == {
        "llm": (3, None, []),
        "solo": (2, "always", []),
        "lab": (1, None, []),
    }
    ok(await api.post("/adoption", json=request(found), params={"dry_run": True}))
    assert await api.items("/tenants") == []
    ok(await api.post("/adoption", json=request(found)))
    assert [(t["name"], t["gpu_count"], t["pkey"]) for t in await api.items("/tenants")] == [
        ("lab", 2, None),
        ("llm", 12, "0x20"),
        ("solo", 4, "0x100"),
    ]
    assert (await api.read("/adoption"))["tenants"] == []
    assert [(each["tenant"], each["peak_gpus"]) for each in (await api.read("/usage"))["tenants"]] == [
        ("lab", 2),
        ("llm", 12),
        ("solo", 4),
    ]

    for device in site["racks"] + site["subnets"]:
        device["mode"] = "manage"
    await api.set_up(site, tenants=())
    await until_site_is_read(api)
    first = await api.devices()

    async def each_was_read_again():
        return all(each["observed_at"] > first[name]["observed_at"] for name, each in (await api.devices()).items())

    await eventually(each_was_read_again)
    assert [(await api.read("/audit"))[key] for key in ("verdict", "findings")] == ["isolated", []]
    assert (await sim.writes(), await sim.state()) == ([], before)

    ok(await api.allocate("llm", "r01-n02"))
    ok(await api.allocate("solo", "r00-n06"))
    ok(await api.allocate("lab", "r00-n09"))
    pkeys = await sim.pkeys()
    assert {key: len(pkeys[key]["members"]) for key in pkeys} == {"0x20": 16, "0x100": 8, "0x101": 6}
    assert {each["id"]: len(each["gpus"]) for each in await sim.partitions("rack01")} == {1: 8, 3: 2}
    assert (await api.read("/audit"))["verdict"] == "isolated"


LLM = ("rack00", 7), ("rack01", 1), ("compute", "0x20")


async def test_what_would_need_a_write_is_refused_with_its_reason(serve, sim, lived_in):
    api = await (await serve()).set_up(viewed(sim.site), tenants=())

    async def refused(reason, *partitions):
        preview = ok(await api.post("/adoption", json=one("new", *partitions), params={"dry_run": True}))
        assert reason in " ".join(preview["tenants"][0]["obstacles"])
        refusal = problem(await api.post("/adoption", json=one("new", *partitions)), 409, "not_adoptable")
        assert reason in refusal["detail"]

    await refused("spans racks and has no PKey", ("rack01", 3), ("rack00", 2))
    await refused("also in PKey 0x100", ("rack00", 2))
    await refused("also in PKey 0x20", ("rack01", 1), ("rack01", 3))
    await refused("factory default", ("rack02", 32766))
    await sim.add_ports("compute", "0x20", ["r00-n17"])
    await refused("ports outside the tenant's GPUs", *LLM)
    await sim.add_ports("compute", "0x20", ["r00-n01"], index0=False)
    await refused("not full members at index 0", *LLM)
    await sim.remove_ports("compute", "0x20", ["r00-n02"])
    await refused("lacks ports", *LLM)
    await sim.create_pkey("compute", "0x30", ["r00-n01"])
    await refused("also in PKey 0x30", *LLM)
    assert (await api.items("/tenants"), await sim.writes()) == ([], [])


async def test_nothing_is_adopted_twice_blindly_or_in_part(serve, sim, lived_in):
    site = viewed(sim.site)
    site["racks"][1]["nodes"] = [node for node in site["racks"][1]["nodes"] if node["name"] != "r01-n09"]
    api = await (await serve()).set_up(site, tenants=["blue"])
    both = {"tenants": one("llm", *LLM)["tenants"] + one("lab", ("rack01", 3))["tenants"]}
    assert "no node" in problem(await api.post("/adoption", json=both), 409, "not_adoptable")["detail"]
    problem(await api.post("/adoption", json=one("Blue", *LLM)), 409, "tenant_exists")
    problem(await api.post("/adoption", json=one("new", ("rack00", 99))), 404, "not_found")
    ok(await api.post("/adoption", json=one("llm", *LLM)))
    assert (
        "belong to llm" in problem(await api.post("/adoption", json=one("two", *LLM)), 409, "not_adoptable")["detail"]
    )

    await sim.down("compute")  # its PKey is now out of sight
    refusal = problem(await api.post("/adoption", json=one("solo", ("rack00", 2))), 409, "not_adoptable")
    assert "compute cannot be read" in refusal["detail"]
    assert list(await fabric.holdings(api)) == ["blue", "llm"]


async def test_a_pkey_that_an_old_ufm_cannot_name_is_adopted_and_stays_ours(serve, sim, lived_in):
    await sim.configure("compute", ufm_version="6.20.0-1")
    api = await (await serve()).set_up(sim.site, tenants=())
    ok(await api.post("/adoption", json=one("llm", *LLM)))
    ok(await api.release("llm", "r00-n02"))
    assert len((await sim.pkeys())["0x20"]["members"]) == 8


async def test_two_tenants_cannot_be_adopted_with_one_pkey_number_on_different_subnets(serve):
    async with Simulator(racks=2, planes=2, subnets=2, default_partition="none") as sim:
        site = viewed(sim.site)
        for plane, (rack, subnet) in enumerate(zip(site["racks"], site["subnets"], strict=True)):
            for node in rack["nodes"]:
                node["hcas"] = [[ports[plane]] for ports in node["hcas"]]
            tray = [rack["nodes"][0]["name"]]
            await sim.create_partition(rack["name"], f"job{plane}", tray, id=1)
            await sim.create_pkey(subnet["name"], "0x20", tray, name=f"job{plane}")
        api = await (await serve(ufm_token=sim.token)).set_up(site, tenants=())

        found = (await api.read("/adoption"))["tenants"]
        assert [each["obstacles"] for each in found] == [[], ["its GPUs or partition numbers belong to job0"]]
        problem(await api.post("/adoption", json=request(found)), 409, "not_adoptable")
        ok(await api.post("/adoption", json=request(found[:1])))
        assert [(each["name"], each["pkey"]) for each in await api.items("/tenants")] == [("job0", "0x20")]
        await api.stop()
