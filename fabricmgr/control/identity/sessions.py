"""Sign a browser in. A session lasts no longer than the token that started it, and never holds that token."""

import hmac
import secrets
from datetime import datetime

from fabricmgr.control.identity.tokens import ADMIN, digest
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller, Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import Settings, reveal
from fabricmgr.store.database import Database
from fabricmgr.store.identity import sessions

SESSION_S = 12 * 3600
LINK_S = 3600
LINK_PATH = "/sign-in/link"


def by_sso(caller: Caller) -> bool:
    return caller.key.startswith("oidc:")


async def start(replica: Replica, caller: Caller, until: datetime | None = None) -> str:
    """Start a session, and return its cookie's secret. `until` is when a provider's token expires."""
    if not caller.may(Right.READ_OWN):
        raise Rejected("forbidden", ForAnyone(f"The role {caller.role} has no page in the console. Use another token."))
    return await _issue(replica, "session", caller, SESSION_S, until)


async def resume(replica: Replica, secret: str) -> Caller:
    async with replica.database.statements() as db:
        if caller := await sessions.holder(db, digest(secret), _seal(replica.settings, secret)):
            return caller
    raise Rejected("unauthenticated", ForAnyone("Your session has ended. Sign in again."))


async def end(database: Database, secret: str) -> None:
    async with database.statements() as db:
        await sessions.delete(db, digest(secret))


async def link(replica: Replica, caller: Caller, until: datetime | None = None) -> str:
    """A path that signs in once. Its code is in the query string, which is not logged."""
    return f"{LINK_PATH}?code={await _issue(replica, 'link', caller, LINK_S, until)}"


async def redeem(replica: Replica, code: str) -> str:
    """Start a session from a link."""
    async with replica.database.statements() as db:
        if (taken := await sessions.take_link(db, digest(code), _seal(replica.settings, code))) is None:
            raise Rejected(
                "unauthenticated", ForAnyone("This link has been used or has expired. Sign in with a token.")
            )
    caller, expires_at = taken
    return await start(replica, caller, expires_at if by_sso(caller) else None)


async def _issue(
    replica: Replica, kind: sessions.Kind, caller: Caller, lifetime_s: float, until: datetime | None
) -> str:
    secret = secrets.token_urlsafe(32)
    seal = _seal(replica.settings, secret) if caller.key == ADMIN.key else None
    async with replica.database.statements() as db:
        if await sessions.insert(db, kind, digest(secret), caller, seal, lifetime_s, until):
            return secret
    raise Rejected("unauthenticated", ForAnyone("This token was revoked."))


def _seal(settings: Settings, secret: str) -> bytes:
    """Ties a session to the admin token. Its key is not stored, so a copy of the database cannot test guesses."""
    return hmac.digest(secret.encode(), (reveal(settings.admin_token) or "").encode(), "sha256")
