"""Whether the database may have lost commits, so that its records must not be imposed on the devices.

There are two degrees. After a failover each device is *uncompared* until a reading of it has agreed with the records.
After a restore, or a comparison that failed, the whole site is *in recovery* until an operator resumes it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from fabricmgr.models.maintenance import RecoveryCause
from fabricmgr.store.database import Queries, Tx

# A replica of the first release lifts the pause without clearing the column.
RECOVERY = "(SELECT recovery FROM site WHERE paused IS NOT NULL)"

# Clients hold event ids, tenant ids and ETags that the database has lost, and none may come to mean something else.
# Each counter jumps to the clock, which is ahead of wherever it had got to, even after an earlier jump.
# An older backup lacks some of the tables, whose counters are then NULL and left alone.
_SECONDS = "CAST(extract(epoch FROM now() - '2025-01-01Z') AS int)"
SKIP_LOST_IDS = (
    f"UPDATE site SET revision = greatest(revision + 1, {_SECONDS})",
    f"UPDATE tenants SET revision = greatest(revision + 1, {_SECONDS})",
    f"SELECT setval('event_positions', greatest(nextval('event_positions'), {_SECONDS} * CAST(1000 AS bigint)))",
    f"""SELECT setval(counter, greatest(nextval(counter), {_SECONDS}))
    FROM unnest(ARRAY['tenants', 'tokens', 'reservations', 'repairs', 'node_failures', 'maintenance_windows']) counted,
        to_regclass(counted || '_id_seq') counter""",
)


def uncompared(device: str) -> str:
    """SQL for whether a row of `devices` awaits comparison. It is true from the instant of a promotion."""
    return f"({device}.address IS NOT NULL AND {device}.timeline <> (SELECT current_timeline()))"


def why_paused(device: str) -> str:
    """SQL for why nothing is written to a row of `devices`, or NULL."""
    return f"""coalesce((SELECT paused FROM site), {device}.paused, 'maintenance window ' || {device}.pause_window,
        CASE WHEN {uncompared(device)}
        THEN 'the database may have lost changes, and has yet to be compared with this device' END)"""


# Of a GPU `g` in its rack `r`: someone else runs on it, or may, so its ports must join no PKey.
CONTESTED = f"(g.external OR {uncompared('r')})"


class Timelines(NamedTuple):
    current: str | None  # None on a standby
    noticed: str
    acknowledged: str | None  # by the replica that asks
    by_every_replica: bool
    in_recovery: bool
    uncompared: Sequence[int]


async def timelines(db: Queries, replica: UUID) -> Timelines:
    sql = f"""SELECT current_timeline() AS current, timeline AS noticed, {RECOVERY} IS NOT NULL AS in_recovery,
        (SELECT timeline FROM replicas WHERE id = :replica) AS acknowledged,
        NOT EXISTS (SELECT FROM replicas WHERE timeline IS DISTINCT FROM current_timeline()) AS by_every_replica,
        ARRAY(SELECT id FROM devices d WHERE {uncompared("d")}) AS uncompared
        FROM site"""
    return (await db.all(Timelines, sql, replica=replica))[0]


async def current_timeline(db: Queries) -> str | None:
    timeline: str | None = await db.value("SELECT current_timeline()")
    return timeline


async def notice_timeline(tx: Tx) -> bool:
    """Record the current timeline. Returns whether it is new."""
    return await tx.run("UPDATE site SET timeline = current_timeline() WHERE timeline <> current_timeline()") == 1


async def skip_lost_ids(tx: Tx) -> None:
    for statement in SKIP_LOST_IDS:
        await tx.run(statement)


async def acknowledge(db: Queries, replica: UUID, timeline: str) -> None:
    await db.run("UPDATE replicas SET timeline = :timeline WHERE id = :id", id=replica, timeline=timeline)


async def set_compared(db: Queries, device_ids: Collection[int], timeline: str | None) -> Sequence[str]:
    """`timeline` is the one from before the reading. Returns the names of the devices for which this is news."""
    return await db.values(
        "UPDATE devices SET timeline = :timeline WHERE id = ANY(:ids) AND timeline <> :timeline RETURNING name",
        ids=list(device_ids),
        timeline=timeline,
    )


async def set_uncompared(db: Queries, device_ids: Collection[int]) -> None:
    await db.run("UPDATE devices SET timeline = '' WHERE id = ANY(:ids)", ids=list(device_ids))


async def uncompared_names(db: Queries) -> Sequence[str]:
    return await db.values(f"SELECT name FROM devices d WHERE {uncompared('d')} ORDER BY name")


async def begin_recovery(tx: Tx, cause: RecoveryCause, reason: str) -> None:
    """Pause the site until it has been compared with the fabric."""
    if await tx.value(f"SELECT {RECOVERY} IS NULL"):
        await hold_unwiped(tx)
        await doubt_ends(tx)
    await tx.run("UPDATE site SET paused = :reason, recovery = :cause", reason=reason, cause=cause)


async def hold_unwiped(tx: Tx) -> None:
    """If the site asks for wipes, hold every free GPU and host: any may have been used and released since.

    Their holder is a deleted tenant, so that no living one can take them back unwiped.
    """
    await tx.run(
        """WITH holder AS (
            INSERT INTO tenants (name, deleted_at) SELECT 'recovery', now() FROM site WHERE require_wipe RETURNING id),
        held_hosts AS (UPDATE hosts SET awaiting_wipe = true,
            tenant_id = CASE WHEN held_by = '{}' THEN holder.id ELSE tenant_id END FROM holder WHERE NOT committed)
        INSERT INTO allocations AS a (gpu_id, tenant_id, awaiting_wipe)
        SELECT g.id, holder.id, true FROM holder, gpus g JOIN devices r ON r.id = g.rack_id WHERE r.mode = 'manage'
        ON CONFLICT (gpu_id) DO UPDATE
        SET awaiting_wipe = true, tenant_id = CASE WHEN a.held_by = '{}' THEN excluded.tenant_id ELSE a.tenant_id END
        WHERE NOT a.committed"""
    )


async def doubt_ends(db: Queries) -> None:
    """Let the clock and the repairs take nothing from a tenant until an operator agrees.

    A reservation's extension may have been lost, and so may a repair, which must not be made again.
    """
    await db.run(
        """UPDATE site SET repairs_halted = 'recovery'
        WHERE EXISTS (SELECT FROM tenants WHERE repair = 'auto' AND deleted_at IS NULL)
            OR EXISTS (SELECT FROM repairs WHERE ended_at IS NULL AND automatic)"""
    )
    await db.run("UPDATE reservations SET confirmed = false WHERE due_at IS NOT NULL")


async def requires_wipe(db: Queries) -> bool:
    return bool(await db.value("SELECT require_wipe FROM site"))


async def set_external(db: Queries, gpu_ids: Collection[int]) -> None:
    """Mark GPUs as being in someone else's partition, without waiting for their reconcilers to say so."""
    await db.run("UPDATE gpus SET external = true WHERE id = ANY(:ids) AND NOT external", ids=list(gpu_ids))


async def contested_ports(db: Queries, guids: Collection[str]) -> frozenset[str]:
    """Those of these ports whose GPU is contested, or for a service port any GPU of its node."""
    return frozenset(
        await db.values(
            f"""SELECT guid FROM ports p WHERE guid = ANY(:guids) AND EXISTS (
                SELECT FROM gpus g JOIN devices r ON r.id = g.rack_id
                WHERE (g.id = p.gpu_id OR g.node_id = p.service_node_id) AND {CONTESTED})""",
            guids=list(guids),
        )
    )
