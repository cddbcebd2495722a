"""fabricmgr-agent as a process on the fabric. The simulator starts it as an operator would, and never imports it."""

import asyncio
import re
import sys
from pathlib import Path

from fabricmgr_adapters.simulator.fabric.programs import wait_for
from fabricmgr_adapters.simulator.fabric.stack import Fabric
from fabricmgr_adapters.simulator.listeners import Listener


class AgentListener(Listener):
    def __init__(self, fabric: Fabric, host: str, port: int, token: str, *, writes: bool) -> None:
        super().__init__("opensm+http" if writes else "http", host, port)
        self._fabric = fabric
        self._token = token
        self._files: list[str | Path] = []
        if writes:
            self._files = ["--partitions", fabric.sm.partitions_file, "--pid-file", fabric.sm.pid_file]

    async def _start(self) -> None:
        await asyncio.to_thread(self._run)

    async def stop(self) -> None:
        self._process.kill()
        await asyncio.to_thread(self._process.wait)

    def _run(self) -> None:
        output = self._fabric.folder / "agent.log"
        output.write_text("")
        command = [
            sys.executable,
            "-P",
            "-m",
            "fabricmgr_adapters.agent",
            f"--host={self._host}",
            f"--port={self._port}",
        ]
        self._process = self._fabric.spawn([*command, *self._files], output, {"FABRICMGR_AGENT_TOKEN": self._token})

        def ports() -> list[str]:
            return re.findall(r"Listening on \S+:(\d+)\s", output.read_text(errors="replace"))

        wait_for(ports, self._process, "the agent did not start", output)
        self._port = int(ports()[0])
