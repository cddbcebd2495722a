import asyncio

from tests.support.api import ok, problem, until_passes
from tests.support.fabric import assert_true_to_database


async def grow(api, tenant, count, **more):
    return await api.post(f"/tenants/{tenant}/allocate", json={"count": count, **more})


def nodes(operation, side="added"):
    return {each["node"]: each["indices"] for each in operation[side]}


def racks(operation):
    names = [node[:3] for node in nodes(operation)]
    return {rack: names.count(rack) for rack in names}


async def until_free(api, gpus):
    async def counted():
        assert (await api.read("/capacity"))["gpus_free"] == gpus

    await until_passes(counted)


async def test_128_gpus_come_in_segments_of_16_and_leave_the_largest_hole(api, sim):
    ok(await api.allocate("gold", "r01-n01", "r02-n01:0"))
    assert racks(ok(await grow(api, "blue", 128))) == {"r01": 16, "r02": 16}
    await assert_true_to_database(api, sim)

    capacity = await api.read("/capacity")
    assert (capacity["gpus_free"], capacity["fragmentation"]) == (80, 0.1)
    assert [each["largest"] for each in capacity["segments"] if each["segment"] in (1, 16, 18)] == [80, 64, 72]
    assert "64 GPUs in segments of 16" in problem(await grow(api, "gold", 128), 409, "no_capacity")["detail"]
    assert "Ask for 64 or 128" in problem(await grow(api, "gold", 100, segment=16), 400, "invalid_request")["detail"]


async def test_only_sound_trays_of_reachable_racks_are_chosen(api, sim):
    ok(await api.allocate("gold", "r00-n01:0"))
    await sim.set_gpu_health("r00-n02", 1, "degraded")
    await sim.set_port(sim.site["racks"][0]["nodes"][2]["hcas"][3][0], up=False)
    await sim.create_partition("rack00", "theirs", ["r00-n04"])
    await sim.down("rack01")
    await sim.down("rack02")
    await until_free(api, 14 * 4)

    assert min(nodes(ok(await grow(api, "blue", 56)))) == "r00-n05"
    assert nodes(ok(await grow(api, "blue", 3))) == {"r00-n02": [0, 2, 3]}
    assert nodes(ok(await grow(api, "blue", 3))) == {"r00-n03": [0, 1, 2]}
    problem(await grow(api, "blue", 1), 409, "no_capacity")
    assert nodes(ok(await grow(api, "gold", 2))) == {"r00-n01": [1, 2]}

    await sim.up("rack01")
    await until_free(api, 72)


async def test_requests_at_once_to_two_replicas_fill_the_site_and_none_fails(api, serve, sim):
    other = await serve(reconcile=False)
    tenants = [ok(await api.post("/tenants", json={"name": f"t{n}"}))["name"] for n in range(9)]
    replies = await asyncio.gather(*(grow((api, other)[n % 2], name, 24) for n, name in enumerate(tenants)))
    assert [len(racks(ok(reply))) for reply in replies] == [1] * 9
    await until_free(api, 0)
    await assert_true_to_database(api, sim)


async def test_a_dry_run_takes_nothing_and_a_release_gives_the_room_back(api, sim):
    planned = ok(await api.post("/tenants/blue/allocate", json={"count": 80}, params={"dry_run": True}))
    assert nodes(ok(await grow(api, "blue", 80))) == nodes(planned)

    released = ok(await api.post("/tenants/blue/release", json={"count": 8}))
    assert len(nodes(released, "removed")) == 2
    tenant = await api.read("/tenants/blue")
    assert (len(tenant["racks"]), tenant["pkey"]) == (1, None)
    await until_free(api, 144)
    problem(await api.post("/tenants/blue/release", json={"count": 73}), 400, "invalid_request")


async def test_without_a_subnet_a_tenant_stays_in_one_rack(serve, sim):
    api = await (await serve()).set_up({**sim.site, "subnets": []})
    assert "most that would fit is 72" in problem(await grow(api, "blue", 76), 409, "no_capacity")["detail"]
    ok(await grow(api, "blue", 64))
    assert "most that would fit is 8" in problem(await grow(api, "blue", 12), 409, "no_capacity")["detail"]


async def test_the_count_follows_the_site_document(api, sim):
    await until_free(api, 216)
    first, second, _ = sim.site["racks"]
    ok(await api.put("/site", json={**sim.site, "racks": [first, {**second, "nodes": second["nodes"][:10]}]}))
    await until_free(api, 112)
