"""Every route of the OpenAPI document: who may call it, and what it shows a tenant."""

from uuid import uuid4

from tests.support.api import ADMIN_TOKEN, Api, ok, problem
from tests.support.reserving import day, reserve
from tests.ui.visitor import Visitor

ROLES = "admin operator viewer tenant tenant_admin"
MAY_CALL = {
    ROLES: """
        GET /audit
        GET /events
        GET /events/history
        GET /gpus
        GET /hosts
        GET /incidents
        GET /inventory
        GET /inventory/{name}
        GET /operations
        GET /operations/{id}
        GET /repairs
        GET /reservations
        GET /reservations/{id}
        POST /sign-in-links
        GET /tenants
        GET /tenants/{name}
        GET /tenants/{name}/notices
        GET /tenants/{name}/report
        GET /tenants/{name}/report.html
        GET /tenants/{name}/topology
        GET /usage
        GET /usage.csv
        GET /usage/deductions
        GET /whoami
    """,
    "admin operator viewer": """
        GET /adoption
        GET /capacity
        GET /capacity/plan
        GET /declaration
        POST /declaration/plan
        GET /maintenance
        GET /maintenance/windows
        GET /maintenance/windows/{id}
        GET /nodes/{name}
        GET /nodes/{name}/draft
        GET /racks
        GET /racks/{name}
        GET /recovery
        GET /site
        GET /subnets
        GET /subnets/{name}/cabling
        POST /subnets/{name}/cabling/check
        GET /subnets/{name}/switches
        GET /topology
        GET /webhooks
    """,
    "admin operator tenant_admin": """
        POST /tenants/{name}/allocate
        POST /tenants/{name}/release
    """,
    "admin operator": """
        POST /adoption
        POST /cordon
        GET /doctor
        POST /maintenance/windows
        DELETE /maintenance/windows/{id}
        POST /pause
        POST /recovery
        POST /repairs/resume
        POST /reservations
        PATCH /reservations/{id}
        DELETE /reservations/{id}
        POST /resume
        POST /tenants
        DELETE /tenants/{name}
        PATCH /tenants/{name}
        PUT /tenants/{name}/gpus
        POST /tenants/{name}/replace
        POST /uncordon
        POST /webhooks/resume
        POST /wiped
    """,
    "admin operator viewer monitor": """
        GET /node-health
        GET /node-health/history
    """,
    "admin operator monitor tenant_admin": "POST /node-health",
    "admin operator monitor": "POST /node-health/alertmanager",
    "admin": """
        GET /access-log
        POST /doctor
        PUT /nodes/{name}
        POST /racks/{name}/trust
        PUT /site
        POST /site/discover
        POST /site/import
        PUT /subnets/{name}/ibnetdiscover
        GET /tokens
        POST /tokens
        DELETE /tokens/{id}
    """,
}
ROUTES = {line.strip(): set(roles.split()) for roles, lines in MAY_CALL.items() for line in lines.strip().splitlines()}
BODIES = {"POST /node-health": {"node": "r00-n01", "source": "tenant", "healthy": True}}
STREAMS = {"GET /events"}
NAMES = {
    "tenants": "blue",
    "racks": "rack00",
    "subnets": "compute",
    "nodes": "r00-n01",
    "inventory": "r00-n01",
    "tokens": 1000,
    "maintenance": 1,
    "reservations": 1,
}


async def furnish(api):
    """Returns a real value for the parameter of each family of paths, blue's where it can be a tenant's."""
    ok(await api.allocate("gold", "r00-n02", "r01-n02"))
    operation = ok(await api.allocate("blue", "r00-n01", "r01-n01"))["id"]
    ok(await reserve(api, "blue", day(1), day(2), "r02-n01"))
    return NAMES | {"operations": operation}


def filled(route, real):
    method, path = route.split()
    value = real.get(path.split("/")[1])
    return method, path.format(name=value, id=value)


async def test_each_route_admits_exactly_its_roles(serve):
    api = await serve(reconcile=False)
    ok(await api.post("/tenants", json={"name": "blue"}))
    document = ok(await api.get(f"{api.url}/schema/openapi.json"))
    served = {f"{m.upper()} {path.removeprefix('/api/v1')}" for path, item in document["paths"].items() for m in item}
    assert served == set(ROUTES), "list each route under the roles that may call it"

    names = NAMES | {"operations": uuid4()}
    tokens = {
        role: await api.headers_for(role, "blue" if "tenant" in role else None) for role in f"{ROLES} monitor".split()
    }
    async with Api(api.url) as stranger:
        del stranger.headers["authorization"]
        for route, roles in ROUTES.items():
            method, path = filled(route, names)
            problem(await stranger.request(method, path), 401, "unauthenticated")
            for role, headers in tokens.items():
                # An unknown parameter is noticed after the role is checked and before anything is done.
                reply = await stranger.request(method, path, params={"knock": 1}, headers=headers)
                assert reply.status_code == (400 if role in roles else 403), (route, role)
                assert ("knock" in reply.text) == (role in roles)

        for path, roles in {"/metrics": "admin operator viewer", "/schema/openapi.json": ROLES}.items():
            problem(await stranger.get(api.url + path), 401, "unauthenticated")
            found = [role for role in tokens if (await stranger.get(api.url + path, headers=tokens[role])).is_success]
            assert found == roles.split()


async def test_no_route_shows_a_tenant_anything_of_another(api):
    real, headers = await furnish(api), await api.headers_for("tenant_admin", "blue")
    golds = real | {"tenants": "gold", "operations": (await api.items("/operations", tenant="gold"))[0]["id"]}
    for route in (route for route, roles in ROUTES.items() if "tenant_admin" in roles and route not in STREAMS):
        method, own = filled(route, real)
        asked = {"headers": headers, "params": {"format": "graph"} if "topology" in route else {}}
        asked |= {"json": BODIES.get(route, {"count": 4})} if method == "POST" else {}
        replies = [await api.request(method, own, **asked)]
        assert replies[0].is_success, (route, replies[0].text)
        if (other := filled(route, golds)[1]) != own:
            replies.append(await api.request(method, other, **asked))
            problem(replies[-1], 404, "not_found")
        replies.append(await api.request(method, own, headers=headers, params={"tenant": "gold"}))
        for reply in replies:
            assert not [word for word in ("gold", "r00-n02", "r01-n02") if word in reply.text], route


async def test_options_lists_the_methods_of_a_path_to_whoever_has_a_token(serve):
    api = await serve(reconcile=False, ones_fabric="any")
    for path in ("/api/v1/tenants", "/api/fm/fabrics/any/tenants/blue", "/metrics", "/healthz", "/tenants"):
        assert (await api.options(api.url + path, headers={"Authorization": ""})).status_code in (303, 401), path
    assert (await api.options("/tenants/blue")).headers["allow"] == "DELETE, GET, OPTIONS, PATCH"
    assert (await api.options(f"{api.url}/api/user/login")).headers["allow"] == "OPTIONS, POST"
    async with Visitor(api.url) as browser:
        await browser.sign_in(ADMIN_TOKEN)
        assert (await browser.options("/tenants")).status_code == 403
