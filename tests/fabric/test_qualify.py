"""`fabricmgr qualify` against real OpenSM."""

import asyncio
from pathlib import Path

import pytest

from fabricmgr.cli.main import main
from fabricmgr_adapters.simulator import Simulator
from tests.support.qualify import Report, environment

pytestmark = pytest.mark.fabric


@pytest.fixture
def qualify(tmp_path, monkeypatch, capsys):
    async def qualify(sim, **settings):
        for name, value in environment(sim, tmp_path, agent_token=sim.token, **settings).items():
            monkeypatch.setenv(name, value)
        await asyncio.to_thread(main, ["qualify", str(sim.site_file), "r00-n01", "r01-n01", "--yes", "--json"])
        return Report(capsys.readouterr().out)

    return qualify


async def test_it_works_through_the_opensm_driver(qualify):
    async with Simulator(fabric="sample") as sim:
        before = await sim.tables()
        report = await qualify(sim)
        assert report.having("contradicted") == {("compute", "keys")}  # This OpenSM has no M_Key.
        assert {id for device, id in report.having("not_tried") if device == "compute"} == set()
        assert (report.left, await sim.tables()) == ([], before)
        assert "qualify" not in await asyncio.to_thread(Path((await sim.fabric())["partitions_file"]).read_text)


async def test_a_witness_times_the_sweep_that_ufm_cannot_show(qualify):
    async with Simulator(fabric="sample", subnet_manager="ufm", sweep_s=2) as sim:
        report = await qualify(sim)
        assert (report.outcome, report.says("compute", "tables_follow")) == ("passed", "confirmed")
        assert report.timing("compute", "tables_follow")["longest_s"] >= 1.2
        assert min(report.advised("SETTLE_S"), report.advised("SWEEP_LAG_S")) >= 5


async def test_tables_that_do_not_follow_contradict_a_record_that_is_right(qualify):
    async with Simulator(fabric="sample", subnet_manager="ufm") as sim:
        await sim.set_opensm(up=False)
        report = await qualify(sim, device_timeout_s=4)
        assert (report.says("compute", "create"), report.says("compute", "tables_follow")) == (
            "confirmed",
            "contradicted",
        )


async def test_a_witness_that_is_down_stops_no_trial(qualify):
    async with Simulator(fabric="sample", subnet_manager="ufm") as sim:
        await sim.set_agent(up=False)
        report = await qualify(sim)
        assert (report.outcome, report.says("compute", "tables_follow")) == ("passed", "not_tried")
        assert "The witness cannot be read" in report.entry("compute", "tables_follow")["detail"]
