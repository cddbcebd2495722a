"""Sign a browser in. A session lasts no longer than the token that started it, and never holds that token."""

import hmac
import secrets
from datetime import datetime

from fabricmgr.control.access import ADMIN, digest
from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import reveal
from fabricmgr.store import sessions

SESSION_S = 12 * 3600
LINK_S = 3600
LINK_PATH = "/sign-in/link"


def by_sso(caller: Caller) -> bool:
    return caller.key.startswith("oidc:")


async def start(plane: Plane, caller: Caller, until: datetime | None = None) -> str:
    """The secret for the cookie. `until` is the expiry of a token that is not one of ours."""
    return await _issue(plane, "session", caller, SESSION_S, until)


async def resume(plane: Plane, secret: str) -> Caller:
    async with plane.database.statements() as tx:
        if caller := await sessions.holder(tx, digest(secret), _seal(plane, secret)):
            return caller
    raise Rejected("unauthenticated", "Your session has ended. Sign in again.")


async def end(plane: Plane, secret: str) -> None:
    async with plane.database.statements() as tx:
        await sessions.delete(tx, digest(secret))


async def link(plane: Plane, caller: Caller, until: datetime | None = None) -> str:
    """A path that signs in once. Its code is in the query string, which is not logged."""
    return f"{LINK_PATH}?code={await _issue(plane, 'link', caller, LINK_S, until)}"


async def redeem(plane: Plane, code: str) -> str:
    """Start a session from a link."""
    async with plane.database.statements() as tx:
        if (taken := await sessions.take_link(tx, digest(code), _seal(plane, code))) is None:
            raise Rejected("unauthenticated", "This link has been used or has expired. Sign in with a token.")
    caller, expires_at = taken
    return await start(plane, caller, expires_at if by_sso(caller) else None)


async def _issue(plane: Plane, kind: sessions.Kind, caller: Caller, lifetime_s: float, until: datetime | None) -> str:
    secret = secrets.token_urlsafe(32)
    seal = _seal(plane, secret) if caller.key == ADMIN.key else None
    async with plane.database.statements() as tx:
        if await sessions.insert(tx, kind, digest(secret), caller, seal, lifetime_s, until):
            return secret
    raise Rejected("unauthenticated", "This token was revoked.")


def _seal(plane: Plane, secret: str) -> bytes:
    """Ties a session to the admin token. Its key is not stored, so a copy of the database cannot test guesses."""
    return hmac.digest(secret.encode(), (reveal(plane.settings.admin_token) or "").encode(), "sha256")
