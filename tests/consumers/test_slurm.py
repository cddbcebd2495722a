import asyncio
import re

import pytest

from fabricmgr.topology.formats import FORMATS
from fabricmgr.topology.slurm import node_topologies
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable
from tests.consumers.programs import SUITES, Slurm, SlurmRefused
from tests.support.api import ok
from tests.support.fabric import fences

pytestmark = pytest.mark.consumers


@pytest.fixture(params=SUITES)
def slurm(request, tmp_path):
    return Slurm(request.param, tmp_path)


def tenant(*sizes):
    """Host names interleave the racks, so that only the file can tell Slurm which belong together."""
    hosts = [
        Host(f"n{tray * len(sizes) + rack}", f"Rack_{rack}", 1, None, (f"leaf{rack}", f"spine{rack // 2}"))
        for rack, size in enumerate(sizes)
        for tray in range(size)
    ]
    return Topology("blue", hosts)


def load(slurm, name, topology, **options):
    text = FORMATS[name].render(topology, Options(slurm.version, **options))
    slurm.load([host.name for host in topology.hosts], FORMATS[name].file_name, text)


@pytest.mark.parametrize("name", ["slurm-block", "slurm-yaml"])
@pytest.mark.parametrize(
    ("sizes", "nodes", "segment"), [((18, 18), 32, 16), ((18, 4), 20, 4), ((10, 10, 7), 18, 6), ((1,), 1, 1)], ids=str
)
def test_each_segment_stays_inside_one_partition(slurm, name, sizes, nodes, segment):
    topology = tenant(*sizes)
    if name == "slurm-yaml" and slurm.version < "25.05":
        with pytest.raises(BadOption):
            load(slurm, name, topology)
        return
    load(slurm, name, topology)
    partitions = {block: {host.name for host in hosts} for block, hosts in topology.blocks.items()}
    assert slurm.groups("Block") == partitions
    picked = slurm.would_pick(nodes, segment)
    assert len(picked) == nodes
    assert all(len(picked & members) % segment == 0 for members in partitions.values())


def test_a_job_is_refused_when_no_partitions_hold_its_segments(slurm):
    load(slurm, "slurm-block", tenant(10, 10, 10))
    assert slurm.would_pick(24, 6) is None


@pytest.mark.parametrize("block_sizes", [[4], [2, 4, 16], [4, 8, 1024], [18], [18, 36, 144], [32768]], ids=str)
def test_we_refuse_exactly_the_block_sizes_that_slurm_refuses(slurm, block_sizes):
    topology = tenant(18, 4)
    try:
        load(slurm, "slurm-block", topology, block_sizes=block_sizes)
    except Unrenderable:
        text = FORMATS["slurm-block"].render(topology, Options("25.05", block_sizes))
        slurm.load([host.name for host in topology.hosts], "topology.conf", text)
        with pytest.raises(SlurmRefused):
            slurm.groups("Block")
    else:
        assert len(slurm.groups("Block")) == 2


def test_the_tree_loads_with_odd_names_and_unseen_hosts(slurm):
    odd = [Host(name, "R" * 63) for name in ["n08", "n09", "n010", "GPU-1.example", "x1234567890123", "login"]]
    topology = Topology("blue", [*tenant(3, 3, 2).hosts, *odd])
    load(slurm, "slurm-tree", topology)
    switches = slurm.groups("Switch")
    assert switches["fabric_root"] == {host.name for host in topology.hosts}
    assert switches["spine1"] == {"n2", "n5"}


def test_the_tree_loads_however_switches_are_named(slurm):
    paths = [("9" * 25, "s"), ("1", "s"), ("01", "s"), ("s", "n0"), ("x" * 70, "all"), ("1",), ("1", "t")]
    topology = Topology("blue", [Host(f"n{n}", "r", switches=path) for n, path in enumerate(paths)])
    load(slurm, "slurm-tree", topology)
    assert slurm.groups("Switch")["fabric_root"] == {host.name for host in topology.hosts}


def test_a_partition_that_names_nvlink_survives_the_last_trays_leaving(tmp_path):
    slurm = Slurm("forky", tmp_path)
    load(slurm, "slurm-yaml", Topology("blue", [Host("h1", "hgx")]))
    with (tmp_path / "slurm.conf").open("a") as settings:
        settings.write("PartitionName=train Nodes=ALL Topology=nvlink\n")
    assert "UP" in slurm.run("scontrol ping")


def test_slinkys_annotation_places_a_node_that_the_file_does_not_name(tmp_path):
    slurm, topology = Slurm("forky", tmp_path), Topology("blue", [*tenant(2, 1).hosts, Host("h1", "hgx")])
    pods = {f"slinky-{number}": host for number, host in enumerate(topology.hosts)}
    slurm.load(pods, "topology.yaml", FORMATS["slurm-yaml"].render(topology, Options()))
    with slurm.running() as (scontrol, _):
        for pod, host in pods.items():
            scontrol(f"update NodeName={pod} Topology={node_topologies(topology)[host.name]}")
        blocks, switches = scontrol("show topology nvlink"), scontrol("show topology infiniband")
    assert re.findall(r"BlockName=\S+ .*Nodes=(\S+)", blocks) == ["slinky-[0-1]", "slinky-2"]
    leaves = dict(re.findall(r"SwitchName=(\S+) Level=0 .*Nodes=(\S+)", switches))
    assert leaves == {"leaf0": "slinky-[0-1]", "leaf1": "slinky-2", "rack_hgx": "slinky-3"}


def test_a_larger_block_is_the_two_racks_that_share_a_spine(slurm):
    racks = {"a": "spine1", "b": "spine2", "c": "spine2"}
    hosts = [Host(f"{r}{n}", r, 1, None, (f"leaf-{r}", spine, "core")) for r, spine in racks.items() for n in range(4)]
    load(slurm, "slurm-block", Topology("blue", hosts), block_sizes=[4, 8])
    picked = re.search(r"on nodes (\S+)", slurm.run("sbatch --test-only -N8 --wrap true"))
    assert picked[1] == "b[0-3],c[0-3]"


async def test_a_tenant_placed_by_count_is_scheduled_within_the_racks_partitions(slurm, api, sim):
    ok(await api.post("/tenants/blue/allocate", json={"count": 88}))
    partitions = [
        {node for node, _ in gpus} for (device, _), gpus in (await fences(sim)).items() if device != "compute"
    ]
    params = {"format": "slurm-block", "slurm_version": slurm.version}
    slurm.load(
        sorted(set().union(*partitions)), "topology.conf", (await api.get("/tenants/blue/topology", params=params)).text
    )
    picked = await asyncio.to_thread(slurm.would_pick, 20, 4)
    assert sorted(len(picked & members) for members in partitions) == [4, 16]
