"""A tenant that would get less than it expects is told, in the dry run too."""

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support.api import eventually, ok, problem


@pytest.mark.parametrize(("taken", "left", "words"), [(1024, 0, "gets no multicast"), (1000, 24, "gets 24 multicast")])
async def test_a_partition_without_its_share_of_multicast_groups(api, sim, taken, left, words):
    await sim.create_partition("rack00", "burn-in", ["r00-n18"], id=900, multicast_limit=taken)

    async def seen():
        return await api.states("r00-n18") == ["external"] * 4

    await eventually(seen)
    for dry_run in (True, False):
        warnings = ok(await api.allocate("blue", "r00-n01", "r00-n02", params={"dry_run": dry_run}))["warnings"]
        assert any(f"rack00 {words}" in each for each in warnings)
    assert sorted(each["multicast_limit"] for each in await sim.partitions("rack00")) == [left, taken]
    assert not any("multicast" in each for each in ok(await api.allocate("gold", "r01-n01"))["warnings"])


async def test_nodes_with_no_subnet_in_common(serve):
    async with Simulator(racks=1, planes=2, subnets=2) as sim:
        (rack,) = sim.site["racks"]
        planes = [[0], [1], [1], [0, 1]]
        rack["nodes"] = [
            node | {"hcas": [[ports[plane] for plane in chosen] for ports in node["hcas"]]}
            for node, chosen in zip(rack["nodes"], planes, strict=False)
        ]
        api = await (await serve(ufm_token=sim.token)).set_up(sim.site | {"pkey_policy": "always"})
        plan = ok(await api.allocate("blue", "r00-n01", "r00-n02", params={"dry_run": True}))
        assert any("r00-n01 on compute; r00-n02 on compute2" in each for each in plan["warnings"])
        plan = ok(await api.allocate("blue", "r00-n01", "r00-n04", params={"dry_run": True}))
        assert not any("in common" in each for each in plan["warnings"])

        problem(await api.post("/tenants/gold/allocate", json={"count": 12}), 409, "no_capacity")
        added = ok(await api.post("/tenants/gold/allocate", json={"count": 8}))["added"]
        assert [each["node"] for each in added] == ["r00-n02", "r00-n03"]
        assert await sim.can_talk(*(node["hcas"][0][0] for node in rack["nodes"][1:3]))
        problem(await api.post("/tenants/gold/allocate", json={"count": 4}), 409, "no_capacity")
        await api.stop()
