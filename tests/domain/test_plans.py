import re
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabricmgr.domain import cabling
from fabricmgr.domain.cabling import check_cabling, read_plan, write_plan
from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from fabricmgr.domain.sheets import SheetError
from tests.support.captures import FOLDER, SITE_PORTS, capture, links_of, plan

SMALL, PLAN = links_of("small"), plan("small")
HEADER = "device A,port A,device B,port B"
BLADES, XDR = "plan-port-spellings-blades", "xdr-four-chip-switch"


def faults(text, links=SMALL, site_ports=SITE_PORTS):
    return [(fault.kind, fault.line) for fault in check_cabling(read_plan(text), links, site_ports)]


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.csv")))
def test_each_plan_passes_as_it_is_and_shows_any_one_cable_that_is_pulled(name):
    links = links_of(name) if name in (BLADES, XDR) else SMALL
    assert faults(plan(name), links) == []
    for pulled in links:
        assert [kind for kind, _ in faults(plan(name), [link for link in links if link != pulled])] == ["missing"]


@pytest.mark.parametrize("port", ["port33", "P33", "IB Port 33", "1/17/1", "IB1/17/1", "SW17P1", "leaf1 33"])
def test_more_spellings_of_a_switchs_port(port):
    assert faults(PLAN.replace("leaf1,33", f"leaf1,{port}")) == []


@pytest.mark.parametrize("device", ["LEAF1.hall1.example.net", "MF0;leaf1:MQM9700/U1", "\x1b[32mleaf1\x1b[0m\0"])
def test_more_spellings_of_a_switch(device):
    assert faults(PLAN.replace("leaf1,33", f"{device},33")) == []


def test_a_switch_with_one_port_in_each_cage_counts_them_differently():
    text = plan(BLADES)
    assert faults(text.replace("leaf1,21", "leaf1,IB1/21"), links_of(BLADES)) == []
    with pytest.raises(SheetError, match="Line 3: '11/1' names no port of leaf1"):
        faults(text.replace("leaf1,21", "leaf1,11/1"), links_of(BLADES))
    with pytest.raises(SheetError, match=r"Line 3: '7' names no port of director1\. Give its blade"):
        faults(text.replace("Blade 03_Port 1/7", "7"), links_of(BLADES))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("leaf1,33", "leaf1,uplink 1", "Line 6: 'uplink 1' names no port of leaf1. Give the port's number"),
        ("leaf1,33", "leaf1,17/3", "Line 6: '17/3' names no port"),
        ("leaf1,33", "leaf1,Blade 1_Port 1/1", "Line 6: .* names no port"),
        ("node1,mlx5_0", "node1,HCA-1", "Line 2: .* Its ports are called gpu0, gpu1, mlx5_0"),
        ("node1,mlx5_0", "node1,1", "Line 2: '1' names no port of node1"),
        ("node1,mlx5_0", "node1,GPU A", "Line 2: 'GPU A' names no port of node1"),
    ],
)
def test_a_spelling_that_leads_nowhere_is_refused_and_no_cable_is_blamed(right, wrong, message):
    with pytest.raises(SheetError, match=message):
        faults(PLAN.replace(right, wrong))


def test_a_port_that_is_down_is_one_port_under_all_its_spellings():
    assert faults(PLAN + "leaf1,18/1,spine1,9\nspine1,sw5p1,leaf1,Port 35\n") == [("missing", 14)]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("Near,Jack,Far,Plug", "No header was found: line 2 names none"),
        ("StartDevice,Jack,Far,Plug", "header on line 2 has no column for 'port A', 'device B', 'port B'"),
        ("Name,Port,Name,Port,Name", "Line 2: the columns 'Name' and 'Name' both mean"),
    ],
)
def test_a_refusal_points_at_the_real_header(header, message):
    with pytest.raises(SheetError, match=message):
        faults("Hall 1\n" + plan("plan-port-spellings-words").replace(HEADER, header))


def test_a_speed_in_megabits_is_the_whole_links():
    sheet = plan("plan-headers-ndt-sheet")
    for slower in ({"width": "2x"}, {"speed": "HDR"}):
        links = [replace(SMALL[0], **slower), *SMALL[1:]]
        assert faults(sheet, links) == [("degraded", 2)]
        assert faults(sheet.replace("400000", '"200,000"', 1), links) == []


def without(text, *lines):
    return read_ibnetdiscover(re.sub(rf"(?m)^.*({'|'.join(map(re.escape, lines))}).*\n", "", text))


def test_a_cable_that_lacks_a_plane_is_degraded_even_where_all_of_them_do():
    first_plane = without(capture(XDR), '"H-a0b1c20300bb0010"[1]', '"S-a0b1c20300aa1000"[1]')
    assert faults(plan(XDR), first_plane) == [("degraded", 2)]
    assert faults(write_plan(links_of(XDR), {}), first_plane) == [("degraded", 2)]
    whole_chip = without(capture(XDR), "spine1:Q3400_RA/U1", '"S-a0b1c20300aa1000"[73]', '"S-a0b1c20300aa2000"[73]')
    assert faults(plan(XDR), whole_chip) == [("degraded", 4), ("degraded", 5)]
    assert faults(write_plan(whole_chip, {}), whole_chip) == []


def test_a_directors_chips_are_exported_by_name():
    assert "leaf1,22,director1/L03/U2,7,4x,HDR" in write_plan(links_of(BLADES), {})


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ibnetdiscover")))
def test_an_export_passes_against_the_links_that_it_came_from(name):
    assert faults(write_plan(links_of(name), SITE_PORTS), links_of(name)) == []


AWKWARD = ["", "leaf1", "LEAF1", "leaf1 33", "node2 gpu0", "0xa0b1c20300aa0040", "123456789012", "a   b", '="x"', "# x"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), min_size=10, max_size=10), st.text(max_size=3))
def test_an_export_passes_whatever_its_devices_are_called(names, rate):
    guids = sorted({end.guid for link in SMALL for end in (link.a, link.b)})
    called = dict(zip(guids, names, strict=True))
    links = [
        replace(x, a=replace(x.a, name=called[x.a.guid]), b=replace(x.b, name=called[x.b.guid]), width=rate, speed=rate)
        for x in SMALL
    ]
    site_ports = {guid: socket for guid, socket in SITE_PORTS.items() if socket[0] == "node2"}
    assert faults(write_plan(links, site_ports), links, site_ports) == []


def test_a_long_plan_is_never_held_in_memory():
    text = PLAN + PLAN.removeprefix(HEADER) * 400
    faults(PLAN)
    tracemalloc.start()
    try:
        assert faults(text) == []
        assert tracemalloc.get_traced_memory()[1] < 2 * len(text)
    finally:
        tracemalloc.stop()


def test_a_plan_past_the_limits_is_refused(monkeypatch):
    with pytest.raises(SheetError, match="Line 14 starts a row of over"):
        faults(PLAN + "," * 200_000)
    monkeypatch.setattr(cabling, "MAX_ABSENT_CABLES", 5)
    with pytest.raises(SheetError, match="Over 5 of the plan's cables are not in place"):
        faults(PLAN, SMALL[:6])
