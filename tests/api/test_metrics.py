import asyncio
import json
import re
from pathlib import Path

import asyncpg
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from fabricmgr import server
from fabricmgr.settings import Settings
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.evidence import metrics
from tests.support.api import Api, ok, problem, until_passes

ROOT = Path(__file__).parents[2]
RULES = [
    rule for group in YAML().load(ROOT / "deploy/helm/fabricmgr/files/alerts.yaml")["groups"] for rule in group["rules"]
]


async def scrape(api):
    """Keyed by the name without its prefix, then the labels' values in the order of their names."""
    reply = await api.get(f"{api.url}/metrics")
    assert reply.status_code == 200
    return {
        (each.name.removeprefix("fabricmgr_"), *(value for _, value in sorted(each.labels.items()))): each.value
        for family in text_string_to_metric_families(reply.text)
        for each in family.samples
    }


async def until(api, wanted):
    async def shown():
        found = await scrape(api)
        assert {key: found.get(key) for key in wanted} == wanted

    await until_passes(shown)


async def test_metrics_follow_the_site(serve, sim):
    api = await (await serve(settle_s=60)).set_up(sim.site)
    before = await scrape(api)
    assert (before["operations_total", "allocate", "rolled_back"], before["devices", "rack", "ready"]) == (0, 3)

    done = ok(await api.allocate("blue", "r00-n01"))
    await sim.remove_gpus("rack00", done["steps"][0]["partition"], [["r00-n01", 2]])
    await until(api, {("drift_total",): 1, ("repair_duration_seconds_count",): 1, ("breaches_total",): 0})
    await sim.add_gpus("rack00", done["steps"][0]["partition"], ["r00-n09"])
    await until(api, {("breaches_total",): 1, ("events_total", "breach.extra_member"): 1})

    late = await sim.fault("rack01", "late")
    problem(await api.allocate("gold", "r01-n01"), 502, "device_failed")
    assert await late.fired() == 1
    await sim.down("rack02")
    await until(
        api,
        {
            ("operations_total", "allocate", "succeeded"): 1,
            ("operations_total", "allocate", "rolled_back"): 1,
            ("operation_duration_seconds_bucket", "allocate", "30.0", "rolled_back"): 1,
            ("gpus", "healthy"): 216,
            ("gpus_allocated", "blue"): 4,
            ("gpus_held", "change", "gold"): 4,
            ("device_up", "rack00", "rack"): 1,
            ("device_up", "rack02", "rack"): 0,
            ("devices", "rack", "unavailable"): 1,
            ("audit_findings", "unreadable", "rack02", "unverified"): 1,
            ("replicas", "true"): 1,
        },
    )


async def test_each_event_is_counted_once_by_all_replicas_and_outlives_the_log(serve):
    replicas = [await serve(reconcile=False) for _ in range(2)]
    database = replicas[0].plane.database
    for _ in range(10):
        async with database.transaction() as tx:
            await events.append(tx, [NewEvent("repair.done", "", data={"duration_s": 0.25})] * 30)
        await asyncio.gather(*map(scrape, replicas * 2))
    async with database.statements() as tx:
        await events.prune(tx, -1)
    assert len(await replicas[0].items("/events/history")) == 1
    for replica in replicas:
        found = await scrape(replica)
        assert (found["repair_duration_seconds_count",], found["repair_duration_seconds_sum",]) == (300, 75)
        assert [found["repair_duration_seconds_bucket", bound] for bound in ("0.1", "0.25", "+Inf")] == [0, 300, 300]


async def test_retention_waits_for_the_count(serve):
    api = await serve(reconcile=False)
    async with api.plane.database.transaction() as tx:
        await events.append(tx, [NewEvent("drift.missing_member", "")] * 3)
        await tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        await events.prune(tx, -1)
        await metrics.tally(tx)
    assert (await scrape(api))["drift_total",] == 3


async def test_the_metrics_token_opens_nothing_else_and_works_without_the_database(serve, database_url, postgres):
    api = await serve(reconcile=False, metrics_token="for-prometheus")
    problem(await api.get("/whoami", headers={"Authorization": "Bearer for-prometheus"}), 401, "unauthenticated")

    settings, reconciler = Settings(metrics_token="for-prometheus"), server.Service(port=0, api=False, migrate=False)
    async with server.started(settings, database_url, reconciler) as (_, url), Api(url, "for-prometheus") as scraper:
        problem(await scraper.get(f"{url}/metrics", headers={"Authorization": "Bearer other"}), 401, "unauthenticated")
        await until(scraper, {("database_up",): 1, ("replicas", "true"): 1, ("replicas", "false"): 1})
        name, admin = await asyncpg.connect(database_url), await asyncpg.connect(postgres)
        database = await name.fetchval("SELECT current_database()")
        await name.close()
        await admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        await admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", database)
        await admin.close()
        await until(scraper, {("database_up",): 0, ("replicas", "true"): None})


async def test_alerts_panels_and_docs_name_the_metrics_that_exist(serve):
    api = await serve(reconcile=False)
    declared = dict(re.findall(r"# TYPE (fabricmgr_\w+) (\w+)", (await api.get(f"{api.url}/metrics")).text))
    parts = {"histogram": ("_bucket", "_sum", "_count")}
    series = {name + part for name, kind in declared.items() for part in parts.get(kind, ("",))}
    panels = json.loads((ROOT / "deploy/grafana/fabricmgr.json").read_text())["panels"]
    for query in [*RULES, *(target for panel in panels for target in panel["targets"])]:
        used = set(re.findall(r"fabricmgr_\w+", query["expr"]))
        assert used and used <= series, query
    assert set(re.findall(r"^\| `(fabricmgr_\w+)", (ROOT / "docs/operate/metrics.md").read_text(), re.M)) == set(
        declared
    )


def test_every_alert_points_at_a_heading_of_the_runbook():
    headings = re.findall(r"^#+ (.+)", (ROOT / "docs/operate/runbook.md").read_text(), re.M)
    anchors = {
        f"docs/operate/runbook.md#{re.sub('[^a-z -]', '', heading.lower()).replace(' ', '-')}" for heading in headings
    }
    assert RULES and {rule["annotations"]["runbook_url"] for rule in RULES} <= anchors
