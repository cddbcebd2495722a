"""Times in requests."""

import pytest

from tests.support.api import ok, problem


@pytest.fixture
async def api(serve):
    api = await serve(reconcile=False)
    for name in ("blue", "gold", "jade"):
        ok(await api.post("/tenants", json={"name": name}))
    return api


async def test_every_time_needs_its_zone_but_not_its_seconds(api):
    document = ok(await api.get(f"{api.url}/schema/openapi.json"))
    times = [
        (path.removeprefix("/api/v1").replace("{name}", "blue"), parameter["name"])
        for path, item in document["paths"].items()
        for parameter in item.get("get", {}).get("parameters", ())
        if "date-time" in str(parameter["schema"])
    ]
    assert {("/events/history", "until"), ("/operations", "since"), ("/usage.csv", "since")} <= set(times)
    for path, name in times:
        whole = await api.get(path, params={name: "2026-03-02T10:00:00Z"})
        for time in ("2026-03-02T10:00Z", "2026-03-02 12:00+02:00"):
            assert (await api.get(path, params={name: time})).status_code == whole.status_code, (path, name)
        for time in ("2026-03-02T10:00", "2026-03-02", "soon", "0001-01-01T00:00+02:00"):
            assert "zone" in problem(await api.get(path, params={name: time}), 400, "invalid_request")["detail"]
    assert (await api.read("/usage", since="2026-03-02 12:00+02:00"))["since"] == "2026-03-02T10:00:00Z"
    token = ok(await api.post("/tokens", json={"name": "ci", "role": "viewer", "expires_at": "2999-01-01T10:00Z"}))
    assert token["expires_at"] == "2999-01-01T10:00:00Z"


@pytest.mark.parametrize("path", ["/access-log", "/events/history"])
async def test_a_period_includes_its_start_and_not_its_end(api, path):
    last, middle, _ = await api.items(path)
    assert await api.items(path, since=middle["at"], until=last["at"]) == [middle]
    problem(await api.get(path, params={"since": last["at"], "until": middle["at"]}), 400, "invalid_request")
