"""Many callers at once, and random histories, against a plain model."""

import asyncio
import random
from collections import Counter

import asyncpg
import pytest

from tests.support import fabric
from tests.support.api import ok

pytestmark = pytest.mark.slow

NODES = [f"r0{rack}-n0{tray}" for rack in range(3) for tray in (1, 2, 3)]


def random_gpus(rng, most=3):
    return {(node, index) for node in rng.sample(NODES, rng.randint(1, most)) for index in rng.sample(range(4), 2)}


def specs(gpus):
    return [f"{node}:{index}" for node, index in sorted(gpus)]


async def test_fifty_clients_racing_through_two_replicas_leave_each_gpu_one_owner(serve, sim):
    names = [f"t{number}" for number in range(50)]
    patient = {"device_timeout_s": 30, "lease_ttl_s": 30}
    replicas = [await (await serve(**patient)).set_up(sim.site, tenants=names), await serve(**patient)]
    rng = random.Random(1)
    wishes = {name: random_gpus(rng, most=2) for name in names}
    replies = await asyncio.gather(*(rng.choice(replicas).allocate(name, *specs(wishes[name])) for name in names))

    outcomes = Counter(reply.json().get("code", "succeeded") for reply in replies)
    assert set(outcomes) == {"succeeded", "gpu_unavailable"}
    winners = {name: wishes[name] for name, reply in zip(names, replies, strict=True) if reply.is_success}
    assert len(winners) >= 5
    assert max(Counter(gpu for gpus in winners.values() for gpu in gpus).values()) == 1
    assert await fabric.fences(sim) == fabric.expected(sim.site, winners)
    await fabric.assert_true_to_database(replicas[0], sim)
    assert await replicas[0].items("/gpus", state="held") == []


async def test_tenants_on_one_rack_do_not_wait_for_each_other(api, sim):
    gate = await sim.fault("rack00", "gate_before")
    blue = asyncio.create_task(api.allocate("blue", "r00-n01", "r01-n01"))
    await gate.wait_held()
    ok(await api.allocate("gold", "r00-n02", "r01-n02"))
    assert not blue.done()
    await gate.release()
    ok(await blue)
    await fabric.assert_true_to_database(api, sim)


async def test_one_key_sent_twice_at_once_runs_once(api):
    replies = await asyncio.gather(
        *(api.allocate("blue", "r00-n01", headers={"Idempotency-Key": "k"}) for _ in range(4))
    )
    assert len({ok(reply)["id"] for reply in replies}) == len(await api.items("/operations")) == 1


async def test_unshared_nodes_stay_unshared_in_a_race(serve, sim):
    api = await (await serve()).set_up(sim.site | {"share_nodes": False}, tenants="abcd")
    replies = await asyncio.gather(*(api.allocate(name, f"r00-n01:{index}") for index, name in enumerate("abcd")))
    assert sorted(reply.json().get("code", "") for reply in replies) == ["", *["node_shared"] * 3]


@pytest.mark.parametrize("seed", [1, 2])
async def test_random_operations_match_a_plain_model(api, sim, seed):
    rng = random.Random(seed)
    model = {"blue": set(), "gold": set(), "teal": set()}
    ok(await api.post("/tenants", json={"name": "teal"}))
    outcomes = Counter()
    for _ in range(60):
        tenant, verb, gpus = rng.choice(sorted(model)), rng.choice(["allocate", "release", "set"]), random_gpus(rng)
        if verb == "release" and model[tenant] and rng.random() < 0.8:
            gpus = set(rng.sample(sorted(model[tenant]), rng.randint(1, len(model[tenant]))))
        fault = await sim.fault(None, "refuse", skip=rng.randrange(3)) if rng.random() < 0.25 else None
        reply = await getattr(api, verb)(tenant, *specs(gpus))

        if any(gpus & theirs for name, theirs in model.items() if name != tenant):
            assert reply.status_code == 409
        elif fault and await fault.fired():
            assert reply.status_code == 502
        else:
            ok(reply)
            model[tenant] = {"allocate": model[tenant] | gpus, "release": model[tenant] - gpus, "set": gpus}[verb]
        outcomes[reply.status_code] += 1
        await sim.clear_faults()
        assert await fabric.fences(sim) == fabric.expected(sim.site, model)
    assert await fabric.holdings(api) == model
    assert set(outcomes) == {200, 409, 502}


@pytest.mark.parametrize(
    "trespass",
    [
        "INSERT INTO allocations (gpu_id, tenant_id) SELECT min(gpu_id), $1 FROM allocations",
        "INSERT INTO pkeys (number, tenant_id, name) SELECT number, $1, 'x' FROM pkeys",
        "INSERT INTO ports (guid, gpu_id, position) SELECT min(guid), $1, 9 FROM ports",
        "INSERT INTO partitions (device_id, tenant_id, number, name) SELECT device_id, $1, number, 'x' FROM partitions",
    ],
    ids=["gpu", "pkey", "port", "partition"],
)
async def test_the_database_itself_refuses_a_second_owner(api, database_url, trespass):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    connection = await asyncpg.connect(database_url)
    with pytest.raises(asyncpg.UniqueViolationError):
        await connection.execute(trespass, (await api.read("/tenants/gold"))["id"])
    await connection.close()
