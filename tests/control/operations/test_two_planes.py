import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok
from tests.support.fabric import assert_true_to_database


@pytest.fixture(params=[1, 2], ids=["one-subnet", "two-subnets"])
async def sim(request):
    async with Simulator(racks=2, planes=2, subnets=request.param) as simulator:
        yield simulator


async def test_a_node_on_two_planes_has_one_place(api, sim):
    ok(await api.post("/tenants/blue/allocate", json={"count": 128}))
    await assert_true_to_database(api, sim)
    graph = await api.read("/tenants/blue/topology")
    assert [switch["tier"] for switch in graph["switches"]] == ["leaf", "leaf", "spine"]

    last = f"/subnets/{sim.site['subnets'][-1]['name']}/cabling"
    plan = (await api.get(last)).text
    assert "r00-n01,gpu0-2," in plan
    assert ok(await api.post(f"{last}/check", content=plan))["faults"] == []
