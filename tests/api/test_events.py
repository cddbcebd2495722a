import asyncio
import json
import random
from contextlib import asynccontextmanager

import pytest

from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.evidence import metrics
from tests.support.api import ok, problem, until_passes


@pytest.fixture
async def api(serve):
    return await serve(reconcile=False)


@asynccontextmanager
async def stream(api, after=None, headers=None, **params):
    """Yields the messages, as (id, event or None)."""

    async def messages(reply):
        fields = {}
        async for line in reply.aiter_lines():
            if line:
                fields.update([line.split(": ", 1)])
            elif fields:
                yield int(fields["id"]), json.loads(fields.get("data", "null"))
                fields = {}

    resume = {} if after is None else {"Last-Event-ID": str(after)}
    async with asyncio.timeout(90), api.stream("GET", "/events", headers=resume | (headers or {}), params=params) as it:
        assert it.status_code == 200
        yield messages(it)


async def log(api, *details):
    async with api.plane.database.transaction() as tx:
        await events.append(tx, [NewEvent("test.noted", detail) for detail in details])


async def next_event(messages):
    return await anext(event async for _, event in messages if event)


async def test_resuming_on_either_replica_loses_nothing_under_concurrent_writers(api, serve):
    replicas, chance = [api, await serve(reconcile=False)], random.Random(1)

    async def write(writer):
        for turn in range(15):
            async with api.plane.database.transaction() as tx:
                await events.append(tx, [NewEvent("test.noted", f"{writer}.{turn}")])
                await asyncio.sleep(chance.random() / 20)  # so that they commit in another order than they insert

    async def read():
        seen, position = [], 0
        while len(seen) < 90:
            async with stream(chance.choice(replicas), position) as messages:
                for _ in range(min(chance.randint(1, 12), 90 - len(seen))):
                    seen.append(await next_event(messages))
                    position = seen[-1]["id"]
        return seen

    seen, *_ = await asyncio.gather(read(), *map(write, range(6)))
    assert sorted(each["detail"] for each in seen) == sorted(f"{w}.{t}" for w in range(6) for t in range(15))
    assert [each["id"] for each in seen] == sorted(each["id"] for each in seen)
    async with api.plane.database.statements() as tx:
        assert await tx.value("SELECT count(*) FROM events WHERE id <> position"), "no commit overtook another"


async def test_a_backlog_of_several_batches_arrives_whole(api):
    await log(api, *map(str, range(1100)))
    async with stream(api, 0) as messages:
        assert [(await next_event(messages))["detail"] for _ in range(1100)] == [*map(str, range(1100))]


async def test_a_tenant_sees_its_own_events_until_its_token_is_revoked(api):
    for name in ("gold", "blue"):
        ok(await api.post("/tenants", json={"name": name}))
    blue = await api.headers_for("tenant", "blue")
    assert ok(await api.get("/events/history", params={"tenant": "gold"}, headers=blue))["items"] == []
    async with stream(api, 0, blue) as messages:
        for name in ("gold", "blue"):
            ok(await api.patch(f"/tenants/{name}", json={"description": "new"}))
        seen = [await next_event(messages) for _ in range(2)]
        assert [(each["type"], each["tenant"]) for each in seen] == [
            ("tenant.created", "blue"),
            ("tenant.updated", "blue"),
        ]
        ok(await api.delete(f"/tokens/{(await api.items('/tokens'))[0]['id']}"))
        ok(await api.patch("/tenants/blue", json={"description": "unseen"}))
        assert [event async for _, event in messages if event] == []


async def test_a_quiet_stream_keeps_its_place_up_to_date(api):
    async with stream(api, type="operation") as messages:
        assert await anext(messages) == (0, None)
        await log(api, "a", "b")
        assert await anext(message async for message in messages if message[0]) == (2, None)


async def test_old_events_go_and_a_resume_from_before_them_is_refused(api, serve):
    await log(api, "old", "old too", "recent", "old, after a recent one", "newest")
    async with api.plane.database.statements() as tx:
        await tx.run("UPDATE events SET at = at - interval '3 days' WHERE detail LIKE 'old%'")
    await serve(reconcile=False, event_retention_days=2)

    async def pruned():
        assert [each["id"] for each in await api.items("/events/history")] == [5, 4, 3]

    await until_passes(pruned)
    for position, way_out in {0: "resume from 2", 1: "resume from 2", 6: "ends at 5"}.items():
        assert (
            way_out
            in problem(await api.get("/events", headers={"Last-Event-ID": str(position)}), 412, "stale")["detail"]
        )
    async with stream(api, 2) as messages:
        assert (await next_event(messages))["detail"] == "recent"


async def test_a_stream_that_retention_overtakes_ends(api):
    async with stream(api, 0) as messages:
        async with api.plane.database.transaction() as tx:
            await events.append(tx, [NewEvent("test.noted", "lost"), NewEvent("test.noted", "kept")])
            await tx.run("SET CONSTRAINTS ALL IMMEDIATE")
            await metrics.tally(tx)
            await events.prune(tx, -1)
        assert [message async for message in messages if message != (0, None)] == []
