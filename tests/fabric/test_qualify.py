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
    async def qualify(sim):
        for name, value in environment(sim, tmp_path, agent_token=sim.token).items():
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
