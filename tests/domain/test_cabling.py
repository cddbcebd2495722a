from dataclasses import replace
from pathlib import Path

import pytest

from fabricmgr.domain.cabling import check_cabling, read_plan, write_plan
from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from fabricmgr.domain.sheets import SheetError

SAMPLES = Path(__file__).parent / "samples"
PLAN = (SAMPLES / "plan.csv").read_text()
CAPTURED = read_ibnetdiscover((SAMPLES / "ibnetdiscover.txt").read_text())
LINKS = [replace(link, width="4x") for link in CAPTURED]
FIRST_ROW = "n1 mlx5_0,1,leaf1,1,4x,HDR"


def faults(plan=PLAN, links=LINKS, site_ports=None):
    return [(fault.kind, fault.detail) for fault in check_cabling(read_plan(plan), links, site_ports or {})]


def test_missing_and_unexpected():
    assert faults(PLAN.replace(FIRST_ROW, "n9,mlx5_0,leaf1,8")) == [
        ("missing", "n9 port mlx5_0 to leaf1 port 8 is down or not there. Nothing on the fabric is called n9."),
        ("unexpected", "n1 mlx5_0 port 1 to leaf1 port 1 is not in the plan."),
    ]


def test_two_crossed_cables_are_swapped_and_nothing_else():
    first, second = LINKS[1:3]
    found = faults(links=[LINKS[0], replace(first, b=second.b), replace(second, b=first.b), *LINKS[3:]])
    assert [kind for kind, _ in found] == ["swapped", "swapped"]
    assert found[0][1].startswith(
        "Planned n1 mlx5_0 port 1 to leaf1 port 1, but found n1 mlx5_0 port 1 to leaf2 port 1"
    )


@pytest.mark.parametrize("plan", [PLAN, PLAN.replace(",4x,HDR", ",,")], ids=["by-the-plan", "by-its-peers"])
def test_degraded(plan):
    assert faults(plan, CAPTURED) == [
        ("degraded", "n4 mlx5_1 port 1 to leaf4 port 2 runs at 1x HDR instead of 4x HDR.")
    ]


def test_a_link_may_be_faster_than_planned_but_not_slower():
    assert faults(PLAN.replace("HDR", "edr")) == []
    assert len(faults(PLAN.replace("HDR", "NDR"))) == len(LINKS)


@pytest.mark.parametrize(
    "row",
    [
        "N1,mlx5_0,LEAF1,01",
        "leaf1,1.0,tray-1,gpu0",
        "0x200000000000021,1,0200:0000:0000:1000,1",
        f"{FIRST_ROW}\nleaf1,1,n1,mlx5_0",
    ],
)
def test_ways_to_name_a_cable(row):
    assert faults(PLAN.replace(FIRST_ROW, row), site_ports={"0x0200000000000021": ("tray-1", "gpu0")}) == []


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("n1,mlx5_0,leaf1,1/3/2001", "turned into a date"),
        ("n1,mlx5_0,leaf1,3-Jan", "turned into a date"),
        ("n1,mlx5_0,leaf1,36894", "turned into a date"),
        ("n1,mlx5_0,leaf1,1E+00", "is not a port"),
        ("2E+14,1,leaf1,1", "turned into a number"),
        ("n1,mlx5_0,leaf1,2", "different cables in leaf1 port 2"),
        ("n1,mlx5_0,leaf1,1,4x,400G", "not one of SDR"),
    ],
)
def test_a_plan_that_cannot_be_meant_is_refused(row, message):
    with pytest.raises(SheetError, match=message):
        faults(PLAN.replace(FIRST_ROW, row))


def test_an_exported_plan_checks_clean_even_where_names_repeat():
    links = [link if link.a.is_switch else replace(link, a=replace(link.a, name="=localhost HCA-1")) for link in LINKS]
    assert faults(write_plan(links, {}), links) == []
    with pytest.raises(SheetError, match="13 ports answer to"):
        faults(PLAN.replace("n1 mlx5_0", "=localhost HCA-1"), links)
