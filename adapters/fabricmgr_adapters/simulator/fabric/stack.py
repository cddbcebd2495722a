"""ibsim and OpenSM running on a capture, with the controls that an operator of such a fabric has."""

import re
import secrets
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from fabricmgr_adapters.simulator.fabric.capture import Capture, Socket, Unit, ibsim_node_guid
from fabricmgr_adapters.simulator.fabric.programs import (
    FabricError,
    Group,
    Process,
    find_program,
    simulated_environment,
    wait_for,
)
from fabricmgr_adapters.simulator.fabric.sample import sample_capture

Guid = int | str

# The partitions file of a site with no tenants: hosts reach the subnet manager, and not each other.
CLOSED = "Default=0x7fff, ipoib : ALL=limited, SELF=full ;\n"
PKEY_TABLE_ATTRIBUTE = 22
READERS = 3  # ibsim serves ten programs at once, subnet managers and agents included.
_PROMPT = b"sim> "


class SubnetManager:
    """One OpenSM, with its own partitions file, pid file, log and cache."""

    def __init__(self, fabric: "Fabric", host: Unit, priority: int, partitions: str) -> None:
        folder = Path(tempfile.mkdtemp(prefix="opensm-", dir=fabric.folder))
        self.guid = host.sockets[min(host.sockets)].guid
        self.partitions_file = folder / "partitions.conf"
        self.pid_file = folder / "opensm.pid"
        self.log_file = folder / "opensm.log"
        self.partitions_file.write_text(partitions)
        self.log_file.touch()
        self._fabric = fabric
        self._environment = fabric.environment | {"SIM_HOST": host.id, "OSM_CACHE_DIR": str(folder)}
        self._settings = folder / "opensm.conf"
        self._settings.write_text(
            f"partition_config_file {self.partitions_file}\nlog_file {self.log_file}\ndump_files_dir {folder}\n"
            f"force_log_flush TRUE\nsm_priority {priority}\n"
            "sminfo_polling_timeout 500\npolling_retry_number 4\n"  # A failover takes a minute by default.
        )
        self._process: Process | None = None

    def start(self) -> None:
        """Start it unless it runs, and wait until the subnet is up or it stands by."""
        if self._process and self._process.poll() is None:
            return
        since = self.log_file.stat().st_size
        command: list[str | Path] = [find_program("opensm"), "--config", self._settings]
        output = self.log_file.with_name("output")
        self._process = self._fabric.spawn(command, output, self._environment)
        self.pid_file.write_text(f"{self._process.pid}\n")  # OpenSM writes one itself only as a daemon.

        def settled() -> object:
            return re.search(rb"SUBNET UP|Entering STANDBY", self.log_file.read_bytes()[since:])

        wait_for(settled, self._process, "OpenSM did not bring the subnet up", self.log_file)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def reload(self) -> None:
        """Make it read its partitions file again. The tables follow a moment later."""
        if self._process:
            self._process.send_signal(signal.SIGHUP)

    def write(self, partitions: str) -> None:
        """Replace the partitions file in one step, and reload."""
        draft = self.partitions_file.with_name("partitions.by-hand")
        draft.write_text(partitions, newline="")
        draft.replace(self.partitions_file)
        self.reload()


class Fabric:
    """A private fabric. Any number can run at once, and each ends with its `with` block or its owner's process.

    Methods block. A port is named by its GUID, as a number or in hex.
    """

    folder: Path
    environment: dict[str, str]
    """Attaches a program to this fabric, at the subnet manager's host. Run the program in `folder`."""
    sm: SubnetManager
    lids: dict[int, int]

    def __init__(self, capture: Capture | None = None, *, partitions: str = CLOSED) -> None:
        self.capture = capture or sample_capture()
        self.ports = self.capture.adapter_ports
        self._host = self.capture.management_adapter
        self._partitions = partitions
        self._console = threading.Lock()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        self.environment = simulated_environment(f"fabricmgr-{secrets.token_hex(8)}") | {"SIM_HOST": self._host.id}
        with ExitStack() as cleanup:
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fabricmgr-fabric-")))
            self._group = Group(self.folder)
            cleanup.callback(self._group.end)
            self._start_ibsim()
            self.sm = SubnetManager(self, self._host, 10, self._partitions)
            self.sm.start()
            self.lids = self._read_lids()
            self._cleanup = cleanup.pop_all()
        return self

    def stop(self) -> None:
        self._cleanup.close()

    def add_standby(self, partitions: str = CLOSED, *, priority: int = 1) -> SubnetManager:
        """Start a second OpenSM, on another adapter of the first one's host, or else on a switch."""
        places = [unit for unit in self.capture.units if unit.host == self._host.host]
        place = next(unit for unit in (*places, *self.capture.switches) if unit is not self._host)
        standby = SubnetManager(self, place, priority, partitions)
        standby.start()
        return standby

    # Programs on the fabric

    def spawn(self, command: Sequence[str | Path], output: Path, environment: dict[str, str] | None = None) -> Process:
        """Start a program that is attached to the fabric and ends with it."""
        self.free_slots()
        return self._group.start(command, self.environment | (environment or {}), output)

    def free_slots(self) -> None:
        """Make ibsim forget the programs that were killed. It serves ten at once, and would keep their places."""
        for slot, pid in re.findall(r"Client (\d+): pid (\d+)", self.console("Attached")):
            if not Path("/proc", pid, "cwd").exists():
                self.console(f"X {slot}")

    def run(self, program: str, *arguments: str) -> "subprocess.CompletedProcess[str]":
        """Run one of the InfiniBand tools, such as `smpquery`."""
        command = [find_program(program), *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=60, process_group=0
        )

    def table(self, port: Guid) -> list[int] | None:
        """Read the keys in a port's own table with `smpquery`, in slot order. A port that does not answer has none."""
        reply = self.run("smpquery", "pkeys", str(self.lids[self._port(port).guid]))
        if reply.returncode:
            return None
        return [key for word in re.findall(r"0x[0-9a-f]{4}\b", reply.stdout) if (key := int(word, 16)) & 0x7FFF]

    def tables(self, ports: Iterable[Guid]) -> dict[int, list[int] | None]:
        guids = [self._port(port).guid for port in ports]
        with ThreadPoolExecutor(READERS) as readers:
            return dict(zip(guids, readers.map(self.table, guids), strict=True))

    # Cables

    def unlink(self, port: Guid) -> None:
        self.console(f"Unlink {self._port(port).id}")

    def relink(self, port: Guid) -> None:
        self.console(f"ReLink {self._port(port).id}")

    def drop_pkey_packets(self, port: Guid, percent: int = 100) -> None:
        """Lose the packets that read or write a port's table, while its link stays up. 0 ends that."""
        self.console(f"Error {self._port(port).id} {percent} {PKEY_TABLE_ATTRIBUTE}")

    def console(self, command: str) -> str:
        """Type a command at ibsim's console, and return what it prints."""
        with self._console:
            since = self._ibsim_output.stat().st_size
            assert self._ibsim.stdin
            self._ibsim.stdin.write(f"{command}\n".encode())
            return self._await_prompt(since, f"ibsim did not take {command!r}")

    def _start_ibsim(self) -> None:
        units = self.capture.units
        netfile, self._ibsim_output = self.folder / "fabric.net", self.folder / "ibsim.log"
        netfile.write_text(self.capture.text(for_ibsim=True))
        limits = {"-N": len(units), "-S": len(self.capture.switches), "-P": sum(unit.port_count + 1 for unit in units)}
        command = [find_program("ibsim"), "-s", *(f"{flag}{limit + 1}" for flag, limit in limits.items()), str(netfile)]
        self._ibsim = self._group.start(command, self.environment | {"LD_PRELOAD": ""}, self._ibsim_output)
        self._await_prompt(0, "ibsim did not load the capture")
        for port in self.ports.values():
            if port.guid != ibsim_node_guid(port.unit) + port.number:
                self.console(f"Guid {port.id} {port.guid:#x}")

    def _await_prompt(self, since: int, failure: str) -> str:
        def printed() -> bytes:
            with self._ibsim_output.open("rb") as file:
                file.seek(since)
                return file.read()

        wait_for(lambda: _PROMPT in printed(), self._ibsim, failure, self._ibsim_output)
        return printed().partition(_PROMPT)[0].decode(errors="replace")

    def _read_lids(self) -> dict[int, int]:
        listed = re.findall(r"^CA +(\d+) +\d+ 0x([0-9a-f]{16})", self.run("ibnetdiscover", "-p").stdout, re.MULTILINE)
        lids = {int(guid, 16): int(lid) for lid, guid in listed}
        if lost := self.ports.keys() - lids.keys():
            raise FabricError(f"{len(lost)} ports of the capture, such as {min(lost):#x}, have no path to the others")
        return lids

    def _port(self, guid: Guid) -> Socket:
        if port := self.ports.get(int(guid, 16) if isinstance(guid, str) else guid):
            return port
        raise ValueError(f"no adapter of the fabric has the port {guid if isinstance(guid, str) else hex(guid)}")
