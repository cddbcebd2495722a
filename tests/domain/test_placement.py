from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.placement import (
    BadCount,
    NoCapacity,
    RackSpace,
    Tray,
    capacity,
    choose_gpus,
    choose_racks,
    choose_release,
)

WHOLE = (0, 1, 2, 3)


def racks(**free):
    return [RackSpace(name, trays) for name, trays in free.items()]


@pytest.mark.parametrize(
    ("site", "count", "segment", "expected"),
    [
        (racks(a=18, b=5, c=9), 16, None, {"b": 16}),
        (racks(a=18, b=16, c=17, d=15), 128, None, {"b": 64, "c": 64}),
        (racks(a=18, b=18, c=10, d=10), 80, None, {"c": 40, "d": 40}),
        (racks(a=18, b=18, c=18), 144, None, {"a": 72, "b": 72}),
        (racks(a=3, b=3, c=1), 20, None, {"a": 12, "b": 8}),
        (racks(a=18, b=7), 96, 6, {"a": 72, "b": 24}),
        ([RackSpace(name, 9, trays=9) for name in "abcd"], 128, None, {"a": 36, "b": 36, "c": 36, "d": 20}),
    ],
    ids=["tightest", "default-segment", "large-holes-stay", "no-default", "spread", "segments", "nvl36"],
)
def test_choice(site, count, segment, expected):
    assert choose_racks(site, count, segment) == expected


def test_a_tenant_grows_where_it_is():
    site = [RackSpace("home", 10, own=True), RackSpace("tight", 2), RackSpace("empty", 18)]
    assert choose_racks(site, 8) == {"home": 8}
    assert choose_racks(site, 48, segment=2) == {"home": 40, "tight": 8}
    assert choose_racks(site, 48) == {"empty": 48}


def test_near_switches_beat_a_tight_fit():
    site = [
        RackSpace("a", 16, switches=("l1", "s1")),
        RackSpace("b", 16, switches=("l2", "s2")),
        RackSpace("c", 18, switches=("l3", "s2")),
        RackSpace("d", 18, switches=("l3", "s2")),
    ]
    assert set(choose_racks(site, 128)) == {"c", "d"}
    assert set(choose_racks(site, 192)) == {"b", "c", "d"}
    assert set(choose_racks([*site, RackSpace("home", 0, own=True, switches=("l9", "s2"))], 64)) == {"b"}


def test_a_request_stays_on_one_fabric_and_one_kind_of_hardware():
    site = [RackSpace("a", 18, fabric="east"), RackSpace("b", 18, fabric="west"), RackSpace("c", 18, fabric=None)]
    with pytest.raises(NoCapacity, match="most that would fit is 72"):
        choose_racks(site, 76)
    hgx = RackSpace("hgx", 100, trays=100, tray_gpus=8, fabric="east", whole_nodes=True)
    assert choose_racks([site[0], hgx], 64) == {"a": 64}
    assert choose_racks([site[0], hgx], 80) == {"hgx": 80}
    with pytest.raises(NoCapacity):
        choose_racks([site[0]._replace(own=True), hgx], 80)
    with pytest.raises(BadCount, match=r"whole nodes.*Ask for 8 or 16"):
        choose_racks([hgx], 12)


def test_refusals_say_what_would_fit():
    with pytest.raises(NoCapacity, match="64 GPUs in segments of 16, or all 128 in segments of 8"):
        choose_racks(racks(a=18, b=9, c=9), 128)
    with pytest.raises(NoCapacity, match="fit: 40 GPUs in segments of 1"):
        choose_racks(racks(a=10), 128)
    with pytest.raises(NoCapacity, match="no whole tray is free"):
        choose_racks([], 4)
    with pytest.raises(BadCount, match="Ask for 64 or 128"):
        choose_racks(racks(a=18, b=18), 100, 16)


def test_odd_gpus_go_on_a_tray_that_is_already_broken_into():
    assert choose_racks([RackSpace("a", 18), RackSpace("b", 0, spare_gpus=3)], 3) == {"b": 3}
    trays = [Tray("n1", WHOLE), Tray("n2", (0, 1, 3)), Tray("n3", (2, 3), own=True)]
    assert choose_gpus(trays, 2, 4) == {"n3": [2, 3]}
    assert choose_gpus(trays, 7, 4) == {"n1": [0, 1, 2, 3], "n2": [0, 1, 3]}
    assert choose_gpus(trays[:1], 1, 4) == {"n1": [0]}


def test_the_nodes_of_a_large_group_share_a_leaf_where_they_can():
    leaves = {"l1": 2, "l2": 5, "l3": 3}
    trays = [Tray(f"{leaf}-{i}", WHOLE, switches=(leaf, "s")) for leaf, free in leaves.items() for i in range(free)]
    assert set(choose_gpus(trays, 12, 4)) == {"l3-0", "l3-1", "l3-2"}


def test_what_is_given_back_first():
    trays = {"a9": (1, 4), "a10": (1, 4), "a11": (1, 2), "b1": (2, 4)}
    held = [Gpu(0, node, index, rack, None, []) for node, (rack, size) in trays.items() for index in range(size)]

    def nodes(*arguments):
        return [gpu.node for gpu in choose_release(*arguments)]

    assert nodes(held, 8) == ["b1"] * 4 + ["a10"] * 4
    assert nodes(held, 6) == ["a11"] * 2 + ["b1"] * 4
    assert nodes(held, 4, {2}) == ["a10"] * 4
    assert nodes([replace(held[0], health="missing"), *held[1:]], 4) == ["a9"] * 4
    with pytest.raises(BadCount, match="has 14 GPUs"):
        nodes(held, 15)
    with pytest.raises(BadCount, match="released whole"):
        nodes([replace(gpu, hgx=True) for gpu in held[:8]], 6)


def test_capacity():
    figures = capacity(racks(a=18, b=16, c=6))
    assert (figures.free_gpus, figures.fragmentation) == (160, 6 / 40)
    assert [figures.largest[segment] for segment in (1, 4, 16, 18)] == [160, 144, 128, 72]
    assert capacity(racks(a=18)).fragmentation == capacity([]).fragmentation == 0


sites = st.lists(
    st.tuples(st.integers(0, 18), st.integers(0, 3), st.booleans(), st.sampled_from([None, 0, 1, 2, 3])), max_size=6
).map(
    lambda rows: [
        RackSpace(
            f"r{i}", free, spare_gpus=spare, own=own, switches=() if leaf is None else (f"l{leaf}", f"s{leaf // 2}")
        )
        for i, (free, spare, own, leaf) in enumerate(rows)
    ]
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(sites, st.integers(1, 18), st.integers(1, 5), st.integers(0, 3))
def test_placement_is_exact_and_never_refuses_what_fits(site, segment, segments, short):
    count = segments * segment * 4 - short

    def fits(racks):
        lucky = [None, *(rack for rack in racks if short and rack.spare_gpus >= 4 - short)]
        return any(sum((rack.free_trays + (rack is one)) // segment for rack in racks) >= segments for one in lucky)

    if not fits(site):
        with pytest.raises(NoCapacity):
            choose_racks(site, count, segment)
        return
    shares = choose_racks(site, count, segment)
    assert sum(shares.values()) == count
    assert shares == choose_racks(site[::-1], count, segment)
    for rack in site:
        if rack.name in shares:
            trays = [Tray(f"n{i}", WHOLE) for i in range(rack.free_trays)] + [Tray("spare", range(rack.spare_gpus))]
            chosen = choose_gpus(trays, shares[rack.name], 4)
            assert sum(map(len, chosen.values())) == shares[rack.name]
            assert chosen and len(chosen) % segment == 0
    if not short and not any(rack.own for rack in site):
        assert not any(map(fits, combinations(site, len(shares) - 1)))
