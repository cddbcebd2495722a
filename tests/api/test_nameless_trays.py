"""A tray that still has its placeholder is no host, so no scheduler hears of it."""

import pytest

from fabricmgr.topology.formats import FORMATS
from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok, problem
from tests.support.command import running

SHEET = "rack,tray,host\n" + "".join(f"rack00,{tray},r00-n0{tray + 1}\n" for tray in range(9) if tray != 4)


@pytest.fixture
async def site(serve):
    async with Simulator(racks=1, model="nvl36", subnets=0) as sim:
        api = await serve()
        draft = ok(await api.post("/site/discover", json={"racks": [sim.site["racks"][0] | {"nodes": []}]}))
        yield await api.set_up(ok(await api.post("/site/import", json={"site": draft["site"], "sheet": SHEET}))["site"])


async def test_it_is_in_no_export_and_a_warning_says_so(site):
    ok(await site.allocate("blue", "rack00-tray4"))
    refusal = problem(await site.get("/tenants/blue/topology", params={"format": "slurm-yaml"}), 409, "no_topology")
    assert "rack00-tray4" in refusal["detail"]
    ok(await site.allocate("blue", "r00-n01"))
    for path in ("/tenants/blue/topology", "/topology"):
        for name in FORMATS:
            reply = await site.get(path, params={"format": name})
            assert reply.status_code == 200 and "tray4" not in reply.text
            assert "rack00-tray4" in reply.headers["Fabricmgr-Warnings"]
    async with running(site, "topology", "blue", "--format", "imex") as command:
        printed, warned = await command.communicate()
    assert printed == b"r00-n01\n" and b"rack00-tray4" in warned


async def test_no_count_chooses_it_and_an_allocation_by_name_warns(site):
    assert (await site.read("/capacity"))["gpus_free"] == 32
    problem(await site.post("/tenants/blue/allocate", json={"count": 36}), 409, "no_capacity")
    ok(await site.post("/tenants/blue/allocate", json={"count": 32}))
    assert await site.states("rack00-tray4") == ["free"] * 4
    assert "names no host for rack00-tray4" in " ".join(ok(await site.allocate("blue", "rack00-tray4"))["warnings"])


async def test_the_doctor_names_it(site):
    [check] = [check for check in (await site.read("/doctor"))["checks"] if check["check"] == "trays"]
    assert check["status"] == "warning" and "rack00-tray4" in check["detail"]


async def test_a_host_that_really_has_such_a_name_is_known_by_its_ports(serve, sim):
    rack = sim.site["racks"][0]
    nodes = [rack["nodes"][0] | {"name": "rack00-tray0"}]
    api = await (await serve()).set_up(sim.site | {"racks": [rack | {"nodes": nodes}]})
    assert [each["id"] for each in (await api.read("/topology"))["instances"]] == ["rack00-tray0"]
