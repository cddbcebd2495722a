"""A write that a device accepted is not undone by a list that has yet to show it."""

import pytest

from tests.support import fabric
from tests.support.api import ok, problem

pytestmark = pytest.mark.slow

CHANGES = {
    "create": ("rack00", ("r01-n01",), ("r01-n01", "r00-n01")),
    "add": ("rack00", ("r00-n01",), ("r00-n01", "r00-n02")),
    "remove": ("rack00", ("r00-n01", "r00-n02"), ("r00-n01",)),
    "delete": ("rack00", ("r00-n01",), ()),
    "create a PKey": ("compute", ("r00-n01",), ("r00-n01", "r01-n01")),
    "remove ports": ("compute", ("r00-n01", "r00-n02", "r01-n01"), ("r00-n01", "r01-n01")),
}


@pytest.fixture
async def api(serve, sim):
    return await (await serve(device_timeout_s=2)).set_up(sim.site)


@pytest.mark.parametrize("change", CHANGES)
async def test_it_is_undone_by_a_write(api, sim, change):
    device, before, after = CHANGES[change]
    ok(await api.set("blue", *before))
    await sim.configure(device, read_lag_s=600)
    operation = problem(await api.set("blue", *after), 502, "device_failed")["operation"]
    await api.until_operation(operation, "rolled_back")
    await fabric.assert_true_to_database(api, sim)


async def test_until_the_device_confirms_that_nothing_is_called_undone_free_or_isolated(api, sim):
    await sim.configure("rack00", read_lag_s=600)
    refusal = await sim.fault("rack00", "temporary", call="delete", count=None)
    operation = problem(await api.allocate("blue", "r00-n05"), 502, "device_failed")["operation"]
    await refusal.wait_fired(await refusal.fired() + 2)
    assert (await api.read(f"/operations/{operation['id']}"))["state"] == "rolling_back"
    assert await api.states("r00-n05") == ["held"] * 4
    audit = await api.read("/audit")
    assert (audit["verdict"], [each["code"] for each in audit["findings"]]) == ("unverified", ["write_unseen"])

    await sim.delete_partition("rack00", operation["steps"][0]["partition"])  # So our delete finds nothing.
    await refusal.clear()
    await api.until_operation(operation, "rolled_back")
    await api.until_nothing_is_held()
    assert (await api.read("/audit"))["verdict"] == "isolated"
