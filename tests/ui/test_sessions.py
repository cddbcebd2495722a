from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from fabricmgr.api.call import OPEN, needs
from fabricmgr.control.identity import sessions, tokens
from fabricmgr.domain.access import Right
from fabricmgr.ui import security
from tests.support.api import ADMIN_TOKEN, ok
from tests.support.provider import identity_provider


@pytest.fixture
async def api(serve):
    return await serve(reconcile=False, sign_in_failures_per_minute=5)


async def sql(api, statement):
    async with api.plane.database.statements() as tx:
        return await tx.value(statement)


async def test_a_session_works_on_any_replica_until_sign_out_and_stores_no_secret(api, serve, visit):
    visitor = await visit(api)
    assert (await visitor.get("/racks/a?b=c")).headers["location"] == "/sign-in?next=%2Fracks%2Fa%3Fb%3Dc"
    reply = await visitor.post("/sign-in", data={"token": f" {ADMIN_TOKEN}\n", "next": "/audit"})
    assert reply.headers["location"] == "/audit"
    assert {"httponly", "samesite=lax"} <= set(reply.headers["set-cookie"].lower().split("; "))
    await visitor.sign_in(ADMIN_TOKEN)

    stored = await sql(api, "SELECT string_agg(CAST(s AS text), '') FROM sessions s")
    for secret in (ADMIN_TOKEN, *visitor.cookies.values()):
        assert secret not in stored and secret.encode().hex() not in stored
    elsewhere = await visit(await serve(reconcile=False))
    elsewhere.cookies.update(visitor.cookies)
    assert await elsewhere.signed_in()
    await visitor.submit("/sign-out")
    assert not await elsewhere.signed_in()


async def test_a_session_ends_with_what_it_rests_on(api, serve, visit):
    ok(await api.post("/tenants", json={"name": "blue"}))
    revoked, expired = await visit(api, "viewer"), await visit(api, "operator")
    deleted, admin = await visit(api, "tenant", "blue"), await (await visit(api)).sign_in(ADMIN_TOKEN)

    async with revoked.stream("GET", "/stream") as events:
        ok(await api.delete("/tokens/1"))
        assert (await events.aread()).split()[-1] == b"ended"
    await sql(api, "UPDATE tokens SET expires_at = now() WHERE role = 'operator' RETURNING id")
    ok(await api.delete("/tenants/blue"))
    assert [await each.signed_in() for each in (revoked, expired, deleted, admin)] == [False, False, False, True]

    admin.base_url = (await serve(reconcile=False, admin_token="another-admin-token")).url
    assert not await admin.signed_in()
    admin.base_url = api.url
    await sql(api, "UPDATE sessions SET expires_at = now() RETURNING kind")
    assert not await admin.signed_in()


async def test_a_link_signs_in_once_as_whoever_asked_for_it(api, visit):
    path = ok(await api.post("/sign-in-links", headers=await api.headers_for("viewer")))["path"]
    first, second = await visit(api), await visit(api)
    second.cookies["fabricmgr_session"] = path.partition("=")[2]
    assert not await second.signed_in()
    assert (await first.get(path)).status_code == 303
    assert "Account: viewer" in await first.page("/events")
    assert (await second.get(path)).status_code == 401


async def test_sign_in_stays_on_this_site_and_failures_are_limited(api, visit):
    visitor = await visit(api)
    for away in ("//example.net", "/\\example.net", "https://example.net", "/\t/example.net"):
        assert (await visitor.post("/sign-in", data={"token": ADMIN_TOKEN, "next": away})).headers["location"] == "/"
    statuses = [(await visitor.post("/sign-in", data={"token": "wrong"})).status_code for _ in range(6)]
    assert statuses == [401] * 5 + [429]


async def test_a_role_with_no_page_is_told_so_and_not_signed_in(api, visit):
    visitor, token = await visit(api), (await api.headers_for("monitor"))["Authorization"].split()[1]
    reply = await visitor.post("/sign-in", data={"token": token})
    assert reply.status_code == 403 and "has no page in the console" in reply.text and not visitor.cookies


async def test_a_form_needs_its_own_sessions_csrf_token(api, visit):
    visitor, other = await visit(api, "admin"), await visit(api, "admin")
    for csrf in ("", other.csrf, "é"):
        assert (await visitor.submit("/tenants", name="blue", csrf=csrf)).status_code == 403
    for header in ({"Origin": "https://example.net"}, {"Sec-Fetch-Site": "same-site"}):
        assert (await visitor.post("/sign-in", data={"token": ADMIN_TOKEN}, headers=header)).status_code == 403
    assert await api.items("/tenants") == []
    assert (await visitor.submit("/tenants", name="blue")).status_code == 303


async def test_a_page_that_states_no_right_is_shut(api):
    cookies = {security.COOKIE: await sessions.start(api.plane.replica, tokens.ADMIN)}
    request = SimpleNamespace(method="GET", cookies=cookies, plane=api.plane, scope={})
    await security.guard(request, SimpleNamespace(opt=OPEN | needs(Right.READ_OWN)))
    with pytest.raises(KeyError, match="right"):
        await security.guard(request, SimpleNamespace(opt=OPEN))


async def test_single_sign_on_lasts_as_long_as_the_providers_token(serve, visit, tmp_path):
    async with identity_provider(tmp_path) as provider:
        api = await serve(reconcile=False, **provider.settings)
        visitor, stranger = await visit(api), await visit(api)
        assert "Sign in with SSO" in await visitor.page("/sign-in")
        answer = provider.authorize((await visitor.get("/sign-in/sso?next=/audit")).headers["location"])
        assert (await stranger.get("/sign-in/callback", params=answer)).status_code == 401
        assert (await visitor.get("/sign-in/callback", params=answer)).headers["location"] == "/audit"
        assert "ada@example.net" in await visitor.page("/tokens")

        link = ok(await api.post("/sign-in-links", headers={"Authorization": f"Bearer {provider.token()}"}))
        await stranger.get(link["path"])
        assert await stranger.signed_in()
        assert await sql(api, "SELECT max(expires_at) FROM sessions") <= datetime.now(UTC) + timedelta(minutes=10)
