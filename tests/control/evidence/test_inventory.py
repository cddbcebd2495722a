import csv

from tests.support.api import ok, problem, until_passes
from tests.support.repairing import report, until_health


async def test_a_ticket_has_the_trays_place_cables_and_failures_even_once_it_is_down(api, sim):
    ok(await api.allocate("blue", "r01-n09:0,1"))
    ok(await api.allocate("gold", "r01-n09:2", "r01-n10"))
    ok(await report(api, "r01-n09", reason="Xid 48"))
    ok(await report(api, "r01-n09", healthy=True))
    rows = csv.reader((await api.get("/subnets/compute/cabling")).text.splitlines())
    plan = {tuple(near): far for row in rows for near, far in ((row[:2], row[2:4]), (row[2:4], row[:2]))}
    gpus = await api.items("/gpus", node="r01-n09")

    def check(tray):
        assert (tray["rack"], tray["chassis"], tray["tray"], tray["slot"]) == ("rack01", 1, 8, 18)
        assert [gpu["uid"] for gpu in tray["gpus"]] == [gpu["uid"] for gpu in gpus]
        cables = [[port["switch"], port["switch_port"]] for gpu in tray["gpus"] for port in gpu["ports"]]
        assert cables == [[plan["r01-n09", f"gpu{index}"][0], "1/5/1"] for index in range(4)]  # port 9, on the case
        return tray

    well = check(await api.read("/inventory/R01-N09"))
    assert (well["healthy"], well["in_use"], well["gpu_count"], well["failure_count"]) == (True, True, 4, 1)
    everything = await api.items("/inventory", limit=20)
    assert len(everything) == 54 and len({(tray["rack"], tray["chassis_serial"]) for tray in everything}) == 3
    assert len({tray["chassis_serial"] for tray in everything} - {None, ""}) == 3
    assert [tray["node"] for tray in await api.items("/inventory", tenant="gold")] == ["r01-n09", "r01-n10"]
    problem(await api.get("/inventory", params={"rack": "rack9"}), 404, "not_found")

    links = (await api.read("/subnets/compute/switches"))["links"]
    await sim.set_port(gpus[0]["hcas"][0], up=False)
    await until_health(api, "r01-n09", healthy=False)

    async def cables_gone():
        assert (await api.read("/subnets/compute/switches"))["links"] < links

    await until_passes(cables_gone)
    await sim.down("rack01")
    await api.until_state("rack01", "unavailable")
    down = check(await api.read("/inventory/r01-n09"))
    assert down["chassis_serial"] == well["chassis_serial"]
    assert [(each["source"], bool(each["ended_at"])) for each in down["failures"]] == [("ports", False), ("dcgm", True)]

    blue = await api.headers_for("tenant", "blue")
    reply = await api.get("/inventory", headers=blue)
    [own] = ok(reply)["items"]
    assert (own["chassis_serial"], [gpu["index"] for gpu in own["gpus"]]) == (well["chassis_serial"], [0, 1])
    assert not [word for word in ("gold", "Xid", "leaf", gpus[2]["uid"]) if word in reply.text]
    assert ok(await api.get("/inventory", params={"tenant": "gold"}, headers=blue))["items"] == []
    for node in ("r01-n10", "nowhere"):
        problem(await api.get(f"/inventory/{node}", headers=blue), 404, "not_found")
