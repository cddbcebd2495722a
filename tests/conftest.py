"""Real parts for every test: PostgreSQL, the simulator as a process, and the server on a socket."""

import asyncio
import copy
import os
import secrets
import signal
from contextlib import AsyncExitStack, contextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest
from litestar.datastructures import State

from fabricmgr import server
from fabricmgr.api import app
from fabricmgr.control.identity.authentication import Gate
from fabricmgr.settings import Settings
from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.simulator.fabric import Fabric
from tests.support.api import ADMIN_TOKEN, QUICK, Api


def pytest_collection_finish():
    """The servers that run in this process get the collector's settings of a real one."""
    server.calm_the_collector()


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FABRICMGR_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _programs_hear_ctrl_c():
    """A run in the background ignores SIGINT, and the programs that tests start would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _postgres_server():
    if os.environ.get("TEST_IN_DOCKER"):
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer("postgres:17", driver=None) as container:
            yield container.get_connection_url()
    else:
        with Cluster(None, durable=False) as cluster:
            yield cluster.url()


def _beside(url, database):
    return urlsplit(url)._replace(path=f"/{database}").geturl()


async def _execute(url, sql):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(sql)
    finally:
        await connection.close()


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server that has a migrated database called `migrated`."""

    async def make_template(url):
        await _execute(url, "CREATE DATABASE migrated")
        await server.prepare(_beside(url, "migrated"), migrate=True)

    with _postgres_server() as url:
        asyncio.run(make_template(url))
        yield url


@pytest.fixture
async def new_database(postgres):
    """Makes databases, and returns their URLs. `template0` gives an empty one."""
    names = []

    async def create(template="migrated"):
        names.append(f"test_{secrets.token_hex(6)}")
        await _execute(postgres, f"CREATE DATABASE {names[-1]} TEMPLATE {template}")
        return _beside(postgres, names[-1])

    yield create
    for name in names:
        await _execute(postgres, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
async def database_url(new_database):
    return await new_database()


@pytest.fixture(scope="session")
def three_racks():
    with Simulator(racks=3, shared_pkeys=["0x7000"]) as simulator:
        yield simulator


@pytest.fixture
async def sim(three_racks):
    """rack00 to rack02 and the subnet `compute` (0x7000 is shared), fresh from the factory."""
    await three_racks.reset()
    yield three_racks
    assert await three_racks.violations("client") == []


@pytest.fixture
def ib():
    """Real OpenSM on ibsim, with the trays r00-n01 to r02-n06 and no tenants. Mark the test `fabric`."""
    with Fabric() as fabric:
        yield fabric


@pytest.fixture(scope="session")
def _routes_built_once():
    """Building the routes takes longer than most tests do, and they are the same for every replica."""
    built = {}

    def create_app(plane, beside=(), *, api=True):
        if api not in built:
            built[api] = app.create_app(plane, beside, api=api)
        own = copy.copy(built[api])
        own.state = State({"plane": plane, "gate": Gate(plane.replica)})
        return own

    console_handlers = server.console.handlers
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "create_app", create_app)
        patch.setattr(server.console, "handlers", lambda: [] if True in built else console_handlers())
        yield


@pytest.fixture
async def serve(database_url, sim, _routes_built_once):
    """Starts replicas in this process. Keyword arguments are settings; `await api.stop()` stops one early."""
    async with AsyncExitStack() as all_of_them:

        async def start(*, url=database_url, reconcile=True, **settings):
            settings = Settings(**{"admin_token": ADMIN_TOKEN, "ufm_token": sim.token, **QUICK, **settings})
            stack = await all_of_them.enter_async_context(AsyncExitStack())
            service = server.Service(port=0, reconcile=reconcile, migrate=False)
            plane, address = await stack.enter_async_context(server.started(settings, url, service))
            api = await stack.enter_async_context(Api(address))
            api.plane, api.stop = plane, stack.aclose
            return api

        yield start
        await sim.clear_faults()  # a shutdown waits for whatever a fault still holds


@pytest.fixture
async def api(serve, sim):
    """An admin's client of a server that manages the simulated site, with the tenants blue and gold."""
    return await (await serve()).set_up(sim.site)
