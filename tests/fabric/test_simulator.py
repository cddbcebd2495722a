"""`fabricmgr-sim --fabric`: simulated controllers, and perhaps a simulated UFM, on real OpenSM."""

import httpx
import pytest

from fabricmgr_adapters.simulator import Simulator, SimulatorError
from fabricmgr_adapters.simulator.fabric import sample_capture
from tests.support.api import until_passes

pytestmark = pytest.mark.fabric


def first_ports(sim):
    return [rack["nodes"][0]["hcas"][0][0] for rack in sim.site["racks"]]


async def until_tables(sim, wanted):
    async def right():
        assert await sim.tables(list(wanted)) == wanted

    await until_passes(right)


async def test_a_site_under_opensm_has_the_racks_of_its_capture_and_real_cables(tmp_path):
    (file := tmp_path / "capture").write_text(sample_capture(racks=2, trays=3).text().replace("r01-n", "dgx-07-c"))
    async with Simulator(fabric=file) as sim:
        assert [(rack["name"], rack["nodes"][2]["name"]) for rack in sim.site["racks"]] == [
            ("rack00", "r00-n03"),
            ("rack07", "dgx-07-c03"),
        ]
        assert sim.site["subnets"][0]["url"].startswith("opensm+http://127.0.0.1:")
        one, other = first_ports(sim)
        await sim.write_partitions(f"blue=0x101, indx0 : {one}=full, {other}=full ;\n", append=True)
        await until_tables(sim, {one: ["0x8101", "0x7fff"], other: ["0x8101", "0x7fff"]})
        assert await sim.can_talk(one, other)
        await sim.set_tray("r00-n01", present=False)
        assert await sim.tables([one]) == {one: None}
        await sim.reset()
        await until_tables(sim, {one: ["0x7fff"], other: ["0x7fff"]})
        assert not await sim.can_talk(one, other)
        with pytest.raises(SimulatorError, match="cannot swap a tray with --fabric"):
            await sim.swap_tray("r00-n01")


async def test_ufm_writes_its_record_into_the_tables_and_knows_nothing_of_a_broken_file():
    async with Simulator(fabric="sample", subnet_manager="ufm") as sim:
        one, other, _ = first_ports(sim)
        await sim.create_pkey("compute", "0x101", guids=[one])
        await until_tables(sim, {one: ["0x8101", "0x7fff"], other: ["0x7fff"]})
        record = await sim.pkeys()
        await sim.write_partitions(";\n", append=True)
        await until_tables(sim, {one: ["0xffff"], other: ["0xffff"]})
        assert await sim.pkeys() == record


async def test_the_witness_stops_and_comes_back_at_its_address():
    async with Simulator(fabric="sample", subnet_manager="ufm") as sim, httpx.AsyncClient(trust_env=False) as http:
        url, headers = f"{sim.site['subnets'][0]['witness']}/healthz", {"Authorization": f"Bearer {sim.token}"}
        await sim.set_agent(up=False)
        with pytest.raises(httpx.ConnectError):
            await http.get(url, headers=headers)
        await sim.set_agent(up=True)
        assert (await http.get(url, headers=headers)).is_success


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fabric": "/no/such/capture"}, "/no/such/capture: No such file"),
        ({"fabric": "sample", "racks": 3}, "leave out --racks"),
        ({"subnet_manager": "ufm"}, "needs --fabric"),
    ],
)
def test_bad_flags_are_named(options, cause):
    with pytest.raises(SimulatorError, match=cause):
        Simulator(**options).start()
