"""The `fabricmgr` program as a process of its own, for commands that keep running or that start other programs."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

from tests.support.api import ADMIN_TOKEN


@asynccontextmanager
async def running(api, *arguments, token=ADMIN_TOKEN, environment=None):
    env = os.environ | {"FABRICMGR_URL": api.url, "FABRICMGR_TOKEN": token} | (environment or {})
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "fabricmgr", *map(str, arguments), env=env, stdout=PIPE, stderr=PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def finished(api, *arguments, **options):
    """Its exit status and standard output."""
    async with running(api, *arguments, **options) as process:
        printed, complaints = await process.communicate()
        sys.stderr.write(complaints.decode())
        return process.returncode, printed.decode()
