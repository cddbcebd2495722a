"""The control API of a site on a real fabric: the usual calls, and those for OpenSM and the ports' tables."""

import asyncio
from typing import Annotated, Any, NoReturn

from pydantic import Field

from fabricmgr_adapters.simulator.behaviour import Seconds
from fabricmgr_adapters.simulator.control import Control, Devices
from fabricmgr_adapters.simulator.fabric.fleet import SUBNET, CapturedFleet
from fabricmgr_adapters.simulator.fabric.programs import find_program
from fabricmgr_adapters.simulator.hardware import Gpu, hex64
from fabricmgr_adapters.simulator.isolation import DEFAULT_PKEY
from fabricmgr_adapters.simulator.listeners import Listener

AGENT = "agent"
FULL_MEMBER = 0x8000


class FabricControl(Control):
    def __init__(self, fleet: CapturedFleet, listeners: dict[str, Listener], advertised_host: str) -> None:
        super().__init__(fleet, listeners, advertised_host)
        self._fabric = fleet.fabric
        self._agent = listeners[AGENT]
        self._subnet = fleet.subnets[SUBNET]
        self._unlinked: set[int] = set()
        self._lossy: set[int] = set()

    async def site(self) -> dict[str, Any]:
        urls = {name: listener.url(self._host) for name, listener in self._listeners.items()}
        site = self._fleet.site({SUBNET: urls[AGENT]} | urls)
        if SUBNET in urls:
            site["subnets"][0]["witness"] = urls[AGENT]
        return site

    async def fabric(self) -> dict[str, Any]:
        """Say where OpenSM's files are, and how to run a tool such as smpquery on this fabric."""
        sm = self._fabric.sm
        return {
            "environment": self._fabric.environment,
            "smpquery": find_program("smpquery"),
            "folder": self._fabric.folder,
            "partitions_file": sm.partitions_file,
            "pid_file": sm.pid_file,
            "log_file": sm.log_file,
            "sm_port": hex64(sm.guid),
            "lids": {hex64(guid): lid for guid, lid in self._fabric.lids.items()},
        }

    async def tables(self, ports: list[str] | None = None) -> dict[str, list[str] | None]:
        """Read these ports, or every host's, with smpquery. A port that does not answer has null."""
        hosts = [guid for guid, port in self._fabric.ports.items() if port.unit.is_host_adapter]
        tables = await asyncio.to_thread(self._fabric.tables, hosts if ports is None else ports)
        return {hex64(guid): None if keys is None else [f"{key:#06x}" for key in keys] for guid, keys in tables.items()}

    async def can_talk(self, one: str, other: str) -> bool:
        tables = await asyncio.to_thread(self._fabric.tables, (one, other))
        first, second = (tables[int(port, 16)] or [] for port in (one, other))
        return any((a ^ b) & DEFAULT_PKEY == 0 and (a | b) & FULL_MEMBER for a in first for b in second)

    async def write_partitions(self, text: str, append: bool = False) -> None:
        """Edit OpenSM's partitions file behind everyone's back, and reload it."""
        self._fabric.sm.write((self._fabric.sm.partitions_file.read_text() if append else "") + text)

    async def set_opensm(self, up: bool) -> None:
        await asyncio.to_thread(self._fabric.sm.start if up else self._fabric.sm.kill)

    async def set_agent(self, up: bool) -> None:
        async with self._power:
            await (self._agent.up() if up else self._agent.down())

    async def drop_pkey_packets(self, port: str, percent: Annotated[int, Field(ge=0, le=100)] = 100) -> None:
        await asyncio.to_thread(self._fabric.drop_pkey_packets, port, percent)
        self._lossy.add(int(port, 16))

    async def up(self, device: Devices = None, empty_s: Seconds = 0) -> None:
        await super().up(device, empty_s)
        if device is None:
            await self.set_opensm(True)
            await self.set_agent(True)

    async def reset(self) -> None:
        while self._lossy:
            await asyncio.to_thread(self._fabric.drop_pkey_packets, self._lossy.pop(), 0)
        await super().reset()
        await self._follow_cables()

    async def set_tray(self, node: str, present: bool) -> None:
        await super().set_tray(node, present)
        await self._follow_cables()

    async def set_port(self, port: str, up: bool) -> None:
        found = self._fleet.port(port)
        if not any(isinstance(end.owner, Gpu) for end in (found, found.peer)):
            _not_here("take down a cable between switches")
        await super().set_port(port, up)
        await self._follow_cables()

    async def swap_tray(self, *_: Any, **__: Any) -> NoReturn:
        _not_here("swap a tray")

    async def recable(self, *_: Any, **__: Any) -> NoReturn:
        _not_here("move a cable")

    async def degrade_link(self, *_: Any, **__: Any) -> NoReturn:
        _not_here("degrade a link")

    async def _follow_cables(self) -> None:
        """Make ibsim's links the same as the simulated hardware's."""
        async with self._power:
            down = {guid for guid, port in self._subnet.ports.items() if not port.active}
            for guid in down ^ self._unlinked:
                await asyncio.to_thread(self._fabric.unlink if guid in down else self._fabric.relink, guid)
            self._unlinked = down


def _not_here(action: str) -> NoReturn:
    raise ValueError(f"the simulator cannot {action} with --fabric; change the capture instead")
