"""Console sessions, and the one-time links that start them. Only their digests are stored."""

from datetime import datetime
from typing import Literal, TypeAlias

from fabricmgr.domain.access import Caller
from fabricmgr.store.database import Queries, Row

Kind: TypeAlias = Literal["session", "link"]


_HOLDER = """SELECT s.caller AS key, s.name, s.role, s.tenant_id, t.name AS tenant, s.expires_at
    FROM found s LEFT JOIN tenants t ON t.id = s.tenant_id LEFT JOIN tokens k ON k.id = s.token_id
    WHERE least(s.expires_at, k.expires_at) > now() AND t.deleted_at IS NULL AND coalesce(s.admin_seal = :seal, true)"""


async def insert(
    db: Queries,
    kind: Kind,
    digest: bytes,
    caller: Caller,
    seal: bytes | None,
    lifetime_s: float,
    until: datetime | None,
) -> bool:
    """Store a session. False if the caller's token has just been revoked."""
    await db.run("DELETE FROM sessions WHERE expires_at < now()")
    source, _, number = caller.key.partition(":")
    return bool(
        await db.run(
            """INSERT INTO sessions (digest, kind, caller, name, role, tenant_id, token_id, admin_seal, expires_at)
            SELECT :digest, :kind, :caller, :name, :role, :tenant_id, :token_id, :seal,
                least(now() + make_interval(secs => :lifetime_s), :until)
            WHERE CAST(:token_id AS int) IS NULL OR EXISTS (SELECT FROM tokens WHERE id = :token_id FOR KEY SHARE)""",
            digest=digest,
            kind=kind,
            caller=caller.key,
            name=caller.name,
            role=caller.role,
            tenant_id=caller.tenant_id,
            token_id=int(number) if source == "token" else None,
            seal=seal,
            lifetime_s=lifetime_s,
            until=until,
        )
    )


async def holder(db: Queries, digest: bytes, seal: bytes) -> Caller | None:
    found = "SELECT * FROM sessions WHERE digest = :digest AND kind = 'session'"
    row = await db.row(f"WITH found AS ({found}) {_HOLDER}", digest=digest, seal=seal)
    return _caller(row) if row else None


async def take_link(db: Queries, digest: bytes, seal: bytes) -> tuple[Caller, datetime] | None:
    """Use up a sign-in link. Returns whose it was, and when it would have expired."""
    found = "DELETE FROM sessions WHERE digest = :digest AND kind = 'link' RETURNING *"
    row = await db.row(f"WITH found AS ({found}) {_HOLDER}", digest=digest, seal=seal)
    return (_caller(row), row["expires_at"]) if row else None


async def delete(db: Queries, digest: bytes) -> None:
    await db.run("DELETE FROM sessions WHERE digest = :digest", digest=digest)


def _caller(row: Row) -> Caller:
    return Caller(row["key"], row["name"], row["role"], row["tenant_id"], row["tenant"])
