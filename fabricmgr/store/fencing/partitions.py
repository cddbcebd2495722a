"""Our record of each partition: its intent, who is working on it, and until when a write to it may land."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from uuid import UUID

from fabricmgr.domain.devices import Member, Qos
from fabricmgr.domain.inventory import Fence, Slot, Tuning
from fabricmgr.store.database import Queries, Row, Tx, as_json

# The column `footprint` holds `Fence.possible_members`.
_FENCE = """SELECT p.id, p.device_id, p.tenant_id, p.parked,
    coalesce((SELECT name FROM tenants WHERE id = p.tenant_id), '') AS tenant,
    (SELECT deleted_at IS NOT NULL FROM tenants WHERE id = p.tenant_id) IS TRUE AS tenant_deleted,
    p.number, p.name, p.unnamed, p.multicast_limit, array_to_string(p.members, E'\\n') AS members,
    array_to_string(nullif(p.footprint, p.members), E'\\n') AS possible_members, p.unsettled_until,
    CAST(extract(epoch FROM p.unsettled_until - clock_timestamp()) AS float8) AS settles_in_s,
    p.retired_at IS NOT NULL AS retired, p.claim_id IS NOT NULL AS claimed,
    EXISTS (SELECT FROM operations o WHERE o.tenant_id = p.tenant_id AND o.state IN ('rolling_back', 'stuck')
        AND p.id = ANY(o.waiting_on))
    OR (p.parked <> '' AND EXISTS (SELECT FROM operations o
        WHERE o.state IN ('rolling_back', 'stuck') AND p.id = ANY(o.waiting_on))) AS rollback_waits,
    CAST(extract(epoch FROM clock_timestamp() - p.changed_at) AS float8) AS age_s, p.health, p.error,
    p.unseen,
    p.by_uid, p.qos, p.sharp, p.retuning, p.group_name AS "group", p.service"""


@lru_cache(maxsize=2048)  # Any write to UFM has all of a subnet's records read again, and few will have changed.
def _members(lines: str) -> frozenset[Member]:
    return frozenset(lines.splitlines())


def _fence(row: Row) -> Fence:
    members = _members(row["members"])
    possible = members if row["possible_members"] is None else _members(row["possible_members"])
    return Fence(**{**row, "members": members, "possible_members": possible, "qos": row["qos"] and Qos(**row["qos"])})


async def get(db: Queries, partition_id: int) -> Fence | None:
    row = await db.row(f"{_FENCE} FROM partitions p WHERE id = :id", id=partition_id)
    return _fence(row) if row else None


async def of_tenant(db: Queries, tenant_id: int) -> dict[Slot, Fence]:
    """The live records, and the tenant's retired PKey, which it gets back unless the number has gone to another."""
    rows = await db.rows(
        f"""{_FENCE} FROM partitions p WHERE tenant_id = :tenant AND retired_at IS NULL
        UNION ALL
        {_FENCE} FROM partitions p WHERE tenant_id = :tenant AND retired_at IS NOT NULL AND service = ''
            AND device_id = ANY(ARRAY(SELECT id FROM devices WHERE kind = 'subnet'))
            AND number = (SELECT number FROM pkeys WHERE tenant_id = :tenant)""",
        tenant=tenant_id,
    )
    # A tenant that lost a number and booked it again has two records of it, and the later one counts.
    return {fence.slot: fence for fence in sorted(map(_fence, rows), key=lambda fence: fence.id)}


async def on_device(db: Queries, device_id: int, numbers_seen: Collection[int]) -> list[Fence]:
    """The live records, and the retired ones that are unsettled or may explain a partition that was seen."""
    rows = await db.rows(
        f"""{_FENCE} FROM partitions p WHERE id IN (
            SELECT id FROM partitions WHERE device_id = :device AND retired_at IS NULL
            UNION SELECT id FROM partitions WHERE device_id = :device AND unsettled_until IS NOT NULL
            UNION SELECT id FROM partitions WHERE device_id = :device AND number = ANY(:numbers)
                AND (service = '' OR changed_at > now() - interval '5 minutes'))""",
        device=device_id,
        numbers=list(numbers_seen),
    )
    return [_fence(row) for row in rows]


async def parked_on(db: Queries, rack_ids: Collection[int]) -> list[Fence]:
    """The live records of these racks' parked trays, oldest first."""
    sql = (
        f"{_FENCE} FROM partitions p WHERE device_id = ANY(:racks) AND retired_at IS NULL AND parked <> '' ORDER BY id"
    )
    return [_fence(row) for row in await db.rows(sql, racks=list(rack_ids))]


async def spoken_for(db: Queries, guids: Collection[Member], except_by: int | None = None) -> Sequence[Member]:
    """Those of these ports that a tenant's PKey has, or that a write of ours may yet put there."""
    return await db.values(
        """SELECT guid FROM partitions p JOIN devices d ON d.id = p.device_id, unnest(p.footprint) guid
        WHERE d.kind = 'subnet' AND p.retired_at IS NULL AND p.tenant_id IS DISTINCT FROM :tenant
        INTERSECT SELECT unnest(CAST(:guids AS text[])) ORDER BY 1""",
        guids=list(guids),
        tenant=except_by,
    )


async def devices_with_work(db: Queries) -> Sequence[int]:
    return await db.values(
        "SELECT DISTINCT device_id FROM partitions WHERE unsettled_until IS NOT NULL AND claim_id IS NULL"
    )


async def insert(db: Queries, fences: Sequence[Fence]) -> Mapping[int, int]:
    """New, empty records, at most one a device. Returns their ids by device."""
    rows = await db.rows(
        """INSERT INTO partitions (device_id, tenant_id, number, name, multicast_limit, group_name, service)
        SELECT * FROM jsonb_to_recordset(:fences)
            f(device_id int, tenant_id int, number int, name text, multicast_limit int, "group" text, service text)
        RETURNING device_id, id""",
        fences=as_json(fences),
    )
    return {row["device_id"]: row["id"] for row in rows}


async def claim(
    tx: Tx, claim_id: UUID | None, fences: Collection[Fence], lands_in_s: float, replica: UUID | None = None
) -> bool:
    """Open a claim on partitions, and record before any write what it may touch and until when it may land.

    Returns whether it was opened, which it is not once its replica has been taken over.
    """
    opened: bool = await tx.value(
        """WITH opened AS (INSERT INTO claims (id, replica_id)
            SELECT :claim, id FROM replicas WHERE id = :replica FOR KEY SHARE RETURNING id),
        claimed AS (UPDATE partitions p SET claim_id = (SELECT id FROM opened),
            footprint = f.footprint, changed_at = clock_timestamp(),
            unsettled_until = greatest(p.unsettled_until, clock_timestamp() + make_interval(secs => :lands_in_s)),
            retired_at = CASE WHEN f.retired THEN p.retired_at END, by_uid = f.by_uid, qos = f.qos,
            sharp = f.sharp, retuning = f.retuning
        FROM jsonb_to_recordset(:fences)
            f(id bigint, footprint text[], retired bool, by_uid bool, qos jsonb, sharp bool, retuning bool)
        WHERE p.id = f.id AND p.id = ANY(:ids))
        SELECT EXISTS (SELECT FROM opened)""",
        claim=claim_id,
        replica=replica,
        ids=[fence.id for fence in fences],
        fences=as_json(
            [
                {
                    "id": f.id,
                    "footprint": sorted(f.possible_members),
                    "retired": f.retired,
                    "by_uid": f.by_uid,
                    "qos": f.qos,
                    "sharp": f.sharp,
                    "retuning": f.retuning,
                }
                for f in fences
            ]
        ),
        lands_in_s=lands_in_s,
    )
    return opened


async def extend(db: Queries, claim_id: UUID, lands_in_s: float) -> bool:
    """Extend the time until which a write under this claim may land. False if the claim has been lost."""
    changed = await db.run(
        """UPDATE partitions
        SET unsettled_until = greatest(unsettled_until, clock_timestamp() + make_interval(secs => :lands_in_s))
        WHERE claim_id = :claim""",
        claim=claim_id,
        lands_in_s=lands_in_s,
    )
    return changed > 0


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the holder of a claim leaves a partition."""

    id: int
    device_id: int
    members: Set[Member]
    clean: bool  # it was read back as `members`
    settled: bool  # and no write can still land
    earlier: datetime | None  # its `unsettled_until` from before the claim
    lands_in_s: float | None = None  # for a write under this claim that went unanswered or unseen
    error: str | None = None
    unseen: Set[Member] = frozenset()


async def record(tx: Tx, outcomes: Sequence[Outcome]) -> None:
    """Store each partition's committed members, and settle or retire it if no write can still land."""
    await tx.run(
        """UPDATE partitions p SET changed_at = clock_timestamp(), error = o.error, members = sorted.members,
            unseen = o.unseen, retuning = p.retuning AND NOT o.settled,
            verified_at = CASE WHEN o.clean THEN now() ELSE p.verified_at END,
            unsettled_until = CASE WHEN NOT o.settled
                THEN coalesce(greatest(o.earlier, clock_timestamp() + make_interval(secs => o.lands_in_s)), now()) END,
            footprint = CASE WHEN o.settled AND o.members <> '{}' THEN sorted.members ELSE p.footprint END,
            retired_at = coalesce(p.retired_at, CASE WHEN o.settled AND o.members = '{}' THEN now() END)
        FROM jsonb_to_recordset(:outcomes)
            o(id bigint, members text[], clean bool, settled bool, earlier timestamptz, lands_in_s float8, error text,
                unseen text[]),
            LATERAL (SELECT ARRAY(SELECT m FROM unnest(o.members) m ORDER BY m COLLATE "C")) sorted(members)
        WHERE p.id = o.id AND p.id = ANY(:ids)""",
        ids=[outcome.id for outcome in outcomes],
        outcomes=as_json(outcomes),
    )


async def set_as_found(db: Queries, claim_id: UUID, fence: Fence) -> None:
    """Store the QoS, SHARP and member naming that a claimed partition turned out to have."""
    await db.run(
        "UPDATE partitions SET by_uid = :by_uid, qos = :qos, sharp = :sharp WHERE id = :id AND claim_id = :claim",
        id=fence.id,
        claim=claim_id,
        by_uid=fence.by_uid,
        qos=fence.qos and as_json(fence.qos),
        sharp=fence.sharp,
    )


async def set_tuning(db: Queries, partition_id: int, tuning: Tuning) -> None:
    await db.run(
        "UPDATE partitions SET qos = coalesce(:qos, qos), sharp = coalesce(:sharp, sharp) WHERE id = :id",
        id=partition_id,
        qos=tuning.qos and as_json(tuning.qos),
        sharp=tuning.sharp,
    )


async def set_health(db: Queries, partition_id: int, health: str) -> None:
    await db.run("UPDATE partitions SET health = :health WHERE id = :id", id=partition_id, health=health)
