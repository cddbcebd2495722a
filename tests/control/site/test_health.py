import pytest
from structlog.testing import capture_logs

from tests.support.api import eventually, ok, problem
from tests.support.repairing import report, until_health, until_repair


def sources(health):
    return sorted(each["source"] for each in health["sources"])


def alerts(*each):
    """Alertmanager's payload, for alerts given as a status and labels."""
    sent = [{"status": status, "labels": {"alertname": "Xid", **labels}, "fingerprint": "0"} for status, labels in each]
    return {"version": "4", "receiver": "fabricmgr", "status": "firing", "alerts": sent}


async def test_a_node_is_unhealthy_while_any_source_says_so(api, sim):
    monitor = {"headers": await api.headers_for("monitor")}
    for source in ("dcgm", "DCGM", "xid"):
        now = ok(await report(api, "R00-n01", source=source, **monitor))
    assert (now["healthy"], sources(now)) == (False, ["dcgm", "xid"])
    assert {(gpu["state"], gpu["healthy"]) for gpu in await api.items("/gpus", node="r00-n01")} == {
        ("unavailable", False)
    }
    problem(await api.allocate("blue", "r00-n01"), 409, "gpu_unavailable")
    assert (await api.read("/capacity"))["gpus_free"] == 212

    port = sim.site["racks"][0]["nodes"][0]["hcas"][1][0]
    await sim.set_gpu_health("r00-n01", 0, "degraded")
    await sim.set_port(port, up=False)
    await eventually(lambda: _has_sources(api, ["controller", "dcgm", "ports", "xid"]))
    for source in ("dcgm", "xid"):
        assert ok(await report(api, "r00-n01", source=source, healthy=True, **monitor))["healthy"] is False
    await sim.set_gpu_health("r00-n01", 0, "healthy")
    await sim.set_port(port, up=True)
    # Four sources told of one failure, which is no flapping.
    now = await until_health(api, "r00-n01", healthy=True, flapping=False)
    assert {each["reason"] for each in now["history"]} == {"Xid 79", "GPU 0: degraded", f"down: {port}"}
    assert [each["type"] for each in await api.items("/events/history", type="node")] == [
        "node.healthy",
        "node.unhealthy",
    ]

    for bad, code in (({"source": "controller"}, "invalid_request"), ({"source": "tenant"}, "invalid_request")):
        problem(await report(api, "r00-n01", **bad, **monitor), 400, code)
    problem(await report(api, "r00-n99", **monitor), 400, "unknown_node")

    # A failure ends when its node leaves the site, and its history stays.
    ok(await report(api, "r02-n01"))
    ok(await api.put("/site", json=sim.site | {"racks": sim.site["racks"][:2]}))
    (past,) = await api.items("/node-health/history", node="r02-n01")
    assert past["ended_at"] and past["rack"] == "rack02"


async def _has_sources(api, wanted):
    return sources((await api.items("/node-health", node="r00-n01"))[0]) == wanted


async def test_alertmanager_marks_a_node_until_its_last_alert_resolves(api):
    async def send(*each):
        return ok(await api.post("/node-health/alertmanager", json=alerts(*each)))

    one, other = {"Hostname": "r00-n01.example.net", "gpu": "0"}, {"instance": "r00-n01:9400"}
    no_tray = {"node": "db1", "instance": "r00-n02:9100"}
    with capture_logs() as logged:
        taken = await send(("firing", one), ("firing", other), ("firing", no_tray))
    assert [line["first"] for line in logged if line["event"] == "alerts name no node"] == ["Xid"]
    assert (taken["unhealthy"], taken["ignored"]) == (["r00-n01", "r00-n01"], ["Xid"])
    await send(("resolved", one), ("firing", other))
    assert [each["node"] for each in await api.items("/node-health", troubled=True)] == ["r00-n01"]
    await send(("resolved", other))
    assert await api.items("/node-health", troubled=True) == []

    await send(("firing", one), ("firing", other))
    assert ok(await report(api, "r00-n01", source="alertmanager", healthy=True))["healthy"] is True


async def test_a_node_that_flaps_is_not_sold_until_a_person_vouches_for_it(api):
    for turn in range(3):
        ok(await report(api, "r00-n01", source=f"probe{turn}"))
        now = ok(await report(api, "r00-n01", source=f"probe{turn}", healthy=True))
        assert (now["healthy"], now["flapping"]) == (True, turn == 2)
    assert "steady" in problem(await api.allocate("blue", "r00-n01"), 409, "gpu_unavailable")["detail"]
    assert (await api.read("/capacity"))["gpus_free"] == 212
    ok(await api.post("/uncordon", json={"gpus": [{"node": "r00-n01"}]}))
    assert (await api.read("/capacity"))["gpus_free"] == 216


@pytest.mark.slow
async def test_a_node_that_flaps_is_sold_again_once_it_has_been_steady(serve, sim):
    api = await (await serve(steady_s=5, lease_ttl_s=6)).set_up(sim.site)
    for healthy in (False, True) * 3:
        now = ok(await report(api, "r00-n01", healthy=healthy))
    assert now["flapping"] and now["steady_at"]
    assert ok(await report(api, "r00-n01"))["steady_at"] is None
    steady_at = ok(await report(api, "r00-n01", healthy=True))["steady_at"]
    assert (await api.until_event("node.steady"))["at"] >= steady_at
    ok(await api.allocate("blue", "r00-n01"))


@pytest.mark.slow
async def test_a_device_that_cannot_be_read_fails_no_tray(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    await sim.down(["rack00", "compute"])
    for device in ("rack00", "compute"):
        await api.until_state(device, "unavailable")
    await sim.configure("rack01", controller_health="unhealthy")
    await sim.set_tray("r01-n01", present=False)
    for node in ("r00-n01", "r01-n01"):
        await until_health(api, node, healthy=None)
    assert await api.items("/node-health/history") == await api.items("/repairs") == []

    await sim.configure("rack01", controller_health="healthy")
    await until_repair(api, "r01-n01", state="waiting", source="controller")
    await sim.set_tray("r01-n01", present=True)
    await until_repair(api, "r01-n01", state="cancelled")
