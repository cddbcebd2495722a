"""All or nothing: whichever write fails, and however, the devices end as they were."""

import pytest

from tests.support import fabric
from tests.support.api import ok, problem

SCENARIOS = {
    "grow": (["r00-n01"], ["r00-n01", "r00-n02", "r01-n01"], 3),
    "shrink": (["r00-n01", "r00-n02", "r01-n01"], ["r00-n01"], 3),
    "move": (["r00-n01", "r01-n01"], ["r00-n02", "r02-n01:0,1"], 6),
    "delete": (["r00-n01", "r01-n01"], None, 3),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_a_failure_of_any_write_restores_the_devices(api, sim, scenario):
    start, end, writes = SCENARIOS[scenario]
    ok(await api.set("gold", "r00-n18", "r01-n18"))
    ok(await api.set("blue", *start))
    before, blue = await sim.state(), await fabric.holdings(api)

    async def change():
        return await (api.set("blue", *end) if end else api.delete("/tenants/blue?force=true"))

    for kind in ("refuse", "fail", "apply_then_fail", "partial"):
        for index in range(writes):
            fault = await sim.fault(None, kind, skip=index)
            operation = problem(await change(), 502, "device_failed")["operation"]
            assert (await fault.fired(), operation["state"]) == (1, "rolled_back"), (kind, index)
            assert await sim.state() == before, (kind, index)
            assert await fabric.holdings(api) == blue

    since = await fabric.last_write(sim)
    ok(await change())
    assert len(await sim.writes(since=since)) == writes  # so each of them was failed above
    await fabric.assert_true_to_database(api, sim)


async def test_a_clear_refusal_holds_nothing_and_says_what_happened(api, sim):
    ok(await api.set("blue", "r00-n01"))
    await sim.fault("compute", "refuse")
    failure = problem(await api.allocate("blue", "r01-n01"), 502, "device_failed")
    assert failure["detail"].startswith("compute: ")
    assert failure["operation"]["error"]["device"] == "compute"
    assert await api.states("r01-n01") == ["free"] * 4
    assert (await api.read("/tenants/blue"))["pkey"] is None


async def test_a_failed_addition_removes_nothing_from_a_running_tenant(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    since = await fabric.last_write(sim)
    fault = await sim.fault("rack02", "refuse")
    problem(await api.set("blue", "r00-n01", "r02-n01"), 502, "device_failed")
    touched = {node for write in await sim.writes(since=since) for node, _ in write["gpus"]}
    assert (await fault.fired(), touched) == (1, {"r02-n01"})


async def test_an_unanswered_write_holds_its_gpus_until_it_cannot_land(serve, sim):
    api = await (await serve(device_timeout_s=2, settle_s=1)).set_up(sim.site)
    late = await sim.fault("rack00", "late")
    operation = problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")["operation"]
    assert (await late.fired(), operation["state"]) == (1, "rolled_back")
    held = await api.items("/gpus", state="held")
    assert [(gpu["node"], gpu["tenant"], gpu["held_for"]) for gpu in held] == [("r00-n01", None, "blue")] * 4
    problem(await api.allocate("gold", "r00-n01"), 409, "gpu_unavailable")
    await late.release()
    await api.until_nothing_is_held()
    assert await sim.partitions("rack00") == []
    ok(await api.allocate("gold", "r00-n01"))


async def test_a_retry_that_succeeds_does_not_settle_the_attempt_before_it(serve, sim):
    api = await (await serve(settle_s=600)).set_up(sim.site)
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    late = await sim.fault("compute", "late")
    problem(await api.allocate("blue", "r00-n02"), 502, "device_failed")
    ok(await api.allocate("blue", "r00-n02"))
    ok(await api.release("blue", "r00-n02"))
    assert (await late.fired(), await api.states("r00-n02")) == (1, ["held"] * 4)
    await late.release()
    await fabric.until_true_to_database(api, sim)
    assert await api.items("/events/history", type="breach") == []  # the GPUs were nobody else's


async def test_temporary_refusals_are_retried_within_the_deadline(api, sim):
    busy = await sim.fault("rack00", "temporary", count=2)
    ok(await api.allocate("blue", "r00-n01"))
    assert await busy.fired() == 2


async def test_a_device_that_stays_busy_fails_the_operation_for_its_own_reason(serve, sim):
    api = await (await serve(device_timeout_s=2)).set_up(sim.site)
    await sim.fault("rack00", "temporary", count=None)
    failure = problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")
    assert "not ready" in failure["detail"]
    assert (failure["operation"]["state"], await api.states("r00-n01")) == ("rolled_back", ["free"] * 4)


async def test_lagging_reads_are_waited_out_without_writing_twice(api, sim):
    await sim.configure(read_lag_s=0.2)
    since = await fabric.last_write(sim)
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    assert [write["outcome"] for write in await sim.writes(since=since)] == ["applied"] * 3


async def test_a_write_that_hangs_ends_at_the_deadline(serve, sim):
    api = await (await serve(device_timeout_s=2)).set_up(sim.site)
    before = await sim.state()
    hang = await sim.fault("rack01", "apply_then_hang")
    operation = problem(await api.allocate("blue", "r00-n01", "r01-n01"), 502, "device_failed")["operation"]
    assert (await hang.fired(), operation["state"], await sim.state()) == (1, "rolled_back", before)


async def test_a_device_known_to_be_down_fails_the_request_before_any_write(api, sim):
    await sim.down(["rack01", "compute"])
    await api.until_state("rack01", "unavailable")
    await api.until_state("compute", "unavailable")
    since = await fabric.last_write(sim)
    for other_rack, culprit in (("r01-n01", "rack01"), ("r02-n01", "compute")):
        reply = await api.allocate("blue", "r00-n01", other_rack)
        assert problem(reply, 503, "device_unavailable")["detail"].startswith(culprit)
        assert reply.headers["Retry-After"]
    assert await sim.writes(since=since) == await api.items("/operations") == []
    ok(await api.allocate("blue", "r00-n01"))  # one rack needs neither


async def _lose_rack01_in_mid_write(api, sim):
    gate = await sim.fault("rack01", "gate_after")
    operation = ok(await api.set("blue", "r00-n01", "r01-n02", headers={"Prefer": "respond-async"}), 202)
    await gate.wait_held()
    await sim.down("rack01")
    assert (await api.until_operation(operation, "rolling_back"))["waiting_for"] == ["rack01"]
    return operation


async def test_a_rollback_waits_for_a_dead_device_and_ends_when_it_returns(serve, sim):
    api = await (await serve(device_timeout_s=3)).set_up(sim.site)
    before = await sim.state()
    operation = await _lose_rack01_in_mid_write(api, sim)
    assert (await api.states("r00-n01"), await api.states("r01-n02")) == (["free"] * 4, ["held"] * 4)
    ok(await api.set("blue", "r02-n01"))  # only a running operation makes a tenant busy
    ok(await api.set("blue"))
    await sim.up("rack01")
    assert (await api.until_operation(operation, "rolled_back"))["ended_at"]
    assert await sim.state() == before
    await api.until_nothing_is_held()


async def test_a_rollback_that_the_device_refuses_is_shown_as_stuck_until_it_relents(api, sim):
    before = await sim.state()
    operation = await _lose_rack01_in_mid_write(api, sim)
    refusal = await sim.fault("rack01", "refuse", count=None)
    await sim.up("rack01")
    stuck = await api.until_operation(operation, "stuck")
    assert (stuck["waiting_for"], stuck["steps"][-1]["state"]) == (["rack01"], "failed")
    assert await refusal.fired() >= 3
    await refusal.clear()
    await api.until_operation(operation, "rolled_back")
    assert await sim.state() == before


async def test_a_rollback_ends_when_its_dead_rack_leaves_the_site(api, sim):
    operation = await _lose_rack01_in_mid_write(api, sim)
    ok(await api.put("/site", json=sim.site | {"racks": sim.site["racks"][::2]}))
    assert (await api.read(f"/operations/{operation['id']}"))["state"] == "rolled_back"
    assert await api.items("/gpus", state="held") == []


async def test_a_tenant_can_leave_a_rack_that_stays_dead(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    await sim.down("rack01")
    await api.until_state("rack01", "unavailable")
    problem(await api.release("blue", "r01-n01"), 503, "device_unavailable")
    problem(await api.allocate("blue", "r01-n02", params={"abandon": "rack01"}), 400, "invalid_request")
    problem(await api.set("blue", "r01-n02", params={"abandon": "rack01"}), 400, "invalid_request")
    left = ok(await api.release("blue", "r01-n01", params={"abandon": "rack01"}))
    assert {step["device"]: step["state"] for step in left["steps"]} == {"compute": "done", "rack01": "deferred"}
    assert (await sim.pkeys(), await api.states("r01-n01")) == ({}, ["held"] * 4)
    await sim.up("rack01")
    await api.until_nothing_is_held()
    await fabric.assert_true_to_database(api, sim)
    assert await api.items("/events/history", type="breach") == []
