import asyncio
from pathlib import Path

from fabricmgr.topology.formats import FORMATS
from tests.support.api import ok, problem, until_passes

CAPTURE = (Path(__file__).parents[1] / "domain" / "samples" / "ibnetdiscover.txt").read_text()


async def text(api, path="/tenants/blue/topology", headers=None, **params):
    response = await api.get(path, params=params, headers=headers)
    assert response.status_code == 200, response.text
    return response.text


async def layers(api, path="/topology"):
    return {each["id"]: each["network_layers"] for each in (await api.read(path))["instances"]}


def ports(sim, rack, node):
    return [guid for [guid] in sim.site["racks"][rack]["nodes"][node]["hcas"]]


async def test_the_topology_has_an_allocation_as_soon_as_it_returns_on_any_replica(api, serve, sim):
    other = await serve(reconcile=False)
    problem(await api.get("/tenants/blue/topology", params={"format": "slurm-block"}), 409, "no_topology")
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r01-n07:0"))
    [first], [second] = await sim.partitions("rack00"), await sim.partitions("rack01")
    assert (await text(other, format="slurm-block", slurm_version="25.05")).splitlines()[1:] == [
        f"BlockName=rack00-p{first['id']} Nodes=r00-n[01-02]",
        f"BlockName=rack01-p{second['id']} Nodes=r01-n07",
        "BlockSizes=2",
    ]
    ok(await api.release("blue", "r01-n07"))
    assert list(await layers(other, "/tenants/blue/topology")) == ["r00-n01", "r00-n02"]


async def test_a_tenant_sees_nothing_of_its_neighbour_not_even_in_its_etag(api):
    ok(await api.allocate("blue", "r00-n01"))
    own = await api.headers_for("tenant", "blue")

    async def everything():
        return {name: await text(api, headers=own, format=name) for name in FORMATS}

    before, etag = await everything(), (await api.get("/tenants/blue/topology")).headers["etag"]
    ok(await api.allocate("gold", "r00-n02", "r01-n01"))
    assert await everything() == before
    assert (await api.get("/tenants/blue/topology", headers=own | {"If-None-Match": etag})).status_code == 304
    problem(await api.get("/tenants/gold/topology", headers=own), 404, "not_found")
    for path in ("/topology", "/capacity", "/subnets/compute/switches", "/subnets/compute/cabling"):
        problem(await api.get(path, headers=own), 403, "forbidden")

    ok(await api.allocate("blue", "r00-n03"))
    assert (await api.get("/tenants/blue/topology", headers={"If-None-Match": etag})).status_code == 200
    site = await api.read("/topology")
    assert sorted(block["nodes"] for block in site["blocks"]) == [["r00-n01", "r00-n03"], ["r00-n02"], ["r01-n01"]]
    assert len(site["instances"]) == 54


async def test_a_change_that_moves_a_node_in_the_imex_list_says_so(api):
    async def moved(change):
        warnings = ok(await change)["warnings"]
        return [each.split(" moves ")[1].split(" to ")[0] for each in warnings if "IMEX" in each]

    assert await moved(api.allocate("blue", "r00-n02", "r00-n03")) == []
    assert await moved(api.allocate("blue", "r00-n09", "r01-n01")) == []
    assert await moved(api.allocate("blue", "r00-n04", params={"dry_run": True})) == ["r00-n09"]
    assert await moved(api.release("blue", "r00-n02")) == ["r00-n03, r00-n09"]
    assert await text(api, format="imex", node="r00-n03.hall1.example") == "r00-n03\nr00-n09\n"
    ok(await api.release("blue", "r00-n03", "r00-n09", "r01-n01"))
    for name in ("slurm-yaml", "slinky"):
        problem(await api.get("/tenants/blue/topology", params={"format": name}), 409, "no_topology")


async def test_bad_parameters_are_named(api):
    ok(await api.allocate("blue", "r00-n01"))
    for params, cause in [
        ({"format": "slurm"}, "Choose one of slurm-block"),
        ({"format": "slurm-block", "block_sizes": "18;36"}, "block_sizes"),
        ({"format": "slurm-yaml", "slurm_version": "24.11"}, "only from 25.05"),
        ({"slurm": "24.11"}, "slurm_version"),
    ]:
        assert (
            cause in problem(await api.get("/tenants/blue/topology", params=params), 400, "invalid_request")["detail"]
        )


async def test_a_site_that_is_only_observed_has_its_factory_partitions_as_blocks(serve, sim):
    api = await (await serve()).set_up(
        {**sim.site, "racks": [rack | {"mode": "observe"} for rack in sim.site["racks"]]}
    )
    assert "BlockName=rack02-p32766 Nodes=r02-n[01-18]" in await text(api, "/topology", format="slurm-block")


async def test_recabling_moves_a_node_and_is_found_by_the_check_but_an_outage_moves_nothing(api, sim):
    before, plan = await layers(api), await text(api, "/subnets/compute/cabling")
    assert before["r01-n01"] == ["leaf-rack01-0", "spine-00-0"]

    async def faults():
        report = ok(
            await api.post("/subnets/compute/cabling/check", content=plan.replace(",", ";").encode("utf-8-sig"))
        )
        return [fault["kind"] for fault in report["faults"]]

    async def until_faults(expected):
        async def found():
            await asyncio.sleep(0.25)  # a check is costly
            assert sorted(await faults()) == expected

        await until_passes(found)

    assert await faults() == []
    for port in ports(sim, 2, 0):
        await sim.set_port(port, up=False)
    await until_faults(["missing"] * 4)
    assert await layers(api) == before

    for one, other in zip(ports(sim, 0, 0), ports(sim, 1, 0), strict=True):
        await sim.recable(one, other)
    await sim.degrade_link(ports(sim, 0, 5)[0], width="2x")
    await until_faults(["degraded"] + ["missing"] * 4 + ["swapped"] * 8)
    assert await layers(api) == before | {"r00-n01": before["r01-n01"], "r01-n01": before["r00-n01"]}
    await api.until_event("subnet.recabled")

    check = "/subnets/compute/cabling/check"
    assert "No header" in problem(await api.post(check, content="x,y"), 400, "invalid_request")["detail"]
    assert "UTF-8" in problem(await api.post(check, content=plan.encode("utf-16")), 400, "invalid_request")["detail"]


async def test_an_ibnetdiscover_file_serves_while_ufm_does_not(serve, sim):
    await sim.down("compute")
    api = await serve()
    nodes = [{"name": f"n{n}", "hcas": [[f"{0x0200000000000001 + 0x20 * n:#018x}"]]} for n in (1, 3, 5)]
    ok(await api.put("/site", json={"subnets": sim.site["subnets"], "racks": [{"name": "hgx", "nodes": nodes}]}))
    upload = "/subnets/compute/ibnetdiscover"
    problem(await api.get("/subnets/compute/switches"), 503, "device_unavailable")
    problem(await api.put(upload, content=CAPTURE[:3000]), 400, "invalid_request")
    assert (
        "another fabric"
        in problem(await api.put(upload, content=CAPTURE.replace("(2", "(3")), 400, "invalid_request")["detail"]
    )

    fabric = ok(await api.put(upload, content=CAPTURE))
    assert (fabric["source"], fabric["links"], fabric["nodes"]) == ("ibnetdiscover", 24, 3)
    assert await layers(api) == {
        "n1": ["leaf1", "spine1", "core1"],
        "n3": ["leaf3", "spine1", "core1"],
        "n5": ["leaf5", "spine3", "core1"],
    }
