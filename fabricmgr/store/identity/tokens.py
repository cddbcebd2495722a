"""Bearer tokens. Only their digests are stored."""

from fabricmgr.domain.access import Caller
from fabricmgr.models.base import Page
from fabricmgr.models.tokens import NewToken, Token
from fabricmgr.store.database import Queries
from fabricmgr.store.paging import Paging

_TENANT = "(SELECT name FROM tenants WHERE id = tenant_id) AS tenant"
_TOKEN = f"id, name, role, {_TENANT}, created_at, created_by, expires_at"


async def insert(db: Queries, token: NewToken, digest: bytes, tenant_id: int | None, actor: str) -> Token:
    rows = await db.rows(
        f"""INSERT INTO tokens (digest, name, role, tenant_id, created_by, expires_at)
        VALUES (:digest, :name, :role, :tenant_id, :actor, :expires_at) RETURNING {_TOKEN}""",
        digest=digest,
        name=token.name,
        role=token.role,
        tenant_id=tenant_id,
        actor=actor,
        expires_at=token.expires_at,
    )
    return Token(**rows[0])


async def caller(db: Queries, digest: bytes) -> Caller | None:
    row = await db.row(
        f"""SELECT 'token:' || id AS key, name, role, tenant_id, {_TENANT} FROM tokens
        WHERE digest = :digest AND coalesce(expires_at > now(), true)""",
        digest=digest,
    )
    return Caller(**row) if row else None


async def admins(db: Queries) -> list[int]:
    """The ids of the admin tokens that still work."""
    return list(await db.values("SELECT id FROM tokens WHERE role = 'admin' AND coalesce(expires_at > now(), true)"))


async def page(db: Queries, paging: Paging, tenant: str | None = None) -> Page[Token]:
    rows = await db.rows(
        f"""SELECT * FROM (SELECT {_TOKEN} FROM tokens WHERE id > CAST(:cursor AS bigint)) t
        WHERE CAST(:tenant AS text) IS NULL OR lower(tenant) = lower(:tenant) ORDER BY id LIMIT :fetch""",
        cursor=paging.position or 0,
        fetch=paging.fetch,
        tenant=tenant,
    )
    return paging.page(rows, lambda row: Token(**row), "id")


async def delete(db: Queries, token_id: int) -> Token | None:
    row = await db.row(f"DELETE FROM tokens WHERE id = :id RETURNING {_TOKEN}", id=token_id)
    return Token(**row) if row else None
