"""fabricmgr's commands as real processes, to kill, pause and measure.

Each is forked from a process that has only imported the product, which saves a few seconds of every start.
"""

import asyncio
import json
import multiprocessing
import os
import pkgutil
import runpy
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import asyncpg

import fabricmgr
from tests.support.api import ADMIN_TOKEN, eventually

_FORKS = multiprocessing.get_context("forkserver")
_MODULES = [each.name for each in pkgutil.walk_packages(fabricmgr.__path__, "fabricmgr.") if "__" not in each.name]
_FORKS.set_forkserver_preload([*_MODULES, "fabricmgr_adapters.nmxc", "fabricmgr_adapters.ufm", __name__])


class Process:
    """`async with Process("serve", lease_ttl_s=2) as server` starts one and, whatever happens, ends it.

    `patch` is a module-level function that runs in the process first. It is how tests reach inside the product.
    """

    def __init__(self, *arguments, patch=None, log=None, **settings):
        self.url = None
        self._arguments, self._patch = [*arguments, "--port", "0"], patch
        settings = {"admin_token": ADMIN_TOKEN, "log_format": "json", **settings}
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("FABRICMGR_")}
        self._environment |= {f"FABRICMGR_{name.upper()}": str(value) for name, value in settings.items()}
        self._folder = None if log else tempfile.TemporaryDirectory(prefix="fabricmgr-log-")
        self.log = log or Path(self._folder.name, "log")

    async def __aenter__(self):
        try:
            return await self.start()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_):
        await self.kill()
        if self._folder:
            self._folder.cleanup()

    async def start(self):
        """Returns once it serves. It may be started again after it has ended, and then has a new address."""
        self.log.touch()
        start = self.log.stat().st_size
        self._line, theirs = _FORKS.Pipe()
        arguments = self._arguments, self._environment, self._patch, self.log, theirs
        self._process = _FORKS.Process(target=_main, args=arguments)
        self._process.start()
        theirs.close()

        async def serving():
            if not self.alive:
                raise RuntimeError(f"fabricmgr {' '.join(self._arguments)} ended:\n{self.log.read_text()[-3000:]}")
            return [line for line in self.lines(start) if line["event"] == "serving"]

        self.url = (await eventually(serving, 120))[0]["url"]
        return self

    @property
    def pid(self):
        return self._process.pid

    @property
    def alive(self):
        return self._process.is_alive()

    def signal(self, number):
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.ended()

    async def ended(self, timeout_s=60):
        """Its exit status, which is minus the signal's number if one ended it."""

        async def gone():
            return not self.alive

        await eventually(gone, timeout_s)
        return self._process.exitcode

    async def ask(self, question):
        """What a module-level function returns when called in the process."""
        self._line.send(question)
        return await asyncio.to_thread(self._line.recv)

    def lines(self, start=0):
        """Its log. Whatever is not a JSON line has only an `event`."""
        with self.log.open(errors="replace") as log:
            log.seek(start)
            for line in log:
                try:
                    yield json.loads(line)
                except ValueError:
                    yield {"event": line}


async def query(database_url, sql):
    connection = await asyncpg.connect(database_url)
    try:
        return [tuple(row) for row in await connection.fetch(sql)]
    finally:
        await connection.close()


def _main(arguments, environment, patch, log, line):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    threading.Thread(target=_answer, args=[line], daemon=True).start()
    if patch:
        patch()
    sys.argv = ["fabricmgr", *arguments]
    runpy.run_module("fabricmgr", run_name="__main__")


def _answer(line):
    with suppress(EOFError, ConnectionError):
        while True:
            line.send(line.recv()())
    os._exit(1)  # the owner is gone
