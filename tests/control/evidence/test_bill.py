import asyncio
import csv
import json
from datetime import UTC, datetime, timedelta

import pytest

from fabricmgr.models.words import share
from fabricmgr.store.evidence import usage
from tests.support.api import ok, problem
from tests.support.repairing import automatic, report, until_repair

at = datetime.fromisoformat


def seconds(since, until):
    return (at(until) - at(since)).total_seconds()


async def failures(api, node):
    return (await api.items("/node-health/history", node=node))[::-1]


async def settled(api, tenant):
    """The tenant's row and its deductions, for one period."""
    found = await api.read("/usage", tenant=tenant, since="2020-01-01T00:00Z")
    period = {"since": found["since"], "until": found["until"]}
    return found["tenants"][0], await api.items("/usage/deductions", tenant=tenant, **period), found["until"]


async def test_each_failed_second_is_deducted_once_from_whoever_had_the_tray(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r00-n02:0,1"))
    ok(await api.allocate("gold", "r00-n02:2,3", "r00-n03"))
    ok(await report(api, "r00-n09"))
    ok(await report(api, "r00-n02", source="dcgm"))
    ok(await report(api, "r00-n02", source="xid"))
    ok(await report(api, "r00-n02", source="dcgm", healthy=True))
    release = ok(await api.release("gold", "r00-n02:2,3"))
    ok(await report(api, "r00-n02", source="xid", healthy=True))
    ok(await report(api, "r00-n01", headers=await api.headers_for("tenant_admin", "blue")))  # its own word
    first, second = await failures(api, "r00-n02")

    for tenant, end in (("blue", second["ended_at"]), ("gold", release["ended_at"])):
        row, deductions, _ = await settled(api, tenant)
        assert [
            (d["node"], len(d["indices"]), d["failure_id"], at(d["since"]), at(d["until"])) for d in deductions
        ] == [
            ("r00-n02", 2, first["id"], at(first["started_at"]), at(first["ended_at"])),
            ("r00-n02", 2, second["id"], at(first["ended_at"]), at(end)),
        ]
        lost = 2 * seconds(first["started_at"], end)
        assert row["gpu_seconds"] - row["healthy_gpu_seconds"] == pytest.approx(lost, abs=1e-6)
        assert row["availability"] == pytest.approx(1 - lost / row["gpu_seconds"])

    within = {"since": second["started_at"], "until": first["ended_at"]}
    blue, _ = (await api.read("/usage", **within))["tenants"]
    assert blue["availability"] == pytest.approx(4 / 6)
    own = ok(await api.get("/usage/deductions", params=within, headers=await api.headers_for("tenant", "gold")))[
        "items"
    ]
    assert [(d["tenant"], d["source"], d["reason"], at(d["since"])) for d in own] == [
        ("gold", None, None, at(within["since"]))
    ]

    before = await api.items("/usage/deductions", since="2020-01-01T00:00Z")
    ok(await api.release("blue", "r00-n02:0,1"))
    site = await api.read("/site")
    site["racks"][0]["nodes"] = [node for node in site["racks"][0]["nodes"] if node["name"] != "r00-n02"]
    await api.until_nothing_is_held()
    ok(await api.put("/site", json=site))
    assert await api.items("/usage/deductions", since="2020-01-01T00:00Z") == before


async def test_a_failed_tray_and_its_spare_are_billed_as_one(api):
    await automatic(api, "blue")
    start = ok(await api.allocate("blue", "r00-n01", "r00-n02"))["ended_at"]
    ok(await report(api, "r00-n01"))
    await until_repair(api, "r00-n01", state="retiring")
    [failure], joined = await failures(api, "r00-n01"), (await api.items("/operations"))[0]["ended_at"]

    for _ in ("during the grace", "after it"):
        row, deductions, until = await settled(api, "blue")
        assert (row["peak_gpus"], row["gpu_seconds"]) == (8, pytest.approx(8 * seconds(start, until), abs=1e-6))
        lost = 4 * seconds(failure["started_at"], joined)
        assert row["gpu_seconds"] - row["healthy_gpu_seconds"] == pytest.approx(lost, abs=1e-6)
        assert [(d["kind"], d["failure_id"]) for d in deductions] == [
            ("failed", failure["id"]),
            ("replaced", failure["id"]),
        ]
        ok(await api.set("blue", "r00-n02", (await api.items("/repairs"))[0]["spare"]))


@pytest.mark.slow
async def test_a_failure_and_a_change_that_commit_together_do_not_miss_each_other(api):
    async def fail_after(node, delay_s):
        await asyncio.sleep(delay_s)
        ok(await report(api, node))

    for tray in range(1, 19):
        leaving, joining = f"r00-n{tray:02}", f"r01-n{tray:02}"
        took_s = seconds(*map(ok(await api.set("blue", leaving)).get, ("created_at", "ended_at")))
        races = (fail_after(node, took_s * tray / 12) for node in (leaving, joining))
        await asyncio.gather(api.set("blue", joining), *races)
        async with api.plane.database.statements() as db:
            standing = await db.values("SELECT node FROM deductions WHERE until IS NULL")
        assert standing == [each["node"] for each in (await api.read("/tenants/blue"))["gpus"]]


async def test_usage_sums_by_label_and_by_month(api):
    ok(await api.post("/tenants", json={"name": "red", "labels": {"team": "=vision"}}))
    ok(await api.patch("/tenants/blue", json={"labels": {"team": "=vision", "site": 'a,"b"'}}))
    for number, tenant in enumerate(("blue", "gold", "red"), 1):
        ok(await api.allocate(tenant, f"r00-n0{number}"))
    ok(await report(api, "r00-n01"))
    async with api.plane.database.transaction() as tx:
        await tx.run("UPDATE operations SET ended_at = :at", at=datetime(2025, 12, 31, tzinfo=UTC))
        await tx.run("UPDATE deductions SET since = :at", at=datetime(2026, 1, 1, 12, tzinfo=UTC))
    period = {"since": "2025-11-01T00:00+01:00", "until": "2026-01-02T00:00Z"}

    found = await api.read("/usage", by="team", monthly=True, **period)
    assert [tuple(each.values()) for each in found["sums"]] == [
        ("=vision", "2025-12", ["blue", "red"], 192, 192, 1),
        (None, "2025-12", ["gold"], 96, 96, 1),
        ("=vision", "2026-01", ["blue", "red"], 192, 144, 0.75),
        (None, "2026-01", ["gold"], 96, 96, 1),
    ]

    async def sheet(**params):
        return list(csv.DictReader((await api.get("/usage.csv", params=period | params)).text.splitlines()))

    december, january = await sheet(tenant="blue", monthly=True)
    assert (december["until"], december["availability"]) == (january["since"], "1.000000")
    assert (january["gpu_hours"], january["healthy_gpu_hours"]) == ("96.000000", "48.000000")
    assert json.loads(january["labels"]) == {"team": "=vision", "site": 'a,"b"'}
    assert [(row["value"], row["healthy_gpu_hours"]) for row in await sheet(by="team")] == [
        ("'=vision", "336.000000"),
        ("", "192.000000"),
    ]
    assert "has the label 'taem'" in (await api.read("/usage", by="taem", **period))["warnings"][0]
    too_long = await api.get("/usage", params={"monthly": True, "since": "1999-01-01T00:00Z"})
    assert "120 months" in problem(too_long, 400, "invalid_request")["detail"]

    async with api.plane.database.transaction() as tx:
        sql = "INSERT INTO history_gaps (code, since, until) VALUES ('history_lost', :since, :until)"
        await tx.run(sql, since=at("2026-01-01T03:00Z"), until=at("2026-01-01T04:00Z"))
    assert "from 2026-01-01T03:00Z until" in (await api.read("/usage", **period))["warnings"][0]
    assert (await api.read("/usage", until="2026-01-01T00:00Z"))["warnings"] == []


async def test_a_period_reads_none_of_the_history_before_or_after_it(serve):
    api = await serve(reconcile=False)
    ok(await api.post("/tenants", json={"name": "blue"}))
    start = datetime(2024, 1, 1, tzinfo=UTC)
    async with api.plane.database.transaction() as tx:
        await tx.run(
            """INSERT INTO operations (id, tenant_id, kind, state, actor, caller, created_at, ended_at, added, removed,
                nodes, gpus_after, steps, warnings)
            SELECT gen_random_uuid(), t.id, 'set', 'succeeded', '', '', at, at, '[]', '[]', '{}', 4 + hour % 2 * 4,
                '[]', '{}'
            FROM tenants t, generate_series(0, 3999) hour,
                LATERAL (SELECT CAST(:start AS timestamptz) + make_interval(hours => hour) AS at) a ORDER BY hour""",
            start=start,
        )
        await tx.run(
            """INSERT INTO deductions (tenant_id, node_id, node, kind, indices, failure_id, since, until)
            SELECT tenant_id, 1, 'n', 'failed', '{0}', 1, ended_at, ended_at + interval '30 min' FROM operations"""
        )
        await tx.run("ANALYZE operations, deductions")

    read = """SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables
        WHERE relname IN ('operations', 'deductions')"""
    since = start + timedelta(hours=2000)
    async with api.plane.database.transaction() as tx:
        for _ in range(7):  # From the sixth time on, PostgreSQL may use a plan that ignores the values.
            before = await tx.value(read)
            [day] = await usage.between(tx, since, since + timedelta(days=1), None, None)
            assert (day.gpu_hours, day.healthy_gpu_hours) == (144, 132)
            assert 48 <= await tx.value(read) - before < 100


def test_only_the_whole_reads_as_a_hundred_percent():
    assert [share(part) for part in (1, 0.9999999, 0.995, 0.57, 0)] == ["100%", "99.999%", "99.5%", "57%", "0%"]
