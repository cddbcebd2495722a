"""Incidents, and the report for a past period. Each breach is made on the simulated devices, behind our back."""

import asyncio
import signal
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from fabricmgr.client import Client
from fabricmgr.store.recovery import backup
from tests.support.api import ADMIN_TOKEN, QUICK, Api, eventually, ok, problem, until_passes
from tests.support.processes import Process
from tests.support.waiting import stop_for_restore

pytestmark = pytest.mark.slow

LONG_AGO = "2001-01-01T00:00Z"


def now():
    return datetime.now(UTC)


def at(text):
    return datetime.fromisoformat(text)


async def incident(api, **filters):
    """The only incident that matches, once there is one."""
    [found] = await eventually(lambda: api.items("/incidents", **filters))
    return found


async def report(api, tenant, since=LONG_AGO, **params):
    params = {name: str(value) for name, value in {"since": since, **params}.items()}
    return await api.read(f"/tenants/{tenant}/report", **params)


def gaps(found):
    return {(each["code"], each["device"]) for each in found["unverified_periods"]}


def covers(found, since, until):
    return any(at(each["since"]) <= since and until <= at(each["until"]) for each in found["unverified_periods"])


async def until_verdict(api, tenant, verdict, since):
    async def given():
        assert (await report(api, tenant, since()))["verdict"] == verdict

    await until_passes(given)


def just_now():
    return now() - timedelta(milliseconds=1)


def port(sim, node, index=0):
    return next(each for rack in sim.site["racks"] for each in rack["nodes"] if each["name"] == node)["hcas"][index][0]


async def test_a_breach_has_a_beginning_two_sides_and_a_repair(api, sim):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    ok(await api.allocate("gold", "r00-n02", "r01-n02"))
    ok(await api.post("/tenants", json={"name": "calm"}))
    ok(await api.allocate("calm", "r02-n01"))
    pkey, stranger = (await api.read("/tenants/blue"))["pkey"], port(sim, "r00-n02")
    ok(await api.post("/pause", json={"device": "compute", "reason": "so that it stays"}))
    planted = now()
    await sim.add_ports("compute", pkey, [("r00-n02", 0)], name=(await sim.pkeys())[pkey]["name"])
    there = now()

    found = await incident(api, open=True)
    assert (found["code"], found["severity"], found["device"]) == ("extra_member", "breach", "compute")
    assert (found["tenants"], found["members"], found["gpus"]) == (["blue", "gold"], [stranger], ["r00-n02:0"])
    assert at(found["last_clean_at"]) < there and planted < at(found["seen_at"])
    assert (found["ended_at"], found["ended_by"]) == (None, None)

    ok(await api.post("/resume", json={"device": "compute"}))
    ended = await incident(api, open=False)
    assert stranger not in (await sim.pkeys())[pkey]["members"]
    assert (ended["id"], ended["ended_by"]) == (found["id"], "repair")
    told = await api.items("/events/history", type="breach")
    assert [(each["data"]["incident"], each["data"]["members"]) for each in told] == [(found["id"], [stranger])] * 2

    blues = sorted(port(sim, node, index) for node in ("r00-n01", "r01-n01") for index in range(4))
    for tenant, other, own in (("blue", "gold", blues), ("gold", "blue", [stranger])):
        headers = await api.headers_for("tenant", tenant)
        [side] = ok(await api.get("/incidents", headers=headers))["items"]
        assert (side["tenants"], side["members"], side["ended_by"]) == ([tenant], own, "repair")
        events = {each["type"]: each for each in ok(await api.get("/events/history", headers=headers))["items"]}
        assert events["breach.extra_member"]["data"]["members"] == own
        assert events["incident.ended"]["data"]["ended_by"] == "repair"
        assert ok(await api.get("/incidents", params={"tenant": other}, headers=headers))["items"] == []
        problem(await api.get(f"/tenants/{other}/report?since={LONG_AGO}", headers=headers), 404, "not_found")
        whole = await report(api, tenant)
        page = (await api.get(f"/tenants/{tenant}/report.html?since={LONG_AGO}")).text
        assert (whole["verdict"], whole["incidents"]) == ("breached", [side])
        assert "Breached" in page and own[0] in page
        for text in (page, str(whole), str(events)):
            assert other not in text and (stranger if tenant == "blue" else blues[0]) not in text

    assert (await report(api, "calm"))["verdict"] == "isolated"
    assert (await report(api, "blue", ended["ended_at"]))["verdict"] == "isolated"
    unseen = await report(api, "blue", planted, until=found["seen_at"])
    assert (unseen["verdict"], gaps(unseen)) == ("unverified", {("before_breach", "compute")})
    for nothing in ({"tenant": "calm"}, {"device": "rack00"}, {"since": ended["ended_at"]}, {"until": str(planted)}):
        assert await api.items("/incidents", **nothing) == []

    with Client(api.url, ADMIN_TOKEN) as client:
        assert await asyncio.to_thread(lambda: [each.id for each in client.incidents(open=False)]) == [found["id"]]
        assert (await asyncio.to_thread(client.period_report, "gold")).verdict == "breached"


async def test_each_tenant_is_exposed_only_for_its_own_part_of_a_breach(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r00-n02"))
    await sim.create_pkey("compute", "0x6000", [("r00-n01", 0)], name="theirs")
    first = await incident(api, tenant="blue")
    await sim.add_ports("compute", "0x6000", [("r00-n02", 0)], name="theirs")
    assert (await incident(api, tenant="gold"))["id"] == first["id"]
    await sim.remove_ports("compute", "0x6000", [("r00-n01", 0)])
    await until_verdict(api, "blue", "isolated", just_now)

    assert (await report(api, "gold", just_now()))["verdict"] == "breached"
    assert (await report(api, "gold", until=first["seen_at"]))["incidents"] == []
    await sim.delete_pkey("compute", "0x6000")
    ended = await incident(api, open=False)
    assert (ended["ended_by"], ended["gpus"]) == ("cleared", ["r00-n01:0", "r00-n02:0"])


async def test_a_factory_reset_is_an_incident_although_it_is_repaired_at_once(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r00-n02"))
    await sim.factory_reset("rack00")
    found = await incident(api, severity="breach", open=False)
    assert (found["code"], found["tenants"], found["ended_by"]) == ("default_partition", ["blue", "gold"], "repair")


async def test_an_outage_concerns_those_who_were_on_the_device_and_only_while_they_were(api, sim):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    await sim.down("rack00")
    down = now()
    found = await incident(api, open=True)
    assert (found["code"], found["severity"], found["tenants"]) == ("unreadable", "unverified", ["blue"])
    assert covers(await report(api, "blue"), down, at(found["seen_at"]))
    assert (await report(api, "gold"))["verdict"] == "isolated"

    ok(await api.release("blue", "r00-n01", params={"abandon": "rack00"}))
    ok(await api.allocate("blue", "r01-n02"))
    assert (await report(api, "blue", just_now()))["verdict"] == "isolated"
    await sim.up("rack00")
    assert (await incident(api, open=False))["ended_by"] == "reading"


async def test_a_tenant_that_comes_and_goes_while_the_subnet_is_down_was_unverified(api, sim):
    await sim.down("compute")
    await api.until_state("compute", "unavailable")
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.release("blue", "r00-n01"))
    await sim.up("compute")
    assert (await incident(api, open=False))["tenants"] == ["blue"]
    assert gaps(await report(api, "blue")) == {("unreadable", "compute")}


async def test_the_time_with_every_server_down_is_unverified(api, serve):
    ok(await api.allocate("blue", "r00-n01"))
    watched = now()
    await api.stop()
    stopped = now()
    bystander = await serve(reconcile=False)
    started = now()
    expected = {("unwatched", "rack00"), ("unwatched", "compute")}
    assert gaps(await report(bystander, "blue")) == expected

    api = await serve()
    await until_verdict(api, "blue", "isolated", just_now)
    found = await report(api, "blue")
    assert (found["verdict"], gaps(found)) == ("unverified", expected)
    assert covers(found, stopped, started)
    assert {(each["code"], each["device"]) for each in await api.items("/incidents", open=False)} == expected
    assert (await report(api, "blue", until=watched))["verdict"] == "isolated"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_the_time_in_which_the_only_server_was_dead_or_frozen_is_unverified(sim, database_url, tmp_path, blow):
    settings = QUICK | {"database_url": database_url, "ufm_token": sim.token, "lease_ttl_s": 3}
    async with Process("serve", log=tmp_path / "log", **settings) as server, Api(server.url) as api:
        await api.set_up(sim.site)
        ok(await api.allocate("blue", "r00-n01"))
        server.signal(blow)
        struck = now()
        await asyncio.sleep(4)  # longer than its lease
        back = now()
        if blow == signal.SIGKILL:
            await server.ended()
            await server.start()
        else:
            server.signal(signal.SIGCONT)

        async def recorded():
            async with Api(server.url) as again:
                found = await again.items("/incidents", device="rack00", since=str(struck), open=False)
            assert any(at(each["seen_at"]) <= struck and back <= at(each["ended_at"]) for each in found)

        await until_passes(recorded)


async def test_a_deleted_tenant_keeps_its_past_and_a_namesake_gets_none_of_it(api):
    came = ok(await api.allocate("blue", "r00-n01", "r00-n02:0"))
    shrank = ok(await api.release("blue", "r00-n01:2,3"))
    ok(await api.delete("/tenants/blue", params={"force": True}))
    went = (await api.items("/operations"))[0]
    ok(await api.post("/tenants", json={"name": "blue"}))

    found = await report(api, "blue", tenant_id=came["tenant_id"])
    assert (found["verdict"], found["gpu_count"], bool(found["deleted_at"])) == ("isolated", 5, True)
    assert [(each["since"], each["until"], each["gpus"]) for each in found["holdings"]] == [
        (came["ended_at"], shrank["ended_at"], [{"node": "r00-n01", "indices": [2, 3]}]),
        (
            came["ended_at"],
            went["ended_at"],
            [{"node": "r00-n01", "indices": [0, 1]}, {"node": "r00-n02", "indices": [0]}],
        ),
    ]
    later = await report(api, "blue", shrank["ended_at"], tenant_id=came["tenant_id"])
    assert [(each["since"], each["gpu_count"]) for each in later["holdings"]] == [(shrank["ended_at"], 3)]
    assert (await report(api, "blue"))["holdings"] == []

    headers = await api.headers_for("tenant", "blue")
    problem(await api.get(f"/tenants/blue/report?tenant_id={came['tenant_id']}", headers=headers), 404, "not_found")
    problem(await api.get(f"/tenants/gold/report?tenant_id={came['tenant_id']}"), 404, "not_found")
    for period in ("since=2999-01-01T00:00Z", f"until={LONG_AGO}", f"since={LONG_AGO}&until={LONG_AGO}", "since=May"):
        problem(await api.get(f"/tenants/blue/report?{period}"), 400, "invalid_request")


async def test_what_a_restore_lost_is_unknown(api, serve, database_url, tmp_path):
    await backup.backup(database_url, tmp_path / "dump")
    came, went = ok(await api.allocate("blue", "r00-n01")), ok(await api.release("blue", "r00-n01"))
    await stop_for_restore(api, database_url)
    await backup.restore(database_url, tmp_path / "dump", "operator", replace=True)
    found = await report(await serve(), "blue")
    assert (found["verdict"], found["holdings"], gaps(found)) == ("unverified", [], {("history_lost", None)})
    assert covers(found, at(came["ended_at"]), at(went["ended_at"]))


async def test_quiet_passes_write_nothing_to_the_incidents(serve, sim, database_url):
    api = await (await serve(resync_s=0.3)).set_up(sim.site)
    ok(await api.allocate("blue", "r00-n01"))
    await sim.create_pkey("compute", "0x6000", [("r00-n01", 0)], name="theirs")
    await incident(api, open=True)
    connection = await asyncpg.connect(database_url)
    versions = "SELECT xmin::text, xmax::text FROM incidents UNION ALL SELECT xmin::text, xmax::text FROM exposures"
    try:
        before, since = await connection.fetch(versions), now() + timedelta(seconds=0.6)
        await eventually(lambda: connection.fetchval("SELECT min(observed_at) > $1 FROM devices", since))
        assert await connection.fetch(versions) == before
    finally:
        await connection.close()
