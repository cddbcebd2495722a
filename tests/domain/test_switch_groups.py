from dataclasses import replace
from itertools import combinations
from pathlib import Path

from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from fabricmgr.domain.switches import REMEMBER_CABLES_S, cables_down, port_switches, switch_tree
from tests.support.captures import links_of

SMALL = links_of("small")
THREE_TIERS = read_ibnetdiscover((Path(__file__).parent / "samples" / "ibnetdiscover.txt").read_text())
PATHS = {"node1": ("leaf1", "spine1"), "node2": ("leaf3", "spine1")}


def paths(*readings, apart_s=1):
    """Each node's groups after the last of several readings of a fabric."""
    known, groups = [], ()
    for turn, up in enumerate(readings):
        now_s = turn * apart_s
        down = cables_down(up, [(link, since_s or now_s) for link, since_s in known], now_s)
        known = [*down.items(), *((link, None) for link in up)]
        links = [link for link, _ in known]
        hosts = {end.guid: end.name.split()[0] for x in links for end in (x.a, x.b) if end.name.startswith("n")}
        leaves = {node: set() for node in hosts.values()}
        for port, leaf in port_switches(links).items():
            leaves.get(hosts.get(port), set()).add(leaf)
        tree = switch_tree(links, leaves, groups)
        groups = tree.groups
    return tree.paths


def without(links, *names):
    return [link for link in links if not {link.a.name, link.b.name} & set(names)]


def renamed(links, name, /, **changes):
    def end(old):
        return replace(old, **changes) if old.name == name else old

    return [replace(link, a=end(link.a), b=end(link.b)) for link in links]


def test_no_group_changes_while_any_two_switches_are_away_or_as_they_return():
    before = paths(THREE_TIERS)
    switches = sorted({end.name for link in THREE_TIERS for end in (link.a, link.b) if end.is_switch})
    for first, second in combinations(switches, 2):
        readings = [THREE_TIERS, without(THREE_TIERS, first, second), without(THREE_TIERS, second), THREE_TIERS]
        assert [paths(*readings[:count]) for count in (2, 3, 4)] == [before] * 3


def test_a_group_keeps_its_name_when_a_switch_joins_leaves_for_good_or_is_replaced():
    lacking = without(SMALL, "spine1")
    assert paths(lacking, SMALL)["node1"] == ("leaf1", "spine2")
    assert paths(SMALL, lacking, lacking, apart_s=REMEMBER_CABLES_S) == PATHS
    assert paths(SMALL, renamed(SMALL, "leaf1", guid="0x00000000000000aa")) == PATHS


def test_a_cable_that_stays_down_is_forgotten_after_a_week():
    flat = without(THREE_TIERS, "core1", "core2")
    assert paths(THREE_TIERS, flat, flat, apart_s=REMEMBER_CABLES_S - 1)["n1"] == ("leaf1", "spine1", "core1")
    assert paths(THREE_TIERS, flat, flat, apart_s=REMEMBER_CABLES_S)["n1"] == ("leaf1", "spine1")


def test_a_group_follows_the_renaming_of_its_own_switch_and_no_other():
    assert paths(SMALL, renamed(SMALL, "leaf1", name="hall1-leaf1"))["node1"] == ("hall1-leaf1", "spine1")
    assert paths(SMALL, renamed(SMALL, "leaf2", name="a-leaf")) == PATHS
    assert paths(SMALL, renamed(SMALL, "leaf4", name="leaf1")) == PATHS
    assert paths(SMALL, renamed(SMALL, "leaf1", name="Quantum-2 Mellanox Technologies")) == PATHS


def test_groups_that_a_wrong_cable_merged_get_their_names_back():
    crossed = [
        replace(link, a=replace(SMALL[0].a, port=2)) if link.b.name == "node2 mlx5_1" else link for link in SMALL
    ]
    assert paths(SMALL, crossed)["node2"] == ("leaf1", "spine1")
    assert paths(SMALL, crossed, SMALL) == PATHS


def test_nothing_is_kept_of_a_fabric_that_another_has_replaced():
    assert paths(SMALL, links_of("xdr-four-chip-switch")) == {
        "node1": ("leaf1", "spine1"),
        "node2": ("leaf2", "spine1"),
    }


def test_a_leaf_without_hosts_is_no_core():
    assert paths(links_of("empty-leaf-becomes-core")) == PATHS
    assert paths(without(SMALL, "node2 mlx5_0", "node2 mlx5_1")) == {"node1": PATHS["node1"]}
    emptied = without(THREE_TIERS, *(f"n{node} mlx5_{rail}" for node in (3, 4, 5, 6) for rail in (0, 1)))
    assert paths(emptied)["n1"] == ("leaf1", "spine1", "core1")
