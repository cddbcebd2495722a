"""Runs the simulator as a child process and drives it through its control API."""

import asyncio
import json
import os
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

Json = dict[str, Any]
Devices = str | Sequence[str] | None
Gpus = Sequence[str | Sequence[str | int]]

START_TIMEOUT_S = 120
SECRETS = ("ufm_token", "ufm_password", "nvlink_password", "agent_token")


class SimulatorError(Exception):
    pass


class Simulator:
    """Run a simulator in a process of its own.

    Keyword arguments are the flags of fabricmgr-sim. It holds nothing of an event loop, so any loop may use it.
    """

    site: Json
    site_file: Path
    url: str
    token: str
    username: str
    password: str
    pid: int

    def __init__(self, racks: int | None = None, **options: object) -> None:
        self._options = {"racks": racks, **options}
        self._cleanup = ExitStack()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Saves loading the system's certificates for every call.

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def start(self) -> Self:
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fabricmgr-sim-")))
            self.site_file, info_file, errors = folder / "site.json", folder / "info.json", folder / "stderr"
            flags, environment = _command(self._options | {"site_out": self.site_file, "info_out": info_file})
            with errors.open("wb") as stderr:
                process = subprocess.Popen(
                    [sys.executable, "-m", "fabricmgr_adapters.simulator", "--exit-with-stdin", *flags],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                    start_new_session=True,  # Ctrl-C is for the owner, which may want the devices while it winds down.
                )
            cleanup.callback(_end, process)
            deadline = time.monotonic() + START_TIMEOUT_S
            while not info_file.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SimulatorError(f"the simulator did not start: {errors.read_text()}")
                time.sleep(0.01)
            cleanup.callback(lambda: sys.stderr.write(errors.read_text()))
            info = json.loads(info_file.read_bytes())
            self.url, self.token = info["url"], info["token"]
            self.username, self.password = info["username"], info["password"]
            self.site = json.loads(self.site_file.read_bytes())
            self.pid = process.pid
            self._cleanup = cleanup.pop_all()
        return self

    def stop(self) -> None:
        self._cleanup.close()

    async def call(self, name: str, /, **arguments: object) -> Any:
        import httpx  # Here, so that the simulator's own process never loads it.

        async with httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=120) as client:
            headers = {"Authorization": f"Bearer {self.token}"}
            reply = await client.post(f"{self.url}/{name}", json=arguments, headers=headers)
        if reply.is_error:
            raise SimulatorError(f"{name}: {reply.json().get('error', reply.text)}")
        return reply.json()

    async def _object(self, name: str, /, **arguments: object) -> Json:
        return dict(await self.call(name, **arguments))

    async def _list(self, name: str, /, **arguments: object) -> list[Json]:
        return list(await self.call(name, **arguments))

    # Looking

    async def state(self, device: Devices = None) -> Json:
        return await self._object("state", device=device)

    async def partitions(self, rack: str) -> list[Json]:
        return list((await self.state(rack))["racks"][rack]["partitions"])

    async def pkeys(self, subnet: str = "compute") -> Json:
        return dict((await self.state(subnet))["subnets"][subnet]["pkeys"])

    async def writes(self, device: Devices = None, *, since: int = 0, outside: bool = False) -> list[Json]:
        return await self._list("writes", device=device, since=since, outside=outside)

    async def violations(self, origin: str | None = None) -> list[Json]:
        return await self._list("violations", origin=origin)

    async def counts(self, device: Devices = None) -> Json:
        return await self._object("counts", device=device)

    async def hardware(self, node: str) -> Json:
        return await self._object("hardware", node=node)

    async def current_site(self) -> Json:
        return await self._object("site")

    async def can_talk(self, one: str, other: str) -> bool:
        return bool(await self.call("can_talk", one=one, other=other))

    # Faults

    async def fault(
        self,
        device: str | None,
        kind: str,
        *,
        call: str | None = None,
        skip: int = 0,
        count: int | None = 1,
        code: int | str | None = None,
        delay_s: float | None = None,
    ) -> "FaultHandle":
        """Plant a fault. No device means any device, and no count means until cleared."""
        fault = await self.call(
            "fault", device=device, kind=kind, call=call, skip=skip, count=count, code=code, delay_s=delay_s
        )
        return FaultHandle(self, fault["id"])

    async def faults(self) -> list[Json]:
        return await self._list("faults")

    async def release(self) -> None:
        await self.call("release")

    async def clear_faults(self) -> None:
        await self.call("clear_faults")

    # Devices

    async def reset(self) -> None:
        await self.call("reset")

    async def configure(self, device: Devices = None, **behaviour: object) -> None:
        await self.call("configure", device=device, **behaviour)

    async def latency(self, device: Devices = None, *, write_s: float = 0, read_s: float = 0) -> None:
        await self.configure(device, write_latency_s=write_s, read_latency_s=read_s)

    async def down(self, device: Devices = None) -> None:
        await self.call("down", device=device)

    async def hang(self, device: Devices = None) -> None:
        await self.call("hang", device=device)

    async def up(self, device: Devices = None, *, empty_s: float = 0) -> None:
        """Bring a device back from `down` or `hang`."""
        await self.call("up", device=device, empty_s=empty_s)

    async def restart(self, device: Devices = None, *, empty_s: float = 0) -> None:
        await self.call("restart", device=device, empty_s=empty_s)

    async def factory_reset(self, rack: str) -> None:
        await self.call("factory_reset", rack=rack)

    async def set_domain_uuid(self, rack: str, domain_uuid: str | None = None) -> str:
        return str(await self.call("set_domain_uuid", rack=rack, domain_uuid=domain_uuid))

    # Edits behind the clients' backs. A GPU is (node, index); a node's name stands for all of its GPUs.

    async def create_partition(self, rack: str, name: str, gpus: Gpus = (), **fields: object) -> int:
        """Takes `id`, `by` ("location" or "uid") and `multicast_limit`, and returns the id."""
        return int(await self.call("edit_partition", rack=rack, call="create", name=name, gpus=gpus, **fields))

    async def delete_partition(self, rack: str, id: int) -> None:
        await self.call("edit_partition", rack=rack, call="delete", id=id)

    async def add_gpus(self, rack: str, id: int, gpus: Gpus) -> None:
        await self.call("edit_partition", rack=rack, call="add", id=id, gpus=gpus)

    async def remove_gpus(self, rack: str, id: int, gpus: Gpus) -> None:
        await self.call("edit_partition", rack=rack, call="remove", id=id, gpus=gpus)

    async def create_pkey(self, subnet: str, pkey: str, gpus: Gpus = (), **fields: object) -> None:
        """Takes `guids`, `name`, `index0`, `membership` and `ip_over_ib`."""
        await self.call("edit_pkey", subnet=subnet, call="create", pkey=pkey, gpus=gpus, **fields)

    async def delete_pkey(self, subnet: str, pkey: str) -> None:
        await self.call("edit_pkey", subnet=subnet, call="delete", pkey=pkey)

    async def add_ports(self, subnet: str, pkey: str, gpus: Gpus = (), **fields: object) -> None:
        """Takes the fields of `create_pkey`. Adding a member again overwrites its flags."""
        await self.call("edit_pkey", subnet=subnet, call="add", pkey=pkey, gpus=gpus, **fields)

    async def remove_ports(self, subnet: str, pkey: str, gpus: Gpus = (), *, guids: Sequence[str] = ()) -> None:
        await self.call("edit_pkey", subnet=subnet, call="remove", pkey=pkey, gpus=gpus, guids=guids)

    # Hardware. A port is a host port's GUID, or SWITCH:NUMBER.

    async def set_gpu_health(self, node: str, index: int, health: str) -> None:
        await self.call("set_gpu_health", node=node, index=index, health=health)

    async def set_tray(self, node: str, *, present: bool) -> None:
        await self.call("set_tray", node=node, present=present)

    async def swap_tray(self, node: str) -> Json:
        """Give a tray new GPUs and ports. Returns the node's new entry for the site document."""
        return await self._object("swap_tray", node=node)

    async def set_port(self, port: str, *, up: bool) -> None:
        await self.call("set_port", port=port, up=up)

    async def echo_port(self, subnet: str, port: str, *, listed: bool = True) -> None:
        """Makes this subnet's UFM list another subnet's host port too."""
        await self.call("echo_port", subnet=subnet, port=port, listed=listed)

    async def degrade_link(self, port: str, *, width: str = "2x", speed: str | None = None) -> None:
        await self.call("degrade_link", port=port, width=width, speed=speed)

    async def recable(self, one: str, other: str) -> None:
        await self.call("recable", one=one, other=other)

    # The real fabric, with `fabric=`. The agent's token is `token`.

    async def fabric(self) -> Json:
        return await self._object("fabric")

    async def tables(self, ports: Sequence[str] | None = None) -> Json:
        """Read these ports, or every host's, with smpquery. A port that does not answer has None."""
        return await self._object("tables", ports=ports)

    async def write_partitions(self, text: str, *, append: bool = False) -> None:
        await self.call("write_partitions", text=text, append=append)

    async def set_opensm(self, *, up: bool) -> None:
        await self.call("set_opensm", up=up)

    async def set_agent(self, *, up: bool) -> None:
        await self.call("set_agent", up=up)

    async def drop_pkey_packets(self, port: str, percent: int = 100) -> None:
        await self.call("drop_pkey_packets", port=port, percent=percent)


@dataclass(frozen=True)
class FaultHandle:
    simulator: Simulator
    id: int

    async def fired(self) -> int:
        return await self._count("fired")

    async def wait_fired(self, times: int = 1, *, timeout_s: float = 30) -> None:
        await self._wait("fired", times, timeout_s)

    async def wait_held(self, calls: int = 1, *, timeout_s: float = 30) -> None:
        """Waits until that many calls stand at the gate, which is after the device's latency."""
        await self._wait("held", calls, timeout_s)

    async def release(self) -> None:
        await self.simulator.call("release", id=self.id)

    async def clear(self) -> None:
        await self.simulator.call("clear_faults", id=self.id)

    async def _count(self, counter: str) -> int:
        return int((await self.simulator.call("faults", id=self.id))[0][counter])

    async def _wait(self, counter: str, wanted: int, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while (count := await self._count(counter)) < wanted:
            if time.monotonic() > deadline:
                raise TimeoutError(f"fault {self.id}: {counter} is {count}, not {wanted}, after {timeout_s} s")
            await asyncio.sleep(0.01)


def _command(options: dict[str, object]) -> tuple[list[str], dict[str, str]]:
    """Build the command line from the options alone, without the caller's settings or any secret."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FABRICMGR_")}
    flags = []
    for name, value in options.items():
        if value is None:
            continue
        if name in SECRETS:
            environment[f"FABRICMGR_{name.upper()}"] = str(value)
        else:
            values = value if isinstance(value, list | tuple) else [value]
            flags += [f"--{name.replace('_', '-')}={item}" for item in values]
    return flags, environment


def _end(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.communicate(timeout=10)  # Closes its standard input.
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
