import json

import pytest

from tests.support.api import ADMIN_TOKEN, Api, eventually, ok, until_passes
from tests.support.inbox import SECRET, Inbox, signature
from tests.support.servers import serving

TENANTS = "/fabrics/gpu/tenants"
ASYNC = {"Prefer": "respond-async"}


@pytest.fixture
async def inbox():
    inbox = Inbox()
    async with serving(inbox) as address:
        inbox.url = f"{address}/hook?key=hush"
        yield inbox


@pytest.fixture
async def api(inbox, serve, sim):
    return await (await serve(ones_fabric="gpu", ones_webhook_urls=inbox.url, webhook_secret=SECRET)).set_up(sim.site)


@pytest.fixture
async def ones(api):
    async with Api(api.url) as client:
        client.base_url = api.url
        yield client


def refused(response, status, code):
    body = ok(response, status)
    assert (body["status"], body["error"]) == ("error", code)
    return body["message"]


async def finished(ones, accepted):
    async def ended():
        found = ok(await ones.get(f"/operations/{ok(accepted, 202)['data']['operationId']}"))
        return found["status"] != "RUNNING" and found

    return await eventually(ended)


async def log_in_through_the_gateway(ones, login):
    ones.headers["authorization"] = ok(await ones.post("/api/user/login", json=login), 200)["data"]["token"]
    ones.headers["authorization"] = ok(await ones.post("/api/user/refresh"), 200)["data"]["token"]
    ones.base_url = f"{ones.url}/api/fm"


async def log_in_directly(ones, login):
    refresh = {"refresh_token": ok(await ones.post("/login", json=login), 200)["refresh_token"]}
    ones.headers["authorization"] = f"Bearer {ok(await ones.post('/refresh', json=refresh), 200)['access_token']}"


@pytest.mark.parametrize("log_in", [log_in_through_the_gateway, log_in_directly])
async def test_a_tenants_life(ones, sim, log_in):
    del ones.headers["authorization"]
    await log_in(ones, {"username": "anyone", "password": ADMIN_TOKEN})
    assert [(each["fabricName"], each["numOfSUs"]) for each in ok(await ones.get("/fabrics"))["fabrics"]] == [
        ("gpu", 3)
    ]
    assert ok(await ones.get("/getAllFabrics")) == [ok(await ones.get("/getFabricByName/gpu"))]

    new = {"tenantName": "red", "maxGpusAllowed": 16, "maxGPUsAllowed": 16, "tenant": {"name": "red"}}
    created = json.loads(ok(await ones.post(TENANTS, json=new), 201)["data"])["tenant"]
    assert (created["maxGpusAllowed"], created["allotedGpus"], created["config_status"]) == (16, "", "1")
    refused(await ones.post(TENANTS, json=new), 409, "TENANT_EXISTS")

    assert "data" not in ok(await ones.patch(f"{TENANTS}/red", json={"servers": [{"serverName": "r00-n01"}]}), 200)
    some = {"operation": "ADD", "serverNames": ["r01-n01", "r01-n02"], "gpuIds": [1, 4], "membership": "full"}
    given = ok(await ones.post(f"{TENANTS}/red/gpus", json=some), 200)
    assert (given["data"]["gpuIdsProcessed"], given["success"]) == (2, True)
    assert [len(await sim.partitions(rack)) for rack in ("rack00", "rack01", "rack02")] == [1, 1, 0]

    red = ok(await ones.get(f"{TENANTS}/red"))["tenant"]
    assert red in ok(await ones.get(TENANTS))["tenants"]
    assert (red["allotedGpus"], red["gpusAllocated"], red["nmxcServersAllocated"]) == ("r00-n01,r01-n01,r01-n02", 8, 3)
    assert red["pkeyValue"] in await sim.pkeys() and red["ufmAllocatedPorts"] == 8
    assert [(each["domainName"], len(each["guids"])) for each in red["nmxcPartitions"]] == [
        ("rack00", 4),
        ("rack01", 4),
    ]
    mappings = ok(await ones.get("/fabrics/gpu/gpuTenantMappings", params={"tenantName": "red"}))
    assert [each["logicalGpuName"] for each in mappings if each["serverName"] == "r01-n02"] == ["G0", "G3"]
    free = ok(await ones.get("/fabrics/gpu/available_servers"))["availableGPUs"]
    assert len(free) == 51 and "r01-n01" not in free

    refused(await ones.delete(f"{TENANTS}/red"), 409, "TENANT_NOT_EMPTY")
    ok(await ones.post(f"{TENANTS}/red/gpus", json=some | {"operation": "DELETE"}), 200)
    ok(await ones.patch(f"{TENANTS}/red", json={"operation": "DELETE", "servers": ["r00-n01"]}), 200)
    ok(await ones.request("DELETE", f"{TENANTS}/red", json={}), 200)
    refused(await ones.get(f"{TENANTS}/red"), 404, "NOT_FOUND")
    assert await sim.partitions("rack00") == await sim.partitions("rack01") == []


async def test_async_requests_are_polled_to_their_end(ones, sim):
    made = await finished(ones, await ones.post(TENANTS, json={"tenantName": "red"}, headers=ASYNC))
    assert (made["type"], made["status"], made["tenantName"]) == ("TENANT_CREATE", "SUCCESS", "red")
    assert (json.loads(made["result"]), made["httpStatusCode"]) == (ok(await ones.get(f"{TENANTS}/red")), 201)

    def grow(**headers):
        return ones.patch(f"{TENANTS}/red", json={"servers": ["r00-n01"]}, headers=headers)

    fault = await sim.fault("rack00", "refuse")
    failed = await finished(ones, await grow(**ASYNC))
    assert (await fault.fired(), failed["status"], failed["errorMessage"][:6]) == (1, "FAILED", "rack00")
    assert failed["message"] == failed["errorMessage"]

    key = {"Idempotency-Key": "k"}
    grown = await finished(ones, await grow(**ASYNC, **key))
    assert (grown["type"], grown["status"], grown["progress"]) == ("GPU_ALLOCATE", "SUCCESS", 100)
    assert ok(await grow(**key), 200)["data"]["operationId"] == grown["id"]

    gone = await finished(ones, await ones.delete(f"{TENANTS}/gold", headers=ASYNC))
    assert (gone["type"], gone["status"]) == ("TENANT_DELETE", "SUCCESS")

    page = await ones.get(f"/operations/{grown['id']}", headers={"Accept": "text/html"})
    assert page.headers["location"].startswith("/sign-in")


async def test_tenants_share_a_server_by_its_gpus_labels_or_have_servers_chosen(ones, api, sim):
    async def holdings(name):
        tenant = ok(await ones.get(f"{TENANTS}/{name}"))["tenant"]
        return tenant["allotedGpus"], tenant["gpusAllocated"]

    for name in ("blue", "gold"):
        ok(await ones.patch(f"{TENANTS}/{name}", json={"servers": [{"serverName": "R00-n01", "shared": True}]}), 200)
        assert await holdings(name) == ("r00-n01", 0)
    assert await sim.partitions("rack00") == []

    by_terraform = {"suid": {"0": {"r00-n01": {"gpus": ["G0", "G1", "G2"]}}}}
    by_sdk = {"suid": {"0": {"r00-n01": ["G3"]}}, "configScope": "WHOLE_SERVER", "tenantName": "gold"}
    ok(await ones.post(f"{TENANTS}/blue/gpuAllocations", json=by_terraform), 200)
    await finished(ones, await ones.post(f"{TENANTS}/gold/gpuAllocations", json=by_sdk, headers=ASYNC))
    assert [gpu["tenant"] for gpu in await api.items("/gpus", node="r00-n01")] == ["blue", "blue", "blue", "gold"]
    assert len(await sim.partitions("rack00")) == 2

    ok(await ones.post(f"{TENANTS}/gold/gpuAllocations", json=by_sdk | {"operation": "DELETE"}), 200)
    assert await holdings("gold") == ("r00-n01", 0)
    ok(await ones.patch(f"{TENANTS}/gold", json={"operation": "DELETE", "servers": ["r00-n01"]}), 200)
    assert [await holdings("blue"), await holdings("gold")] == [("r00-n01", 3), ("", 0)]

    asked = {"fabricName": "gpu", "tenantName": "gold", "autoAllocationDevicesNeed": 3}
    assert ok(await ones.post("/autoAllocateGpusToTenants", json=asked), 200) is True
    assert [each["indices"] for each in (await api.read("/tenants/gold"))["gpus"]] == [[0, 1, 2, 3]] * 3
    for fields, status, code in (
        ({"autoAllocationDevicesNeed": 99}, 409, "NO_CAPACITY"),
        ({"fabricName": "other"}, 404, "INVALID_FABRIC"),
        (by_terraform, 400, "INVALID_REQUEST"),
    ):
        refused(await ones.post("/api/fm/autoAllocateGpusToTenants", json=asked | fields), status, code)


async def test_a_request_has_its_end_sent_to_an_allowed_receiver(ones, api, sim, inbox):
    hook = {"enableWebhook": True, "webhookUrl": inbox.url, "webhookEvents": ["tenant.create", "tenant.allocate"]}

    async def ask(method, path, **body):
        return ok(await ones.request(method, TENANTS + path, json=hook | body, headers=ASYNC), 202)["data"]

    async def until_delivery(accepted, state):
        async def reached():
            found = ok(await ones.get(f"/operations/{accepted['operationId']}/webhook-status"))
            assert found["deliveryStatus"] == state
            return found

        return await until_passes(reached)

    inbox.status = 302
    made = await ask("POST", "", tenantName="red")
    await inbox.until_tried(2)
    inbox.status = 204
    status = await until_delivery(made, "DELIVERED")
    assert [each["statusCode"] for each in status["attempts"]] == [302] * (len(inbox.attempts) - 1) + [204]
    assert len({headers["webhook-id"] for headers, _ in inbox.attempts}) == 1
    assert json.loads(inbox.accepted[0]["result"])["tenant"]["name"] == "red"

    fault = await sim.fault("rack00", "refuse")
    await until_delivery(failed := await ask("PATCH", "/red", servers=["r00-n01"]), "DELIVERED")
    await until_delivery(grown := await ask("PATCH", "/red", servers=["r01-n01"]), "DELIVERED")
    assert await fault.fired() == 1
    assert [(each["operationId"], each["type"], each["status"]) for each in inbox.accepted] == [
        (made["operationId"], "TENANT_CREATE", "SUCCESS"),
        (failed["operationId"], "GPU_ALLOCATE", "FAILED"),
        (grown["operationId"], "GPU_ALLOCATE", "SUCCESS"),
    ]
    assert all(headers["webhook-signature"] == signature(headers, body) for headers, body in inbox.attempts)

    assert (made["webhookRegistered"], (await ask("DELETE", "/gold"))["webhookRegistered"]) == (True, False)
    inbox.status = 410
    status = await until_delivery(await ask("DELETE", "/blue", webhookEvents=["tenant.delete"]), "FAILED")
    assert status["totalAttempts"] == 1 and "hush" not in str(await api.until_event("webhook.abandoned"))


async def test_what_could_grant_more_than_was_meant_is_refused(ones, api, inbox):
    for fields in (
        {"gpuIds": []},
        {"gpuIds": None},
        {"gpuIds": [0]},
        {"gpuIDs": [1]},
        {"membership": "limited"},
        {"operation": "REMOVE"},
    ):
        reply = await ones.post(f"{TENANTS}/blue/gpus", json={"operation": "ADD", "serverNames": ["r00-n01"]} | fields)
        assert next(iter(fields)) in refused(reply, 400, "INVALID_REQUEST")
    for body in (
        {"servers": ["r00-n01"], "op": "DELETE"},
        {"servers": ["r00-n01"], "enableWebhook": True, "webhookUrl": f"{inbox.url}&and=more"},
    ):
        refused(await ones.patch(f"{TENANTS}/blue", json=body), 400, "INVALID_REQUEST")
    refused(await ones.request("DELETE", f"{TENANTS}/blue", json={"enableWebhook": True}), 400, "INVALID_REQUEST")
    for suid in ({}, {"0": {}}, *({"0": {"r00-n01": gpus}} for gpus in ([], None, [1], ["1"], {"gpu": ["G0"]}))):
        refused(await ones.post(f"{TENANTS}/blue/gpuAllocations", json={"suid": suid}), 400, "INVALID_REQUEST")
    unlisted = {"tenantName": "red", "enableWebhook": True, "webhookUrl": inbox.url.replace("hook", "other")}
    assert "ONES_WEBHOOK_URLS" in refused(await ones.post(TENANTS, json=unlisted), 400, "INVALID_REQUEST")
    unknown = {"servers": [{"serverName": "r09-n01", "shared": True}, "r00-n01"]}
    refused(await ones.patch(f"{TENANTS}/blue", json=unknown), 400, "UNKNOWN_NODE")
    refused(await ones.delete(f"{TENANTS}/blue?dry_run=true"), 400, "INVALID_REQUEST")
    refused(await ones.post(TENANTS, json={"tenantName": "red", "maxGpusAllowed": 0}), 400, "MAX_GPUS_INVALID")
    refused(await ones.delete("/fabrics/other/tenants/blue"), 404, "INVALID_FABRIC")
    refused(await ones.post("/api/fm/api/nmxc/domains/1/factory-reset"), 404, "NOT_FOUND")
    assert await api.items("/operations") == inbox.attempts == [] and len(await api.items("/tenants")) == 2


async def test_roles_hold_here_too(ones, api):
    gold = ok(await api.allocate("gold", "r00-n02"))
    blue, viewer = await api.headers_for("tenant_admin", "blue"), await api.headers_for("viewer")
    assert [each["name"] for each in ok(await ones.get(TENANTS, headers=blue))["tenants"]] == ["blue"]
    assert ok(await ones.get("/fabrics/gpu/gpuTenantMappings?tenantName=gold", headers=blue)) == []
    hidden = [f"{TENANTS}/gold", f"/operations/{gold['id']}", f"/operations/{gold['tenant_id']:032x}"]
    for path in hidden:
        ok(await ones.get(path, headers=viewer))
        refused(await ones.get(path, headers=blue), 404, "NOT_FOUND")
    site_wide = ["/fabrics", "/getAllFabrics", "/getFabricByName/gpu", "/fabrics/gpu/available_servers"]
    site_wide.append(f"/operations/{gold['id']}/webhook-status")
    for path in site_wide:
        refused(await ones.get(path, headers=blue), 403, "FORBIDDEN")
    writes = [("POST", TENANTS), ("PATCH", f"{TENANTS}/blue"), ("DELETE", f"{TENANTS}/blue")]
    writes += [("POST", f"{TENANTS}/blue/{verb}") for verb in ("gpus", "gpuAllocations")]
    writes.append(("POST", "/autoAllocateGpusToTenants"))
    for method, path in writes:
        for headers in (blue, viewer):
            refused(await ones.request(method, path, json={}, headers=headers), 403, "FORBIDDEN")

    del ones.headers["authorization"]
    reads = [TENANTS, "/fabrics/gpu/gpuTenantMappings", *hidden, *site_wide]
    for method, path in writes + [("GET", path) for path in reads]:
        refused(await ones.request(method, f"/api/fm{path}"), 401, "UNAUTHENTICATED")
    statuses = [(await ones.post("/login", json={"password": "wrong"})).status_code for _ in range(21)]
    assert statuses == [401] * 20 + [429]


async def test_it_is_off_unless_a_fabric_is_named(serve):
    api = await serve(reconcile=False)
    assert (await api.get(f"{api.url}/api/fm/fabrics")).status_code == 404
