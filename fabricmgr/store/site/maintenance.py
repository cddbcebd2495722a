"""What operators set aside: cordons, pauses, and GPUs that wait for a wipe."""

from collections.abc import Collection, Sequence
from datetime import datetime

from fabricmgr.models.maintenance import Cordoned, Maintenance, PausedDevice, SitePause
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.locks import Lock
from fabricmgr.store.recovery.doubt import RECOVERY, uncompared_names
from fabricmgr.store.site.devices import PAUSED


async def wait_for_reconcilers(tx: Tx, ids: Collection[int]) -> None:
    """Lock these devices. A reconciler locks its device before any node or GPU, so another order could deadlock."""
    await tx.run("SELECT FROM devices WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE", ids=list(ids))


async def hold_off_pauses(tx: Tx) -> None:
    """Share the site's lock. A pause then either shows in this transaction, or sees what it commits."""
    await tx.run(f"SELECT pg_advisory_xact_lock_shared({Lock.SITE}, 0)")


async def cordon_racks(db: Queries, ids: Collection[int], reason: str | None) -> None:
    await db.run("UPDATE devices SET cordon = :reason WHERE id = ANY(:ids)", ids=list(ids), reason=reason)


async def cordon_nodes(db: Queries, names: Collection[str], reason: str | None) -> None:
    sql = "UPDATE nodes SET cordon = :reason WHERE lower(name) = ANY(:names)"
    await db.run(sql, names=[name.lower() for name in names], reason=reason)


async def cordon_gpus(db: Queries, ids: Collection[int], reason: str | None) -> None:
    await db.run("UPDATE gpus SET cordon = :reason WHERE id = ANY(:ids)", ids=list(ids), reason=reason)


async def pause_site(tx: Tx, reason: str) -> None:
    """Pause the whole site. A pause that awaits a recovery keeps its reason."""
    await tx.run(f"UPDATE site SET paused = :reason, recovery = NULL WHERE {RECOVERY} IS NULL", reason=reason)


async def resume_site(tx: Tx) -> None:
    """Lift the site's pause, which also ends a recovery."""
    await tx.run("UPDATE site SET paused = NULL, recovery = NULL")


async def pause_device(tx: Tx, device_id: int, reason: str) -> None:
    await tx.run("UPDATE devices SET paused = :reason WHERE id = :id", id=device_id, reason=reason)


async def resume_device(tx: Tx, device_id: int) -> None:
    await tx.run("UPDATE devices SET paused = NULL WHERE id = :id", id=device_id)


async def site_paused(db: Queries) -> str | None:
    reason: str | None = await db.value("SELECT paused FROM site")
    return reason


async def site_pause(db: Queries) -> SitePause:
    return (await db.all(SitePause, f"SELECT paused AS reason, {RECOVERY} AS recovery FROM site"))[0]


async def busy(db: Queries) -> Sequence[str]:
    """The paused devices that somebody is still working on."""
    return await db.values(
        f"""SELECT name FROM devices d WHERE {PAUSED} IS NOT NULL
            AND id IN (SELECT device_id FROM partitions WHERE claim_id IS NOT NULL UNION SELECT device_id FROM claims)
            ORDER BY name"""
    )


# Each row `x` gives one row `why` for a person's cordon or pause, and one for a window's.
_WHY = """LATERAL (SELECT x.own AS reason, CAST(NULL AS int) AS window WHERE x.own IS NOT NULL
    UNION ALL SELECT concat('maintenance window ', id, ': ', reason), id FROM maintenance_windows WHERE id = x.window_id
) why WHERE num_nonnulls(x.own, x.window_id) > 0"""


async def pauses(db: Queries) -> list[PausedDevice]:
    return await db.all(
        PausedDevice,
        f"""SELECT device, why.* FROM (SELECT name, paused, pause_window FROM devices) x(device, own, window_id), {_WHY}
        ORDER BY device, why.window NULLS FIRST""",
    )


async def cordons(db: Queries) -> list[Cordoned]:
    return await db.all(
        Cordoned,
        f"""SELECT r.name AS rack, x.node, x.index, why.* FROM (
            SELECT id, NULL, CAST(NULL AS int), cordon, cordon_window FROM devices
            UNION ALL SELECT rack_id, name, NULL, cordon, cordon_window FROM nodes
            UNION ALL SELECT rack_id, (SELECT name FROM nodes WHERE id = node_id), index, cordon, cordon_window
            FROM gpus
        ) x(rack_id, node, index, own, window_id) JOIN devices r ON r.id = x.rack_id, {_WHY}
        ORDER BY rack, node NULLS FIRST, index NULLS FIRST, why.window NULLS FIRST""",
    )


async def overview(db: Queries) -> Maintenance:
    dirty = await db.rows(
        """SELECT n.name AS node, array_agg(g.index ORDER BY g.index) AS indices
        FROM allocations a JOIN gpus g ON g.id = a.gpu_id JOIN nodes n ON n.id = g.node_id
        WHERE a.awaiting_wipe GROUP BY n.name ORDER BY n.name"""
    )
    of_site = await site_pause(db)
    return Maintenance(
        paused=of_site.reason,
        recovery=of_site.recovery,
        paused_devices=await pauses(db),
        uncompared=list(await uncompared_names(db)),
        busy=list(await busy(db)),
        settles_at=await db.value(
            f"""SELECT max(unsettled_until) FROM partitions p JOIN devices d ON d.id = p.device_id
            WHERE unsettled_until > now() AND {PAUSED} IS NOT NULL"""
        ),
        cordons=await cordons(db),
        awaiting_wipe=[NodeGpus(**row) for row in dirty],
        hosts_awaiting_wipe=list(await db.values("SELECT name FROM hosts WHERE awaiting_wipe ORDER BY name")),
    )


async def released_since(db: Queries, nodes: Collection[str], moment: datetime) -> Sequence[str]:
    return await db.values(
        """SELECT DISTINCT r.node FROM operations o, LATERAL (
            SELECT node FROM jsonb_to_recordset(o.removed) gpus(node text) UNION SELECT unnest(o.hosts_removed)) r
        WHERE o.nodes && :nodes AND o.state = 'succeeded' AND o.ended_at > :moment AND lower(r.node) = ANY(:nodes)
        ORDER BY r.node""",
        nodes=[node.lower() for node in nodes],
        moment=moment,
    )


async def mark_wiped(db: Queries, tenant_id: int, gpu_ids: Collection[int]) -> Sequence[int]:
    """Record that GPUs were wiped. Returns those that were waiting for it."""
    return await db.values(
        """UPDATE allocations SET awaiting_wipe = false
        WHERE tenant_id = :tenant AND gpu_id = ANY(:ids) AND awaiting_wipe RETURNING gpu_id""",
        tenant=tenant_id,
        ids=list(gpu_ids),
    )
