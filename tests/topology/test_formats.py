import json
from dataclasses import replace

import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from fabricmgr.domain.labels import label_changes, match_nodes
from fabricmgr.topology.formats import FORMATS
from fabricmgr.topology.graph import read_graph
from fabricmgr.topology.slurm import hostlist
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable, enclosing_tiers, identifier

HOSTS = [
    *(Host(f"a{n:02}", "r1", 7, "aaaa-1", ("leaf1", "spine1")) for n in range(1, 19)),
    *(Host(f"B{n}", "r2", 7, "bbbb-2", ("leaf5", "spine1")) for n in range(8, 12)),
]
BLUE = Topology("blue", HOSTS, tiers=(0, 1))
EMPTY = Topology("blue", [])


def render(name, topology=BLUE, **options):
    return FORMATS[name].render(topology, Options(**options))


def settings_of(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def test_blocks_are_partitions_and_the_base_size_suits_the_version():
    blocks = ["BlockName=r1-p7 Nodes=a[01-18]", "BlockName=r2-p7 Nodes=B[8-9],B[10-11]"]
    assert settings_of(render("slurm-block", slurm_version="25.05")) == [*blocks, "BlockSizes=18"]
    assert settings_of(render("slurm-block", slurm_version="slurm 24.11.5")) == [*blocks, "BlockSizes=4"]
    assert render("slurm-block") == render("slurm-block", slurm_version="24.05")


def test_the_tree_has_one_root_and_every_node():
    assert settings_of(render("slurm-tree", Topology("blue", [*HOSTS, Host("c1", "r3")]))) == [
        "SwitchName=rack_r3 Nodes=c1",
        "SwitchName=leaf1 Nodes=a[01-18]",
        "SwitchName=leaf5 Nodes=B[8-9],B[10-11]",
        "SwitchName=spine1 Switches=leaf1,leaf5",
        "SwitchName=fabric_root Switches=rack_r3,spine1",
    ]


def test_yaml_and_the_slinky_config_map():
    nvlink, infiniband, flat = YAML(typ="safe").load(render("slurm-yaml"))
    assert [entry["cluster_default"] for entry in (nvlink, infiniband, flat)] == [True, False, False]
    assert nvlink["block"]["blocks"][0] == {"block": "r1-p7", "nodes": "a[01-18]"}
    assert json.loads(render("slinky"))["data"] == {"topology.yaml": render("slurm-yaml")}
    assert json.loads(render("slinky", slurm_version="24.11"))["data"] == {"topology.conf": render("slurm-block")}


@pytest.mark.parametrize(
    ("name", "topology", "options", "error"),
    [
        ("slurm-block", BLUE, {"slurm_version": "23.11"}, BadOption),
        ("slurm-block", BLUE, {"slurm_version": "latest"}, BadOption),
        ("slurm-yaml", BLUE, {"slurm_version": "24.11"}, BadOption),
        ("slurm-yaml", BLUE, {"block_sizes": [18, 54]}, BadOption),
        ("slurm-yaml", BLUE, {"block_sizes": [36, 18]}, BadOption),
        ("slurm-yaml", BLUE, {"block_sizes": [0]}, BadOption),
        ("slurm-block", BLUE, {"slurm_version": "24.11", "block_sizes": [18]}, Unrenderable),
        ("slurm-block", EMPTY, {}, Unrenderable),
        ("slurm-tree", EMPTY, {}, Unrenderable),
        ("slurm-yaml", EMPTY, {}, Unrenderable),
        ("slinky", EMPTY, {}, Unrenderable),
        ("slurm-tree", Topology("blue", [Host("n" + "9" * 20, "r1")]), {}, Unrenderable),
        ("slurm-tree", Topology("blue", [Host("n1\nInclude x", "r1")]), {}, Unrenderable),
        ("k8s-labels", Topology("blue", [Host("n_1", "r1")]), {}, Unrenderable),
        ("nfd", Topology("blue", [Host("n1." + "x" * 61, "r1")]), {}, Unrenderable),
        ("nfd", BLUE, {"namespace": "Not one"}, BadOption),
        ("imex", BLUE, {}, Unrenderable),
        ("imex", BLUE, {"node": "another-tenants"}, Unrenderable),
    ],
)
def test_nothing_is_written_that_its_reader_would_refuse(name, topology, options, error):
    with pytest.raises(error):
        render(name, topology, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_equal_state_gives_equal_bytes(name):
    assert render(name, node="a01") == render(name, replace(BLUE, hosts=HOSTS[::-1]), node="a01")


@settings(derandomize=True, deadline=None)
@given(st.sets(st.from_regex(r"[ab](1-n)?[0189]{0,3}", fullmatch=True), min_size=1))
def test_a_hostlist_expands_to_its_hosts(names):
    assert set(NodeSet(hostlist(Host(name, "r") for name in names))) == names


def test_identifiers_stay_distinct_and_short():
    names = {identifier(text) for text in ["a-b", "a_b", "A-b", "x" * 70, "x" * 71, "_"]}
    assert len(names) == 6
    assert max(map(len, names)) <= 63


def test_every_node_has_every_label():
    items = json.loads(render("k8s-labels", replace(BLUE, hosts=[HOSTS[-1], Host("h1", "hgx")])))["items"]
    assert {item["metadata"]["name"]: list(item["metadata"]["labels"].values()) for item in items} == {
        "b11": ["blue", "bbbb-2.7", "leaf5", "spine1"],
        "h1": ["blue", "node-h1", "unknown-hgx", "unknown-hgx"],
    }


def test_levels_run_widest_first_and_leave_out_tiers_that_split_a_rack():
    tiers = enclosing_tiers([("r1", ("l1", "s1", "c")), ("r1", ("l2", "s1", "c")), (None, ("l3", "s2", "c"))])
    levels = json.loads(render("kueue", replace(EMPTY, tiers=tiers)))["spec"]["levels"]
    assert [level["nodeLabel"].partition("/")[2] for level in levels] == ["tier-2", "tier-1", "domain", "hostname"]


def test_hyper_nodes_form_a_tree():
    items = json.loads(render("volcano"))["items"]
    tree = {i["metadata"]["name"]: [m["selector"]["exactMatch"]["name"] for m in i["spec"]["members"]] for i in items}
    assert tree["blue-spine1"] == ["blue-leaf1", "blue-leaf5"]
    assert tree["blue-leaf5"] == ["blue-r2-p7"]
    assert tree["blue-r2-p7"] == ["b8", "b9", "b10", "b11"]


def test_imex_gives_every_member_the_same_file():
    assert render("imex", node="b8") == render("imex", node="B11") == "B8\nB9\nB10\nB11\n"


def test_imex_finds_a_node_with_or_without_its_domain():
    names = ["a", "b.hall1.example", "c.hall1", "c.hall2"]
    topology = Topology("blue", [Host(name, f"r{n}", 1) for n, name in enumerate(names)])
    asked = ["A.hall1.example", "b", "b.hall1.example.", "c.hall2"]
    assert [render("imex", topology, node=node).strip() for node in asked] == ["a", names[1], names[1], "c.hall2"]
    with pytest.raises(BadOption, match=r"c\.hall1, c\.hall2"):
        render("imex", topology, node="c")
    with pytest.raises(Unrenderable):
        render("imex", topology, node="b.hall2.example")


def test_yaml_keeps_every_name_that_a_slurm_partition_may_use():
    entries = YAML(typ="safe").load(render("slurm-yaml", Topology("blue", [Host("h1", "hgx")])))
    defaults = {entry["topology"]: entry["cluster_default"] for entry in entries}
    assert defaults == {"infiniband": True, "nvlink": False, "flat": False}


@pytest.mark.parametrize(
    ("spines", "sizes", "padded", "packed", "warned"),
    [
        ("a bc", [4, 8], "a_bc", "bca", False),
        ("a bc", [4], "abc", "abc", False),
        ("ab cd", [4, 8, 16], "abcd", "abcd", False),
        ("a b", [4, 8], "ab", "ab", False),
        ("abc def", [4, 8], "abc_def", "abdecf", True),
        ("a bcde", [4, 8, 16], "a___bcde", "bcdea", False),
    ],
)
def test_larger_blocks_follow_the_switches(spines, sizes, padded, packed, warned):
    places = [(rack, (f"leaf-{rack}", f"spine-{racks}", "core")) for racks in spines.split() for rack in racks]
    topology = Topology("blue", [Host(f"{rack}{n}", rack, 1, None, path) for rack, path in places for n in range(4)])
    for version, expected in (("25.05", padded), ("24.11", packed)):
        options = Options(version, sizes)
        lines = settings_of(FORMATS["slurm-block"].render(topology, options))[:-1]
        assert "".join(line.partition("Nodes=")[2][:1] or "_" for line in lines) == expected
        assert bool(FORMATS["slurm-block"].warnings(topology, options)) == (warned and version == "24.11")


def test_a_switch_named_like_a_block_is_another_hyper_node():
    topology = Topology("blue", [Host("n1", "r1", 7, None, ("r1-p7",))], tiers=[0])
    assert len({item["metadata"]["name"] for item in json.loads(render("volcano", topology))["items"]}) == 2


def test_nodes_match_with_or_without_a_domain_unless_that_is_ambiguous():
    found = match_nodes(["a", "b", "c.site", "d", "e.one"], ["a", "a.x", "b.x", "c", "d.x", "d.y", "e.two"])
    assert found == {"a": "a", "b": "b.x", "c.site": "c"}
    assert match_nodes(["c.hall1", "c.hall2"], ["c"]) == {}


@pytest.mark.parametrize("name", FORMATS)
def test_a_client_renders_from_the_graph_what_the_server_would(name):
    topology = replace(BLUE, hosts=[*HOSTS, Host("h1", "hgx")], failed={"a01": "failed"})
    assert render(name, read_graph(render("graph", topology)), node="a01") == render(name, topology, node="a01")


def test_only_our_own_stale_labels_are_removed():
    have = {"fabricmgr/tenant": "blue", "fabric.topograph.run/tier-2": "core1", "team": "x"}
    assert label_changes("blue", have, {}) == {"fabricmgr/tenant": None, "fabric.topograph.run/tier-2": None}
    assert label_changes("blue", have, {"fabricmgr/tenant": "blue"}) == {"fabric.topograph.run/tier-2": None}
    assert label_changes("red", have, {}) == {}
