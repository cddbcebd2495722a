"""Reservations start and end by the database's clock, judged from the devices."""

from datetime import datetime
from itertools import product
from math import inf

import pytest

from tests.support.api import eventually, ok, problem
from tests.support.fabric import assert_true_to_database, last_write
from tests.support.reserving import day, let_days_pass, reserve, soon, trays, until_reservation


@pytest.fixture
async def api(serve, sim):
    return await (await serve(lease_ttl_s=4)).set_up(sim.site)


async def fenced(sim, rack="rack00"):
    """The trays in each tenant's partition, as the rack has them."""
    partitions = (await sim.state())["racks"][rack]["partitions"]
    return {each["name"].split("_")[1]: sorted({node for node, _ in each["gpus"]}) for each in partitions}


async def test_one_reservation_follows_another_and_only_release_takes_anything(api, sim, database_url):
    first = ok(await reserve(api, "blue", soon(0.3), day(10), "r00-n01", "r01-n01", at_end="release"))
    second = ok(await reserve(api, "gold", day(10), day(20), "r00-n01"))
    await until_reservation(api, first, state="active")
    assert (await fenced(sim), len(await sim.pkeys())) == ({"blue": ["r00-n01"]}, 1)
    assert await api.items("/events/history", type="reservation.ending") == []

    await let_days_pass(database_url, 10)
    blue = await api.headers_for("tenant", "blue")
    await api.until_event("reservation.ending")
    (told,) = ok(await api.get("/events/history?type=reservation.ending", headers=blue))["items"]
    assert "are released then" in told["detail"]
    assert await fenced(sim) == {"blue": ["r00-n01"]}

    await let_days_pass(database_url, 3)
    await until_reservation(api, second, state="active")
    assert (await fenced(sim), await sim.pkeys()) == ({"gold": ["r00-n01"]}, {})

    await let_days_pass(database_url, 10)
    await until_reservation(api, second, state="ended")
    assert await fenced(sim) == {"gold": ["r00-n01"]}
    assert [each["kind"] for each in await api.items("/operations")] == ["allocate", "release", "allocate"]
    await assert_true_to_database(api, sim)


async def test_a_failed_tray_is_swapped_for_a_spare_before_the_start_and_after(api, sim, database_url):
    booked = ok(await reserve(api, "blue", day(1), day(10), "r01-n01", "r01-n02", at_end="release"))
    ok(await reserve(api, "gold", day(9), day(12), "r01-n03"))
    await sim.set_gpu_health("r01-n02", 1, "degraded")
    await api.until_event("gpu.health")
    await let_days_pass(database_url, 4)
    assert trays(await until_reservation(api, booked, state="active")) == ["r01-n01", "r01-n04"]
    assert await fenced(sim, "rack01") == {"blue": ["r01-n01", "r01-n04"]}

    ok(await api.post("/tenants/blue/replace", json={"node": "r01-n01"}))
    assert trays(await api.read(f"/reservations/{booked['id']}")) == ["r01-n04", "r01-n05"]
    await let_days_pass(database_url, 9)
    await until_reservation(api, booked, state="ended")
    assert "blue" not in await fenced(sim, "rack01")


async def test_a_start_that_cannot_be_made_is_told_and_tried_again(api, sim):
    refusal = await sim.fault("rack00", "refuse", count=None)
    booked = ok(await reserve(api, "blue", None, day(1), "r00-n01", "r01-n01"))
    assert "rack00" in (await api.until_event("reservation.delayed"))["detail"]
    assert 'fabricmgr_reservations_overdue{to="start"} 1' in (await api.get(f"{api.url}/metrics")).text
    own = ok(await api.get(f"/reservations/{booked['id']}", headers=await api.headers_for("tenant", "blue")))
    assert (own["state"], "rack00" in own["waiting_for"]) == ("booked", False)
    assert await refusal.fired()
    await refusal.clear()
    await until_reservation(api, booked, state="active", waiting_for=None)
    assert len(await api.items("/events/history", type="reservation.delayed")) == 1
    await assert_true_to_database(api, sim)


async def test_a_tray_passes_to_the_next_tenant_through_its_wipe(serve, sim):
    api = await (await serve(lease_ttl_s=4)).set_up(sim.site | {"require_wipe": True}, ("blue", "gold", "red"))
    ok(await api.allocate("blue", "r00-n01"))
    booked = ok(await reserve(api, "gold", None, day(1), "r00-n01"))
    assert "r00-n01 is with blue" in booked["warnings"][0]
    await api.until_event("reservation.delayed")
    assert await fenced(sim) == {"blue": ["r00-n01"]}

    ok(await api.release("blue", "r00-n01"))
    problem(await api.allocate("blue", "r00-n01"), 409, "gpu_unavailable")
    assert await fenced(sim) == {}
    ok(await api.post("/wiped", json={"gpus": [{"node": "r00-n01"}]}))
    problem(await api.allocate("red", "r00-n01"), 409, "gpu_unavailable")
    await until_reservation(api, booked, state="active")
    assert await fenced(sim) == {"gold": ["r00-n01"]}


async def test_what_came_due_while_every_server_was_down_runs_once(api, serve, sim, database_url):
    missed = ok(await reserve(api, "blue", day(1), day(2), "r00-n01"))
    late = ok(await reserve(api, "gold", day(1), day(20), "r00-n02"))
    await api.stop()
    await let_days_pass(database_url, 5)
    api, _ = await serve(), await serve()
    await until_reservation(api, missed, state="failed")
    await until_reservation(api, late, state="active")
    assert (await fenced(sim), len(await api.items("/operations"))) == ({"gold": ["r00-n02"]}, 1)
    assert await api.states("r00-n01") == ["free"] * 4


async def test_a_tenant_that_has_renewed_keeps_its_trays_throughout(api, sim, database_url):
    first = ok(await reserve(api, "blue", None, day(1), "r00-n01", "r00-n02", at_end="release"))
    renewal = ok(await reserve(api, "blue", day(1), day(9), "r00-n01", at_end="release"))
    await until_reservation(api, first, state="active")
    await let_days_pass(database_url, 4)
    await until_reservation(api, first, state="ended")
    await until_reservation(api, renewal, state="active")
    removed = [gpus["node"] for each in await api.items("/operations") for gpus in each["removed"]]
    assert (await fenced(sim), removed) == ({"blue": ["r00-n01"]}, ["r00-n02"])
    await eventually(lambda: api.items("/gpus", node="r00-n02", state="free"))


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["start", "end"])
async def test_a_failure_of_any_write_is_undone_and_the_reservation_goes_on(api, sim, moment):
    for number, (kind, index) in enumerate(product(("refuse", "apply_then_fail"), range(3)), 1):
        tenant, nodes = f"t{number}", (f"r00-n{number:02}", f"r01-n{number:02}")
        ok(await api.post("/tenants", json={"name": tenant}))
        booked = ok(await reserve(api, tenant, day(1) if moment == "start" else None, day(2), *nodes, at_end="release"))
        await until_reservation(api, booked, state="booked" if moment == "start" else "active")
        since, fault = await last_write(sim), await sim.fault(None, kind, skip=index)
        ok(await api.patch(f"/reservations/{booked['id']}", json={f"{moment}s_at": soon(0.5)}))
        await until_reservation(api, booked, state="active" if moment == "start" else "ended")

        again, failed, *_ = await api.items("/operations", tenant=tenant)
        assert (await fault.fired(), failed["state"], again["state"]) == (1, "rolled_back", "succeeded"), (kind, index)
        undone_at = datetime.fromisoformat(failed["ended_at"]).timestamp()
        applied = [each for each in await sim.writes(since=since) if (each["applied_at"] or inf) <= undone_at]
        made, deleted = (
            sorted((each["device"], each["target"]) for each in applied if each["call"] in calls)
            for calls in (("create", "add"), ("delete",))  # UFM makes a PKey by adding ports to it.
        )
        assert made == deleted and len(made) * 2 == len(applied) > 0, (kind, index)
        assert len(await api.items("/events/history", tenant=tenant, type=f"reservation.{moment}ed")) == 1
        await assert_true_to_database(api, sim)
