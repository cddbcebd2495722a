"""Isolation reports, limits and usage."""

import asyncio
import csv
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from fabricmgr.control.evidence import audit
from tests.support import fabric
from tests.support.api import ok, problem


async def test_a_report_shows_the_readings_and_names_nobody_else(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01:0,1"))
    ok(await api.allocate("gold", "r00-n02", "r01-n01:2"))
    report = await api.read("/tenants/blue/report")
    assert (report["verdict"], [finding["code"] for finding in report["findings"]]) == ("isolated", ["shared_node"])
    assert [(d["device"], d["partition"], sum(m["present"] for m in d["members"])) for d in report["devices"]] == [
        ("rack00", 1, 4),
        ("rack01", 1, 2),
        ("compute", "0x100", 6),
    ]

    ok(await api.post("/pause", json={"reason": "for gold"}))
    await sim.add_ports("compute", "0x100", ["r00-n02"])
    report = await api.read("/tenants/blue/report")
    assert (report["verdict"], report["devices"][2]["strangers"]) == ("breached", 4)
    assert (await api.read("/tenants/gold/report"))["verdict"] == "breached"
    golds_port = sim.site["racks"][0]["nodes"][1]["hcas"][0][0]
    token = ok(await api.post("/tokens", json={"name": "auditor", "role": "tenant", "tenant": "blue"}))["token"]
    own = {"Authorization": f"Bearer {token}"}
    for path in ("report", "report.html"):
        for headers in ({}, own):
            text = (await api.get(f"/tenants/blue/{path}", headers=headers)).text
            assert "reached" in text and not re.search(f"gold|r00-n02|{golds_port}", text)
        problem(await api.get(f"/tenants/gold/{path}", headers=own), 404, "not_found")
    assert not re.search("<script|<link|src=|href=|url\\(", text)

    await sim.remove_ports("compute", "0x100", ["r00-n02"])
    await sim.down("rack01")
    report = await api.read("/tenants/blue/report")
    assert (report["verdict"], report["devices"][1]["read_at"]) == ("unverified", None)
    assert "Could not be read" in (await api.get("/tenants/blue/report.html")).text


async def test_a_limit_holds_when_replicas_race(api, serve, sim):
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 12}))
    replicas, own = [api, await serve(reconcile=False)], await api.headers_for("tenant_admin", "blue")

    async def grow(replica):
        while (reply := await replica.post("/tenants/blue/allocate", json={"count": 4}, headers=own)).is_error:
            if reply.json()["code"] != "tenant_busy":
                return reply.json()["code"]
            await asyncio.sleep(0.02)
        return reply.json()["state"]

    outcomes = await asyncio.gather(*map(grow, replicas * 3))
    assert sorted(outcomes) == ["quota_exceeded"] * 3 + ["succeeded"] * 3
    assert [len(held) for held in (await fabric.fences(sim)).values()] == [12]

    problem(await api.patch("/tenants/blue", json={"gpu_limit": 99}, headers=own), 403, "forbidden")
    problem(await api.allocate("blue", "r02-n01", headers=own), 403, "forbidden")
    problem(await api.post("/tenants/gold/allocate", json={"count": 4}, headers=own), 404, "not_found")
    ok(await api.post("/tenants/blue/release", json={"count": 4}, headers=own))
    assert [len(held) for held in (await fabric.fences(sim)).values()] == [8]


async def test_usage_is_exact_and_outlives_the_tenant_and_the_log(api, sim):
    first = ok(await api.allocate("blue", "r00-n01", "r00-n02"))
    second = ok(await api.release("blue", "r00-n02"))
    fault = await sim.fault("rack00", "refuse")
    problem(await api.allocate("blue", "r00-n03"), 502, "device_failed")
    assert await fault.fired() == 1
    ok(await api.delete("/tenants/blue", params={"force": True}))
    last = (await api.items("/operations"))[0]
    gold = ok(await api.allocate("gold", "r01-n01:0"))
    day = datetime(2026, 3, 1, tzinfo=UTC)
    async with api.plane.database.transaction() as tx:
        await tx.run("DELETE FROM events")
        for operation, hour in ((first, 1), (second, 3), (last, 13), (gold, 20)):
            sql = "UPDATE operations SET ended_at = :at WHERE CAST(id AS text) = :id"
            await tx.run(sql, at=day + timedelta(hours=hour), id=operation["id"])

    def period(start, end):
        return {"since": (day + timedelta(hours=start)).isoformat(), "until": (day + timedelta(hours=end)).isoformat()}

    async def hours(start, end, **options):
        found = ok(await api.get("/usage", params=period(start, end), **options))["tenants"]
        return {each["tenant"]: each["gpu_hours"] for each in found}

    assert await hours(0, 24) == {"blue": 8 * 2 + 4 * 10, "gold": 4}
    assert await hours(2.5, 4) == {"blue": 8 * 0.5 + 4}
    assert await hours(13, 20) == {}
    assert await hours(0, 24, headers=await api.headers_for("tenant", "gold")) == {"gold": 4}
    ok(await api.post("/tenants", json={"name": "blue"}))
    assert await hours(0, 24, headers=await api.headers_for("tenant", "blue")) == {}

    rows = list(csv.DictReader((await api.get("/usage.csv", params=period(0, 24))).text.splitlines()))
    assert [(row["tenant"], row["gpu_hours"], row["peak_gpus"], row["deleted"]) for row in rows] == [
        ("blue", "56.000000", "8", "true"),
        ("gold", "4.000000", "1", "false"),
    ]
    future = await api.read("/usage", since=day.isoformat(), until="2999-01-01T00:00:00Z", tenant="GOLD")
    elapsed = datetime.fromisoformat(future["until"]) - day - timedelta(hours=20)
    assert datetime.fromisoformat(future["until"]) <= datetime.now(UTC)
    assert future["tenants"][0]["gpu_seconds"] == pytest.approx(elapsed.total_seconds(), abs=1e-3)
    problem(await api.get("/usage", params=period(4, 2)), 400, "invalid_request")


async def test_a_release_ends_usage_although_its_replicas_clock_is_behind(api):
    allocation, release = ok(await api.allocate("blue", "r00-n01")), ok(await api.release("blue", "r00-n01:0,1,2"))
    noon = datetime(2026, 3, 1, 12, tzinfo=UTC)
    async with api.plane.database.transaction() as tx:
        for operation, at in ((allocation, noon), (release, noon - timedelta(seconds=2))):
            await tx.run("UPDATE operations SET ended_at = :at WHERE CAST(id AS text) = :id", at=at, id=operation["id"])
    (blue,) = (await api.read("/usage", since="2026-03-01T00:00:00Z", until="2026-03-02T00:00:00Z"))["tenants"]
    assert (blue["gpu_hours"], blue["peak_gpus"]) == (12, 1)


async def test_many_reports_take_turns_at_a_device(api, sim, monkeypatch):
    ok(await api.allocate("blue", "r00-n01"))
    await sim.latency("rack00", read_s=0.2)
    inspect, reading, most = audit.inspect, Counter(), Counter()

    async def counted(plane, device, *rest):
        reading[device.name] += 1
        most[device.name] = max(most[device.name], reading[device.name])
        try:
            return await inspect(plane, device, *rest)
        finally:
            reading[device.name] -= 1

    monkeypatch.setattr(audit, "inspect", counted)
    reports = await asyncio.gather(*(api.read("/tenants/blue/report") for _ in range(6)))
    assert {report["verdict"] for report in reports} == {"isolated"}
    assert 1 <= most["rack00"] <= 2
