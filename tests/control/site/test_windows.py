"""Maintenance windows keep their own time, and tenants hear of them in words that were written for them."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from fabricmgr.store.recovery import backup
from tests.support import repairing
from tests.support.api import eventually, gpus, ok, problem
from tests.support.waiting import stop_for_restore

WINDOWS = "/maintenance/windows"
SECRET = "ticket 4411, on behalf of gold"


def hence(**span):
    return (datetime.now(UTC) + timedelta(**span)).isoformat()


async def plan(api, hours=1, **fields):
    body = {"starts_at": hence(hours=hours), "ends_at": hence(hours=hours + 2), "reason": SECRET} | fields
    return ok(await api.post(WINDOWS, json=body), 201)


async def let_pass(api, hours):
    """Move every window earlier, which to the server is the same as time passing."""
    async with api.plane.database.transaction() as tx:
        sql = "UPDATE maintenance_windows SET starts_at = starts_at - :span, ends_at = ends_at - :span"
        await tx.run(sql.replace(":span", "make_interval(hours => :hours)"), hours=hours)
        await tx.run("NOTIFY fabricmgr, 'clock'")


async def until_window(api, window, state):
    async def reached():
        return (found := await api.read(f"{WINDOWS}/{window['id']}"))["state"] == state and found

    return await eventually(reached)


async def set_aside(api):
    found = await api.read("/maintenance")
    cordons = {(each["node"] or each["rack"], each["index"], each["window"]) for each in found["cordons"]}
    return cordons, {(each["device"], each["window"]) for each in found["paused_devices"]}


async def logged(api, family, **params):
    return [
        each["type"].partition(".")[2] for each in reversed(await api.items("/events/history", type=family, **params))
    ]


async def test_a_window_begins_and_ends_once_and_lifts_nothing_that_a_person_set(api, serve):
    await serve()
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.post("/cordon", json=gpus("r01-n01") | {"reason": "before"}))
    window = await plan(api, racks=["RACK00"], **gpus("r01-n01", "r01-n02", "r01-n03:1"), pause=True)
    assert (window["state"], window["racks"], window["tenants"]) == ("scheduled", ["rack00"], ["blue"])
    assert await set_aside(api) == ({("r01-n01", None, None)}, set())

    await let_pass(api, 1)
    await until_window(api, window, "active")
    own = {("rack00", None, 1), ("r01-n01", None, 1), ("r01-n02", None, 1), ("r01-n03", 1, 1)}
    assert await set_aside(api) == (own | {("r01-n01", None, None)}, {("rack00", 1), ("rack01", 1)})
    assert "maintenance window 1" in problem(await api.release("blue", "r00-n01"), 409, "paused")["detail"]
    assert [gpu["obstacle"] for gpu in await api.items("/gpus", node="r01-n03")] == ["paused", "cordoned"] + [
        "paused"
    ] * 2
    problem(await api.post("/uncordon", json=gpus("r01-n02")), 409, "in_window")
    problem(await api.post("/resume", json={"device": "rack00"}), 409, "in_window")
    ok(await api.post("/cordon", json=gpus("r01-n02") | {"reason": "maintenance window 1"}))
    ok(await api.post("/pause", json={"device": "rack01", "reason": "meanwhile"}))

    await let_pass(api, 2)
    await until_window(api, window, "ended")
    assert await set_aside(api) == ({("r01-n01", None, None), ("r01-n02", None, None)}, {("rack01", None)})
    ok(await api.allocate("blue", "r00-n02"))
    assert (
        await logged(api, "window") == await logged(api, "notice", tenant="blue") == ["scheduled", "started", "ended"]
    )
    assert await api.items(WINDOWS) == []


async def test_tenants_are_told_of_their_own_part_only(api):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    ok(await api.allocate("gold", "r00-n02"))
    blue = await api.headers_for("tenant", "blue")
    trays = await plan(api, **gpus("r00-n01:0,1", "r00-n02"), notice="Checkpoint {first}.")
    subnet = await plan(api, 5, device="compute")
    await plan(api, racks=["rack02"])
    assert (trays["tenants"], trays["pause"], subnet["tenants"], subnet["pause"]) == (
        ["blue", "gold"],
        False,
        ["blue"],
        True,
    )
    booked = ok(await api.post("/reservations", json={"tenant": "blue", "ends_at": hence(days=1), **gpus("r01-n02")}))
    await api.until_event("reservation.started")

    reply = await api.get("/tenants/blue/notices", headers=blue)
    first, second, third = ok(reply)["items"]
    assert (first["id"], first["gpus"]) == (trays["id"], [{"node": "r00-n01", "indices": [0, 1]}])
    assert first["text"].startswith("Maintenance is planned on r00-n01 from ")
    assert first["text"].endswith(" Checkpoint {first}.")
    assert "your InfiniBand network" in second["text"]
    assert (third["kind"], third["id"]) == ("reservation_ending", booked["id"])
    assert await api.items("/tenants/blue/notices", limit=1) == [first, second, third]

    ok(await api.delete(f"{WINDOWS}/{trays['id']}"), 204)
    ok(await api.delete(f"{WINDOWS}/{trays['id']}"), 204)
    assert await api.items("/tenants/blue/notices") == [second, third]
    log = await api.get("/events/history", params={"type": "notice"}, headers=blue)
    assert [each["type"] for each in ok(log)["items"]] == ["notice.cancelled", "notice.scheduled", "notice.scheduled"]
    assert ok(log)["items"][-1]["detail"] == first["text"]
    everything = reply.text + (await api.get("/events/history", headers=blue)).text
    assert not [word for word in ("ticket", "gold", "r00-n02", "rack02") if word in everything]


async def test_placement_avoids_what_is_about_to_be_worked_on(api):
    async def placed(**request):
        planned = ok(await api.post("/tenants/blue/allocate?dry_run=true", json=request))
        return [each["node"] for each in planned["added"]], [w for w in planned["warnings"] if "Maintenance" in w]

    assert await placed(count=4) == (["r00-n01"], [])
    await plan(api, 24 * 8, racks=["rack00"])
    assert await placed(count=4) == (["r00-n01"], [])
    await plan(api, 72, racks=["rack00"])
    await plan(api, **gpus("r01-n01"))
    assert await placed(count=4) == (["r01-n02"], [])
    assert (await placed(racks=1))[0][0] == "r02-n01"
    nodes, warnings = await placed(racks=2)  # It cannot avoid both, so it takes the work that is further off.
    assert ({node[:3] for node in nodes}, len(warnings)) == ({"r00", "r02"}, 1)
    assert "r01-n01 from" in (await placed(**gpus("r01-n01")))[1][0]

    ok(await api.allocate("gold", *(f"r02-n{tray:02}" for tray in range(1, 10))))
    await plan(api, **gpus("r02-n10"))
    swap = ok(await api.post("/tenants/gold/replace?dry_run=true", json={"node": "r02-n01"}))
    assert swap["added"][0]["node"] == "r02-n11"
    assert len({node[:3] for node in (await placed(count=72))[0]}) == 1  # It is not split to avoid the work.
    request = {"tenant": "blue", "count": 40, "ends_at": hence(days=5)}
    booked = ok(await api.post("/reservations?dry_run=true", json=request))
    assert (booked["racks"], booked["gpus"][0]["node"], booked["warnings"]) == (["rack01"], "r01-n02", [])


@pytest.mark.slow
async def test_a_repair_waits_for_the_end_of_a_window_and_its_tenant_is_told(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    await repairing.automatic(api, "blue")
    await plan(api, 0, **gpus("r00-n01"))
    await plan(api, 0, device="compute", pause=False)
    ok(await repairing.report(api, "r00-n01", reason=SECRET))
    await sim.set_port(sim.site["racks"][1]["nodes"][0]["hcas"][0][0], up=False)
    for node in ("r00-n01", "r01-n01"):
        await repairing.until_repair(api, node, state="waiting", waiting_code="cordoned")
    reply = await api.get("/tenants/blue/notices", headers=await api.headers_for("tenant", "blue"))
    assert [each["kind"] for each in ok(reply)["items"]] == ["maintenance"] * 2 + ["failed_tray"] * 2
    assert "ticket" not in reply.text

    await let_pass(api, 2)
    repairs = [await repairing.until_repair(api, node, state="retiring") for node in ("r00-n01", "r01-n01")]
    assert await set_aside(api) == ({("r00-n01", None, None), ("r01-n01", None, None)}, set())
    ok(await api.release("blue", "r01-n01"))
    notices = {each["id"]: each for each in await api.items("/tenants/blue/notices")}
    staying, gone = (notices[repair["id"]] for repair in repairs)
    assert (staying["kind"], staying["ends_at"]) == ("repair", repairs[0]["leaves_at"])
    assert ("r00-n02 has joined" in staying["text"], "has left" in gone["text"]) == (True, True)


async def test_windows_overlap_and_bad_ones_are_refused(api):
    now = {"ends_at": hence(hours=1), "reason": "now"}
    key = {"Idempotency-Key": "once"}
    first, again = [ok(await api.post(WINDOWS, json=now | gpus("r00-n01"), headers=key), 201) for _ in range(2)]
    assert (first["state"], again) == ("active", first)
    problem(await api.post(WINDOWS, json=now | gpus("r00-n02"), headers=key), 409, "idempotency_conflict")
    second = ok(await api.post(WINDOWS, json=now | gpus("r00-n01")))
    assert ok(await api.post(f"{WINDOWS}?dry_run=true", json=now | {"device": "rack01"}), 200)["id"] == 0
    ok(await api.delete(f"{WINDOWS}/{first['id']}"))
    assert await set_aside(api) == ({("r00-n01", None, second["id"])}, set())
    problem(await api.allocate("blue", "r00-n01"), 409, "gpu_unavailable")

    site = await api.read("/site")
    site["racks"][0]["nodes"][0]["name"] = "renamed"
    ok(await api.put("/site", json=site))
    assert await set_aside(api) == ({("renamed", None, second["id"])}, set())

    for fields, cause in (
        ({}, "give `racks` or `gpus`"),
        ({"device": "compute", "racks": ["rack00"]}, "give `racks` or `gpus`"),
        ({"racks": ["compute"]}, "is a subnet"),
        ({"racks": ["rack99"]}, "rack99"),
        (gpus("r00-n02:7"), "r00-n02:7"),
        ({"device": "compute", "starts_at": hence(hours=2)}, "after the start"),
        ({"device": "compute", "starts_at": hence(days=-3)}, "is past"),
    ):
        reply = await api.post(WINDOWS, json=now | fields)
        assert (reply.is_client_error, cause in reply.json()["detail"]) == (True, True), reply.text
    assert [each["id"] for each in await api.items(WINDOWS)] == [second["id"]]


@pytest.mark.slow
async def test_what_fell_due_while_no_server_ran_is_done_once(api, serve):
    ending = await plan(api, 0, racks=["rack00"], ends_at=hence(seconds=2))
    missed = await plan(api, racks=["rack01"], starts_at=hence(seconds=1.5), ends_at=hence(seconds=2))
    starting = await plan(api, racks=["rack02"], starts_at=hence(seconds=2))
    await api.stop()
    await asyncio.sleep((datetime.fromisoformat(starting["starts_at"]) - datetime.now(UTC)).total_seconds())
    api, _ = await serve(reconcile=False), await serve(reconcile=False)
    await until_window(api, starting, "active")
    assert (await until_window(api, missed, "ended"))["started_at"] is None
    await until_window(api, ending, "ended")
    assert await set_aside(api) == ({("rack02", None, starting["id"])}, set())
    assert sorted(await logged(api, "window")) == ["ended"] * 2 + ["scheduled"] * 2 + ["started"] * 2


@pytest.mark.slow
async def test_a_restore_keeps_later_windows_and_makes_none_permanent(api, serve, database_url, tmp_path):
    cancelled = await plan(api, racks=["rack00"])
    await backup.backup(database_url, tmp_path / "backup")
    ok(await api.delete(f"{WINDOWS}/{cancelled['id']}"))
    later = await plan(api, 0, device="rack01")
    await stop_for_restore(api, database_url)
    await backup.restore(database_url, tmp_path / "backup", "tests", replace=True)
    api = await serve()
    assert [each["id"] for each in await api.items(WINDOWS)] == [later["id"]]
    assert await set_aside(api) == ({("rack01", None, later["id"])}, {("rack01", later["id"])})
    await let_pass(api, 2)
    await until_window(api, later, "ended")
    assert await set_aside(api) == (set(), set())
    assert (await plan(api, racks=["rack02"]))["id"] > later["id"]
