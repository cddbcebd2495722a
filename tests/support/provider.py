"""An OpenID Connect provider over TLS, which signs in whoever asks and checks the client as a real one does."""

import base64
import hashlib
import secrets
import time
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import trustme
from joserfc import jwt
from joserfc.jwk import ECKey
from litestar import Litestar, Request, Response, get, post
from litestar.response import Redirect

from tests.support.servers import serving

CLIENT_ID, CLIENT_SECRET = "fabricmgr", "a secret: with + and %"
ROLES = {
    "admins": "admin",
    "operators": "operator",
    "staff": "viewer",
    "blue-team": "tenant:blue",
    "blue-leads": "tenant_admin:blue",
    "gold-team": "tenant:gold",
}


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


class IdentityProvider:
    def __init__(self):
        self.url = self.settings = None
        self.keys = [new_key()]
        self.claims = {"sub": "u1", "email": "ada@example.net", "groups": ["admins"]}  # of whoever signs in next
        self.other_keys = []  # published as they are, and never used
        self.userinfo = None  # with none, that endpoint fails
        self.key_fetches = 0
        self.down = False
        self._codes = {}

    def token(self, key=None, alg="ES256", kid=None, **claims):
        """A claim given as None is left out."""
        key = key or self.keys[-1]
        claims = {"iss": self.url, "aud": CLIENT_ID, "exp": int(time.time()) + 600, **self.claims, **claims}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": alg, "kid": kid or key.kid}, present, key, algorithms=[alg])

    def authorize(self, url):
        """What the browser is sent back with."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert (asked["client_id"], asked["response_type"], asked["code_challenge_method"]) == (
            CLIENT_ID,
            "code",
            "S256",
        )
        self._codes[code := secrets.token_hex()] = asked
        return {"code": code, "state": asked["state"]}

    def app(self):
        @get("/.well-known/openid-configuration")
        async def discovery() -> Response:
            paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize", "token_endpoint": "token"}
            paths["userinfo_endpoint"] = "userinfo"
            document = {"issuer": self.url} | {name: f"{self.url}/{path}" for name, path in paths.items()}
            return Response(document, status_code=503 if self.down else 200)

        @get("/keys")
        async def keys() -> dict:
            self.key_fetches += 1
            return {"keys": self.other_keys + [key.as_dict(private=False) for key in self.keys]}

        @get("/authorize")
        async def authorize(request: Request) -> Redirect:
            return Redirect(f"{request.query_params['redirect_uri']}?{urlencode(self.authorize(str(request.url)))}")

        @post("/token", status_code=200)
        async def token(request: Request) -> Response:
            form = dict(parse_qsl((await request.body()).decode()))
            client = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
            if [unquote_plus(part) for part in client.split(":")] != [CLIENT_ID, CLIENT_SECRET]:
                return Response({"error": "invalid_client"}, status_code=401)
            if "client_id" in form:  # as Okta does
                return Response({"error": "invalid_request"}, status_code=401)
            asked = self._codes.pop(form["code"], {})
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
            if (asked.get("code_challenge"), asked.get("redirect_uri")) != (proof.rstrip("="), form["redirect_uri"]):
                return Response({"error": "invalid_grant"}, status_code=400)
            return Response({"token_type": "Bearer", "access_token": "x", "id_token": self.token(nonce=asked["nonce"])})

        @get("/userinfo")
        async def userinfo(request: Request) -> Response:
            assert request.headers["authorization"] == "Bearer x"
            return Response(self.userinfo, status_code=200 if self.userinfo else 503)

        return Litestar([discovery, keys, authorize, token, userinfo], logging_config=None, openapi_config=None)


@asynccontextmanager
async def identity_provider(folder):
    """Pass its `settings` to `serve`."""
    authority, provider = trustme.CA(), IdentityProvider()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "provider.pem")
    async with serving(provider.app(), ssl_certfile=folder / "provider.pem") as provider.url:
        provider.settings = {
            "oidc_issuer": provider.url,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": CLIENT_SECRET,
            "oidc_ca_file": folder / "ca.pem",
            "oidc_roles": ROLES,
        }
        yield provider
