"""Faults that other control planes have had, each from a public bug report."""

import asyncio
import datetime

import pytest
import trustme

from fabricmgr_adapters.simulator import Simulator
from tests.support import fabric
from tests.support.api import eventually, ok, problem

pytestmark = pytest.mark.slow


async def test_a_create_that_is_applied_and_then_fails_is_recognised_and_removed(api, sim):
    fault = await sim.fault("rack00", "apply_then_fail", call="create")
    problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")
    assert (await fault.fired(), await sim.partitions("rack00")) == (1, [])
    ok(await api.allocate("blue", "r00-n01"))
    await fabric.assert_true_to_database(api, sim)


async def test_a_create_that_lands_after_the_rollback_is_recognised_and_removed(serve, sim):
    api = await (await serve(device_timeout_s=3)).set_up(sim.site)
    late = await sim.fault("rack00", "late", call="create")
    problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")
    await late.release()
    await api.until_event("repair.done")
    assert (await late.fired(), await sim.partitions("rack00")) == (1, [])
    await api.until_nothing_is_held()


async def test_growing_takes_nothing_away_even_briefly(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    since = await fabric.last_write(sim)
    ok(await api.set("blue", "r00-n01", "r01-n01", "r00-n02", "r02-n01"))
    assert sorted(write["call"] for write in await sim.writes(since=since)) == ["add", "add", "create"]


async def test_the_devices_are_empty_before_released_gpus_show_as_free(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    for rack, node in (("rack01", "r01-n01"), ("rack00", "r00-n01")):
        gate = await sim.fault(rack, "gate_before")
        release = asyncio.create_task(api.release("blue", node))
        await gate.wait_held()
        assert await api.states(node) == ["allocated"] * 4
        await gate.release()
        ok(await release)
        assert (await sim.partitions(rack), await sim.pkeys(), await api.states(node)) == ([], {}, ["free"] * 4)


async def test_tenants_of_a_controller_that_is_cut_off_show_as_unverified_and_recover(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))

    async def partitions():
        return [tenant["partitions"][0] for tenant in await api.items("/tenants")]

    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")
    blue, gold = await partitions()
    assert (blue["state"], gold["state"]) == ("unverified", "verified") and blue["verified_at"]
    assert [(await api.read("/audit", tenant=name))["verdict"] for name in ("blue", "gold")] == [
        "unverified",
        "isolated",
    ]
    await sim.up("rack00")
    await api.until_state("rack00", "ready")
    assert [each["state"] for each in await partitions()] == ["verified"] * 2


async def test_a_pkey_addition_that_lands_long_after_its_tenant_was_deleted(serve, sim):
    api = await (await serve(device_timeout_s=2, settle_s=0)).set_up(sim.site)
    late = await sim.fault("compute", "late", call="add")
    problem(await api.allocate("blue", "r00-n01", "r01-n01"), 502, "device_failed")
    ok(await api.delete("/tenants/blue"), 204)
    await api.until_nothing_is_held()
    ok(await api.allocate("gold", "r00-n01", "r01-n01"))
    assert list(await sim.pkeys()) == ["0x101"]
    await late.release()
    assert await sim.violations("late")
    await api.until_event("breach.late_write", tenant="gold")
    await fabric.until_true_to_database(api, sim)


async def test_when_the_third_of_five_steps_fails_each_is_on_record_and_undone(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    before = await sim.state()
    fault = await sim.fault(None, "apply_then_fail", skip=2)
    failure = problem(await api.set("blue", "r02-n01", "r00-n02"), 502, "device_failed")
    steps = (await api.read(f"/operations/{failure['operation']['id']}"))["steps"]
    undone = {step["device"] for step in steps if (step["phase"], step["state"]) == ("rollback", "done")}
    assert (await fault.fired(), undone, await sim.state()) == (1, {"compute", "rack00", "rack02"}, before)


async def test_a_tenant_cannot_be_deleted_under_an_accepted_allocation(api, sim):
    gate = await sim.fault("rack00", "gate_before")
    operation = ok(await api.allocate("blue", "r00-n01", headers={"Prefer": "respond-async"}), 202)
    for force in (False, True):
        problem(await api.delete("/tenants/blue", params={"force": force}), 409, "tenant_busy")
    await gate.wait_held()
    await gate.release()
    await api.until_operation(operation, "succeeded")
    await fabric.assert_true_to_database(api, sim)


async def test_three_gpus_of_a_tray_then_one_fewer_then_none(api, sim):
    for verb, gpus, states in (
        (api.allocate, "r00-n01:0,1,2", ["allocated"] * 3 + ["free"]),
        (api.release, "r00-n01:1", ["allocated", "free"] * 2),
        (api.release, "r00-n01", ["free"] * 4),
    ):
        ok(await verb("blue", gpus))
        assert await api.states("r00-n01") == states
        await fabric.assert_true_to_database(api, sim)


@pytest.mark.parametrize("codes", ["old", "new"])
async def test_a_tray_moves_back_and_forth_on_a_controller_that_frees_gpus_late(api, sim, codes):
    for delay_s in (0.3, 1.2, 4.8):  # A busy machine can take longer than the delay between two requests.
        await sim.configure("rack00", free_delay_s=delay_s, conflict_codes=codes)
        for tenant in ("blue", "gold", "blue"):
            ok(await api.allocate(tenant, "r00-n01"))
            assert list(await fabric.fences(sim)) == [("rack00", tenant)]
            ok(await api.release(tenant, "r00-n01"))
        if "refused" in (outcomes := {write["outcome"] for write in await sim.writes("rack00")}):
            break
    assert "refused" in outcomes


async def test_eighteen_tenants_fit_after_one_shrank_and_kept_its_multicast_share(serve, sim):
    api = await (await serve()).set_up(sim.site, tenants=[f"t{n}" for n in range(1, 19)])
    ok(await api.set("t1", *(f"r00-n{n:02}" for n in range(1, 17))))
    for n in range(1, 19):
        ok(await api.set(f"t{n}", f"r00-n{n:02}"))
    assert [each["multicast_limit"] for each in await sim.partitions("rack00")] == [908, 56, 56, 4] + [0] * 14


async def test_a_controller_that_restarts_and_lists_nothing_for_a_while(serve, sim):
    api = await (await serve(warmup_s=30)).set_up(sim.site)
    ok(await api.allocate("blue", "r00-n01"))
    before, since = await sim.state(), await fabric.last_write(sim)
    await sim.restart("rack00", empty_s=2.5)

    async def doubted():
        return "just started" in ((await api.read("/racks/rack00"))["error"] or "")

    await eventually(doubted)
    problem(await api.release("blue", "r00-n01"), 503, "device_unavailable")
    await api.until_state("rack00", "ready")
    assert (await sim.state(), await sim.writes(since=since)) == (before, [])
    assert await api.states("r00-n01") == ["allocated"] * 4


async def test_a_release_does_not_believe_an_empty_list_either(serve, sim):
    first = await (await serve()).set_up(sim.site)
    ok(await first.allocate("blue", "r00-n01"))
    await first.stop()
    api = await serve(reconcile=False, warmup_s=30)
    await sim.restart("rack00", empty_s=0.7)
    ok(await api.release("blue", "r00-n01"))
    assert await sim.partitions("rack00") == []


async def test_a_pkey_that_went_with_its_last_member_comes_back_the_same(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    before = await sim.state()
    gate = await sim.fault("compute", "gate_after")
    refusal = await sim.fault("rack01", "refuse")
    release = asyncio.create_task(api.release("blue", "r01-n01"))
    await gate.wait_held()
    assert await sim.pkeys() == {}
    await gate.release()
    problem(await release, 502, "device_failed")
    assert (await refusal.fired(), await sim.state()) == (1, before)


async def test_a_strangers_port_is_removed_and_recorded_when_the_tenant_is_resized(api, serve, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    await api.stop()
    await sim.add_ports("compute", "0x100", ["r02-n09"], index0=False)
    api = await serve(reconcile=False)
    ok(await api.allocate("blue", "r00-n02"))
    await fabric.assert_true_to_database(api, sim)
    await api.until_event("breach.extra_member", tenant="blue")


async def test_two_racks_with_the_same_partition_id_are_not_confused(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    assert [(await sim.partitions(rack))[0]["id"] for rack in ("rack00", "rack01")] == [1, 1]
    ok(await api.release("blue", "r00-n01"))
    assert list(await fabric.fences(sim)) == [("rack01", "gold")]


async def test_a_tray_is_not_handed_over_while_ufm_keeps_its_ports_in_the_old_pkey(api, sim):
    ok(await api.set("blue", "r00-n01", "r00-n02", "r01-n01"))
    refusal = await sim.fault("compute", "refuse", call="remove", count=None)
    problem(await api.release("blue", "r00-n02"), 502, "device_failed")
    problem(await api.set("gold", "r00-n02", "r01-n02"), 409, "gpu_unavailable")
    assert await refusal.fired() == 1
    await fabric.assert_true_to_database(api, sim)


class TestDomainsAndCabinets:
    @pytest.fixture(params=["nvl36", "nvl36x2"])
    async def sim(self, request):
        async with Simulator(racks=2, model=request.param, default_partition="uid") as simulator:
            yield simulator

    async def test_partitions_and_pkeys_follow_the_domain(self, api, sim):
        """An NVL36x2 is one domain in two cabinets. Two NVL36 are two domains, wherever they stand."""
        nodes = sim.site["racks"][0]["nodes"]
        ok(await api.set("blue", nodes[0]["name"], nodes[-1]["name"]))
        assert list(await fabric.fences(sim)) == [("rack00", "blue")]
        await fabric.assert_true_to_database(api, sim)
        ok(await api.allocate("blue", "r01-n01"))
        assert len(await fabric.fences(sim)) == 3


class TestExpiredCertificate:
    @pytest.fixture
    async def sim(self, tmp_path):
        authority = trustme.CA()
        expired = authority.issue_cert("127.0.0.1", not_after=datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        expired.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "rack.pem")
        async with Simulator(racks=1, nvlink_cert_file=pem, nvlink_key_file=pem) as simulator:
            yield simulator

    async def test_the_error_says_so_and_the_next_attempt_waits(self, serve, sim, tmp_path):
        api = await serve(nvlink_ca_file=tmp_path / "ca.pem")
        ok(await api.put("/site", json=sim.site))
        rack = await api.until_state("rack00", "unavailable")
        assert "expired" in rack["error"] and rack["next_attempt_at"]


class TestTwoSubnets:
    @pytest.fixture
    async def sim(self):
        async with Simulator(racks=2, planes=2, subnets=2, gpu="gb300") as simulator:
            yield simulator

    async def test_writes_go_to_the_subnet_that_owns_the_port(self, api, sim):
        ok(await api.set("blue", "r00-n01", "r01-n01"))
        for plane, subnet in enumerate(["compute", "compute2"]):
            ports = {gpu[plane] for rack in sim.site["racks"] for gpu in rack["nodes"][0]["hcas"]}
            assert {pkey: set(each["members"]) for pkey, each in (await sim.pkeys(subnet)).items()} == {"0x100": ports}
