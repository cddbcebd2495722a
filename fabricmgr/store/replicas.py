"""Heartbeats, claims and the sharing out of devices, all by the database's clock."""

from collections.abc import Collection, Sequence
from uuid import UUID

from fabricmgr.store.database import Tx

CHANNEL = "fabricmgr"


async def join(tx: Tx, replica: UUID, name: str, reconciles: bool, ttl_s: float) -> None:
    await tx.run(
        """INSERT INTO replicas (id, name, reconciles, expires_at)
        VALUES (:id, :name, :reconciles, clock_timestamp() + make_interval(secs => :ttl_s))""",
        id=replica,
        name=name,
        reconciles=reconciles,
        ttl_s=ttl_s,
    )


async def renew(tx: Tx, replica: UUID, ttl_s: float) -> bool:
    """False once its work has been taken over."""
    sql = "UPDATE replicas SET expires_at = clock_timestamp() + make_interval(secs => :ttl_s) WHERE id = :id"
    return await tx.run(sql, id=replica, ttl_s=ttl_s) == 1


async def leave(tx: Tx, replica: UUID) -> None:
    await tx.run("DELETE FROM replicas WHERE id = :id", id=replica)


async def drop_silent(tx: Tx, ttl_s: float) -> Sequence[str]:
    """Nobody could heartbeat while PostgreSQL was down, so after a restart everyone gets one more term."""
    return await tx.values(
        """DELETE FROM replicas WHERE id IN (
            SELECT id FROM replicas
            WHERE expires_at < now() AND pg_postmaster_start_time() + make_interval(secs => :ttl_s) < now()
            FOR UPDATE SKIP LOCKED)
        RETURNING name""",
        ttl_s=ttl_s,
    )


async def open_claim(tx: Tx, claim: UUID, replica: UUID) -> bool:
    sql = "INSERT INTO claims (id, replica_id) SELECT :claim, id FROM replicas WHERE id = :replica FOR KEY SHARE"
    return await tx.run(sql, claim=claim, replica=replica) == 1


async def close_claims(tx: Tx, claims: Collection[UUID]) -> int:
    """How many were still held. This is the fence: only who closes a claim may record what came of it."""
    return await tx.run("DELETE FROM claims WHERE id = ANY(:claims)", claims=list(claims))


async def claims_of(tx: Tx, replica: UUID) -> Sequence[UUID]:
    return await tx.values("SELECT id FROM claims WHERE replica_id = :id", id=replica)


async def take_share(tx: Tx, replica: UUID) -> dict[int, int]:
    """Move toward an even share of the devices. Returns the revision of each that is now this replica's."""
    surplus = await tx.value(
        """SELECT count(*) FILTER (WHERE replica_id = :id) - CAST(ceil(
            count(*) / greatest(1.0, (SELECT count(*) FROM replicas WHERE reconciles AND expires_at > now()))) AS int)
        FROM devices WHERE address IS NOT NULL""",
        id=replica,
    )
    if surplus < 0:
        await tx.run(
            """UPDATE devices SET replica_id = (SELECT id FROM replicas WHERE id = :id) WHERE id IN (
                SELECT id FROM devices WHERE replica_id IS NULL AND address IS NOT NULL
                ORDER BY kind DESC, id LIMIT :count FOR NO KEY UPDATE SKIP LOCKED)""",
            id=replica,
            count=-surplus,
        )
    elif surplus > 0:
        await tx.run(
            """UPDATE devices SET replica_id = NULL WHERE id IN (
                SELECT id FROM devices WHERE replica_id = :id
                ORDER BY id DESC LIMIT :count FOR NO KEY UPDATE SKIP LOCKED)""",
            id=replica,
            count=surplus,
        )
        await notify(tx, ["devices"])
    rows = await tx.rows("SELECT id, revision FROM devices WHERE replica_id = :id AND address IS NOT NULL", id=replica)
    return {row["id"]: row["revision"] for row in rows}


async def notify(tx: Tx, topics: Collection[str]) -> None:
    """Wake whoever waits on these topics, in any replica, once the transaction commits."""
    if topics:
        sql = "SELECT pg_notify(:channel, topic) FROM unnest(CAST(:topics AS text[])) topic"
        await tx.run(sql, channel=CHANNEL, topics=list(topics))
