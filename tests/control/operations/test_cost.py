"""What an allocation costs, in statements and device calls. A feature that it does not use must add none."""

import asyncio
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import asyncpg
import pytest
from structlog.contextvars import get_contextvars

from fabricmgr.control.fencing import connections, readahead
from fabricmgr.store.connections import Connection
from fabricmgr.store.locks import Lock
from tests.support.api import eventually, ok, problem
from tests.support.fabric import last_write
from tests.support.offerings import with_offerings
from tests.support.reserving import day, reserve

# Each is a round trip to PostgreSQL. Fold a new question into one of these, or ask it only when `policies` says so.
STATEMENTS = [
    "BEGIN",
    "tenants.lock",
    "tenants.policies",
    "allocations.gpus_near",
    "partitions.of_tenant",
    "devices.with_subnets",
    "numbers.rack_vacancies",  # its lock
    "numbers.rack_vacancies",
    "partitions.insert",
    "partitions.claim",
    "allocations.hold",
    "operations.insert",
    "COMMIT",
    "BEGIN",
    "tenants.lock_and_close_claim",
    "allocations.commit",
    "partitions.record",
    "allocations.let_go",
    "operations.end",
    "COMMIT",
]


@pytest.fixture
def work(monkeypatch):
    """What requests cause. It leaves out the progress that an operation publishes when the machine is slow."""
    done = SimpleNamespace(statements=[], calls=Counter())

    def noting(send):
        async def noted(connection, sql, *arguments, **options):
            if "request" in get_contextvars():
                stack = [(Path(each.filename), each.name) for each in traceback.extract_stack()]
                named = [f"{path.stem}.{name}" for path, name in stack if "store" in path.parts[-3:-1]]
                if not {name for _, name in stack} & {"_publish_progress", "connect"}:
                    done.statements.append(sql.partition(";")[0] if named[0] == "database._use" else named[0])
            return await send(connection, sql, *arguments, **options)

        return noted

    def counted(driver, name, look_up=connections._Contained.__getattr__):
        if "request" in get_contextvars() and name != "removal_limit":
            done.calls[name] += 1
        return look_up(driver, name)

    for name in ("execute", "fetch"):
        monkeypatch.setattr(Connection, name, noting(getattr(Connection, name)))
    monkeypatch.setattr(connections._Contained, "__getattr__", counted)
    monkeypatch.setattr(readahead, "FRESH_S", 600)
    return done


async def test_what_other_tenants_use_adds_nothing_to_an_allocation(serve, sim, work):
    api = await (await serve(lease_ttl_s=120, device_timeout_s=60)).set_up(with_offerings(sim.site)[0])

    async def cost(*specs):
        ok(await api.set("blue"))
        work.statements.clear()
        work.calls.clear()
        ok(await api.allocate("blue", *specs))
        return work.statements, work.calls

    await cost("r00-n01", "r01-n01")  # The first also books the tenant's PKey.
    assert await cost("r00-n01", "r01-n01") == (STATEMENTS, {"partitions": 6, "create": 3})

    ok(await api.patch("/tenants/gold", json={"services": ["storage"]}))
    wish = {"gpus": [{"node": "r00-n09"}, {"node": "r01-n09"}], "group": "train", "hosts": ["login1"]}
    ok(await api.post("/tenants/gold/allocate", json=wish))
    ok(await reserve(api, "gold", day(1), day(2), "r00-n10"))
    assert await cost("r00-n01", "r00-n02", "r01-n01") == (STATEMENTS, {"partitions": 6, "create": 3})
    assert await cost("r00-n01") == (STATEMENTS, {"partitions": 2, "create": 1})

    work.calls.clear()
    ok(await api.post("/tenants/blue/allocate?dry_run=true", json={"gpus": [{"node": "r01-n01"}]}))
    assert not work.calls


async def test_only_readings_run_beside_the_commit_and_a_slow_commit_outdates_them(
    serve, sim, work, database_url, monkeypatch
):
    api = await (await serve(lease_ttl_s=120, device_timeout_s=60)).set_up(sim.site)
    since, blocker = await last_write(sim), await asyncpg.connect(database_url)
    await blocker.execute(f"SELECT pg_advisory_lock({Lock.EVENTS}, 0)")  # Every commit with an event takes it.
    work.statements.clear()
    work.calls.clear()
    request = asyncio.create_task(api.allocate("blue", "r00-n01"))

    async def committing():
        return "COMMIT" in work.statements and work.calls

    try:
        assert await eventually(committing) == {"partitions": 1}
        await sim.create_partition("rack00", "theirs", ["r00-n01"], id=900)
        monkeypatch.setattr(readahead, "FRESH_S", 0)
    finally:
        await blocker.close()
    assert "is in partition 900" in problem(await request, 502, "device_failed")["detail"]
    assert work.calls == {"partitions": 2}
    assert not await sim.writes(since=since)
