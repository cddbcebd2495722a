import base64
import json
import time
from dataclasses import replace
from unittest import mock

import pytest
from joserfc.jwk import OctKey, RSAKey

from fabricmgr.control.identity import oidc
from fabricmgr.control.identity.authentication import Throttle
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import Settings, SettingsError
from fabricmgr.store.database import Queries
from tests.support.api import ok, problem
from tests.support.provider import identity_provider, new_key


@pytest.fixture
async def provider(tmp_path, monkeypatch):
    monkeypatch.setattr(oidc, "REFETCH_AFTER_S", 3600)  # tests count the fetches, however long they take
    monkeypatch.setattr(oidc, "_TIMEOUT_S", 60)
    async with identity_provider(tmp_path) as provider:
        yield provider


@pytest.fixture
async def api(serve, provider):
    return await serve(reconcile=False, sign_in_failures_per_minute=100, **provider.settings)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def whoami(api, token, address=None):
    return await api.get("/whoami", headers=bearer(token) | ({"X-Forwarded-For": address} if address else {}))


def part(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_groups_give_roles_and_changes_name_the_person(api, provider):
    for name in ("blue", "gold"):
        ok(await api.post("/tenants", json={"name": name}, headers=bearer(provider.token())))
    assert (await api.until_event("tenant.created"))["actor"] == "ada@example.net"

    for groups, role, tenant in [
        (["other", "staff", "operators"], "operator", None),
        ("staff", "viewer", None),
        (["blue-team"], "tenant", "blue"),
        (["blue-team", "blue-leads"], "tenant_admin", "blue"),
    ]:
        found = ok(await whoami(api, provider.token(groups=groups)))
        assert (found["role"], found["tenant"]) == (role, tenant)
    gold = bearer(provider.token(groups=["gold-team"]))
    assert [each["name"] for each in ok(await api.get("/tenants", headers=gold))["items"]] == ["gold"]

    ok(await api.delete("/tenants/gold"))
    for groups in (None, [], "not-admins", [{"admins": 1}], ["blue-team", "gold-team"], ["gold-team"]):
        problem(await whoami(api, provider.token(groups=groups)), 403, "forbidden")
    assert provider.key_fetches == 1


async def test_only_a_sound_token_is_taken(api, provider):
    good, kid = provider.token(), provider.keys[0].kid
    header, claims, signature = good.split(".")
    ok(await whoami(api, good))
    bad = {
        "expired": provider.token(exp=int(time.time()) - 60),
        "endless": provider.token(exp=None),
        "early": provider.token(nbf=int(time.time()) + 600),
        "wrong audience": provider.token(aud="another-app"),
        "no audience": provider.token(aud=None),
        "wrong issuer": provider.token(iss=f"{provider.url}/other"),
        "nobody's": provider.token(sub=None),
        "wrongly signed": provider.token(new_key(), kid=kid),
        "unknown key": provider.token(new_key()),
        "none": f"{part({'alg': 'none', 'kid': kid})}.{claims}.",
        "HMAC of what is public": provider.token(OctKey.import_key(provider.keys[0].as_dict()["x"]), "HS256", kid),
        "altered": f"{header}.{provider.token(sub='u2').split('.')[1]}.{signature}",
        "odd algorithm": f"{part({'alg': ['ES256'], 'kid': kid})}.{claims}.{signature}",
        "odd crit": f"{part({'alg': 'ES256', 'kid': kid, 'crit': 1})}.{claims}.{signature}",
        "another kind of key": f"{part({'alg': 'RS256', 'kid': kid})}.{claims}.{signature}",
        "rubbish": "eyJ.!.!",
    }
    assert {why: (await whoami(api, token)).status_code for why, token in bad.items()} == dict.fromkeys(bad, 401)
    assert "expired" in (await whoami(api, bad["expired"])).text
    assert provider.key_fetches == 1


async def test_keys_rotate_and_outlast_an_outage(api, provider, monkeypatch):
    monkeypatch.setattr(oidc, "REFETCH_AFTER_S", 0)
    old = provider.token()
    ok(await whoami(api, old))
    provider.keys.append(RSAKey.generate_key(2048, auto_kid=True))
    new = provider.token(alg="RS256")
    ok(await whoami(api, new))

    del provider.keys[0]
    monkeypatch.setattr(oidc, "KEYS_FRESH_S", 0)
    problem(await whoami(api, old), 401, "unauthenticated")

    provider.down = True
    ok(await whoami(api, new))
    monkeypatch.setattr(oidc, "KEYS_USABLE_S", 0)
    problem(await whoami(api, new), 503, "provider_unavailable")
    ok(await api.get("/whoami"))


async def test_a_published_key_that_we_cannot_read_spoils_no_other(api, provider):
    provider.other_keys = [
        {"kty": "EC", "crv": "BP-256", "x": "AA", "y": "AA", "kid": "another curve"},
        {"kty": "RSA", "x5c": ["AA"], "kid": "only a certificate"},
    ]
    ok(await whoami(api, provider.token()))
    problem(await whoami(api, provider.token(kid="another curve")), 401, "unauthenticated")


async def test_the_providers_certificate_is_verified(serve, provider):
    api = await serve(reconcile=False, **provider.settings | {"oidc_ca_file": None})
    problem(await whoami(api, provider.token()), 503, "provider_unavailable")
    assert provider.key_fetches == 0


async def test_an_audience_and_claims_of_the_sites_own(serve, provider):
    own = {"oidc_audience": "api://gpus", "oidc_groups_claim": "realm.roles", "oidc_name_claim": "login"}
    api = await serve(reconcile=False, **provider.settings | own)
    claims = {"realm": {"roles": ["staff"]}, "login": "ada\0"}
    found = ok(await whoami(api, provider.token(aud=["api://gpus", "other"], **claims)))
    assert (found["name"], found["role"]) == ("ada\ufffd", "viewer")
    problem(await whoami(api, provider.token(**claims)), 401, "unauthenticated")


async def test_the_code_flow(api, provider):
    client = oidc.Provider(api.plane.replica)

    async def begin():
        flow = oidc.Flow.new("https://fabric.example.net/back")
        return flow, provider.authorize(await client.authorization_url(flow))

    flow, answer = await begin()
    signed_in = await client.exchange(flow, **answer)
    assert (signed_in.caller.name, signed_in.caller.role) == ("ada@example.net", "admin")
    assert signed_in.expires_at.timestamp() == pytest.approx(time.time() + 600, abs=60)
    with pytest.raises(Rejected, match="used already"):
        await client.exchange(flow, **answer)

    for field, message in {"state": "this browser", "nonce": "another sign-in", "verifier": "expired"}.items():
        flow, answer = await begin()
        with pytest.raises(Rejected, match=message):
            await client.exchange(replace(flow, **{field: "öther"}), **answer)


async def test_userinfo_supplies_only_what_the_id_token_lacks_and_only_of_the_same_person(api, provider):
    client, provider.claims = oidc.Provider(api.plane.replica), {"sub": "u1", "email": "ada@example.net"}

    async def sign_in(**userinfo):
        flow, provider.userinfo = oidc.Flow.new("https://fabric.example.net/back"), userinfo
        return await client.exchange(flow, **provider.authorize(await client.authorization_url(flow)))

    signed_in = await sign_in(sub="u1", groups=["staff"], email="other@example.net", exp=2**31)
    assert (signed_in.caller.name, signed_in.caller.role) == ("ada@example.net", "viewer")
    assert signed_in.expires_at.timestamp() == pytest.approx(time.time() + 600, abs=60)
    for userinfo in ({"sub": "u2", "groups": ["admins"]}, {"groups": ["admins"]}, {}):
        with pytest.raises(oidc.ProviderUnavailable):
            await sign_in(**userinfo)
    with pytest.raises(oidc.NoRole, match="no 'groups' claim for ada"):
        await sign_in(sub="u1")


async def test_failures_are_limited_by_address_and_lock_out_no_valid_token(serve):
    api = await serve(reconcile=False, sign_in_failures_per_minute=3)
    viewer = await api.headers_for("viewer")
    # Only the last address was written by the trusted proxy.
    replies = [await whoami(api, "wrong", f"192.0.2.{n}, 198.51.100.7") for n in range(5)]
    assert [reply.status_code for reply in replies] == [401, 401, 401, 429, 429]
    assert problem(replies[-1], 429, "rate_limited") and replies[-1].headers["retry-after"] == "60"
    problem(await whoami(api, "wrong", "198.51.100.8"), 401, "unauthenticated")

    with mock.patch.object(Queries, "bind", side_effect=Queries.bind) as statements:
        ok(await api.get("/whoami", headers=viewer | {"X-Forwarded-For": "198.51.100.7"}))
    assert sum("tokens" in call.args[0] for call in statements.call_args_list) == 1


async def test_a_forwarded_address_counts_only_from_a_trusted_proxy(serve):
    api = await serve(reconcile=False, sign_in_failures_per_minute=2, trusted_proxies="10.0.0.0/8")
    assert [(await whoami(api, "wrong", f"192.0.2.{n}")).status_code for n in range(3)] == [401, 401, 429]


def test_the_limit_covers_an_ipv6_network_and_ends():
    now = [0]
    throttle = Throttle(1, lambda: now[0])

    def fail(address):
        with pytest.raises(Rejected) as caught, throttle.attempt(address):
            raise Rejected("unauthenticated", "No.")
        return caught.value.code

    assert [fail("2001:db8::1"), fail("2001:db8::2")] == ["unauthenticated", "rate_limited"]
    with pytest.raises(Rejected, match="Too many"):
        throttle.check("2001:db8::3")
    now[0] = 60
    throttle.check("2001:db8::3")
    assert fail("2001:db8::1") == "unauthenticated"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OIDC_ISSUER", "http://id.example.net", "OIDC_ISSUER: an https:// address"),
        ("OIDC_ISSUER", "id.example.net", "OIDC_ISSUER: .*URL"),
        ("OIDC_ISSUER", "https://id.example.net", "go together"),
        ("OIDC_ROLES", "admins=admin", "OIDC_ROLES: write JSON"),
        ("OIDC_ROLES", '{"blue-team": "tenant"}', "'tenant' is not admin"),
        ("TRUSTED_PROXIES", "10.0.0.0/8, proxy", "TRUSTED_PROXIES: .*network"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(f"FABRICMGR_{name}", value)
    with pytest.raises(SettingsError, match=message):
        Settings()
