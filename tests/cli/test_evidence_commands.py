"""Incidents, and the report for a past period, from a terminal."""

import pytest

from tests.support.api import eventually, ok

pytestmark = pytest.mark.slow


async def test_a_repaired_breach_stays_in_the_list_and_in_a_deleted_tenants_report(cli, api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    assert "isolated" in (await cli("report blue --since 1d")).out
    blue = await api.read("/tenants/blue")
    await sim.add_gpus("rack00", blue["partitions"][0]["id"], [("r00-n02", 1)])
    [found] = await eventually(lambda: api.items("/incidents", open=False, severity="breach"))

    row = " ".join((await cli("incidents --ended --tenant blue")).row(f"{found['id']} "))
    assert "breach extra_member rack00 blue r00-n02:1" in row and row.endswith("repaired by fabricmgr")
    assert (await cli("incidents --open --json")).json == []
    ok(await api.delete("/tenants/blue", params={"force": True}))
    past = await cli(f"report blue --tenant-id {blue['id']}", status=4)
    assert "breached" in past.out and "r00-n01" in past.out
    assert "<html" in (await cli("report blue --since 1d --html")).out
    assert "must come before" in (await cli("report blue --since 1d --until 2d", status=1)).error
