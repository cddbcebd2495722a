"""A plain HTTP client with shorthands for tests. It shares nothing with the product's own client."""

import asyncio
import ssl
import time
from functools import partial

import httpx

ADMIN_TOKEN = "the-admin-token-of-the-tests"
QUICK = {
    "device_timeout_s": 10,
    "settle_s": 0.2,
    "lease_ttl_s": 12,
    "ufm_poll_s": 0.3,
    "backoff_max_s": 0.3,
    "heartbeat_s": 2,
    "warmup_s": 1,
}
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and much quicker to make than the default


def gpus(*specs):
    """`gpus("n1", "n2:0,1")` is a request for all of n1 and two GPUs of n2."""

    def one(spec):
        node, _, indices = spec.partition(":")
        return {"node": node} | ({"indices": [int(index) for index in indices.split(",")]} if indices else {})

    return {"gpus": [one(spec) for spec in specs]}


async def eventually(condition, timeout_s=45):
    """Wait until an async condition returns something true, and return that."""

    async def holds():
        result = await condition()
        assert result, f"still {result!r} (for a check that only asserts, use until_passes)"
        return result

    return await until_passes(holds, timeout_s)


async def until_passes(check, timeout_s=45):
    """Repeat an async check until its own assertions hold, and return what it returns."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.03
    while True:
        try:
            return await check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause_s)
        pause_s = min(1.3 * pause_s, 0.15)  # asking takes the CPU from what is being waited for


def ok(response, status=None):
    assert response.status_code == status if status else response.is_success, response.text
    return response.json() if response.content else None


def problem(response, status, code):
    body = ok(response, status)
    assert (response.headers["content-type"], body["code"]) == ("application/problem+json", code), body
    return body


class Api(httpx.AsyncClient):
    def __init__(self, url, token=ADMIN_TOKEN):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api/v1", headers=headers, timeout=60, verify=_TLS, trust_env=False)
        self.url = url

    async def set_up(self, site, tenants=("blue", "gold")):
        ok(await self.put("/site", json=site))
        await self.ready()
        for subnet in site.get("subnets", ()):  # its links are read beside its fences, and can come later
            await eventually(partial(self.read, f"/subnets/{subnet['name']}/switches"))
        for name in tenants:
            ok(await self.post("/tenants", json={"name": name}))
        return self

    async def read(self, path, **params):
        return ok(await self.get(path, params=params))

    async def items(self, path, **params):
        page = await self.read(path, **params)
        return page["items"] + (await self.items(path, **params | {"cursor": page["next"]}) if page["next"] else [])

    async def devices(self):
        return {each["name"]: each for each in await self.items("/racks") + await self.items("/subnets")}

    async def ready(self):
        async def all_ready():
            assert {
                name: each["error"] for name, each in (await self.devices()).items() if each["state"] != "ready"
            } == {}

        await until_passes(all_ready)

    async def until_state(self, device, state):
        async def reached():
            found = (await self.devices())[device]
            return found["state"] == state and found

        return await eventually(reached)

    async def until_operation(self, operation, state):
        async def reached():
            found = await self.read(f"/operations/{operation['id']}")
            assert found["state"] == state
            return found

        return await until_passes(reached)

    async def until_nothing_is_held(self):
        async def none_held():
            assert await self.items("/gpus", state="held") == []

        await until_passes(none_held)

    async def until_event(self, type, **params):
        return (await eventually(lambda: self.items("/events/history", type=type, **params)))[0]

    async def allocate(self, tenant, *specs, **options):
        return await self.post(f"/tenants/{tenant}/allocate", json=gpus(*specs), **options)

    async def release(self, tenant, *specs, **options):
        return await self.post(f"/tenants/{tenant}/release", json=gpus(*specs), **options)

    async def set(self, tenant, *specs, **options):
        return await self.put(f"/tenants/{tenant}/gpus", json=gpus(*specs), **options)

    async def states(self, node):
        return [gpu["state"] for gpu in await self.items("/gpus", node=node)]

    async def headers_for(self, role, tenant=None, name=None):
        """Headers with a new token of that role."""
        token = ok(await self.post("/tokens", json={"name": name or role, "role": role, "tenant": tenant}))["token"]
        return {"Authorization": f"Bearer {token}"}
