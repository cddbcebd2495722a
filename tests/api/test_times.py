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


async def test_every_time_in_a_body_needs_its_zone_but_not_its_seconds(api):
    document = ok(await api.get(f"{api.url}/schema/openapi.json"))

    def bodies(schema, time, field=None):
        """For each time in the schema, at any depth: its field, and a body that holds nothing else."""
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        if schema.get("format") == "date-time":
            yield field, time
        for choice in schema.get("anyOf", ()):
            yield from bodies(choice, time, field)
        if "items" in schema:
            yield from ((found, [body]) for found, body in bodies(schema["items"], time, field))
        for name, inner in schema.get("properties", {}).items():
            yield from ((found, {name: body}) for found, body in bodies(inner, time, name))

    tried = set()
    for path, item in document["paths"].items():
        for method, operation in item.items():
            schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            for time, good in {
                "2999-03-02T10:00Z": True,
                "2999-03-02 12:00+02:00": True,
                "2999-03-02T10:00": False,
            }.items():
                for field, body in bodies(schema, time):
                    reply = await api.request(method, api.url + path.format(id=1, name="blue"), json=body)
                    assert (f"{field}: Input should" not in reply.text) == good, (path, body, reply.text)
                    tried.add((path.removeprefix("/api/v1"), field))
    assert {("/reservations/{id}", "starts_at"), ("/maintenance/windows", "ends_at"), ("/wiped", "started_at")} <= tried


@pytest.mark.parametrize("path", ["/access-log", "/events/history"])
async def test_a_period_includes_its_start_and_not_its_end(api, path):
    last, middle, _ = await api.items(path)
    assert await api.items(path, since=middle["at"], until=last["at"]) == [middle]
    problem(await api.get(path, params={"since": last["at"], "until": middle["at"]}), 400, "invalid_request")
