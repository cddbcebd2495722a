"""The faults of a run on real OpenSM. The controllers are still simulated, and the subnet's faults are real."""

import re
from functools import partial
from pathlib import Path

from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.simulator.fabric import CLOSED, sample_capture
from tests.chaos.nemesis import Nemesis
from tests.support.api import until_passes

TRAYS = 12
REPAIR_S = 90
_TENANTS_ENTRY = re.compile(r"^fm_.*0x[0-9a-f]{16}", re.MULTILINE)


def site_on_opensm(folder, racks):
    (capture := folder / "fabric.ibnetdiscover").write_text(sample_capture(racks, TRAYS).text())
    return Simulator(fabric=capture)


class OpenSmNemesis(Nemesis):
    CALL_TARGETS = (None,)

    def __init__(self, seed, sim, cluster, balancer, settings, watcher):
        super().__init__(seed, sim, cluster, balancer, settings)
        self._watcher = watcher
        calls, processes = self._call_faults(), self._process_faults()
        self._decks = [
            (0.5, {name: calls[name] for name in ("write: refuse", "write: apply_then_fail", "write: partial")}),
            (2, self._subnet_faults()),
            (5, {name: processes[name] for name in ("replica: kill -9", "replica: SIGTERM")}),
        ]

    def _subnet_faults(self):
        sim = self._sim
        return {
            "agent: kill -9": partial(self._stop, sim.set_agent),
            "OpenSM: kill -9": partial(self._stop, sim.set_opensm),
            "port: down": partial(self._upset_port, partial(sim.set_port, up=False), partial(sim.set_port, up=True)),
            "port: loses PKey packets": partial(
                self._upset_port, sim.drop_pkey_packets, partial(sim.drop_pkey_packets, percent=0)
            ),
            "file: an entry of ours broken": partial(
                self._damage, lambda text: _TENANTS_ENTRY.sub(lambda entry: entry[0].replace(":", "", 1), text, count=1)
            ),
            "file: our entries lost": partial(self._damage, lambda _: CLOSED),
        }

    async def _stop(self, switch, rng):
        return await self._for_a_while(lambda _: "its host", lambda _: switch(up=False), lambda _: switch(up=True), rng)

    async def _upset_port(self, begin, end, rng):
        [port] = rng.choice(self._node(rng)["hcas"])
        with self._watcher.upsetting([port]):
            return await self._for_a_while(lambda _: port, begin, end, rng)

    async def _damage(self, edit, _):
        """Spoil the partitions file, and wait until the product has put every table right."""
        file = Path((await self._sim.fabric())["partitions_file"])
        if not _TENANTS_ENTRY.search(text := file.read_text()):
            return None
        with self._watcher.upsetting():
            await self._sim.write_partitions(edit(text))

        async def repaired():
            assert self._watcher.excuses_none or self._stopping.is_set(), "the tables were not repaired"

        await until_passes(repaired, REPAIR_S)
        return file.name

    async def run(self, stop):
        self._stopping = stop
        await super().run(stop)
