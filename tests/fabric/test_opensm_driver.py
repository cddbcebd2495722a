"""The OpenSM driver's contract, against real OpenSM. The tables are judged by `smpquery`, apart from our code."""

import asyncio
from contextlib import aclosing

import pytest

from fabricmgr.domain.devices import Change, DefaultPKey, OutcomeUnknown, Partition, Qos, Refused, Temporary
from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from fabricmgr.domain.witness import PortTable
from fabricmgr_adapters.simulator.fabric import CLOSED
from tests.support.agent import guids, overwrite_table, start_agent
from tests.support.infiniband import wait_for_table, wait_until

pytestmark = pytest.mark.fabric

FREE, IN_BLUE, OPEN = [0x7FFF], [0x8101, 0x7FFF], [0xFFFF]


@pytest.fixture
def agent(ib):
    return start_agent(ib, sm=ib.sm)


@pytest.fixture
async def driver(agent):
    driver = agent.driver()
    yield driver
    await driver.close()


@pytest.fixture
async def hasty(agent):
    """A driver for writes that are expected to run out of time."""
    driver = agent.driver(write_timeout_s=5)
    yield driver
    await driver.close()


@pytest.fixture
async def blue(ib, driver):
    partition = Partition(0x101, "fm_blue_1", guids(ib, "r00-n01"), qos=Qos())
    await driver.create(partition)
    return partition


def hold(ib, ports, keys):
    return all(table == keys for table in ib.tables(ports).values())


async def listed(driver, number=None):
    return {each.number: each for each in (await driver.partitions(number)).partitions}


async def faults(driver):
    return {(fault.code, fault.mendable) for fault in (await driver.tables()).faults}


async def test_each_write_is_in_the_tables_when_it_returns(ib, driver, blue):
    first, second = blue.members, guids(ib, "r01-n01")
    assert hold(ib, first, IN_BLUE)
    assert await listed(driver) == await listed(driver, 0x101) == {0x101: blue}

    for _ in range(2):  # A write can be repeated.
        await driver.add(blue, second)
        assert hold(ib, first | second, IN_BLUE)
    for _ in range(2):
        await driver.remove(blue, first)
        assert hold(ib, first, FREE) and hold(ib, second, IN_BLUE)
    for _ in range(2):
        await driver.delete(blue)
        assert hold(ib, first | second, FREE)
    assert await listed(driver) == {}
    assert ib.sm.partitions_file.read_text() == CLOSED
    assert await faults(driver) == set()


async def test_it_sees_the_fabric_as_ibnetdiscover_does(ib, driver):
    assert await driver.links() == read_ibnetdiscover(ib.run("ibnetdiscover").stdout)
    hosts = {guid for guid, port in ib.ports.items() if "Aggregation" not in port.unit.description}
    assert {(int(port.guid, 16), port.up) for port in (await driver.survey()).ports} == {(guid, True) for guid in hosts}
    assert await driver.default_pkey() == DefaultPKey("limited")
    assert (await driver.hardening())["m_key"] is False


async def test_the_qos_reaches_the_pkeys_multicast_group(ib, driver):
    # Only a member may ask for the group, so the subnet manager's own port joins.
    await driver.create(Partition(0x101, "fm_blue_1", frozenset({f"0x{ib.sm.guid:016x}"}), qos=Qos(4, 200, 0)))
    group = ib.run("saquery", "MCMR", "--mgid", "ff12:401b:8101::ffff:ffff").stdout.replace(".", "")
    assert "mtu0x85" in group and "rate0x91" in group  # Exactly 4 KiB, and exactly 200 Gb/s.
    assert await driver.qos() == {0x101: Qos(4, 200, 0)}


async def test_the_administrators_lines_survive_and_are_never_changed(ib, driver):
    storage = min(guids(ib, "r02-n06"))
    theirs = f"# caf\xe9\n{CLOSED}\n\tstorage = 0x20 , ipoib :\n  {storage}=full ,\n  SELF ;  # no newline".encode(
        "latin-1"
    )
    ib.sm.partitions_file.write_bytes(theirs)
    blue = Partition(0x101, "fm_blue_1", guids(ib, "r00-n01"))
    await driver.create(blue)
    assert ib.sm.partitions_file.read_bytes().startswith(theirs)
    foreign = (await listed(driver))[0x20]
    assert (foreign.name, storage in foreign.members) == ("storage", True)

    for write in (driver.remove(foreign, {storage}), driver.delete(foreign), driver.add(foreign, blue.members)):
        with pytest.raises(Refused, match="administrator's lines"):
            await write
    await driver.delete(blue)
    assert ib.sm.partitions_file.read_bytes() == theirs


async def test_writes_at_once_all_land(ib, driver):
    hosts = [f"r0{rack}-n0{tray}" for rack in range(2) for tray in range(1, 7)]
    wanted = {0x200 + n: Partition(0x200 + n, f"fm_t{n}", guids(ib, host)) for n, host in enumerate(hosts)}
    await asyncio.gather(*map(driver.create, wanted.values()))
    assert await listed(driver) == wanted
    assert all(ib.table(min(each.members)) == [0x8000 | key, 0x7FFF] for key, each in wanted.items())


async def test_a_bad_request_changes_nothing(ib, driver, blue):
    before, free = ib.sm.partitions_file.read_bytes(), guids(ib, "r01-n01")
    for partition in (
        *(
            Partition(0x102, name, free)
            for name in ("a;b", "a b", "a\n", "a#", "x=0x7fff:ALL=full", "é", "7", "a" * 5000)
        ),
        *(Partition(number, "fm_red", free) for number in (0, 0x7FFF, 0x8102, 0xFF)),
        *(Partition(0x102, "fm_red", frozenset({port})) for port in ("ALL", f"0x{0:016x}", "0x12", f"{min(free)}\n")),
        Partition(0x102, "fm_red", free, qos=Qos(rate_gbps=7)),
        Partition(0x102, "fm_red", blue.members),
        Partition(0x101, "fm_red", free),
    ):
        with pytest.raises(Refused):
            await driver.create(partition)
    assert ib.sm.partitions_file.read_bytes() == before


async def test_a_tenant_can_leave_a_port_that_is_down(ib, driver, blue):
    port = min(blue.members)
    ib.unlink(port)
    await driver.remove(blue, {port})
    assert (await listed(driver))[0x101].members == blue.members - {port}
    reading = await driver.tables([port])
    assert (reading.tables, reading.unreadable) == ({}, {port: "down"})
    assert [each.up for each in (await driver.survey()).ports if each.guid == port] == [False]

    ib.relink(port)
    wait_for_table(ib, port, FREE)
    assert (await driver.tables([port])).tables[port].keys == {0x7FFF}


async def test_a_write_that_a_live_port_does_not_show_is_not_done(ib, driver, hasty, blue):
    port = min(blue.members)
    ib.drop_pkey_packets(port)
    with pytest.raises(OutcomeUnknown, match=port):
        await hasty.remove(blue, {port})
    assert (await driver.tables([port])).unreadable == {port: "silent"}
    assert port in (await listed(driver, 0x101))[0x101].members

    ib.drop_pkey_packets(port, 0)
    await driver.remove(blue, {port})
    assert (await listed(driver))[0x101].members == blue.members - {port}
    wait_for_table(ib, port, FREE)


async def test_nothing_is_written_while_opensm_is_stopped(ib, driver, blue):
    before = ib.sm.partitions_file.read_bytes()
    ib.sm.kill()
    ib.free_slots()
    with pytest.raises(Temporary, match="no running OpenSM"):
        await driver.delete(blue)
    assert ib.sm.partitions_file.read_bytes() == before
    assert await faults(driver) == {("no_master_sm", False)}
    ib.sm.start()
    await driver.delete(blue)
    assert hold(ib, blue.members, FREE)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("=full ; # kept", "x=full # kept", 1).replace(" : 0x", " : zz", 1),
        lambda text: text.replace("# END", "not a definition\n# END"),
        lambda text: text[: text.rindex("indx0")],
        lambda text: "",
    ],
    ids=["a bad GUID", "a stray line", "cut short", "emptied"],
)
async def test_an_ordinary_repair_closes_a_fabric_that_damage_to_our_entries_opened(ib, driver, blue, damage):
    bystander = min(guids(ib, "r02-n01"))
    ib.sm.write(damage(ib.sm.partitions_file.read_text()))
    for port in (bystander, *blue.members):
        wait_for_table(ib, port, OPEN)
    assert (await driver.tables()).tables[bystander] == PortTable(frozenset({0x7FFF}), frozenset(), 0x7FFF)
    assert await faults(driver) == {("partitions_file_damaged", True)}
    assert await driver.default_pkey() == DefaultPKey("full")
    seen = (await listed(driver))[0x101]
    assert seen.misflagged == blue.members

    await driver.add(seen, seen.misflagged)
    assert hold(ib, blue.members, IN_BLUE)
    wait_for_table(ib, bystander, FREE)
    assert await listed(driver) == {0x101: blue}


async def test_mending_needs_no_tenant(ib, driver):
    port = min(guids(ib, "r02-n01"))
    ib.sm.partitions_file.unlink()
    ib.sm.reload()
    wait_for_table(ib, port, OPEN)
    await driver.mend()
    assert ib.table(port) == FREE
    assert await faults(driver) == set()


async def test_a_mistake_in_the_administrators_lines_stops_every_write(ib, driver, blue):
    broken = ib.sm.partitions_file.read_text() + "include other.conf\n"
    ib.sm.write(broken)
    assert await faults(driver) == {("partitions_file_invalid", False)}
    for write in (driver.delete(blue), driver.mend()):
        with pytest.raises(Refused, match=f"line {broken.count(chr(10))} is not a definition"):
            await write
    assert ib.sm.partitions_file.read_text() == broken


async def test_a_table_changed_behind_opensms_back_is_written_again(ib, driver, blue):
    member, free = min(blue.members), min(guids(ib, "r02-n01"))
    overwrite_table(ib, member, [0xFFFF])
    overwrite_table(ib, free, [0x8101, 0x7FFF])
    seen = (await listed(driver))[0x101]
    assert (seen.members, seen.misflagged) == (blue.members | {free}, {member, free})

    await driver.remove(seen, {free})
    await driver.add(seen, {member})
    assert await listed(driver) == {0x101: blue}
    wait_for_table(ib, member, IN_BLUE)
    wait_for_table(ib, free, FREE)

    overwrite_table(ib, free, [0xFFFF])
    assert await faults(driver) == {("tables_stale", True)}
    await driver.mend()
    wait_for_table(ib, free, FREE)
    assert "spare" not in ib.sm.partitions_file.read_text()


async def test_an_agent_that_is_killed_leaves_a_file_that_the_next_takes_up(ib, agent, driver, blue):
    ib.drop_pkey_packets(port := min(guids(ib, "r01-n01")))  # The write then waits, with the file already changed.
    write = asyncio.create_task(driver.add(blue, {port}))
    await asyncio.to_thread(wait_until, lambda: port in ib.sm.partitions_file.read_text())
    agent.kill()
    with pytest.raises(OutcomeUnknown):
        await write
    ib.drop_pkey_packets(port, 0)

    again = start_agent(ib, sm=ib.sm).driver()
    assert (await listed(again, 0x101))[0x101].members == blue.members | {port}
    await again.delete(blue)
    for each in blue.members | {port}:
        wait_for_table(ib, each, FREE)
    await again.close()


async def test_changes_are_announced(ib, driver, blue):
    async def until(wanted):
        while await anext(changes) is not wanted:
            pass

    async with aclosing(driver.changes()) as changes, asyncio.timeout(60):
        assert await anext(changes) is Change.HARDWARE
        ib.sm.write(CLOSED)
        await until(Change.PARTITIONS)
        ib.unlink(min(blue.members))
        await driver.tables()
        await until(Change.HARDWARE)
