"""Sign-in through an OpenID Connect provider: bearer JWTs for the API, and the code flow for the console.

Whatever goes wrong is raised as `Rejected`.

joserfc checks every token. Authlib's OpenID client (1.10) is not used, because it keeps trusting a key that the
provider has withdrawn, refuses every token if one published key has an unknown curve, and deprecates httpx.
"""

import asyncio
import base64
import hashlib
import math
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Self
from urllib.parse import quote_plus

import httpx
import structlog
from joserfc import jws, jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet, import_key
from pydantic import AfterValidator, BaseModel

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import TENANT_ROLES, Caller, Role
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.settings import protected_url, reveal, trusting
from fabricmgr.store.operations import tenants

log = structlog.get_logger()

# Public-key algorithms alone: with `none` or an HMAC, anyone who knows the published keys could sign.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "Ed25519", "EdDSA")
_SIGNATURES = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_STRONGEST_FIRST: tuple[Role, ...] = ("admin", "operator", "viewer", "tenant_admin", "tenant")
_CLOCK_SKEW_S = 30
_TIMEOUT_S = 5
KEYS_FRESH_S = 300.0
KEYS_USABLE_S = 3600.0  # while the provider cannot be reached
REFETCH_AFTER_S = 5.0  # so that made-up key ids cannot turn us against the provider


class ProviderUnavailable(Rejected):
    def __init__(self) -> None:
        detail = "The identity provider cannot be used; the server's log says why. API tokens still work."
        super().__init__("provider_unavailable", ForAnyone(detail))


class NoRole(Rejected):
    """The provider vouches for this person, whose groups give no role here."""

    def __init__(self, name: str, detail: str) -> None:
        super().__init__("forbidden", ForAnyone(detail))
        self.name = name


@dataclass(frozen=True, slots=True)
class Flow:
    """One browser's sign-in, from its leaving for the provider until it returns."""

    redirect_uri: str
    state: str
    nonce: str
    verifier: str = field(repr=False)

    @classmethod
    def new(cls, redirect_uri: str) -> Self:
        return cls(redirect_uri, secrets.token_urlsafe(24), secrets.token_urlsafe(24), secrets.token_urlsafe(48))


@dataclass(frozen=True, slots=True)
class SignedIn:
    caller: Caller
    expires_at: datetime


_Endpoint = Annotated[str, AfterValidator(protected_url)]


class _Discovery(BaseModel):
    issuer: str
    jwks_uri: _Endpoint
    # A provider of workload identities has none of these.
    authorization_endpoint: _Endpoint | None = None
    token_endpoint: _Endpoint | None = None
    userinfo_endpoint: str | None = None  # checked when it is used, since most sign-ins do without it
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


class _Tokens(BaseModel, hide_input_in_errors=True):
    id_token: str
    access_token: str | None = None


@dataclass(frozen=True, slots=True)
class _Published:
    discovery: _Discovery
    keys: KeySet
    at: float


class Provider:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._settings = settings = replica.settings
        self._issuer, self._client_id = settings.oidc_issuer or "", settings.oidc_client_id or ""
        self._tls = trusting(settings.oidc_ca_file, "OIDC_CA_FILE")
        self._published: _Published | None = None
        self._asked_at = -math.inf
        self._asking = asyncio.Lock()

    async def bearer(self, token: str) -> SignedIn:
        return await self._identify(await self._verify(token, self._settings.oidc_audience or self._client_id))

    async def authorization_url(self, flow: Flow) -> str:
        endpoint = (await self._current()).discovery.authorization_endpoint
        challenge = base64.urlsafe_b64encode(hashlib.sha256(flow.verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": flow.redirect_uri,
            "scope": self._settings.oidc_scopes,
            "state": flow.state,
            "nonce": flow.nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        with _blaming_the_provider():
            return str(httpx.URL(_offered(endpoint)).copy_merge_params(query))

    async def exchange(self, flow: Flow, code: str, state: str) -> SignedIn:
        """Finish a sign-in, with the `code` and `state` that the provider sent the browser back with."""
        if not secrets.compare_digest(state.encode(errors="replace"), flow.state.encode(errors="replace")):
            raise Rejected("unauthenticated", ForAnyone("This sign-in was not started in this browser. Start again."))
        tokens = await self._redeem(flow, code)
        claims = await self._verify(tokens.id_token, self._client_id)
        if claims.get("nonce") != flow.nonce or claims.get("azp", self._client_id) != self._client_id:
            raise Rejected(
                "unauthenticated", ForAnyone("The provider's answer belongs to another sign-in. Start again.")
            )
        if tokens.access_token and _claim(claims, self._settings.oidc_groups_claim) is None:
            claims = {**await self._userinfo(tokens.access_token, claims["sub"]), **claims}
        return await self._identify(claims)

    async def _redeem(self, flow: Flow, code: str) -> _Tokens:
        discovery = (await self._current()).discovery
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": flow.redirect_uri,
            "code_verifier": flow.verifier,
        }
        secret, auth = reveal(self._settings.oidc_client_secret), None
        if secret and "client_secret_basic" in discovery.token_endpoint_auth_methods_supported:
            auth = quote_plus(self._client_id), quote_plus(secret)  # Okta refuses a client that is in the form too.
        else:
            form |= {"client_id": self._client_id} | ({"client_secret": secret} if secret else {})
        with _blaming_the_provider():
            async with asyncio.timeout(_TIMEOUT_S), httpx.AsyncClient(verify=self._tls, auth=auth) as http:
                reply = await http.post(_offered(discovery.token_endpoint), data=form)
            if reply.is_client_error and (error := reply.json()["error"]):
                if error == "invalid_grant":
                    raise Rejected(
                        "unauthenticated", ForAnyone("This sign-in has expired or was used already. Start again.")
                    )
                raise ValueError(f"its token endpoint said {error!r:.80}")
            return _Tokens.model_validate_json(reply.raise_for_status().content)

    async def _userinfo(self, access_token: str, subject: str) -> Mapping[str, Any]:
        """Ask for a person's other claims. The standard puts groups and names here, and not in the ID token."""
        published = await self._current()
        if (endpoint := published.discovery.userinfo_endpoint) is None:
            return {}
        with _blaming_the_provider():
            async with asyncio.timeout(_TIMEOUT_S), httpx.AsyncClient(verify=self._tls) as http:
                reply = await http.get(protected_url(endpoint), headers={"Authorization": f"Bearer {access_token}"})
            signed = reply.raise_for_status().headers.get("content-type", "").startswith("application/jwt")
            claims = jwt.decode(reply.text, published.keys, registry=_SIGNATURES).claims if signed else reply.json()
            if claims["sub"] != subject:
                raise ValueError("its userinfo endpoint described someone else")
            return dict(claims)

    async def _verify(self, token: str, audience: str) -> Mapping[str, Any]:
        expected = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW_S,
            iss={"essential": True, "value": self._issuer},
            aud={"essential": True, "value": audience},
            sub={"essential": True},
            exp={"essential": True},
        )
        try:
            try:
                claims = jwt.decode(token, (await self._current()).keys, registry=_SIGNATURES).claims
            except InvalidKeyIdError:  # the provider may have rotated its keys
                claims = jwt.decode(token, (await self._current(anew=True)).keys, registry=_SIGNATURES).claims
            expected.validate(claims)
        except JoseError as error:
            raise Rejected(
                "unauthenticated", ForAnyone(f"This JWT is refused: {str(error).rstrip(': ')[:120]}.")
            ) from None
        except (ValueError, TypeError):
            raise Rejected("unauthenticated", ForAnyone("This JWT is malformed.")) from None
        return claims

    async def _current(self, *, anew: bool = False) -> _Published:
        """Fetch the provider's settings and keys if they are old.

        One request at a time asks the provider. The others wait for it only if they cannot do without.
        """
        if anew or self._age_s() > (KEYS_USABLE_S if self._asking.locked() else KEYS_FRESH_S):
            async with self._asking:
                if time.monotonic() - self._asked_at >= REFETCH_AFTER_S:
                    await self._fetch()
        if self._published is None or self._age_s() > KEYS_USABLE_S:
            raise ProviderUnavailable
        return self._published

    def _age_s(self) -> float:
        return time.monotonic() - self._published.at if self._published else math.inf

    async def _fetch(self) -> None:
        with suppress(ProviderUnavailable), _blaming_the_provider():
            async with asyncio.timeout(_TIMEOUT_S), httpx.AsyncClient(verify=self._tls) as http:
                reply = await http.get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
                discovery = _Discovery.model_validate_json(reply.raise_for_status().content)
                if discovery.issuer != self._issuer:
                    raise ValueError(f"it calls itself {discovery.issuer!r}, which FABRICMGR_OIDC_ISSUER must match")
                keys = _usable_keys((await http.get(discovery.jwks_uri)).raise_for_status().json())
            self._published = _Published(discovery, keys, time.monotonic())
        self._asked_at = time.monotonic()

    async def _identify(self, claims: Mapping[str, Any]) -> SignedIn:
        subject = _printable(claims["sub"])
        name = _printable(claims.get(self._settings.oidc_name_claim) or subject)
        role, tenant_name = self._grant(name, _claim(claims, self._settings.oidc_groups_claim))
        caller = Caller(f"oidc:{subject}", name, role)
        if role in TENANT_ROLES:
            async with self._replica.database.statements() as db:
                if (tenant := await tenants.find(db, tenant_name)) is None:
                    raise NoRole(name, f"Your group gives you the tenant {tenant_name}, which does not exist.")
            caller = Caller(caller.key, name, role, tenant.id, tenant.name)
        return SignedIn(caller, datetime.fromtimestamp(min(claims["exp"], 2**32), UTC))

    def _grant(self, name: str, claimed: object) -> tuple[Role, str]:
        if claimed is None:
            missing = f"The identity provider sent no {self._settings.oidc_groups_claim!r} claim for {name}"
            raise NoRole(name, f"{missing}, so no role can be given. Ask whoever runs this site.")
        groups = claimed if isinstance(claimed, list) else [claimed]
        grants = [grant.partition(":") for group, grant in self._settings.oidc_roles.items() if group in groups]
        for role in _STRONGEST_FIRST:
            names = sorted({tenant.lower() for granted, _, tenant in grants if granted == role})
            if len(names) > 1:
                raise NoRole(name, f"Your groups name several tenants ({some(names)}). Use a token for each.")
            if names:
                return role, names[0]
        raise NoRole(name, f"{name} is in no group that has a role here. Ask whoever runs this site.")


def _usable_keys(published: Mapping[str, Any]) -> KeySet:
    """Import the provider's keys.

    RFC 7517 has a key that cannot be read passed over. `import_key_set` gives up at an unknown curve.
    """
    keys = []
    for key in published["keys"]:
        with suppress(JoseError, LookupError, ValueError):
            keys.append(import_key(key))
    if not keys:
        raise ValueError("it publishes no key that we can use")
    return KeySet(keys)


def _claim(claims: Mapping[str, Any], claim: str) -> object:
    """The claim of that very name, which may be a URL, or else a path such as `realm_access.roles`."""
    found: object = claims
    for part in [claim] if claim in claims else claim.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def _printable(value: object) -> str:
    return "".join(character if character.isprintable() else "\ufffd" for character in str(value)[:255])


def _offered(endpoint: str | None) -> str:
    if endpoint is None:
        raise ValueError("it publishes no endpoints for signing in with a browser")
    return endpoint


@contextmanager
def _blaming_the_provider() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, TimeoutError, JoseError, ValueError, LookupError, TypeError) as error:
        log.warning("the identity provider cannot be used", error=f"{type(error).__name__}: {error}")
        raise ProviderUnavailable from error
