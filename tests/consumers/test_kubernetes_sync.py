import asyncio
import json

import pytest

from tests.consumers.programs import kube_apiserver
from tests.support.api import ok, until_passes
from tests.support.command import finished, running

pytestmark = pytest.mark.consumers

NODES = ["r00-n01", "r00-n02", "r01-n01.example.net", "r02-n01"]
THEIRS = {"team": "vision"}
SLINKY = "topology.slinky.slurm.net/spec"
OLDEST = ["kueue-0.15.0", "kai-0.15.0", "volcano-1.14.1", "nfd-0.17.3"]
NEWEST = ["kueue-0.17.8", "kai-0.19.0", "volcano-1.14.1", "nfd-0.19.0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kube_apiserver(tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.add_nodes(NODES, **THEIRS)
        for namespace in ("slurm", "node-feature-discovery"):
            cluster.kubectl(f"create namespace {namespace}")
        yield cluster


async def command(api, cluster, line, status=0):
    """What `fabricmgr kubernetes` prints on standard output and on standard error."""
    async with running(api, "kubernetes", *line.split(), environment=cluster.environment) as process:
        printed, warned = (each.decode() for each in await process.communicate())
    assert process.returncode == status, warned
    return printed, warned


def marks(cluster):
    return {
        name: (node["metadata"]["labels"], node["metadata"].get("annotations", {}), node["spec"].get("taints", []))
        for name, node in cluster.items("nodes").items()
    }


@pytest.fixture(autouse=True)
def _as_new(cluster):
    yield
    cluster.kubectl("delete nodes --all --wait=false")
    cluster.add_nodes(NODES, **THEIRS)


async def test_labels_follow_a_grow_and_a_shrink(api, sim, cluster):
    token = ok(await api.post("/tokens", json={"name": "k8s", "role": "tenant", "tenant": "blue"}))["token"]
    environment = cluster.environment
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


@pytest.mark.parametrize("releases", [OLDEST, NEWEST], ids=["oldest", "newest"])
async def test_each_format_fits_its_projects_crd(api, cluster, releases):
    ok(await api.post("/tenants", json={"name": "Team_1.x"}))
    ok(await api.allocate("Team_1.x", "r00-n01", "r00-n02", "r01-n01"))
    with cluster.with_crds(*releases):
        for name in ("kueue", "kai", "volcano", "nfd"):
            text = (await api.get("/tenants/Team_1.x/topology", params={"format": name})).text
            assert "created" in cluster.kubectl("create --validate=strict --dry-run=server -f -", text)
            with pytest.raises(AssertionError, match="unknown field"):
                cluster.kubectl("create --dry-run=server -f -", text.replace('"spec": {', '"spec": {"odd": 1, '))


async def test_a_kueue_below_the_floor_is_named_and_holds_up_no_label(api, cluster):
    ok(await api.allocate("blue", "r00-n01"))
    with cluster.with_crds("kueue-0.14.0"):
        _, warned = await command(api, cluster, "sync blue --once --with kueue", status=1)
    assert "needs Kueue 0.15 or later" in warned
    assert marks(cluster)["r00-n01"][0]["fabricmgr/tenant"] == "blue"


async def test_objects_name_the_clusters_own_nodes_and_leave_with_their_trays(api, cluster):
    addons = "--with kueue --with kai --with volcano --with nfd --with slinky"
    untouched = marks(cluster)

    def named():
        members = (member for each in cluster.items("hypernodes").values() for member in each["spec"]["members"])
        features = (each["metadata"]["labels"] for each in cluster.items("nodefeatures -A").values())
        volcano = sorted(member["selector"]["exactMatch"]["name"] for member in members if member["type"] == "Node")
        assert volcano == sorted(labels["nfd.node.kubernetes.io/node-name"] for labels in features)
        return volcano

    def objects():
        return cluster.kubectl("get hypernodes,nodefeatures,nodefeaturegroups -A -o name").split()

    with cluster.with_crds(*NEWEST):
        ok(await api.allocate("gold", "r02-n01"))
        await command(api, cluster, "sync gold --once --with volcano --with nfd")
        golds, before = objects(), marks(cluster)
        ok(await api.allocate("blue", "r00-n01", "r00-n18", "r01-n01"))
        planned, _ = await command(api, cluster, f"sync blue --dry-run {addons}")
        assert (objects(), marks(cluster)) == (golds, before)
        printed, warned = await command(api, cluster, f"sync blue --once {addons}")
        assert printed == planned and "no node for r00-n18" in warned
        assert named() == ["r00-n01", "r01-n01.example.net", "r02-n01"]
        assert list(marks(cluster)) == NODES
        block = (await api.read("/tenants/blue/topology"))["blocks"][1]["name"]
        assert marks(cluster)[NODES[2]][1] == {SLINKY: f"nvlink:{block},infiniband:leaf-rack01-0"}
        assert (await command(api, cluster, f"sync blue --once {addons}"))[0] == ""

        cluster.kubectl("""patch -n slurm configmap blue-topology -p '{"data": {"gres.conf": "theirs"}}'""")
        ok(await api.release("blue", "r01-n01"))
        await command(api, cluster, f"sync blue --once {addons}")
        assert named() == ["r00-n01", "r02-n01"]
        assert not [name for name in objects() if "rack01" in name]
        assert marks(cluster)[NODES[2]] == untouched[NODES[2]]
        file = (await api.get("/tenants/blue/topology", params={"format": "slurm-yaml"})).text
        kept = cluster.items("configmaps -n slurm")["blue-topology"]["data"]
        assert kept == {"topology.yaml": file, "gres.conf": "theirs"}

        ok(await api.delete("/tenants/blue", params={"force": True}))
        await command(api, cluster, f"clean blue {addons}")
        assert (objects(), marks(cluster)) == (golds, before)


async def test_an_annotation_and_an_object_that_are_not_ours_stay(api, cluster):
    ok(await api.allocate("blue", "r00-n01"))
    cluster.kubectl(f"annotate node r00-n01 {SLINKY}=topo-switch:s1")
    theirs = {"apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology", "metadata": {"name": "blue"}}
    with cluster.with_crds("kai-0.19.0"):
        cluster.kubectl("create -f -", json.dumps(theirs | {"spec": {"levels": [{"nodeLabel": "zone"}]}}))
        assert "already exists" in (await command(api, cluster, "sync blue --once --with kai", status=1))[1]
    ok(await api.set("blue"))
    await command(api, cluster, "sync blue --once")
    assert marks(cluster)["r00-n01"] == (THEIRS, {SLINKY: "topo-switch:s1"}, [])
