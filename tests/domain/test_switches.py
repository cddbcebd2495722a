from dataclasses import replace
from pathlib import Path

import pytest

from fabricmgr.domain.devices import Link, LinkEnd
from fabricmgr.domain.ibnetdiscover import DiscoveryError, read_ibnetdiscover
from fabricmgr.domain.switches import port_switches, switch_tree

# Printed by ibnetdiscover 44 for tests/consumers/rails.net.
CAPTURE = (Path(__file__).parent / "samples" / "ibnetdiscover.txt").read_text()
LINKS = read_ibnetdiscover(CAPTURE)
PORTS = {f"n{n}": [f"0x{0x0200000000000001 + 0x20 * n + 0x10 * rail:016x}" for rail in (0, 1)] for n in range(1, 7)}


def tree(links, nodes=PORTS):
    leaves = port_switches(links)
    return switch_tree(links, {node: {leaves[port] for port in PORTS[node] if port in leaves} for node in nodes})


def test_each_cable_is_read_once_with_the_ports_guid():
    assert len(LINKS) == 13 + 6 + 5
    host = LinkEnd("0x0200000000000021", "n1 mlx5_0", 1, is_switch=False)
    assert Link(host, LinkEnd("0x0200000000001000", "leaf1", 1, is_switch=True), "4x", "HDR") in LINKS


@pytest.mark.parametrize(
    "change", [str.rstrip, lambda text: "$ ibnetdiscover\n" + text.expandtabs().replace("\n", "\r\n")]
)
def test_a_capture_pasted_from_a_terminal_reads_the_same(change):
    assert read_ibnetdiscover(change(CAPTURE)) == LINKS


def test_a_hosts_description_cannot_pose_as_anything_else():
    links = read_ibnetdiscover(CAPTURE.replace("n1 mlx5_0", 'x" lid 1 1xSDR "y'))
    assert [(link.a.guid, link.width, link.speed) for link in links] == [(x.a.guid, x.width, x.speed) for x in LINKS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAPTURE[: CAPTURE.rindex("vendid")], "cut short"),
        (CAPTURE * 2, "one run"),
        ('Ca\t1 "H-0200000000000010"\t\t# "ufm1 mlx5_0"\n', "No cables"),
        (CAPTURE + "[3] nonsense", "not a port"),
    ],
    ids=["truncated", "twice", "lone-host", "garbled"],
)
def test_a_partial_capture_is_not_taken_for_the_fabric(text, message):
    with pytest.raises(DiscoveryError, match=message):
        read_ibnetdiscover(text)


def test_rails_are_grouped_into_three_tiers():
    found = tree(LINKS)
    assert found.paths == {
        **dict.fromkeys(["n1", "n2"], ("leaf1", "spine1", "core1")),
        **dict.fromkeys(["n3", "n4"], ("leaf3", "spine1", "core1")),
        **dict.fromkeys(["n5", "n6"], ("leaf5", "spine3", "core1")),
    }
    assert len(found.switches) == 12
    assert all(switch.name.startswith(("leaf", "spine", "core")[switch.tier]) for switch in found.switches.values())
    assert tree(LINKS[::-1]) == found


def test_a_lost_cable_moves_no_node():
    for lost in LINKS:
        if not lost.a.is_switch:
            assert tree([link for link in LINKS if link != lost]).paths == tree(LINKS).paths


def test_other_hosts_leaves_are_not_cores():
    two_tiers = [link for link in LINKS if not link.b.name.startswith("core")]
    assert tree(two_tiers, ["n1"]).paths == {"n1": ("leaf1", "spine1")}


def test_switches_with_the_factory_description_stay_apart():
    links = [replace(link, b=replace(link.b, name="Quantum-2 Mellanox Technologies")) for link in LINKS]
    assert len({path[0] for path in tree(links).paths.values()}) == 3
