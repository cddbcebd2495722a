"""Issue, check and revoke bearer tokens."""

import hashlib
import secrets
from datetime import UTC, datetime

from pydantic import SecretStr

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.checks import visible
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Page
from fabricmgr.models.tokens import IssuedToken, NewToken, Token
from fabricmgr.settings import reveal
from fabricmgr.store import locks
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.identity import tokens
from fabricmgr.store.operations import tenants
from fabricmgr.store.paging import Paging

ADMIN = Caller("admin", "admin", "admin")


def digest(secret: str) -> bytes:
    """Hash a token for storage. Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


def matches(secret: str, setting: SecretStr | None) -> bool:
    """Compare tokens in constant time. Nothing matches a token that is not set."""
    expected = reveal(setting)
    return secrets.compare_digest(digest(secret), digest(expected)) if expected else False


async def authenticate(replica: Replica, secret: str) -> Caller:
    if matches(secret, replica.settings.admin_token):
        return ADMIN
    async with replica.database.statements() as db:
        if caller := await tokens.caller(db, digest(secret)):
            return caller
    raise Rejected("unauthenticated", ForAnyone("This token is not known, has expired or was revoked."))


async def first_admin_token(replica: Replica) -> str | None:
    """Make an admin token if there is no other way in. Only its hash is stored, so it is shown just once."""
    if replica.settings.admin_token:
        return None
    async with replica.database.transaction() as tx:
        await locks.take(tx, locks.Lock.FIRST_TOKEN)
        if await tokens.admins(tx):
            return None
        return (await _issue(tx, NewToken(name="admin", role="admin"), None, "fabricmgr")).token


async def issue(database: Database, caller: Caller, token: NewToken) -> IssuedToken:
    if token.expires_at and token.expires_at <= datetime.now(UTC):
        raise Rejected("invalid_request", "expires_at: that time has passed.")
    async with database.transaction() as tx:
        tenant = visible(caller, token.tenant, await tenants.lock(tx, token.tenant)) if token.tenant else None
        return await _issue(tx, token, tenant.id if tenant else None, caller.name)


async def _issue(tx: Tx, token: NewToken, tenant_id: int | None, actor: str) -> IssuedToken:
    secret = f"fmt_{secrets.token_urlsafe(32)}"
    stored = await tokens.insert(tx, token, digest(secret), tenant_id, actor)
    detail = f"Token {stored.id} ({token.name}, {token.role}) was issued."
    await events.append(tx, [NewEvent("token.issued", detail, actor=actor)])
    return IssuedToken(**stored.model_dump(), token=secret)


async def page(database: Database, paging: Paging, tenant: str | None = None) -> Page[Token]:
    async with database.statements() as db:
        return await tokens.page(db, paging, tenant)


async def is_last_admin(database: Database, token_id: int) -> bool:
    async with database.statements() as db:
        return await tokens.admins(db) == [token_id]


async def revoke(database: Database, caller: Caller, token_id: int) -> None:
    async with database.transaction() as tx:
        if (token := await tokens.delete(tx, token_id)) is None:
            raise Rejected("not_found", f"There is no token {token_id}.")
        detail = f"Token {token.id} ({token.name}, {token.role}) was revoked."
        await events.append(tx, [NewEvent("token.revoked", detail, actor=caller.name)])
