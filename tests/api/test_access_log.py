import asyncio
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from fabricmgr.control.identity import access_log
from fabricmgr.control.identity.access_log import FOR_ALL_ANONYMOUS, FOR_EACH_SENDER, WINDOW_S, FloodLimit
from fabricmgr.domain.access import Caller
from fabricmgr.models.access_log import AccessEntry
from fabricmgr.store.database import DatabaseUnavailable
from fabricmgr.store.identity import access_log as stored
from fabricmgr.store.recovery import backup
from tests.support.api import ADMIN_TOKEN, Api, eventually, ok
from tests.ui.visitor import Visitor, words


@pytest.fixture
async def bare(serve):
    """A server with no site."""
    return await serve(reconcile=False, ones_fabric="site", region="eu-north")


async def entry_of(api, reply):
    (entry,) = await api.items("/access-log", request_id=reply.headers["x-request-id"])
    return entry


def picked(entry, names):
    return tuple(entry[name] for name in names.split())


async def test_a_management_call_has_all_that_sec08_asks_for(bare):
    before, sender = datetime.now(UTC), {"User-Agent": "probe/1.0", "X-Forwarded-For": "192.0.2.7"}
    reply = await bare.post("/tokens", json={"name": "ci", "role": "viewer"}, headers=sender)
    entry = await entry_of(bare, reply)
    assert before <= datetime.fromisoformat(entry["at"]) <= datetime.now(UTC)
    assert picked(entry, "actor role address user_agent") == ("admin", "admin", "192.0.2.7", "probe/1.0")
    assert picked(entry, "method path status code count") == ("POST", "/api/v1/tokens", 201, None, 1)
    assert picked(entry, "action source region") == ("create_token", "fabricmgr", "eu-north")
    assert bare.plane.settings.access_log_retention_days >= 30
    assert await bare.items("/access-log") == [entry]  # reads are not recorded


async def test_refusals_and_sign_ins_are_recorded_at_every_door(bare):
    ok(await bare.post("/tenants", json={"name": "blue"}))
    blue, wrong = await bare.headers_for("tenant", "blue"), {"Authorization": "Bearer a-wrong-secret"}
    link = ok(await bare.post("/sign-in-links"))["path"]
    async with Visitor(bare.url) as browser:
        for reply, expected in (
            (await bare.get("/racks", headers=wrong), (None, 401, "unauthenticated")),
            (await bare.get("/access-log", headers=blue), ("tenant", 403, "forbidden")),
            (await bare.get("/nothing"), (None, 404, "not_found")),
            (await bare.post("/tenants", json={"name": "blue"}), ("admin", 409, "tenant_exists")),
            (await bare.get(f"{bare.url}/api/fm/fabrics/site/tenants", headers=wrong), (None, 401, "unauthenticated")),
            (await browser.post("/login", json={"password": ADMIN_TOKEN}), ("admin", 200, None)),
            (await browser.get("/tokens"), (None, 401, "unauthenticated")),  # sent as a redirect
            (await browser.post("/sign-in", data={"token": "a-wrong-secret"}), (None, 401, "unauthenticated")),
            (await browser.get(link), ("admin", 303, None)),
            (await browser.post("/sign-in", data={"token": ADMIN_TOKEN}), ("admin", 303, None)),
            (await browser.post("/pause", headers={"HX-Request": "true"}), ("admin", 403, "forbidden")),
        ):
            assert picked(await entry_of(bare, reply), "actor status code") == expected, reply.request.url
    everything = (await bare.get("/access-log")).text
    assert not [secret for secret in (ADMIN_TOKEN, "a-wrong-secret", link.partition("=")[2]) if secret in everything]
    assert [each["tenant"] for each in await bare.items("/access-log", actor="TENANT")] == ["blue"]
    assert len(await bare.items("/access-log", refused=True, limit=3)) == 8


async def test_only_a_real_dry_run_is_recorded_as_one(bare):
    ok(await bare.post("/tenants", json={"name": "blue"}))
    assert (await entry_of(bare, await bare.delete("/tenants/blue?dry_run=true")))["dry_run"]
    async with Visitor(bare.url) as browser:
        await browser.sign_in(ADMIN_TOKEN)
        assert not (await entry_of(bare, await browser.submit("/tenants?dry_run=true", name="gold")))["dry_run"]
    assert not (await entry_of(bare, await bare.delete("/tenants/gold?dry_run=false")))["dry_run"]


async def test_a_senders_text_stays_text(bare):
    reply = await bare.get("/%00%1b[2J<b>" + "x" * 5000, headers={"User-Agent": b'"><b>\x9b' + b"y" * 5000})
    entry = await entry_of(bare, reply)
    assert entry["path"].startswith(r"/api/v1/\x00\x1b[2J<b>x") and entry["user_agent"].startswith(r'"><b>\x9by')
    assert len(entry["path"]) == len(entry["user_agent"]) == 300
    async with Visitor(bare.url) as browser:
        await browser.sign_in(ADMIN_TOKEN)
        page = await browser.page("/access-log?outcome=refused")
    assert "<b>" not in page and "[2J<b>x" in words(page) and "POST /sign-in" not in words(page)


async def test_a_flood_is_counted_and_hides_nobody_else(bare):
    async with Api(bare.url, "a-wrong-secret") as stranger:
        for number in range(FOR_EACH_SENDER + 50):
            await stranger.get(f"/nothing/{number}")
            if number % 20 == 0:
                await bare.plane.access_log.write()
    total, *single = await bare.items("/access-log")
    assert [each["count"] for each in single] == [1] * FOR_EACH_SENDER
    assert picked(total, "count method path address") == (50, "GET", "*", "127.0.0.1")
    assert (await entry_of(bare, await bare.get("/tenants/nobody")))["actor"] == "admin"


def test_a_flood_from_many_addresses_takes_a_bounded_number_of_rows():
    now, at = 0, datetime.now(UTC)
    limit, rows = FloodLimit(lambda: now), {}
    blank = dict.fromkeys(AccessEntry.model_fields) | {"at": at, "last_at": at, "count": 1}

    def refuse(number, caller=None):
        fields = {"request_id": str(number), "address": f"2001:db8:{number:x}::1", "status": (401, 404)[number % 2]}
        row = limit.row_for(AccessEntry.model_construct(**blank | fields), caller)
        rows[row.request_id] = row
        return row.count

    for number in range(3000):
        refuse(number)
    assert (len(rows), sum(row.count for row in rows.values())) == (FOR_ALL_ANONYMOUS + 2, 3000)
    assert {row.address for row in rows.values() if row.count > 1} == {None}
    assert refuse(3000, Caller("token:1", "ci", "viewer")) == 1
    now += WINDOW_S
    assert refuse(3001) == 1


async def test_an_allocation_does_not_wait_for_the_log(api, database_url):
    connection = await asyncpg.connect(database_url)
    try:
        async with connection.transaction():
            await connection.execute("LOCK access_log")
            reply = await api.allocate("blue", "r00-n01")
            assert ok(reply)["state"] == "succeeded"
        sql = "SELECT status FROM access_log WHERE request_id = $1"
        assert await eventually(lambda: connection.fetchval(sql, reply.headers["x-request-id"])) == 200
    finally:
        await connection.close()


async def test_entries_outlast_an_outage_up_to_a_bound_and_a_lost_answer_doubles_none(bare, monkeypatch):
    write, failed = stored.write, asyncio.Event()

    async def lose_the_answer(db, entries):
        await write(db, entries)
        failed.set()
        raise DatabaseUnavailable(OSError())

    with monkeypatch.context() as patch:
        patch.setattr(stored, "write", lose_the_answer)
        patch.setattr(access_log, "MOST_UNWRITTEN", 2)
        for name in ("blue", "gold", "jade"):
            ok(await bare.post("/tenants", json={"name": name}))
        await asyncio.wait_for(failed.wait(), 45)
    assert [each["status"] for each in await bare.items("/access-log")] == [201, 201]


async def test_a_shutdown_writes_the_last_entries_and_old_ones_are_pruned(serve, monkeypatch):
    monkeypatch.setattr(access_log, "WRITE_EVERY_S", 3600)
    first = await serve(reconcile=False)
    old, recent = [await first.post("/tenants", json={"name": name}) for name in ("blue", "gold")]
    await first.stop()

    api = await serve(reconcile=False, access_log_retention_days=40, lease_ttl_s=2)
    async with api.plane.database.statements() as db:
        for reply, days in ((old, 41), (recent, 39)):
            sql = "UPDATE access_log SET at = :at, last_at = :at WHERE request_id = :id"
            assert await db.run(sql, at=datetime.now(UTC) - timedelta(days), id=reply.headers["x-request-id"]) == 1

    async def pruned():
        return [each["request_id"] for each in await api.items("/access-log")] == [recent.headers["x-request-id"]]

    await eventually(pruned)


@pytest.mark.slow
async def test_it_is_in_a_backup(serve, database_url, tmp_path):
    api = await serve(reconcile=False)
    entry = await entry_of(api, await api.post("/tenants", json={"name": "blue"}))
    await backup.backup(database_url, tmp_path / "dump")
    await entry_of(api, await api.post("/tenants", json={"name": "gold"}))
    await api.stop()
    await backup.restore(database_url, tmp_path / "dump", "operator", replace=True)
    api = await serve(reconcile=False)
    assert await api.items("/access-log") == [entry]
    await entry_of(api, await api.post("/tenants", json={"name": "blue"}))
