import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.simulator.wire import DEFAULT, Nmx, ufm_client


@pytest.fixture(scope="session")
def two_racks():
    with Simulator(2, shared_pkeys=["0x10"]) as simulator:
        yield simulator


@pytest.fixture
async def sim(two_racks):
    await two_racks.reset()
    return two_racks


@pytest.fixture
async def factory_nmx(sim):
    async with Nmx(sim) as client:
        assert await client.hello() == "SUCCESS"
        yield client


@pytest.fixture
async def nmx(sim, factory_nmx):
    """A greeted controller whose default partition is gone."""
    await sim.delete_partition("rack00", DEFAULT)
    return factory_nmx


@pytest.fixture
async def ufm(sim):
    async with ufm_client(sim) as client:
        yield client
