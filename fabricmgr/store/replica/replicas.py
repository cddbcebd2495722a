"""Heartbeats, claims and the sharing out of devices, all by the database's clock."""

from collections.abc import Collection, Sequence
from importlib.metadata import version
from uuid import UUID

from fabricmgr.store.database import Queries, Tx

CHANNEL = "fabricmgr"


async def join(db: Queries, replica: UUID, name: str, reconciles: bool, ttl_s: float) -> None:
    await db.run(
        """INSERT INTO replicas (id, name, reconciles, version, expires_at)
        VALUES (:id, :name, :reconciles, :version, clock_timestamp() + make_interval(secs => :ttl_s))""",
        id=replica,
        name=name,
        reconciles=reconciles,
        version=version("fabricmgr"),
        ttl_s=ttl_s,
    )


async def renew(db: Queries, replica: UUID, ttl_s: float) -> bool:
    """Extend a replica's lease. False once its work has been taken over."""
    sql = "UPDATE replicas SET expires_at = clock_timestamp() + make_interval(secs => :ttl_s) WHERE id = :id"
    return await db.run(sql, id=replica, ttl_s=ttl_s) == 1


async def leave(db: Queries, replica: UUID) -> None:
    await db.run(
        """WITH unwatched AS (UPDATE devices SET unwatched_since = least(unwatched_since, now()) WHERE replica_id = :id)
        DELETE FROM replicas WHERE id = :id""",
        id=replica,
    )


async def drop_silent(db: Queries, ttl_s: float) -> Sequence[str]:
    """Delete the replicas whose leases have run out.

    Nobody could heartbeat while PostgreSQL was down, so after a restart everyone gets one more term.
    """
    return await db.values(
        """WITH silent AS (
            SELECT id, expires_at - make_interval(secs => :ttl_s) AS last_heard FROM replicas
            WHERE expires_at < now() AND pg_postmaster_start_time() + make_interval(secs => :ttl_s) < now()
            FOR UPDATE SKIP LOCKED),
        unwatched AS (
            UPDATE devices SET unwatched_since = least(unwatched_since, last_heard)
            FROM silent WHERE replica_id = silent.id)
        DELETE FROM replicas WHERE id IN (SELECT id FROM silent) RETURNING name""",
        ttl_s=ttl_s,
    )


async def open_claim(tx: Tx, claim: UUID, replica: UUID, device_id: int | None = None) -> bool:
    sql = """INSERT INTO claims (id, replica_id, device_id)
        SELECT :claim, id, :device FROM replicas WHERE id = :replica FOR KEY SHARE"""
    return await tx.run(sql, claim=claim, replica=replica, device=device_id) == 1


async def close_claims(db: Queries, claims: Collection[UUID]) -> int:
    """Returns how many were still open."""
    return await db.run("DELETE FROM claims WHERE id = ANY(:claims)", claims=list(claims))


async def claims_of(db: Queries, replica: UUID) -> Sequence[UUID]:
    return await db.values("SELECT id FROM claims WHERE replica_id = :id", id=replica)


async def take_share(db: Queries, replica: UUID) -> dict[int, int]:
    """Move toward an even share of the devices. Returns the revision of each that is now this replica's."""
    surplus = await db.value(
        """SELECT count(*) FILTER (WHERE replica_id = :id) - CAST(ceil(
            count(*) / greatest(1.0, (SELECT count(*) FROM replicas WHERE reconciles AND expires_at > now()))) AS int)
        FROM devices WHERE address IS NOT NULL""",
        id=replica,
    )
    if surplus < 0:
        await db.run(
            """UPDATE devices SET replica_id = (SELECT id FROM replicas WHERE id = :id FOR KEY SHARE) WHERE id IN (
                SELECT id FROM devices WHERE replica_id IS NULL AND address IS NOT NULL
                ORDER BY kind DESC, id LIMIT :count FOR NO KEY UPDATE SKIP LOCKED)""",
            id=replica,
            count=-surplus,
        )
    elif surplus > 0:
        await db.run(
            """UPDATE devices SET replica_id = NULL WHERE id IN (
                SELECT id FROM devices WHERE replica_id = :id
                ORDER BY id DESC LIMIT :count FOR NO KEY UPDATE SKIP LOCKED)""",
            id=replica,
            count=surplus,
        )
        await notify(db, ["devices"])
    rows = await db.rows("SELECT id, revision FROM devices WHERE replica_id = :id AND address IS NOT NULL", id=replica)
    return {row["id"]: row["revision"] for row in rows}


async def notify(db: Queries, topics: Collection[str]) -> None:
    """Wake whoever waits on these topics, in any replica, once the transaction commits."""
    if topics:
        sql = "SELECT pg_notify(:channel, topic) FROM unnest(CAST(:topics AS text[])) topic"
        await db.run(sql, channel=CHANNEL, topics=list(topics))
