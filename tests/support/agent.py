"""`fabricmgr-agent` as a real process on a simulated fabric."""

import re
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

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
