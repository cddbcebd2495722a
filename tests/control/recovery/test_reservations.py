"""A backup holds reservations, though perhaps not their latest extension."""

from tests.support.api import ok, problem
from tests.support.reserving import day, let_days_pass, reserve, until_reservation


async def test_after_a_restore_nothing_is_released_until_its_end_is_confirmed(api, sim, back_up, database_url):
    running = ok(await reserve(api, "blue", None, day(1), "r00-n01", at_end="release"))
    ok(await reserve(api, "gold", day(30), day(40), "r00-n02"))
    await until_reservation(api, running, state="active")
    restore = await back_up()
    ok(await api.patch(f"/reservations/{running['id']}", json={"ends_at": day(20)}))
    lost = ok(await reserve(api, "gold", day(30), day(40), "r00-n03"))

    api = await restore(api)
    ok(await api.post("/resume", json={}))
    problem(await api.allocate("blue", "r00-n02"), 409, "gpu_unavailable")
    assert ok(await reserve(api, "blue", day(30), day(40), "r00-n04"))["id"] > lost["id"]
    await let_days_pass(database_url, 5)
    assert "an extension may have been lost" in (await api.until_event("reservation.delayed"))["detail"]
    assert len(await sim.partitions("rack00")) == 1

    ok(await api.patch(f"/reservations/{running['id']}", json={"at_end": "release"}))
    await until_reservation(api, running, state="ended")
    assert await sim.partitions("rack00") == []
