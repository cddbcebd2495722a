import asyncio
import json
import shlex
from dataclasses import dataclass

import pytest
from structlog.testing import capture_logs

from fabricmgr.cli.main import main
from tests.support.api import ADMIN_TOKEN


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, start):
        """The words of the one line that starts so."""
        (line,) = (line for line in self.out.splitlines() if line.startswith(start))
        return line.split()

    @property
    def error(self):
        (line,) = (line for line in self.err.splitlines() if not line.startswith("warning: "))
        assert line.startswith("error: ")
        return line


@pytest.fixture
def run(capsys):
    """Runs a command line in this process, and checks its exit status."""

    async def run(line, *more, status=0):
        capsys.readouterr()
        ran = Ran(await asyncio.to_thread(main, [*shlex.split(line), *map(str, more)]), *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    with capture_logs():  # or a server in this process would log among the command's output
        yield run


@pytest.fixture
def aim(monkeypatch):
    def aim(url, token=ADMIN_TOKEN):
        monkeypatch.setenv("FABRICMGR_URL", url)
        monkeypatch.setenv("FABRICMGR_TOKEN", token)

    return aim


@pytest.fixture
def cli(run, aim, api):
    """`run`, aimed at `api`."""
    aim(api.url)
    return run
