"""One caller cannot take the server from the others."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from fabricmgr.api import shares, sockets, visits
from fabricmgr.api.shares import Lane, Shares
from fabricmgr.client import ApiError, Client
from fabricmgr.control.evidence import audit, fleet
from fabricmgr.control.replica.sharing import Sharing
from fabricmgr.domain.access import Caller
from tests.support.api import Api, eventually, ok, problem, until_passes
from tests.ui.visitor import Visitor

pytestmark = pytest.mark.slow


class Stall:
    """Makes calls of a function wait until `go` is set, and counts them."""

    def __init__(self, monkeypatch, module, name):
        self.go, self.begun, self.stopped = asyncio.Event(), 0, 0
        real = getattr(module, name)

        async def stalled(*arguments):
            self.begun += 1
            try:
                await self.go.wait()
            except asyncio.CancelledError:
                self.stopped += 1
                raise
            return await real(*arguments)

        monkeypatch.setattr(module, name, stalled)

    async def until(self, **counts):
        async def reached():
            assert {name: getattr(self, name) for name in counts} == counts

        await until_passes(reached)


def secret(headers):
    return headers["Authorization"].split()[1]


async def connect(api, text=""):
    reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
    writer.write(text.encode())
    return reader, writer


def head(method, path, token, *more):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: here", f"Authorization: Bearer {token}", *more, "", ""])


async def test_a_tenant_past_its_share_gets_429_everywhere_and_others_are_served(serve, sim, monkeypatch):
    api = await (await serve(ones_fabric="f")).set_up(sim.site)
    first, second, gold = [await api.headers_for("tenant", name) for name in ("blue", "blue", "gold")]
    stall = Stall(monkeypatch, fleet, "gpus")
    async with Api(api.url, secret(first)) as blue, Visitor(api.url) as visitor:
        await visitor.sign_in(secret(second))
        flood = [asyncio.create_task(blue.get("/gpus")) for _ in range(51)]
        [surplus], _ = await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
        assert "50 reads" in problem(surplus.result(), 429, "rate_limited")["detail"]
        refused = [
            surplus.result(),
            await api.get("/tenants", headers=second),
            await api.get(f"{api.url}/fabrics/f/tenants", headers=second),
            await visitor.get("/operations"),
            await visitor.get("/operations", headers={"X-Regions": "held"}),
        ]
        assert [(each.status_code, each.headers["retry-after"]) for each in refused] == [(429, "1")] * 5
        ok(await api.get("/tenants", headers=gold))
        ok(await api.allocate("gold", "r00-n01"))
        ok(await blue.get("/audit"))  # which has a queue of its own
        assert stall.begun == 2

        with Client(api.url, secret(first), patience_s=0) as hasty, pytest.raises(ApiError) as raised:
            await asyncio.to_thread(hasty.tenant, "blue")
        assert (raised.value.code, raised.value.retry_after_s) == ("rate_limited", 1)
        with Client(api.url, secret(first)) as client:
            statuses = []
            client._http.event_hooks["response"] = [lambda reply: statuses.append(reply.status_code)]
            patient = asyncio.create_task(asyncio.to_thread(client.tenant, "blue"))
            await eventually(lambda: asyncio.sleep(0, statuses))
            stall.go.set()
            assert ((await patient).name, statuses[0], statuses[-1]) == ("blue", 429, 200)
        assert sorted(reply.status_code for reply in await asyncio.gather(*flood)) == [200] * 50 + [429]


async def test_fifty_allocations_at_once_with_one_token_are_served(api):
    names, operator = [f"t{number}" for number in range(50)], await api.headers_for("operator")
    for name in names:
        ok(await api.post("/tenants", json={"name": name}))
    asked = [api.allocate(name, f"r0{n // 18}-n{n % 18 + 1:02}", headers=operator) for n, name in enumerate(names)]
    assert [ok(reply)["state"] for reply in await asyncio.gather(*asked)] == ["succeeded"] * 50

    own = await api.headers_for("tenant_admin", "blue")
    asked = [api.post("/tenants/blue/allocate?dry_run=true", json={"count": 4}, headers=own) for _ in range(50)]
    assert [ok(reply)["state"] for reply in await asyncio.gather(*asked)] == ["planned"] * 50


async def test_a_caller_that_has_spent_its_time_rests_only_while_another_is_served(monkeypatch):
    monkeypatch.setattr(shares, "_BURST_S", -3600)  # Every request leaves an hour's debt.
    server, blue = Shares(), Caller("1", "blue", "tenant", 1, "blue")

    async def read():
        async with server.turn(blue, Lane.READ):
            pass

    await read()
    await read()
    async with server.turn(Caller("admin", "admin", "admin"), Lane.CHANGE):
        done, [resting] = await asyncio.wait([asyncio.create_task(read())], timeout=0.3)
        assert not done
    await resting


async def test_reads_stop_when_the_caller_hangs_up_and_an_operation_does_not(api, sim, monkeypatch):
    token = secret(await api.headers_for("tenant_admin", "blue"))
    stall = Stall(monkeypatch, fleet, "gpus")
    running = [await connect(api, head("GET", "/api/v1/gpus", token)) for _ in range(2)]
    await stall.until(begun=2)
    for _, writer in [*[await connect(api, head("GET", "/api/v1/gpus", token)) for _ in range(10)], *running]:
        writer.close()
    await stall.until(begun=2, stopped=2)
    stall.go.set()
    ok(await api.get("/gpus", headers={"Authorization": f"Bearer {token}"}))
    assert stall.begun == 3

    await sim.latency(write_s=1)
    json = "Content-Type: application/json", "Content-Length: 11"
    _, writer = await connect(api, head("POST", "/api/v1/tenants/blue/allocate", token, *json) + '{"count":4}')
    [operation] = await eventually(lambda: api.items("/operations", tenant="blue"))
    writer.close()
    await api.until_operation(operation, "succeeded")


async def test_audits_share_a_reading_that_began_after_they_asked(api, sim, monkeypatch):
    ok(await api.allocate("blue", "r00-n01"))
    stall, asked, real = Stall(monkeypatch, audit, "inspect"), [], Sharing.next

    def noted(self, key, read):
        asked.append(key)
        return real(self, key, read)

    monkeypatch.setattr(Sharing, "next", noted)
    audits = [asyncio.create_task(api.read("/audit", tenant="blue")) for _ in range(20)]
    await eventually(lambda: asyncio.sleep(0, len(asked) == 2 * 20))
    stall.go.set()
    assert {each["verdict"] for each in await asyncio.gather(*audits)} == {"isolated"}
    assert stall.begun <= 2 * 3  # for the rack and the subnet: two that began at once, and one for all the rest


async def test_a_shared_reading_is_never_older_than_the_question_and_ends_with_its_last_caller():
    sharing, go, begun = Sharing(), asyncio.Event(), []

    async def read():
        begun.append(asyncio.current_task())
        number = len(begun)
        await go.wait()
        return number

    async def ask():
        task = asyncio.create_task(sharing.next("rack", read))
        for _ in range(3):
            await asyncio.sleep(0)
        return task

    first, second, *later = [await ask() for _ in range(5)]
    for leaver in (first, later[0]):
        leaver.cancel()
    await eventually(lambda: asyncio.sleep(0, len(begun) == 3))
    go.set()
    assert (begun[0].cancelled(), await second, await later[1], await later[2]) == (True, 2, 3, 3)


async def test_event_streams_are_bounded_and_a_closed_one_frees_its_place(api):
    headers = await api.headers_for("tenant", "blue")

    async def status(stack, client=api, path="/events"):
        return (await stack.enter_async_context(client.stream("GET", path, headers=headers))).status_code

    async with AsyncExitStack() as stack, Visitor(api.url) as visitor:
        await visitor.sign_in(secret(headers))
        assert [await status(stack) for _ in range(9)] == [200] * 8 + [429]
        assert await status(stack, visitor, "/stream") == 429
        ok(await api.get("/gpus", headers=headers))

    async def opens():
        async with AsyncExitStack() as stack:
            assert await status(stack) == 200

    await until_passes(opens)


async def test_silent_and_slow_connections_are_closed(api, monkeypatch):
    monkeypatch.setattr(sockets, "FIRST_REQUEST_S", 0.3)
    for text in ("", "GET /healthz HTTP/1.1\r\nHost: h"):
        reader, writer = await connect(api, text)
        assert await reader.read() == b""
        writer.close()
    monkeypatch.undo()
    monkeypatch.setattr(visits, "BODY_PATIENCE_S", 0.3)
    reader, writer = await connect(api, head("POST", "/api/v1/tenants", secret(api.headers), "Content-Length: 9") + "{")
    assert b"400" in await reader.readuntil(b"came too slowly")
    writer.close()


async def test_a_request_s_head_is_limited(api):
    async def status(text):
        reader, writer = await connect(api, text)
        try:
            return int((await reader.readline()).split()[1])
        finally:
            writer.close()

    def padded(size):
        return f"GET /healthz HTTP/1.1\r\nx: {'x' * (size - len('/healthzx'))}\r\n\r\n"

    assert [await status(padded(sockets.MAX_HEAD_BYTES + more)) for more in (0, 1)] == [200, 400]
    assert await status(padded(2 * sockets.MAX_HEAD_BYTES).strip()) == 400
    assert [await status(f"GET /healthz?{'&'.join('a' * n)} HTTP/1.1\r\n\r\n") for n in (500, 501)] == [200, 400]


@pytest.mark.parametrize("item", ["{}", "0", '{"a":0}'])
async def test_a_body_of_bad_items_is_refused_at_the_first(api, item):
    body = f'{{"gpus":[{",".join([item] * (1_000_000 // (len(item) + 1)))}]}}'
    detail = problem(await api.post("/tenants/blue/allocate", content=body), 400, "invalid_request")["detail"]
    assert detail.startswith("gpus[0]") and "gpus[1]" not in detail
