"""What the first release offered to programs is still there: names, commands, entry points and the API's shapes."""

import copy
import json
import pkgutil
import tomllib
from importlib.metadata import distribution

import pytest

from tests.support.api import Api, ok

pytestmark = pytest.mark.slow


def takes_every_old_call(old, new):
    """Each parameter is a name, a kind, and whether it is required."""
    in_order = [name for name, kind, _ in old if kind.startswith("POSITIONAL")]
    named = {name for name, kind, _ in old if "VAR" not in kind}
    return (
        [name for name, kind, _ in new if kind.startswith("POSITIONAL")][: len(in_order)] == in_order
        and named <= {name for name, *_ in new}
        and {kind for _, kind, _ in old if "VAR" in kind} <= {kind for _, kind, _ in new}
        and {name for name, _, required in new if required} <= {name for name, _, required in old if required}
    )


async def test_every_public_name_command_and_flag_is_where_it_was(release, today, tmp_path):
    old = await release.program("surface")
    assert {"fabricmgr.client:Client.allocate", "fabricmgr.settings:Settings.settle_s"} < old.keys()
    assert "fabricmgr allocate --dry-run" in old
    (tmp_path / "old.json").write_text(json.dumps(old))
    new = await today.program("surface", tmp_path / "old.json")
    assert sorted(old.keys() - new.keys()) == []
    assert sorted(name for name in old if not takes_every_old_call(old[name], new[name])) == []


def test_every_entry_point_loads_under_its_name_and_from_where_it_was(release):
    project = tomllib.loads((release.root / "pyproject.toml").read_text())["project"]
    installed = {(each.group, each.name): each for each in distribution("fabricmgr").entry_points}
    for group, targets in {"console_scripts": project["scripts"], **project["entry-points"]}.items():
        for name, target in targets.items():
            assert installed[group, name].load() is pkgutil.resolve_name(target)


def breaks(old, new):
    """Each way in which the API of one OpenAPI document would fail a client written for an older one."""

    def choices(schema, document):
        if "$ref" in schema:
            return choices(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
        if alternatives := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
            return [choice for each in alternatives for choice in choices(each, document)]
        if schema.get("type") == ["null", "string"]:
            return [{"type": "null"}, {"type": "string", "enum": [each for each in schema["enum"] if each is not None]}]
        return [schema]

    def compare(was, now, place, *, reply):
        """A client reads whatever the server may send, and the server whatever a client may."""
        was, now = choices(was, old), choices(now, new)
        for sent in now if reply else was:
            read = [each for each in (was if reply else now) if each.get("type") in (None, sent.get("type"))]
            if not read:
                yield f"{place} may be {sent.get('type')}"
                continue
            if all("enum" in each for each in read):
                known = [value for each in read for value in each["enum"]]
                yield from (f"{place} may be {each}" for each in sent.get("enum", ["anything"]) if each not in known)
            yield from (
                f"{place} may lack {x}" for x in read[0].get("required", ()) if x not in sent.get("required", ())
            )
            before, after = (read[0], sent) if reply else (sent, read[0])
            for name, field in before.get("properties", {}).items():
                if name in after.get("properties", {}):
                    yield from compare(field, after["properties"][name], f"{place}.{name}", reply=reply)
                else:
                    yield f"{place} has lost {name}"
            for inner in ("items", "additionalProperties"):
                if isinstance(before.get(inner), dict) and isinstance(after.get(inner), dict):
                    yield from compare(before[inner], after[inner], place, reply=reply)

    def body(part):
        return next((each["schema"] for each in part.get("content", {}).values() if "schema" in each), {})

    def parameters(operation):
        given = operation.get("parameters", [])
        required = [each["name"] for each in given if each.get("required")]
        return {"properties": {each["name"]: never_null(each["schema"]) for each in given}, "required": required}

    def never_null(schema):
        """The first release's document says that a parameter may be null, which no URL or header can carry."""
        return {"oneOf": [each for each in choices(schema, old) if each.get("type") != "null"]}

    for path, methods in old["paths"].items():
        for method, was in methods.items():
            route, now = f"{method} {path}", new["paths"].get(path, {}).get(method)
            if now is None:
                yield f"{route} is gone"
                continue
            yield from compare(parameters(was), parameters(now), f"{route} query", reply=False)
            requests = (body(each.get("requestBody", {})) for each in (was, now))
            yield from compare(*requests, f"{route} request", reply=False)
            for status, response in was["responses"].items():
                yield from compare(body(response), body(now["responses"].get(status, {})), f"{route} reply", reply=True)


async def test_no_request_or_reply_has_a_shape_that_fails_the_released_client(release, serve, new_database):
    async with release.server(database_url=await new_database("template0")) as url, Api(url) as released:
        old = ok(await released.get(f"{url}/schema/openapi.json"))
    api = await serve(reconcile=False)
    new = ok(await api.get(f"{api.url}/schema/openapi.json"))
    assert set(breaks(old, new)) == {  # Here the release's document differs from the release, which takes what we do.
        "patch /api/v1/tenants/{name} request.labels may be array",
        "post /api/v1/tenants request.labels may be array",
        "post /api/v1/subnets/{name}/cabling/check request may be None",
        "put /api/v1/subnets/{name}/ibnetdiscover request may be None",
    }

    broken = copy.deepcopy(old)
    schemas = broken["components"]["schemas"]
    schemas["TenantPartition"]["properties"]["kind"]["enum"].append("service")
    schemas["Tenant"]["required"].remove("etag")
    schemas["NewTenant"]["required"].append("labels")
    assert set(breaks(old, broken)) >= {
        "get /api/v1/tenants/{name} reply.partitions.kind may be service",
        "get /api/v1/tenants/{name} reply may lack etag",
        "post /api/v1/tenants request may lack labels",
    }
