"""A site on a bad day, on which every page has something to show. The crawl and the tests of forms start from it."""

from datetime import UTC, datetime, timedelta

from tests.support.api import eventually, gpus, ok

_PERIOD = {"starts_at": 20, "ends_at": 30}  # in days from now


async def trouble(api, sim):
    """blue spans two racks, gold is on one that is dead, and `gone` has been deleted. A foreign PKey is a breach."""
    ok(await api.put("/site", json=sim.site | {"require_wipe": True}))
    ok(await api.post("/tenants", json={"name": "gone"}))
    ok(await api.allocate("gone", "r00-n09"))
    ok(await api.delete("/tenants/gone", params={"force": True}))
    ok(await api.allocate("blue", "r00-n01", "r00-n02", "r01-n01"))
    ok(await api.allocate("gold", "r02-n01"))
    ok(await api.post("/cordon", json=gpus("r00-n10") | {"reason": "Xid 79"}))
    ok(await api.post("/tokens", json={"name": "spare", "role": "viewer"}))
    period = {edge: f"{datetime.now(UTC) + timedelta(days):%FT%RZ}" for edge, days in _PERIOD.items()}
    ok(await api.post("/reservations", json=gpus("r01-n05") | {"tenant": "blue"} | period))
    ok(await api.post("/maintenance/windows", json={"racks": ["rack02"], "reason": "Firmware"} | period))
    await sim.create_partition("rack01", "burn_in", ["r01-n18"], id=77)
    await sim.create_pkey("compute", "0x20", [["r00-n01", 3], ["r02-n01", 0]])
    await api.until_event("breach.foreign_partition")
    await eventually(lambda: api.items("/gpus", node="r01-n18", state="external"))
    await sim.down("rack02")
    await api.until_state("rack02", "unavailable")
