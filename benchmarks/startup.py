"""What a command costs before it does anything."""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measures import medians, ratio
from tests.support.api import ADMIN_TOKEN

PROGRAM = ("-m", "fabricmgr")


async def commands(lab):
    """CPU time of whole processes, with their bytecode cached, against one that only imports httpx and pydantic."""
    fleet = await lab.fleet(lab.sizes[0])
    with tempfile.TemporaryDirectory(prefix="fabricmgr-bytecode-") as cache:
        environment = os.environ | {
            "FABRICMGR_URL": fleet.server.url,
            "FABRICMGR_TOKEN": ADMIN_TOKEN,
            "PYTHONPYCACHEPREFIX": cache,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        lines = ("-c", "import httpx, pydantic"), (*PROGRAM, "allocate", "--help"), (*PROGRAM, "whoami")
        samplers = (partial(asyncio.to_thread, _cpu_s, line, environment) for line in lines)
        imports_s, help_s, whoami_s = await medians(lab.scaled(21, 3), *samplers)
    yield ratio("`allocate --help` against importing httpx and pydantic", help_s, imports_s, 1.5)
    yield ratio("`whoami`, answered by a server, against the same", whoami_s, imports_s, 2.5)


def _cpu_s(arguments, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
