"""Who can reach whom by the ports' tables, and what is made of a table that differs from our records."""

import random
from datetime import UTC, datetime
from itertools import combinations

import pytest

from fabricmgr.domain import audit, porttables, reach
from fabricmgr.domain.devices import Partition
from fabricmgr.domain.inventory import DeviceRecord, Fence, TenantRef
from fabricmgr.domain.witness import PortTable, TableReading

BLUE, GOLD = TenantRef("blue", 1), TenantRef("gold", 2)
OWNERS = {"b1": BLUE, "b2": BLUE, "g1": GOLD, "g2": GOLD}
SUBNET = DeviceRecord(
    1, "subnet", "compute", "https://ufm", None, None, "manage", None, "ready", None, 0, None, 0, None, 0, [0x7000]
)
FENCES = [
    Fence(1, 1, BLUE.id, "blue", 0x101, "blue", members=frozenset({"b1", "b2"})),
    Fence(2, 1, GOLD.id, "gold", 0x102, "gold", members=frozenset({"g1", "g2"})),
]
RIGHT = {"b1": [0x8101, 0x7FFF], "b2": [0x8101, 0x7FFF], "g1": [0x8102, 0x7FFF], "g2": [0x8102, 0x7FFF]}
RIGHT |= {"free": [0x7FFF], "sm": [0xFFFF], "storage": [0x7FFF, 0xF000]}


def table(keys):
    full = frozenset(key & 0x7FFF for key in keys if key & 0x8000)
    return PortTable(full, frozenset(key for key in keys if key < 0x8000) - full, keys[0] & 0x7FFF if keys else None)


def judge(*, at_switch=(), unreadable=(), moving=(), recorded=(), owners=OWNERS, **changed):
    tables = {port: table(keys) for port, keys in (RIGHT | changed).items() if keys is not None}
    copies = {port: table(keys) for port, keys in dict(at_switch).items()}
    reading = TableReading(datetime.now(UTC), tables, dict(unreadable), copies)
    known = {*OWNERS, "free"}
    ports = porttables.SubnetPorts(known, owners, known, dict(moving))
    return porttables.judge(reading, audit.compare(SUBNET, FENCES, recorded, 0), ports)


def told(judgement):
    return {(each.code, each.severity, *each.tenants) for each in judgement.findings}


BREACH = ("port_table_differs", "breach", "blue", "gold")


def test_ways_agree_with_trying_every_pair_of_ports():
    def talk(one, other):
        return any(a & 0x7FFF == b & 0x7FFF and (a | b) & 0x8000 for a in one for b in other)

    dice, tenants, outcomes = random.Random(1), [BLUE, GOLD, TenantRef("red", 3), None], set()
    for _ in range(500):
        keys = {
            port: [key | dice.choice([0, 0, 0x8000]) for key in dice.sample([1, 2, 3, 0x7FFF], 2)] for port in "abcd"
        }
        owners = {port: tenant for port in keys if (tenant := dice.choice(tenants))}
        pairs = [(a, b) for a, b in combinations(owners, 2) if owners[a] != owners[b] and talk(keys[a], keys[b])]
        ways = reach.ways({port: table(each) for port, each in keys.items()}, owners)
        assert {tenant for way in ways for tenant in way.tenants} == {owners[port] for pair in pairs for port in pair}
        outcomes.add(bool(ways))
    assert outcomes == {True, False}


def test_right_tables_give_no_finding_though_servers_are_full_members():
    found = judge(b1=[0x8101, 0x7FFF, 0x7000], g1=[0x8102, 0x7FFF, 0x7000])
    assert (found.findings, found.wrong, found.clean) == ([], set(), {*OWNERS, "free"})


@pytest.mark.parametrize(
    "tables",
    [
        {"b1": [0x8101, 0xFFFF]},
        {"g1": [0x8102, 0x7FFF, 0x0101]},
        {"b1": [0x8101, 0x7FFF, 0xF000], "g1": [0x8102, 0x7FFF, 0x7000]},
        {"b1": [0x8101, 0x7FFF, 0x8555], "g1": [0x8102, 0x7FFF, 0x0555]},
        {"at_switch": {"g1": [0x8102, 0x7FFF, 0x8101]}},
        {"g1": [0x8102, 0x7FFF, 0x8101], "at_switch": {"g1": RIGHT["g1"]}},
    ],
)
def test_a_way_between_tenants_is_a_breach(tables):
    assert told(judge(**tables)) == {BREACH}


@pytest.mark.parametrize(
    ("tables", "tenants", "wrong"),
    [
        ({"free": [0x8101, 0x7FFF]}, ["blue"], {"free"}),
        ({"free": [0xFFFF]}, [], {"free"}),
        ({"storage": [0x8101]}, ["blue"], set()),
        ({"b1": [0x7FFF]}, ["blue"], set()),
        ({"b1": [0x7FFF, 0x8101]}, ["blue"], set()),
        ({"at_switch": {"b1": [0x7FFF]}}, ["blue"], set()),
        ({"b1": [0x8101, 0x7FFF, 0x0555], "g1": [0x8102, 0x7FFF, 0x0555]}, ["blue", "gold"], {"b1", "g1"}),
    ],
)
def test_any_other_difference_is_a_warning(tables, tenants, wrong):
    found = judge(**tables)
    assert (told(found), found.wrong) == ({("port_table_differs", "warning", *tenants)}, wrong)


def test_an_open_default_pkey_is_a_breach_with_a_single_tenant_too():
    found = judge(b1=[0x8101, 0xFFFF], owners={"b1": BLUE, "b2": BLUE})
    assert told(found) == {("default_pkey_full", "breach", "blue"), ("port_table_differs", "warning", "blue")}


def test_a_table_that_follows_someone_elses_pkey_in_the_record_does_not_differ():
    assert told(judge(free=[0x8555, 0x7FFF], recorded=[Partition(0x555, "theirs", frozenset({"free"}))])) == set()


def test_a_port_that_has_just_changed_hands_is_neither_a_breach_nor_isolated():
    moving = {0x101: {"g1"}, 0x102: {"g1"}}
    found = judge(g1=RIGHT["b1"], moving=moving)
    assert (told(found), found.wrong, found.lagging) == ({("changing", "unverified", "blue", "gold")}, set(), {"g1"})
    assert BREACH in told(judge(g1=RIGHT["b1"]))
    assert BREACH in told(judge(g1=RIGHT["b1"], g2=[0x8102, 0x7FFF, 0x8101], moving=moving))
    assert BREACH in told(judge(g1=[0xFFFF], moving=moving))


def test_a_port_that_has_a_link_and_no_table_leaves_everyone_unverified():
    unverified = {("port_unread", "unverified", "blue", "gold")}
    assert told(judge(b1=None, unreadable={"b1": "silent"})) == unverified
    assert told(judge(b1=None)) == unverified  # UFM says that it is up, so the witness may be on another fabric.
    assert told(judge(b1=None, unreadable={"b1": "down"})) == set()


def test_a_port_is_withheld_until_it_reads_clean():
    dirty, down = {"free": "port_table_differs"}, judge(free=None, unreadable={"free": "down"})
    assert down.withheld(dirty, must_be_read=False) == dirty
    assert judge(free=RIGHT["b1"], moving={0x101: {"free"}}).withheld(dirty, must_be_read=False) == dirty
    assert judge().withheld(dirty, must_be_read=False) == {}
    assert down.withheld({}, must_be_read=False) == {}
    assert down.withheld({}, must_be_read=True) == {"free": "port_unread"}
