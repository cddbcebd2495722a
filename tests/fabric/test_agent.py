"""The agent as a program on a real fabric: who may ask it, what it gives away, and other subnet managers."""

import asyncio
from contextlib import AsyncExitStack

import httpx
import psutil
import pytest
import trustme

from fabricmgr.domain.devices import Cause, Partition, Refused, Temporary, Unreachable
from fabricmgr_adapters.simulator.fabric import CLOSED
from tests.support.agent import TOKEN, guids, start_agent
from tests.support.api import eventually
from tests.support.infiniband import wait_for_table, wait_until

pytestmark = pytest.mark.fabric

IN_BLUE = [0x8101, 0x7FFF]


@pytest.fixture
async def drive():
    async with AsyncExitStack() as stack:

        def drive(agent, **options):
            driver = agent.driver(**options)
            stack.push_async_callback(driver.close)
            return driver

        yield drive


@pytest.fixture
def blue(ib):
    return Partition(0x101, "fm_blue_1", guids(ib, "r00-n01"))


async def faults(driver):
    return {(fault.code, fault.mendable) for fault in (await driver.tables()).faults}


async def test_by_default_it_only_reads_and_only_for_its_token(ib, drive, blue):
    agent, port = start_agent(ib), min(blue.members)
    assert agent.url.startswith("http://127.0.0.1:")
    ib.sm.write(f"{CLOSED}blue=0x101,indx0 : {port}=full ;\nstorage=0x20 : {port} ;\n")
    wait_until(lambda: 0x20 in ib.table(port))
    witness = agent.witness()
    reading = await witness.tables()
    await witness.close()
    table = reading.tables[port]
    assert (table.full, table.limited, table.index0) == ({0x101}, {0x20, 0x7FFF}, 0x101)
    assert [(int(each.guid, 16), each.state) for each in reading.managers] == [(ib.sm.guid, "master")]
    assert not reading.faults and not reading.unreadable

    with pytest.raises(Refused, match="only reads"):
        await drive(agent).create(blue)
    with pytest.raises(Refused, match="rejected our token") as refusal:
        await drive(agent, token=TOKEN[:-1]).tables()
    assert refusal.value.cause is Cause.CREDENTIALS
    with pytest.raises(Refused, match="ports"):
        await drive(agent).tables(["0x1; reboot"])
    async with httpx.AsyncClient(base_url=agent.url, trust_env=False) as http:
        assert {(await http.get(path)).status_code for path in ("/healthz", "/v1/links", "/", "/schema")} == {401}


async def test_tls_is_verified_and_secrets_stay_out_of_sight(ib, drive, tmp_path):
    authority, m_key = trustme.CA(), "0x5ec2e75ec2e7"
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("sm01").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
    settings = {"AGENT_TLS_CERT_FILE": str(tmp_path / "cert"), "AGENT_M_KEY": m_key, "LOG_LEVEL": "debug"}
    agent = start_agent(ib, environment={f"FABRICMGR_{name}": value for name, value in settings.items()})

    assert (await drive(agent, ca_file=tmp_path / "ca", server_name="sm01").tables()).tables
    for options in ({"ca_file": tmp_path / "ca"}, {"server_name": "sm01"}):
        with pytest.raises(Unreachable, match="certificate is refused"):
            await drive(agent, **options).tables()
    [child] = psutil.Process(agent.process.pid).children()
    shown = f"{agent.output.read_text()} {child.parent().cmdline()} {child.cmdline()} {child.environ()}"
    assert not any(secret in shown for secret in (m_key[2:], str(int(m_key, 16)), TOKEN))


async def test_it_outlives_the_process_that_queries_the_fabric(ib, drive):
    agent = start_agent(ib)
    [child] = psutil.Process(agent.process.pid).children()
    child.kill()
    driver = drive(agent)
    with pytest.raises(Unreachable, match="started again"):
        await driver.tables()
    assert (await driver.tables()).tables


async def test_a_standby_with_another_file_is_reported_and_undoes_tenants_at_failover(ib, drive, blue):
    driver = drive(start_agent(ib, sm=ib.sm))
    await driver.create(blue)
    standby = ib.add_standby(CLOSED)
    [fault] = (await driver.tables()).faults
    assert fault.code == "unknown_sm" and f"{standby.guid:#x}" in fault.detail
    assert await faults(drive(start_agent(ib, "--known-sm", hex(standby.guid), "--known-sm", hex(ib.sm.guid)))) == set()

    ib.sm.kill()
    ib.free_slots()
    wait_for_table(ib, min(blue.members), [0x7FFF])
    assert min(blue.members) in (await driver.partitions()).partitions[0].misflagged


async def test_a_standby_with_an_agent_gets_every_change(ib, drive, blue):
    standby = ib.add_standby(f"# spelt otherwise\n{CLOSED}")
    peer = start_agent(ib, sm=standby)
    driver = drive(start_agent(ib, "--peer", peer.url, sm=ib.sm))
    await driver.create(blue)
    assert await faults(driver) == set()

    standby.write("Default=0x7fff : ALL=full ;\n")
    assert await faults(driver) == {("standby_differs", False), ("standby_differs", True)}
    standby.write(CLOSED)
    await driver.mend()
    assert await faults(driver) == set()

    ib.sm.kill()
    ib.free_slots()

    async def taken_over():
        return [each.state for each in (await driver.tables()).managers] == ["master"]

    await eventually(taken_over)
    more = guids(ib, "r01-n01")
    await driver.add(blue, more)
    assert all(table == IN_BLUE for table in (await asyncio.to_thread(ib.tables, blue.members | more)).values())


async def test_a_change_waits_for_a_standby_that_runs_but_not_for_one_that_is_gone(ib, drive, blue):
    standby = ib.add_standby(CLOSED)
    peer = start_agent(ib, sm=standby)
    driver = drive(start_agent(ib, "--peer", peer.url, sm=ib.sm))
    peer.kill()
    with pytest.raises(Temporary, match="standby"):
        await driver.create(blue)
    assert ib.sm.partitions_file.read_text() == CLOSED

    standby.kill()
    ib.free_slots()
    await driver.create(blue)
    assert ib.table(min(blue.members)) == IN_BLUE
    assert await faults(driver) == {("standby_differs", False)}
