from tests.support.api import ok


async def test_the_access_log(run, aim, serve):
    api = await serve(reconcile=False)
    aim(api.url)
    await run("tenant create blue")
    await run("tenant create blue", status=1)
    (refusal,) = (await run("access-log --refused --since 1h --json")).json
    (creation,) = (await run("access-log --accepted --json")).json
    assert (refusal["status"], creation["status"]) == (409, 201)
    shown = await run("access-log --actor admin --limit 1")
    assert shown.row(refusal["request_id"])[-6:] == [
        "admin",
        "127.0.0.1",
        "POST",
        "/api/v1/tenants",
        "409",
        "tenant_exists",
    ]
    assert "older ones" in shown.err
    assert (await run("access-log --until 1h --json")).json == []


async def test_events_of_a_period(run, aim, serve):
    api = await serve(reconcile=False)
    aim(api.url)
    for name in ("blue", "gold", "jade"):
        ok(await api.post("/tenants", json={"name": name}))
    first, middle, last = (await run("events --since 2020-01-01T10:00Z --json")).json
    assert (await run(f"events --since {middle['at']} --until {last['at']} --json")).json == [middle]
    assert (await run(f"events --until {middle['at']} --json")).json == [first]
    assert "before" in (await run("events --since 1h --until 2h", status=1)).error
    assert "--follow" in (await run("events --follow --until 1h", status=1)).error
