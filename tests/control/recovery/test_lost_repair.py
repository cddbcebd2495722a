import pytest

from tests.support import fabric
from tests.support.api import ok
from tests.support.repairing import automatic, nodes_of, report, until_repair


@pytest.mark.slow
async def test_a_repair_that_a_restore_has_forgotten_is_not_made_again(api, sim, back_up):
    ok(await api.allocate("blue", "r00-n01", "r00-n02"))
    ok(await report(api, "r00-n01"))
    ok(await api.post("/cordon", json={"racks": ["rack00"], "reason": "so that the repair waits"}))
    await automatic(api, "blue", grace_s=0)
    restore = await back_up()
    ok(await api.post("/uncordon", json={"racks": ["rack00"]}))
    spare = (await until_repair(api, "r00-n01", state="done"))["spare"]

    api, since = await restore(api), await fabric.last_write(sim)
    assert (await api.read("/repairs"))["status"]["halted"] == "recovery"
    assert [each["reason"] for each in await api.items("/node-health/history")] == ["Xid 79"]
    ok(await api.post("/uncordon", json={"racks": ["rack00"]}))
    ok(await api.post("/recovery", json={"side": "fabric", "tenants": ["blue"]}))
    ok(await api.post("/resume", json={}))
    await until_repair(api, "r00-n01", state="done")
    ok(await api.post("/repairs/resume"))
    assert await nodes_of(api, "blue") == ["r00-n02", spare]
    assert await sim.writes(since=since) == []
