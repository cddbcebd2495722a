"""The demo's processes: a throw-away PostgreSQL, the simulator and the server.

Each of them ends when a pipe that only we hold is closed, so none outlives us even if we are killed.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import httpx

from fabricmgr.cli.app import Failed
from fabricmgr.client import Client
from fabricmgr.models.site import Site
from fabricmgr.settings import PREFIX
from fabricmgr.store.cluster import Cluster

T = TypeVar("T")
RACKS = 8
PATIENCE_S = 120


class Program:
    def __init__(self, title: str, arguments: list[str], settings: Mapping[str, str], stack: ExitStack) -> None:
        self._title = title
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(PREFIX) and not name.lower().endswith("_proxy")
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", *arguments, "--exit-with-stdin"],
            env=inherited | {PREFIX + name: value for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for us, who stop things in order
        )
        stack.callback(self._stop)

    def log(self) -> list[str]:
        """The whole lines that it has printed."""
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace").split("\n")[:-1]

    def check(self) -> None:
        if self._process.poll() is not None:
            last_words = "".join(self.log()[-1:]).removeprefix("error: ").removeprefix("fabricmgr-sim: ")
            raise Failed(f"{self._title} stopped with status {self._process.returncode}. {last_words}")

    def _stop(self) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@dataclass(frozen=True, slots=True)
class Stage:
    client: Client
    token: str
    control: httpx.Client
    programs: list[Program]

    def sim(self, call: str, /, **arguments: object) -> Any:
        """Use the simulator's control API."""
        try:
            return self.control.post(call, json=arguments).raise_for_status().json()
        except httpx.HTTPError as error:
            raise Failed(f"The simulator failed at `{call}`: {error}") from None

    def manage(self, racks: int, with_spare: int = 0) -> list[str]:
        """Bring that many of the simulator's racks under management, and name them. The first few keep a hot spare."""
        site = Site.model_validate(self.sim("site"))
        site.racks = site.racks[:racks]
        for rack in site.racks[:with_spare]:
            rack.spare_trays = 1
        self.apply(site)
        return [rack.name for rack in site.racks]

    def apply(self, site: Site) -> None:
        self.client.apply_site(site)
        until("the racks to be ready", self._is_ready, *self.programs)

    def _is_ready(self) -> bool:
        devices = chain(self.client.racks(), self.client.subnets())
        return all(device.state == "ready" for device in devices) and not any(self.client.gpus(state="external"))


def until(what: str, check: Callable[[], T | None], *programs: Program) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (result := check()):
        for program in programs:
            program.check()
        if time.monotonic() > deadline:
            raise Failed(f"Gave up waiting for {what} after {PATIENCE_S} s.")
        time.sleep(0.1)
    return result


@contextmanager
def staged(port: int, hardware: Sequence[str] = (f"--racks={RACKS}",)) -> Iterator[Stage]:
    """Start everything. `hardware` is the simulator's flags."""
    token, ufm_token = secrets.token_hex(16), secrets.token_hex(16)
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory(prefix="fabricmgr-demo-") as scratch:
            info = Path(scratch, "simulator.json")
            arguments = ["fabricmgr_adapters.simulator", *hardware, f"--info-out={info}"]
            simulator = Program("The simulator", arguments, {"UFM_TOKEN": ufm_token}, stack)
            cluster = stack.enter_context(Cluster(None, durable=False))
            settings = {
                "DATABASE_URL": cluster.url(),
                "ADMIN_TOKEN": token,
                "UFM_TOKEN": ufm_token,
                "AGENT_TOKEN": ufm_token,
                "LOG_FORMAT": "json",
                # These devices are known to be quick, and nobody should wait a minute to see one heal.
                "WARMUP_S": "1",
                "SETTLE_S": "5",
                "DEVICE_TIMEOUT_S": "15",
                "BACKOFF_MAX_S": "5",
            }
            server = Program("The server", ["fabricmgr", "serve", f"--port={port}"], settings, stack)
            until("the simulator", info.exists, simulator)
            control_url = json.loads(info.read_text())["url"]
        client = stack.enter_context(Client(until("the server", lambda: _address(server), server), token))
        control = httpx.Client(
            base_url=control_url, headers={"Authorization": f"Bearer {ufm_token}"}, timeout=PATIENCE_S, trust_env=False
        )
        yield Stage(client, token, stack.enter_context(control), [simulator, server])


def _address(server: Program) -> str | None:
    entries = (json.loads(line) for line in server.log() if line.startswith("{"))
    return next((entry["url"] for entry in entries if entry["event"] == "serving"), None)
