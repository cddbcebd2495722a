import asyncio
import json

import pytest

from tests.consumers.programs import kube_apiserver
from tests.support.api import ok, until_passes
from tests.support.command import finished, running

pytestmark = pytest.mark.consumers

NODES = ["r00-n01", "r00-n02", "r01-n01.example.net", "r02-n01"]
THEIRS = {"team": "vision"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kube_apiserver(tmp_path_factory.mktemp("kubernetes")) as cluster:
        nodes = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": THEIRS}} for name in NODES]
        cluster.kubectl("create -f -", json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))
        yield cluster


async def test_labels_follow_a_grow_and_a_shrink(api, sim, cluster, tmp_path):
    token = ok(await api.post("/tokens", json={"name": "k8s", "role": "tenant", "tenant": "blue"}))["token"]
    environment = cluster.environment | {"KUBECACHEDIR": str(tmp_path)}
    unlabelled = dict.fromkeys(NODES, THEIRS)

    async def labels_on(rack, tenant):
        [partition] = await sim.partitions(rack)
        domain_uuid = (await api.read(f"/racks/{rack}"))["domain_uuid"]
        return THEIRS | {
            "fabricmgr/tenant": tenant,
            "accelerator.topograph.run/domain": f"{domain_uuid}.{partition['id']}",
            "fabric.topograph.run/tier-0": f"leaf-{rack}-0",
            "fabric.topograph.run/tier-1": "spine-00-0",
        }

    async def until(expected):
        async def labelled():
            nodes = json.loads(await asyncio.to_thread(cluster.kubectl, "get nodes -o json"))["items"]
            assert {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes} == expected

        await until_passes(labelled)

    ok(await api.allocate("gold", "r02-n01"))
    status, planned = await finished(api, "kubernetes", "sync", "gold", "--dry-run", environment=environment)
    assert (status, planned.split(":")[0]) == (0, "r02-n01")
    await until(unlabelled)
    assert await finished(api, "kubernetes", "sync", "gold", "--once", environment=environment) == (0, planned)
    others = unlabelled | {"r02-n01": await labels_on("rack02", "gold")}

    async with running(api, "kubernetes", "sync", "BLUE", "--interval", "0.1", token=token, environment=environment):
        ok(await api.allocate("blue", "r00-n01", "r00-n18"))
        first = await labels_on("rack00", "blue")
        await until(others | {"r00-n01": first})
        ok(await api.allocate("blue", "r00-n02", "r01-n01"))
        await until(others | {"r00-n01": first, "r00-n02": first, NODES[2]: await labels_on("rack01", "blue")})
        ok(await api.set("blue", "r00-n02"))
        await until(others | {"r00-n02": first})
        ok(await api.set("blue"))
        await until(others)


async def test_the_api_server_takes_our_built_in_objects(api, cluster):
    ok(await api.post("/tenants", json={"name": "Team_1.x"}))
    ok(await api.allocate("Team_1.x", "r00-n01"))
    for params in ({"format": "slinky", "namespace": "default"}, {"format": "k8s-labels"}):
        text = (await api.get("/tenants/Team_1.x/topology", params=params)).text
        assert "serverside-applied" in cluster.kubectl("apply --server-side --dry-run=server -f -", text)
