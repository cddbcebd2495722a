"""Whatever an operator does is in the event log under their name."""

from tests.support.api import gpus, ok


async def test_each_operators_action_is_an_event_with_its_actor(serve, sim):
    api = await (await serve()).set_up(sim.site | {"require_wipe": True}, tenants=())
    token = ok(await api.post("/tokens", json={"name": "ada", "role": "admin"}))
    api.headers["Authorization"] = f"Bearer {token['token']}"
    await sim.create_partition("rack02", "lab", ["r02-n01"])
    (lab,) = (await api.read("/adoption"))["tenants"]
    adoptee = {
        "name": "lab",
        "partitions": [{key: each[key] for key in ("device", "id")} for each in lab["partitions"]],
    }
    node = await api.read("/nodes/r02-n18")

    for method, path, body, expected in (
        ("POST", "/adoption", {"tenants": [adoptee]}, "operation.succeeded"),
        ("POST", "/tenants", {"name": "blue"}, "tenant.created"),
        ("PATCH", "/tenants/blue", {"description": "x"}, "tenant.updated"),
        ("POST", "/tenants/blue/allocate", gpus("r00-n01", "r00-n02"), "operation.succeeded"),
        ("PATCH", "/tenants/blue", {"pkey_policy": "always"}, "operation.succeeded"),
        ("POST", "/tenants/blue/release", gpus("r00-n02"), "operation.succeeded"),
        ("POST", "/wiped", gpus("r00-n02"), "maintenance.wiped"),
        ("POST", "/tenants/blue/replace", {"node": "r00-n01", "spare": "r00-n03"}, "operation.succeeded"),
        ("PUT", "/tenants/blue/gpus", gpus(), "operation.succeeded"),
        ("DELETE", "/tenants/blue", None, "tenant.deleted"),
        ("POST", "/cordon", gpus("r01-n01") | {"reason": "x"}, "maintenance.cordoned"),
        ("POST", "/uncordon", gpus("r01-n01"), "maintenance.uncordoned"),
        ("POST", "/pause", {"reason": "x"}, "maintenance.paused"),
        ("POST", "/resume", {}, "maintenance.resumed"),
        ("POST", "/racks/rack01/trust", None, "device.trusted"),
        ("PUT", "/nodes/r02-n18", node | {"hcas": []}, "site.applied"),
        ("PUT", "/site", sim.site, "site.applied"),
        ("POST", "/tokens", {"name": "ci", "role": "viewer"}, "token.issued"),
        ("DELETE", f"/tokens/{token['id'] + 1}", None, "token.revoked"),
    ):
        (before,) = (await api.read("/events/history", limit=1))["items"]
        ok(await api.request(method, path, json=body))
        logged = (await api.read("/events/history", limit=50))["items"]
        assert (expected, "ada") in [(e["type"], e["actor"]) for e in logged if e["id"] > before["id"]], path
