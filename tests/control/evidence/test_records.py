"""What a tenant should have follows from its GPUs and its policy, and our records of partitions must agree."""

import asyncio

from tests.support import fabric
from tests.support.api import ok, problem


async def test_the_sites_policy_cannot_change_under_a_tenant_that_is_about_to_follow_it(api, sim):
    ok(await api.patch("/tenants/blue", json={"pkey_policy": "always"}))
    ok(await api.allocate("blue", "r00-n01"))
    gate = await sim.fault("compute", "gate_before")
    following = asyncio.create_task(api.patch("/tenants/blue", json={"pkey_policy": None}))
    await gate.wait_held()
    problem(await api.put("/site", json=sim.site | {"pkey_policy": "always"}), 409, "site_conflict")
    await gate.release()
    ok(await following)

    ok(await api.put("/site", json=sim.site | {"pkey_policy": "always"}))
    await fabric.until_true_to_database(api, sim, always=["blue"])


async def test_the_audit_notices_a_lost_pkey_and_any_allocation_mends_it(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    async with api.plane.database.statements() as db:
        await db.run("UPDATE site SET pkey_policy = 'always'")
    for found in (await api.read("/audit"), await api.read("/tenants/blue/report")):
        findings = [(each["code"], each["device"], each["tenants"]) for each in found["findings"]]
        assert (found["verdict"], findings) == ("unverified", [("record_differs", "compute", ["blue"])])

    ok(await api.allocate("blue", "r00-n01"))
    await fabric.assert_true_to_database(api, sim, always=["blue"])
    assert (await api.read("/audit"))["findings"] == []
