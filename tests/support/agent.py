"""`fabricmgr-agent` as a real process on a simulated fabric."""

import re
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen, run

from fabricmgr.domain.devices import Credentials, Endpoint
from fabricmgr_adapters.agent.client import AgentWitness
from fabricmgr_adapters.opensm import OpenSm
from tests.support.infiniband import ports_of, wait_until

TOKEN = "the-token-of-the-agent-under-test"


@dataclass
class RunningAgent:
    url: str
    process: Popen
    output: Path

    def driver(self, *, token=TOKEN, ca_file=None, write_timeout_s=60, **more):
        credentials = Credentials(agent_token=token, agent_ca_file=ca_file)
        endpoint = Endpoint(
            f"opensm+{self.url}", credentials, heartbeat_s=0.05, write_timeout_s=write_timeout_s, **more
        )
        return OpenSm(endpoint)

    def witness(self):
        return AgentWitness(Endpoint(self.url, Credentials(agent_token=TOKEN)))

    def kill(self):
        self.process.kill()
        self.process.wait()


def start_agent(fabric, *arguments, sm=None, environment=None):
    """Given a subnet manager, the agent runs on its host and keeps its file."""
    output = fabric.folder / f"agent-{secrets.token_hex(4)}.log"
    command = [sys.executable, "-m", "fabricmgr_adapters.agent", "--port", "0", *arguments]
    settings = {"FABRICMGR_AGENT_TOKEN": TOKEN} | (environment or {})
    if sm:
        command += ["--partitions", sm.partitions_file, "--pid-file", sm.pid_file]
        settings["SIM_HOST"] = fabric.ports[sm.guid].unit.id
    process = fabric.spawn(command, output, settings)

    def address():
        assert process.poll() is None, output.read_text()
        return re.search(r"Listening on (\S+)\n", output.read_text())

    wait_until(address, output.read_text)
    return RunningAgent(address()[1], process, output)


def guids(fabric, *hosts):
    """The hosts' ports, as drivers spell them."""
    return frozenset(f"0x{guid:016x}" for host in hosts for guid in ports_of(fabric, host))


_OVERWRITE = """
import ctypes, struct, sys
lid, *keys = map(int, sys.argv[1:])
mad = ctypes.CDLL("libibmad.so.5")
mad.mad_rpc_open_port.restype = mad.smp_set_via.restype = ctypes.c_void_p
port = ctypes.c_void_p(mad.mad_rpc_open_port(None, 0, (ctypes.c_int * 2)(0x01, 0x81), 2))
block = ctypes.create_string_buffer(struct.pack(f">{len(keys)}H", *keys), 64)
sys.exit(not mad.smp_set_via(block, (ctypes.c_int * 64)(lid), 0x16, 0, 0, port))
"""


def overwrite_table(fabric, port, keys):
    """Set the first block of a simulated port's table without the subnet manager's knowledge."""
    command = [sys.executable, "-c", _OVERWRITE, str(fabric.lids[int(port, 16)]), *map(str, keys)]
    run(command, cwd=fabric.folder, env=fabric.environment, check=True, timeout=60)
    assert fabric.table(port) == keys
