import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok, problem
from tests.support.fabric import fences


@pytest.fixture
async def sim():
    async with Simulator(preset="hgx500") as simulator:
        yield simulator
        assert await simulator.violations("client") == []


async def test_4000_hgx_gpus_are_discovered_allocated_and_exported_with_three_tiers(api, sim):
    assert (await api.read("/capacity"))["gpus_free"] == 4000
    fabric = await api.read("/subnets/compute/switches")
    assert fabric["nodes"] == 500
    assert all(switch["name"].startswith(switch["tier"]) for switch in fabric["switches"])
    assert sum(len(switch["ports"]) for switch in fabric["switches"]) >= 4000

    problem(await api.post("/tenants/gold/allocate", json={"count": 12}), 400, "invalid_request")
    ok(await api.post("/tenants/gold/allocate", json={"count": 8}))
    assert await fences(sim) == {}
    ok(await api.post("/tenants/gold/allocate", json={"count": 8}))
    ok(await api.post("/tenants/blue/allocate", json={"count": 3200}))
    assert {key: len(gpus) for key, gpus in (await fences(sim)).items()} == {
        ("compute", "gold"): 16,
        ("compute", "blue"): 3200,
    }

    async def groups_per_tier(tenant):
        paths = [each["network_layers"] for each in (await api.read(f"/tenants/{tenant}/topology"))["instances"]]
        return [len(set(tier)) for tier in zip(*paths, strict=True)]

    assert await groups_per_tier("gold") == [1, 1, 1]
    leaves, spines, cores = await groups_per_tier("blue")
    assert (leaves, spines > 1, cores) == (13, True, 1)
    tree = (await api.get("/tenants/blue/topology", params={"format": "slurm-tree"})).text
    assert (tree.count("Nodes="), tree.count("Switches=")) == (leaves, spines + cores)
    levels = (await api.read("/tenants/gold/topology", format="kueue"))["spec"]["levels"]
    assert [level["nodeLabel"][-6:] for level in levels[:3]] == ["tier-2", "tier-1", "tier-0"]
