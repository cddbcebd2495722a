from contextlib import AsyncExitStack

import pytest

from tests.support.api import QUICK, Api, eventually
from tests.support.processes import Process, query


@pytest.fixture
async def launch(database_url, sim):
    """Starts a command as a process with a client of its own, `.api`. Keyword arguments are settings."""
    async with AsyncExitStack() as stack:

        async def start(*arguments, **options):
            defaults = QUICK | {"database_url": database_url, "ufm_token": sim.token}
            process = await stack.enter_async_context(Process(*arguments, **defaults | options))
            process.api = await stack.enter_async_context(Api(process.url))
            return process

        yield start


@pytest.fixture
def launch_on_short_lease(launch, database_url):
    """For a process that is to be taken over. On a busy machine its start can use up the first term, so wait."""

    async def start(*arguments, **options):
        process = await launch(*arguments, lease_ttl_s=3, **options)
        sql = f"SELECT FROM replicas WHERE name LIKE '%/{process.pid}' AND expires_at > now() + interval '2.5 s'"
        await eventually(lambda: query(database_url, sql))
        return process

    return start
