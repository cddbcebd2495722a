"""Shorthands for tests of health, spares and repairs."""

from tests.support.api import ok, until_passes


async def set_site(api, **fields):
    return ok(await api.put("/site", json=await api.read("/site") | fields))


async def automatic(api, tenant, grace_s=900, **more):
    ok(await api.patch(f"/tenants/{tenant}", json={"repair": "auto", "repair_grace_s": grace_s, **more}))


async def report(api, node, *, healthy=False, source="dcgm", reason="Xid 79", **options):
    body = {"node": node, "source": source, "healthy": healthy, "reason": reason}
    return await api.post("/node-health", json=body, **options)


async def until_repair(api, node, **fields):
    """Wait until the latest repair of a failed tray has these fields."""

    async def reached():
        found = [each for each in await api.items("/repairs", node=node) if each["node"] == node]
        assert found and {name: found[0][name] for name in fields} == fields, found
        return found[0]

    return await until_passes(reached)


async def until_health(api, node, **fields):
    async def reached():
        (found,) = await api.items("/node-health", node=node)
        assert {name: found[name] for name in fields} == fields, found
        return found

    return await until_passes(reached)


async def nodes_of(api, tenant, field="gpus"):
    return [each["node"] for each in (await api.read(f"/tenants/{tenant}"))[field]]


async def spares(api, rack=None):
    return [
        each["node"] for each in await api.items("/node-health", **({"rack": rack} if rack else {})) if each["spare"]
    ]


async def metric_lines(api):
    return (await api.get(f"{api.url}/metrics")).text.splitlines()
