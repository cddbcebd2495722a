"""Single sign-on against node-oidc-provider, which by default keeps groups and names out of the ID token."""

import asyncio
import json
import re
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.consumers.programs import TOOLS
from tests.support.api import ok, until_passes
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, ROLES
from tests.ui.visitor import Visitor, hidden, words

pytestmark = pytest.mark.consumers


@pytest.fixture
async def with_provider(serve):
    """Starts a server, and registers it with the provider as a client with these properties."""
    script = Path(__file__).parent / "oidc" / "provider.mjs"
    process = await asyncio.create_subprocess_exec("node", script, cwd=TOOLS / "oidc", stdin=PIPE, stdout=PIPE)

    async def start(**client):
        issuer = (await process.stdout.readline()).decode().strip()
        own = {"oidc_client_id": CLIENT_ID, "oidc_client_secret": client.get("client_secret"), "oidc_roles": ROLES}
        api = await serve(reconcile=False, oidc_issuer=issuer, **own)
        client |= {"client_id": CLIENT_ID, "redirect_uris": [f"{api.url}/sign-in/callback"]}
        process.stdin.write(f"{json.dumps([client])}\n".encode())
        await process.stdout.readuntil(b"ready\n")
        return api

    yield start
    process.stdin.close()
    await process.wait()


async def sign_in(browser, login):
    """Go through the provider's own pages, its login and then its consent, and return the page that follows."""
    page = await browser.get("/sign-in/sso?next=/events", follow_redirects=True)
    for fields in ({"login": login, "password": "any"}, {}):
        action = re.search(r'<form[^>]* action="([^"]+)"', page.text)[1]
        page = await browser.post(action, data=hidden(page.text) | fields, follow_redirects=True)
    return page


async def test_groups_at_the_userinfo_endpoint_give_roles_and_each_sign_in_is_logged(with_provider):
    api = await with_provider(client_secret=CLIENT_SECRET)
    ok(await api.post("/tenants", json={"name": "blue"}))
    async with Visitor(api.url) as ada, Visitor(api.url) as bea, Visitor(api.url) as cal:
        assert (await sign_in(ada, "ada")).url.path == (await sign_in(bea, "bea")).url.path == "/events"
        assert [(await each.get("/tokens")).status_code for each in (ada, bea)] == [200, 403]
        refusal = await sign_in(cal, "cal")
        assert "no 'groups' claim for cal@example.net" in words(refusal.text) and not await cal.signed_in()

    async def logged():
        entries = [each for each in await api.items("/access-log") if each["path"] == "/sign-in/callback"]
        assert [(each["actor"], each["role"], each["tenant"], each["status"]) for each in reversed(entries)] == [
            ("ada@example.net", "admin", None, 303),
            ("bea@example.net", "tenant_admin", "blue", 303),
            ("cal@example.net", None, None, 403),
        ]

    await until_passes(logged)


@pytest.mark.parametrize(
    "client",
    [{"token_endpoint_auth_method": "none"}, {"client_secret": CLIENT_SECRET, "userinfo_signed_response_alg": "RS256"}],
    ids=["public", "signed userinfo"],
)
async def test_other_kinds_of_client(with_provider, client):
    api = await with_provider(**client)
    async with Visitor(api.url) as browser:
        assert "Account: ada@example.net" in (await sign_in(browser, "ada")).text
