"""The first release, taken from the repository's history, to run beside today's code."""

import asyncio
import json
import os
import subprocess
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.api import ADMIN_TOKEN, QUICK

RELEASE = "46d319288b958d10a31871e20deb0af42a196e2f"
PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Tree:
    """A version of the source. Its programs import that version, with the libraries that are installed today."""

    root: Path

    def environment(self, **settings):
        own = {f"FABRICMGR_{name.upper()}": str(value) for name, value in settings.items()}
        return os.environ | own | {"PYTHONPATH": f"{self.root}{os.pathsep}{self.root / 'adapters'}"}

    async def python(self, *arguments, status=0, **settings):
        process = await self._start(arguments, settings, stderr=PIPE)
        printed, complaints = await process.communicate()
        assert process.returncode == status, (printed + complaints).decode()[-3000:]
        return (complaints if status else printed).decode()

    async def program(self, name, *arguments, **settings):
        """The JSON that one of `programs/` prints last."""
        return json.loads((await self.python(PROGRAMS / f"{name}.py", *arguments, **settings)).splitlines()[-1])

    @asynccontextmanager
    async def server(self, **settings):
        """Yields the address of `fabricmgr serve`."""
        settings = {"admin_token": ADMIN_TOKEN, "log_format": "json", **QUICK, **settings}
        command = ["-m", "fabricmgr", "serve", "--port", "0", "--exit-with-stdin"]
        process = await self._start(command, settings, stderr=subprocess.STDOUT)
        log, rest = [], None
        try:
            while '"serving"' not in (line := (await process.stdout.readline()).decode()):
                assert line, "".join(log)
                log.append(line)
            rest = asyncio.create_task(process.stdout.read())  # A full pipe would stop the server.
            yield json.loads(line)["url"]
        finally:
            process.stdin.close()
            await (rest or process.stdout.read())
            await process.wait()

    async def _start(self, arguments, settings, stderr):
        return await asyncio.create_subprocess_exec(
            sys.executable,
            *map(str, arguments),
            cwd=self.root,
            env=self.environment(**settings),
            stdin=PIPE,
            stdout=PIPE,
            stderr=stderr,
        )


@pytest.fixture(scope="session")
def today():
    return Tree(ROOT)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    parts = ["fabricmgr", "adapters", "migrations", "pyproject.toml"]
    archive = subprocess.run(["git", "archive", RELEASE, *parts], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"These tests need the history: git fetch --unshallow. {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
    tree = Tree(root)
    where = "import fabricmgr, fabricmgr_adapters; print(fabricmgr.__file__, fabricmgr_adapters.__file__)"
    assert asyncio.run(tree.python("-P", "-c", where)).count(str(root)) == 2
    return tree
