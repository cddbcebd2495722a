"""Whatever happens to a device behind our back is found, reported, and mended if it is ours to mend."""

from itertools import pairwise

import pytest

from fabricmgr.control.replica.pacing import backoff_s
from tests.support import fabric
from tests.support.api import eventually, ok, problem, until_passes


@pytest.fixture
async def busy(api):
    """blue and gold each span rack00 and rack01: partitions 1 and 2, PKeys 0x100 and 0x101."""
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    ok(await api.set("gold", "r00-n02", "r01-n02"))
    return api


async def findings(api, **params):
    audit = await api.read("/audit", **params)
    return audit["verdict"], {(each["code"], each["device"], *each["tenants"]) for each in audit["findings"]}


async def until_states(api, node, states):
    async def reached():
        assert await api.states(node) == states

    await until_passes(reached)


async def test_drift_is_restored_and_recorded(busy, sim):
    before = await sim.state()
    for event, edit in [
        ("drift.missing_member", lambda: sim.remove_gpus("rack00", 1, [["r00-n01", 2]])),
        ("drift.partition_missing", lambda: sim.delete_partition("rack01", 1)),
        ("breach.extra_member", lambda: sim.add_gpus("rack00", 1, ["r00-n09"])),
        ("drift.wrong_flags", lambda: sim.add_ports("compute", "0x100", ["r00-n01"], index0=False)),
        ("drift.wrong_flags", lambda: sim.add_ports("compute", "0x100", ["r00-n01"], membership="limited")),
        ("drift.missing_member", lambda: sim.remove_ports("compute", "0x100", [["r01-n01", 0]])),
        ("drift.partition_missing", lambda: sim.delete_pkey("compute", "0x100")),
        ("breach.extra_member", lambda: sim.add_ports("compute", "0x100", ["r02-n09"])),
    ]:
        await edit()
        await fabric.until_state_is(sim, before)
        await busy.until_event(event, tenant="blue")
    await busy.until_event("repair.done")
    await until_states(busy, "r00-n09", ["free"] * 4)
    assert await findings(busy) == ("isolated", set())


async def test_a_port_moved_between_tenants_leaves_one_pkey_before_it_joins_the_other(busy, sim):
    before = await sim.state()
    gate = await sim.fault("compute", "gate_before", call="remove")
    await sim.add_ports("compute", "0x101", ["r00-n01"])
    await sim.remove_ports("compute", "0x100", ["r00-n01"])
    await gate.wait_held()
    await busy.until_event("drift.missing_member", tenant="blue")
    assert {event["tenant"] for event in await busy.items("/events/history", type="breach")} == {"blue", "gold"}
    await gate.release()
    await fabric.until_state_is(sim, before)


async def test_a_factory_reset_is_a_breach_and_is_undone(busy, sim):
    before = await sim.state()
    gate = await sim.fault("rack00", "gate_before")
    await sim.factory_reset("rack00")
    await gate.wait_held()
    verdict, found = await findings(busy)
    assert (verdict, ("default_partition", "rack00", "blue", "gold") in found) == ("breached", True)
    await gate.release()
    await fabric.until_state_is(sim, before)
    await busy.until_event("breach.default_partition", tenant="gold")


@pytest.mark.parametrize("device", ["rack00", "compute"])
async def test_a_tenants_gpu_in_a_foreign_partition_is_reported_and_left_there(serve, busy, sim, device):
    await busy.stop()
    if device == "rack00":
        await sim.remove_gpus("rack00", 1, [["r00-n01", 0]])
        await sim.create_partition("rack00", "theirs", [["r00-n01", 0]])
    else:
        await sim.remove_ports("compute", "0x100", [["r00-n01", 0]])
        await sim.create_pkey("compute", "0x77", [["r00-n01", 0]])
    api, since = await serve(), await fabric.last_write(sim)
    await api.until_event("breach.foreign_partition", tenant="blue")
    assert await findings(api) == (
        "breached",
        {("foreign_partition", device, "blue"), ("missing_member", device, "blue")},
    )
    assert await findings(api, tenant="gold") == ("isolated", set())
    ok(await api.allocate("blue", "r00-n03"))
    assert {node for write in await sim.writes(since=since) for node, _ in write["gpus"]} == {"r00-n03"}
    states = {each["device"]: each["state"] for each in (await api.read("/tenants/blue"))["partitions"]}
    assert (states[device], states["rack01"]) == ("drifted", "verified")


async def test_foreign_partitions_are_left_alone_even_with_our_naming(api, sim):
    await sim.create_partition("rack00", "fm_blue_0badc0de", ["r00-n01"], id=1, multicast_limit=1000)
    await sim.create_pkey("compute", "0x100", ["r01-n01"], name="fm_blue_0badc0de")
    await until_states(api, "r00-n01", ["external"] * 4)
    await until_states(api, "r01-n01", ["external"] * 4)
    for node in ("r00-n01", "r01-n01"):
        problem(await api.allocate("blue", node), 409, "gpu_unavailable")
    ok(await api.set("gold", "r00-n02", "r01-n02"))
    assert [
        (each["id"], each["tenant"], each["multicast_limit"])
        for each in (await api.read("/racks/rack00"))["partitions"]
    ] == [
        (2, "gold", 24),
        (1, None, 1000),
    ]
    assert list(await sim.pkeys()) == ["0x100", "0x101"]
    await sim.delete_partition("rack00", 1)
    await until_states(api, "r00-n01", ["free"] * 4)


@pytest.mark.parametrize("version", ["6.23.1-6", "6.20.0-1"])
async def test_a_stranger_who_takes_our_number_first_is_not_touched(serve, sim, version):
    await sim.configure("compute", ufm_version=version)
    await (await (await serve()).set_up(sim.site)).stop()
    await sim.create_partition("rack00", "theirs", ["r00-n18"], id=1)
    await sim.create_pkey("compute", "0x100", ["r02-n18"])
    api, before = await serve(reconcile=False, warmup_s=0), await sim.state()  # so our records know nothing of them
    for nodes in (["r00-n01"], ["r01-n01", "r02-n01"]):
        assert "someone else" in problem(await api.set("blue", *nodes), 502, "device_failed")["detail"]
        assert await sim.state() == before


async def test_a_pkey_from_a_ufm_without_names_is_still_ours_after_an_upgrade(serve, sim):
    await sim.configure("compute", ufm_version="6.20.0-1")
    api = await (await serve()).set_up(sim.site)
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    await sim.add_ports("compute", "0x100", ["r02-n01"])
    await api.until_event("repair.done")
    await api.stop()
    await sim.configure("compute", ufm_version="6.23.1-6")
    ok(await (await serve()).set("blue", "r00-n01"))
    assert await sim.pkeys() == {}


async def test_an_empty_database_removes_nothing_that_it_does_not_know(busy, serve, new_database, sim):
    await busy.stop()
    before, since = await sim.state(), await fabric.last_write(sim)
    api = await (await serve(url=await new_database())).set_up(sim.site)
    assert len(await api.items("/gpus", state="external")) == 16
    assert (await sim.state(), await sim.writes(since=since)) == (before, [])


async def test_a_paused_server_reports_and_writes_nothing(busy, serve, sim):
    await busy.stop()
    api, since = await serve(paused=True), await fabric.last_write(sim)
    await sim.factory_reset("rack00")
    await sim.add_ports("compute", "0x100", ["r02-n09"])
    await api.until_event("breach.default_partition")
    await api.until_event("breach.extra_member")
    problem(await api.allocate("blue", "r02-n01"), 409, "paused")
    await api.stop()
    assert await sim.writes(since=since) == []


async def test_a_view_only_rack_is_read_and_never_written_to(serve, sim):
    site = sim.site | {"racks": [rack | {"mode": "observe"} for rack in sim.site["racks"]]}
    api = await (await serve()).set_up(site)
    problem(await api.allocate("blue", "r00-n01"), 409, "view_only")
    assert await api.states("r00-n01") == ["external"] * 4
    assert (await findings(api), await sim.writes()) == (("isolated", set()), [])


async def test_an_idle_site_is_read_again_and_nothing_is_written(serve, sim):
    api = await (await serve(resync_s=0.2, lease_ttl_s=2)).set_up(sim.site)
    ok(await api.set("blue", "r00-n01", "r01-n01"))

    async def row_versions():
        async with api.plane.database.statements() as tx:
            tables = ("gpus", "nodes", "ports", "partitions", "allocations", "events")
            return [await tx.values(f"SELECT CAST(xmin AS text) FROM {table} ORDER BY ctid") for table in tables]

    since, rows = await fabric.last_write(sim), await row_versions()
    for _ in range(2):
        seen = await api.devices()

        async def all_read_again(seen=seen):
            return all(each["observed_at"] > seen[name]["observed_at"] for name, each in (await api.devices()).items())

        await eventually(all_read_again)
    assert (await sim.writes(since=since), await row_versions()) == ([], rows)


async def test_unhealthy_and_vanished_gpus_keep_their_owner_and_are_not_handed_out(busy, sim):
    await sim.set_gpu_health("r00-n01", 1, "no_nvlink")
    await sim.set_gpu_health("r00-n05", 0, "degraded")
    await sim.set_tray("r00-n02", present=False)
    assert (await busy.until_event("gpu.health", tenant="gold"))["data"]["now"] == "missing"
    await until_states(busy, "r00-n05", ["unavailable", "free", "free", "free"])
    gpus = await busy.items("/gpus", node="r00-n01")
    assert [(gpu["index"], gpu["healthy"], gpu["tenant"]) for gpu in gpus[:2]] == [
        (0, True, "blue"),
        (1, False, "blue"),
    ]
    assert (await busy.read("/racks/rack00"))["nodes"][1]["health"] == "missing"
    problem(await busy.allocate("blue", "r00-n05"), 409, "gpu_unavailable")
    ok(await busy.set("gold", "r00-n03", "r01-n02"))
    assert await busy.states("r00-n02") == ["unavailable"] * 4


async def test_a_replaced_tray_a_down_port_and_a_sick_partition_are_reported(busy, sim):
    old = await busy.items("/gpus", node="r00-n01")
    await sim.swap_tray("r00-n01")
    await busy.until_event("gpu.replaced", tenant="blue")
    await busy.until_event("port.down", tenant="blue")
    new = await busy.items("/gpus", node="r00-n01")
    assert {gpu["uid"] for gpu in old}.isdisjoint(gpu["uid"] for gpu in new)
    assert [gpu["ports_down"] for gpu in new] == [gpu["hcas"] for gpu in old]
    guid = sim.site["racks"][1]["nodes"][1]["hcas"][0][0]
    for up, event in ((False, "port.down"), (True, "port.up")):
        await sim.set_port(guid, up=up)
        assert (await busy.until_event(event, tenant="gold"))["data"]["guids"] == [guid]
    await sim.configure("rack01", partition_health="degraded")
    await sim.set_gpu_health("r01-n09", 0, "degraded")
    await busy.until_event("partition.health", tenant="gold")
    assert (await busy.read("/racks/rack01"))["partitions"][0]["health"] == "degraded"


async def test_a_controller_of_another_domain_is_not_written_to_until_it_is_trusted(busy, sim):
    await sim.set_domain_uuid("rack00")
    await sim.restart("rack00")

    async def refused():
        return "trust" in ((await busy.read("/racks/rack00"))["error"] or "")

    await eventually(refused)
    since = await fabric.last_write(sim)
    await sim.delete_partition("rack00", 1)
    problem(await busy.allocate("blue", "r00-n03"), 503, "device_unavailable")
    assert (await findings(busy), await sim.writes(since=since)) == (
        ("unverified", {("unreadable", "rack00", "blue", "gold")}),
        [],
    )
    ok(await busy.post("/racks/rack00/trust"))
    await fabric.until_true_to_database(busy, sim)


async def test_swapped_addresses_are_noticed_and_not_written_to(busy, sim):
    first, second, third = sim.site["racks"]
    swapped = [first | {"controller": second["controller"]}, second | {"controller": first["controller"]}, third]
    since = await fabric.last_write(sim)
    ok(await busy.put("/site", json=sim.site | {"racks": swapped}))
    assert "is rack01's" in (await busy.until_state("rack00", "unavailable"))["error"]
    ok(await busy.put("/site", json=sim.site))
    await busy.ready()
    assert await sim.writes(since=since) == []


async def test_the_default_pkey_and_shared_pkeys_are_audited(api, sim):
    await sim.create_pkey("compute", "0x7000", ["r00-n01", "r00-n02"], membership="limited", index0=False)
    ok(await api.set("blue", "r00-n01"))
    ok(await api.set("gold", "r00-n02"))
    assert await findings(api) == ("isolated", set())
    for membership, verdict, code in (
        ("full", "breached", "default_pkey_full"),
        ("unreported", "unverified", "default_pkey_unknown"),
    ):
        await sim.configure("compute", default_membership=membership)
        assert await findings(api) == (verdict, {(code, "compute", "blue", "gold")})
    await sim.configure("compute", default_membership="limited")
    await sim.add_ports("compute", "0x7000", [["r00-n02", 0]], membership="full", index0=False)
    assert await findings(api) == ("breached", {("shared_pkey", "compute", "blue", "gold")})


async def test_an_operation_in_progress_is_no_finding(busy, sim):
    gate = await sim.fault("compute", "gate_before")
    ok(await busy.set("blue", "r00-n03", "r02-n03", headers={"Prefer": "respond-async"}), 202)
    await gate.wait_held()
    assert await findings(busy) == ("isolated", set())


async def test_a_silent_controller_counts_as_down_and_heals_by_itself(serve, sim):
    api = await (await serve(heartbeat_s=1, device_timeout_s=2)).set_up(sim.site)
    await sim.hang("rack00")
    rack = await api.until_state("rack00", "unavailable")
    assert rack["error"] and rack["next_attempt_at"] > rack["observed_at"]
    ok(await api.allocate("blue", "r01-n01", "r02-n01"))
    await sim.up("rack00")
    assert (await api.until_state("rack00", "ready"))["error"] is None


async def test_a_dead_controller_is_retried_at_a_slowing_rate(serve, sim):
    api = await (await serve(backoff_max_s=30)).set_up(sim.site)
    await sim.down("rack00")
    attempts = []

    async def four_attempts():
        async with api.plane.database.statements() as tx:
            due = await tx.value("SELECT next_attempt_at FROM devices WHERE name = 'rack00'")
        attempts.extend([due] if due and due not in attempts else [])
        return len(attempts) == 4

    await eventually(four_attempts)
    gaps = [later - earlier for earlier, later in pairwise(attempts)]
    assert gaps[-1] > gaps[0]


def test_backoff_doubles_with_jitter_up_to_its_limit():
    for failures, longest in ((1, 0.5), (2, 1), (5, 8), (10_000, 30)):
        waits = {backoff_s(failures, 30) for _ in range(20)}
        assert len(waits) > 1 and all(longest / 2 <= wait <= longest for wait in waits)


async def test_a_shared_pkey_that_has_taken_a_tenants_number_is_not_written_to(api, sim):
    ok(await api.set("blue", "r00-n01", "r01-n01"))
    ok(await api.set("blue", "r00-n01"))
    await sim.create_pkey("compute", "0x100", ["r02-n18"], name="storage")
    async with api.plane.database.transaction() as tx:
        await tx.run("UPDATE devices SET shared_pkeys = '{256}' WHERE kind = 'subnet'")
    before = await sim.state()
    assert "someone else" in problem(await api.allocate("blue", "r01-n01"), 502, "device_failed")["detail"]
    assert await sim.state() == before


async def test_a_rollback_that_cannot_put_a_port_back_says_so(busy, sim):
    before = await sim.state()
    await sim.create_pkey("compute", "0x77", ["r01-n01"], name="storage", index0=False)
    await busy.until_event("breach.foreign_partition")
    await sim.fault("rack01", "refuse")
    operation = problem(await busy.release("blue", "r01-n01"), 502, "device_failed")["operation"]
    assert (operation["state"], operation["waiting_for"]) == ("rolling_back", ["compute"])
    await busy.until_operation(operation, "stuck")
    await sim.delete_pkey("compute", "0x77")
    await busy.until_operation(operation, "rolled_back")
    assert await sim.state() == before


async def test_ports_that_ufm_refuses_to_know_do_not_keep_a_tenant_from_its_pkey(api, sim):
    ok(await api.set("blue", "r00-n01", "r00-n02"))
    await sim.configure("compute", unknown_guid="404")
    await sim.swap_tray("r00-n02")
    await api.until_event("port.down")
    ok(await api.allocate("blue", "r01-n01"))
    assert {node for node, _ in (await fabric.fences(sim))["compute", "blue"]} == {"r00-n01", "r01-n01"}
    assert [write["outcome"] for write in await sim.writes("compute")] == ["refused", "applied"]


async def test_no_port_is_added_while_nobody_watches_the_subnet(api, serve):
    await api.stop()
    api = await serve(reconcile=False)
    async with api.plane.database.transaction() as tx:
        await tx.run("UPDATE devices SET observed_at = now() - interval '1 hour'")
    assert "reconcile" in problem(await api.set("blue", "r00-n01", "r01-n01"), 503, "device_unavailable")["detail"]
    ok(await api.set("blue", "r00-n01"))
    assert (await api.read("/tenants/blue"))["partitions"][0]["state"] == "unverified"


async def test_a_deleted_tenants_late_write_is_not_laid_at_its_namesakes_door(serve, sim):
    api = await (await serve(device_timeout_s=2, settle_s=0)).set_up(sim.site)
    late = await sim.fault("rack00", "late")
    problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")
    ok(await api.delete("/tenants/blue"))
    await api.until_nothing_is_held()
    ok(await api.post("/tenants", json={"name": "blue"}))
    await late.release()
    assert (await api.until_event("breach.late_write"))["tenant"] is None
