"""Sign a browser in. A session lasts no longer than the token that started it, and never holds that token."""

import hmac
import secrets

from fabricmgr.control.access import ADMIN, digest
from fabricmgr.control.plane import Plane
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import reveal
from fabricmgr.store import sessions

SESSION_S = 12 * 3600
LINK_S = 3600
LINK_PATH = "/sign-in/link"


async def start(plane: Plane, caller: Caller) -> str:
    """The secret for the cookie."""
    return await _issue(plane, "session", caller, SESSION_S)


async def resume(plane: Plane, secret: str) -> Caller:
    async with plane.database.statements() as tx:
        if caller := await sessions.holder(tx, digest(secret), _seal(plane, secret)):
            return caller
    raise Rejected("unauthenticated", "Your session has ended. Sign in again.")


async def end(plane: Plane, secret: str) -> None:
    async with plane.database.statements() as tx:
        await sessions.delete(tx, digest(secret))


async def link(plane: Plane, caller: Caller) -> str:
    """A path that signs in once. Its code is in the query string, which is not logged."""
    return f"{LINK_PATH}?code={await _issue(plane, 'link', caller, LINK_S)}"


async def redeem(plane: Plane, code: str) -> Caller:
    async with plane.database.statements() as tx:
        if caller := await sessions.take_link(tx, digest(code), _seal(plane, code)):
            return caller
    raise Rejected("unauthenticated", "This link has been used or has expired. Sign in with a token.")


async def _issue(plane: Plane, kind: sessions.Kind, caller: Caller, lifetime_s: float) -> str:
    secret = secrets.token_urlsafe(32)
    seal = _seal(plane, secret) if caller.key == ADMIN.key else None
    async with plane.database.statements() as tx:
        if await sessions.insert(tx, kind, digest(secret), caller, seal, lifetime_s):
            return secret
    raise Rejected("unauthenticated", "This token was revoked.")


def _seal(plane: Plane, secret: str) -> bytes:
    """Ties a session to the admin token. Its key is not stored, so a copy of the database cannot test guesses."""
    return hmac.digest(secret.encode(), (reveal(plane.settings.admin_token) or "").encode(), "sha256")
