import asyncio
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fabricmgr.client import ApiError, Client, InvalidInput, Unreachable
from fabricmgr.models.tenants import Selector
from tests.support.api import ADMIN_TOKEN, ok


class Relay:
    """Stands before a server, and can lose answers or move to another."""

    def __init__(self, api):
        self.api, self.answers_to_lose = api, 0

    async def __call__(self, reader, writer):
        async def pump(source, sink, answering):
            try:
                while data := await source.read(65_536):
                    if answering and self.answers_to_lose:
                        self.answers_to_lose -= 1
                        break
                    sink.write(data)
            finally:
                sink.close()

        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", urlsplit(self.api.url).port)
            await asyncio.gather(pump(reader, to_server, False), pump(from_server, writer, True))
        except OSError:
            writer.close()


@pytest.fixture
def relay(api):
    return Relay(api)


@pytest.fixture
async def client(relay):
    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        with Client(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", ADMIN_TOKEN) as client:
            yield client


async def test_typed_calls_and_errors(client):
    def script():
        client.allocate("blue", ["r00-n01", Selector(node="r01-n01", indices=[1])])
        blue = client.tenant("blue")
        assert (blue.gpu_count, blue.racks) == (5, ["rack00", "rack01"])
        with pytest.raises(ApiError, match="r00-n01") as refused:
            client.allocate("gold", "r00-n01:2")
        assert (refused.value.code, refused.value.problem.status) == ("gpu_unavailable", 409)
        with pytest.raises(InvalidInput):
            client.set_gpus("blue", "")
        with pytest.raises(InvalidInput, match="dryrun"):
            client.release("blue", blue.gpus, dryrun=True)
        with pytest.raises(InvalidInput, match="dryrun"):
            client.delete_tenant("blue", force=True, dryrun=True)
        client.release("blue", blue.gpus, if_match=blue.etag)
        with pytest.raises(ApiError) as stale:
            client.set_gpus("blue", blue.gpus, if_match=blue.etag)
        assert stale.value.code == "stale"
        assert client.wait(client.allocate("gold", count=4, wait=False)).state == "succeeded"
        assert [each.kind for each in client.operations(page_size=1)] == ["allocate", "release", "allocate"]

    await asyncio.to_thread(script)


async def test_a_lost_answer_does_not_run_a_change_twice(client, relay, api):
    relay.answers_to_lose = 2
    operation = await asyncio.to_thread(client.allocate, "blue", count=4)
    assert (operation.state, relay.answers_to_lose) == ("succeeded", 0)
    assert (await api.read("/tenants/blue"))["gpu_count"] == 4

    relay.answers_to_lose = 1
    await asyncio.to_thread(client.delete_tenant, "blue", force=True)
    assert (relay.answers_to_lose, [each["name"] for each in await api.items("/tenants")]) == (0, ["gold"])

    relay.answers_to_lose = 1
    with pytest.raises(Unreachable):
        await asyncio.to_thread(client.create_token, "once", "viewer")
    assert [each["name"] for each in await api.items("/tokens")] == ["once"]


async def test_following_loses_and_repeats_nothing_across_a_restart(client, relay, api, serve):
    outage = asyncio.Event()
    loop = asyncio.get_running_loop()
    stream = client.follow_events(0, type="tenant", on_outage=lambda _: loop.call_soon_threadsafe(outage.set))
    names = asyncio.create_task(asyncio.to_thread(lambda: [event.tenant for event in islice(stream, 2)]))
    assert await names == ["blue", "gold"]
    names = asyncio.create_task(asyncio.to_thread(lambda: [event.tenant for event in islice(stream, 2)]))
    await api.stop()
    await outage.wait()
    successor = await serve()
    for name in ("green", "red"):
        ok(await successor.post("/tenants", json={"name": name}))
    relay.api = successor
    assert await names == ["green", "red"]
    stream.close()


async def test_an_event_may_hold_any_line_separator(client, api):
    reason = "one\u2028two\x85three\r\nfour"
    ok(await api.post("/cordon", json={"racks": ["rack00"], "reason": reason}))
    stream = client.follow_events(0, type="maintenance")
    assert (await asyncio.to_thread(next, stream)).detail.endswith(reason)
    stream.close()


async def test_the_documented_example_runs(api, monkeypatch):
    monkeypatch.setenv("FABRICMGR_URL", api.url)
    monkeypatch.setenv("FABRICMGR_TOKEN", ADMIN_TOKEN)
    example = (
        (Path(__file__).parents[2] / "docs/reference/client.md").read_text().split("```python\n")[1].split("```")[0]
    )
    printed = []
    await asyncio.to_thread(exec, example, {"print": lambda *words: printed.append(words)})
    assert printed[0][0] in ("quota_exceeded", "no_capacity")
    assert printed[1] == ("0x100", "isolated")
