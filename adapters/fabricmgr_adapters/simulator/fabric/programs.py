"""Finding the InfiniBand programs, and running them so that none outlives its owner or reaches real hardware."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from glob import glob
from pathlib import Path

# Where the Makefile unpacks the packages when it may not install them for the whole machine.
PRIVATE_INSTALL = Path(sys.prefix) / "infiniband"
REAL_ADAPTERS = Path("/dev/infiniband")
_ADVICE = "Install it with 'apt install opensm ibsim-utils infiniband-diags'; 'make demo-fabric' does that for you."

Process = subprocess.Popen[bytes]


class FabricError(Exception):
    """The simulated fabric cannot do what was asked. The message says why, and is meant for the user."""


def search_path() -> str:
    private = [f"{PRIVATE_INSTALL}/usr/sbin", f"{PRIVATE_INSTALL}/usr/bin"]
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *private])


def find_program(name: str) -> str:
    if found := shutil.which(name, path=search_path()):
        return found
    raise FabricError(f"The program {name} is not installed. {_ADVICE}")


def find_preload() -> str:
    """Find the library that sends a program's management packets to ibsim instead of an adapter."""
    for root in ("", PRIVATE_INSTALL):
        for folder in ("usr/lib/*", "usr/lib*", "usr/local/lib"):
            if found := glob(f"{root}/{folder}/umad2sim/libumad2sim.so"):
                return found[0]
    raise FabricError(f"ibsim's library libumad2sim.so is not installed. {_ADVICE}")


def simulated_environment(socket_name: str) -> dict[str, str]:
    """Give the variables that attach a program to one ibsim.

    The loader only warns when it cannot preload a library, and an OpenSM without it would take over the real fabric.
    So a machine that has an adapter is refused altogether.
    """
    if REAL_ADAPTERS.exists():
        raise FabricError(
            f"This machine has InfiniBand devices ({REAL_ADAPTERS}), and a second OpenSM must never reach them. "
            "Run the simulated fabric on another machine, or in a container without those devices."
        )
    environment = {"PATH": search_path(), "LD_PRELOAD": find_preload(), "IBSIM_SOCKNAME": socket_name}
    if private := [found for lib in ("usr/lib", "lib") for found in glob(f"{PRIVATE_INSTALL}/{lib}/*-linux-*")]:
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(private)
    return environment


class Group:
    """Child processes that end when their owner does, even by `kill -9`.

    Their leader is a shell that waits for the owner's end of a pipe to close, and then kills the group.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._leader = subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0)
        self._members: list[Process] = []

    def start(self, command: Sequence[str | Path], environment: Mapping[str, str], output: Path) -> Process:
        with output.open("ab") as file:
            process = subprocess.Popen(
                command,
                cwd=self._folder,  # The preloaded library makes a folder of its own wherever a program runs.
                env=environment,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                bufsize=0,
                process_group=self._leader.pid,
            )
        self._members.append(process)
        return process

    def end(self) -> None:
        for process in (self._leader, *self._members):
            process.communicate()


def wait_for(ready: Callable[[], object], process: Process, what: str, output: Path, timeout_s: float = 120) -> None:
    deadline = time.monotonic() + timeout_s
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            last_words = "\n".join(output.read_text(errors="replace").splitlines()[-10:])
            raise FabricError(f"{what}:\n{last_words}")
        time.sleep(0.01)
