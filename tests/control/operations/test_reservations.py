"""Booking trays for a period. `tests/control/automation` has their starts and ends."""

import asyncio
import copy
import random
from datetime import datetime

import asyncpg
import pytest

from tests.support.api import ok, problem
from tests.support.reserving import day, reserve, trays


async def test_a_booked_tray_is_sold_only_for_a_period_that_does_not_overlap(api, sim):
    booked = ok(await reserve(api, "blue", day(10), day(20), "r00-n01", "r00-n02", at_end="release"), 201)
    assert (booked["state"], trays(booked), booked["gpu_count"]) == ("booked", ["r00-n01", "r00-n02"], 8)
    assert {(gpu["state"], gpu["obstacle"]) for gpu in await api.items("/gpus", node="r00-n01")} == {
        ("unavailable", "reserved")
    }

    detail = problem(await api.allocate("gold", "r00-n01:0"), 409, "gpu_unavailable")["detail"]
    assert f"r00-n01 is booked for blue from {day(10)} to {day(20)}" in detail
    assert f"ends by {day(10)}, or from {day(20)}" in detail
    detail = problem(await reserve(api, "gold", day(19), day(21), "r00-n02"), 409, "gpu_unavailable")["detail"]
    assert f"(reservation {booked['id']}). They are all free for as long from {day(20)}" in detail
    detail = problem(await api.post("/tenants/gold/allocate", json={"count": 216}), 409, "no_capacity")["detail"]
    assert "most that would fit is 208" in detail
    assert f"8 more GPUs are idle but booked, from {day(10)}" in detail
    assert f"a reservation that ends by {day(10)}, or one that starts at {day(20)} or later" in detail
    detail = problem(await reserve(api, "gold", day(15), day(16), racks=3), 409, "no_capacity")["detail"]
    assert f"It would fit from {day(20)}" in detail

    for period, free in (({}, 2), ({"until": day(10)}, 3), ({"at": day(9), "until": day(11)}, 2), ({"at": day(20)}, 3)):
        assert (await api.read("/capacity", **period))["racks_free"] == free
    assert ok(await reserve(api, "gold", day(0), day(10), racks=3, at_end="release"))["gpu_count"] == 216
    assert ok(await reserve(api, "gold", day(20), day(30), count=216, segment=18))["warnings"] == []
    assert await sim.pkeys() == {}


async def test_an_allocation_has_no_end_so_its_trays_cannot_be_booked_for_later(api):
    ok(await api.allocate("gold", "r00-n01:0"))
    refusal = problem(await reserve(api, "blue", day(1), day(2), "r00-n01"), 409, "gpu_unavailable")
    assert "r00-n01 is with gold, with no end date" in refusal["detail"]
    assert "r00-n01" not in trays(ok(await reserve(api, "blue", day(1), day(2), count=212, segment=1)))
    ok(await reserve(api, "gold", day(1), day(2), "r00-n01"))


async def test_a_count_prefers_trays_that_nobody_must_release_by_hand(api):
    kept = ok(await reserve(api, "blue", day(0), day(5), racks=2))
    after = ok(await reserve(api, "gold", day(5), day(9), racks=1))
    assert (set(trays(after)) & set(trays(kept)), after["warnings"]) == (set(), [])
    (warning,) = ok(await reserve(api, "gold", day(5), day(9), racks=1))["warnings"]
    assert "ends with `keep`" in warning


async def test_a_reservation_is_extended_only_where_nothing_follows_it(api):
    first = ok(await reserve(api, "blue", day(0), day(5), "r00-n01"))
    second = ok(await reserve(api, "gold", day(7), day(9), "r00-n01"))
    path = f"/reservations/{first['id']}"
    refusal = problem(await api.patch(path, json={"ends_at": day(8)}), 409, "gpu_unavailable")["detail"]
    assert "booked for gold" in refusal and f"can end at {day(7)} at the latest" in refusal
    ok(await api.patch(path, json={"ends_at": day(7)}, params={"dry_run": True}))
    assert (await api.read(path))["etag"] == first["etag"]
    ok(await api.patch(path, json={"ends_at": day(7)}, headers={"If-Match": first["etag"]}))
    problem(await api.delete(path, headers={"If-Match": first["etag"]}), 412, "stale")

    ok(await api.delete(f"/reservations/{second['id']}"), 204)
    problem(await api.patch(f"/reservations/{second['id']}", json={"ends_at": day(10)}), 409, "reservation_over")
    ok(await api.patch(path, json={"ends_at": day(8)}))
    assert [each["id"] for each in await api.items("/reservations", state="ended")] == [second["id"]]


async def test_bad_requests_book_nothing_and_a_repeat_books_once(api):
    ok(await api.patch("/tenants/gold", json={"gpu_limit": 4}))
    for tenant, start, end, specs, more, code, cause in (
        ("blue", day(2), day(1), ["r00-n01"], {}, "invalid_request", "after the start"),
        ("blue", day(-30), day(1), ["r00-n01"], {}, "invalid_request", "is past"),
        ("blue", day(1), day(4000), ["r00-n01"], {}, "invalid_request", "ten years"),
        ("blue", day(1), day(2), ["r00-n01:0"], {}, "invalid_request", "booked whole"),
        ("blue", day(1), day(2), [], {"count": 6}, "invalid_request", "Ask for 4 or 8"),
        ("blue", day(1), day(2), ["r00-n01"], {"racks": 1}, "invalid_request", "one of"),
        ("blue", day(1), day(2), ["r09-n01"], {}, "unknown_node", "r09-n01"),
        ("nobody", day(1), day(2), ["r00-n01"], {}, "not_found", "nobody"),
        ("gold", day(1), day(2), [], {"count": 8}, "quota_exceeded", "limit is 4"),
    ):
        refusal = (await reserve(api, tenant, start, end, *specs, **more)).json()
        assert (refusal["code"], cause in refusal["detail"]) == (code, True), refusal
    body = {"tenant": "blue", "ends_at": day(1), "count": 8}
    assert ok(await api.post("/reservations?dry_run=true", json=body), 200)["gpu_count"] == 8
    assert await api.items("/reservations") == []

    key = {"Idempotency-Key": "contract-7"}
    replies = await asyncio.gather(*(reserve(api, "blue", day(1), day(2), count=8, headers=key) for _ in range(3)))
    assert len({ok(each, 201)["id"] for each in replies}) == 1
    problem(await reserve(api, "blue", day(1), day(2), count=12, headers=key), 409, "idempotency_conflict")


async def test_a_tenant_never_learns_whose_reservation_is_in_its_way(api):
    theirs = ok(await reserve(api, "blue", day(1), day(2), count=212, segment=1))
    own = ok(await reserve(api, "gold", day(1), day(2), count=4))
    gold = await api.headers_for("tenant_admin", "gold")
    refusal = await api.post("/tenants/gold/allocate", json={"count": 8}, headers=gold)
    assert (refusal.status_code, "blue" in refusal.text) == (409, False)
    assert [each["id"] for each in ok(await api.get("/reservations", headers=gold))["items"]] == [own["id"]]
    problem(await api.get(f"/reservations/{theirs['id']}", headers=gold), 404, "not_found")


async def test_neither_a_tenant_nor_a_tray_leaves_a_reservation_behind_unasked(api, sim):
    booked = ok(await reserve(api, "blue", day(1), day(2), "r02-n01"))
    smaller = copy.deepcopy(sim.site)
    del smaller["racks"][2]
    assert "r02-n01 is booked for blue" in problem(await api.put("/site", json=smaller), 409, "site_conflict")["detail"]
    assert "has reservations" in problem(await api.delete("/tenants/blue"), 409, "tenant_not_empty")["detail"]
    ok(await api.delete("/tenants/blue?force=true"))
    assert (await api.read(f"/reservations/{booked['id']}"))["state"] == "ended"
    assert await api.states("r02-n01") == ["free"] * 4


async def test_the_database_itself_forbids_an_overlap(api, database_url):
    ok(await reserve(api, "blue", day(1), day(3), "r00-n01"))
    ok(await reserve(api, "gold", day(3), day(4), "r00-n01"))
    connection = await asyncpg.connect(database_url)
    try:
        with pytest.raises(asyncpg.ExclusionViolationError):
            await connection.execute("UPDATE bookings SET period = tstzrange(lower(period), upper(period) + '1 s')")
    finally:
        await connection.close()


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)])
async def test_no_sequence_of_reservations_and_allocations_promises_a_tray_twice(api, serve, seed):
    """Requests race through two replicas for six trays. The judge knows only what the API says it has promised."""
    rng, replicas, few = random.Random(seed), [api, await serve()], [f"r00-n0{number}" for number in range(1, 7)]
    ok(await api.post("/cordon", json={"racks": ["rack01", "rack02"], "reason": "scarcity"}))
    ok(await api.post("/cordon", json={"gpus": [{"node": f"r00-n{n:02}"} for n in range(7, 19)], "reason": "scarcity"}))
    ok(await api.post("/tenants", json={"name": "red"}))
    made, statuses = [], set()

    def request():
        via, tenant, start = rng.choice(replicas), rng.choice(["blue", "gold", "red"]), rng.randrange(8)
        period, nodes = (day(start), day(start + rng.randint(1, 4))), rng.sample(few, rng.randint(1, 2))
        one = f"/reservations/{rng.choice(made or [1])}"
        return rng.choice(
            [
                lambda: reserve(via, tenant, *period, *nodes),
                lambda: reserve(via, tenant, *period, count=4 * len(nodes)),
                lambda: via.allocate(tenant, *nodes),
                lambda: via.post(f"/tenants/{tenant}/allocate", json={"count": 4}),
                lambda: via.set(tenant),
                lambda: via.patch(one, json={"starts_at": period[0], "ends_at": period[1]}),
                lambda: via.delete(one),
                lambda: via.delete(one),
            ]
        )()

    for _ in range(20):
        statuses |= {each.status_code for each in await asyncio.gather(*(request() for _ in range(5)))}
        live = await api.items("/reservations", state="booked")
        made = [each["id"] for each in live]
        promises = [(node, r["tenant"], r["starts_at"], r["ends_at"]) for r in live for node in trays(r)]
        for at, (node, _, start, end) in enumerate(promises):
            for other in (each for each in promises[:at] if each[0] == node):
                assert min(map(datetime.fromisoformat, (end, other[3]))) <= max(
                    map(datetime.fromisoformat, (start, other[2]))
                )
        holders = {(each["node"], tenant["name"]) for tenant in await api.items("/tenants") for each in tenant["gpus"]}
        assert not [each for each in promises for node, name in holders if each[0] == node and each[1] != name]
    assert {200, 201, 204, 409} <= statuses <= {200, 201, 204, 404, 409}


async def test_a_count_that_bookings_block_is_told_the_longest_periods_that_fit(api):
    async def refusal(headers=None, **body):
        reply = await api.post("/tenants/gold/allocate", json=body, headers=headers)
        return problem(reply, 409, "no_capacity")["detail"]

    for rack, start, end in (("r00", 5, 30), ("r01", 10, 20), ("r02", 15, 25)):
        ok(await reserve(api, "blue", day(start), day(end), f"{rack}-n01", at_end="release"))

    for racks, until, since in ((1, 15, 20), (2, 10, 25), (3, 5, 30)):
        assert f"ends by {day(until)}, or one that starts at {day(since)} or later" in await refusal(racks=racks)
    assert "reservation" not in (await refusal(racks=4)).lower()
    assert "reservation" not in (await refusal(await api.headers_for("tenant_admin", "gold"), racks=2)).lower()

    problem(await reserve(api, "gold", day(0), day(11), racks=2), 409, "no_capacity")
    ok(await reserve(api, "gold", day(0), day(10), racks=2, at_end="release"))
    ok(await reserve(api, "gold", day(25), day(900), racks=2))
