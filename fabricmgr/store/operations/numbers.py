"""Choose partition numbers and PKeys: one that was never used if there is any, else the one that has rested longest."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx

_ALLOWED = """WITH span AS (SELECT max(pkey_low) AS low, min(pkey_high) AS high FROM devices WHERE kind = 'subnet'),
    taken AS (
        SELECT unnest(shared_pkeys) AS number FROM devices WHERE kind = 'subnet'
        UNION SELECT CAST(CAST('x' || lpad(substr(f.id, 3), 8, '0') AS bit(32)) AS int)
        FROM devices d, jsonb_to_recordset(d.foreign_partitions) f(id text) WHERE d.kind = 'subnet')"""
# Each PKey, as `k`, that has been on no subnet for :rest_s, and that no write can still bring back.
_RESTED = """pkeys k JOIN tenants t ON t.id = k.tenant_id, span, LATERAL (
        SELECT max(p.retired_at) AS since, every(p.retired_at IS NOT NULL AND p.unsettled_until IS NULL) AS gone
        FROM devices d JOIN partitions p ON p.device_id = d.id AND p.number = k.number WHERE d.kind = 'subnet') last
    WHERE k.number BETWEEN low AND high AND k.number NOT IN (SELECT number FROM taken)
        AND coalesce(last.gone AND last.since <= clock_timestamp() - make_interval(secs => :rest_s), true)"""


class Vacancy(NamedTuple):
    """A number that is free on a rack, beside the rack's size and what is booked there. Parked trays do not count."""

    id: int
    number: int | None
    gpus: int
    partitions: int
    multicast: int


class PKey(NamedTuple):
    number: int
    name: str


async def rack_vacancies(tx: Tx, rack_ids: Collection[int]) -> Mapping[int, Vacancy]:
    await locks.take(tx, locks.Lock.RACK, rack_ids)
    rows = await tx.all(
        Vacancy,
        """SELECT d.id, (SELECT count(*) FROM gpus WHERE rack_id = d.id) AS gpus,
            ours.partitions + theirs.partitions AS partitions, ours.multicast + theirs.multicast AS multicast,
            coalesce(
                (SELECT n FROM (SELECT generate_series(coalesce((SELECT number FROM partitions
                        WHERE device_id = d.id AND NOT adopted ORDER BY number DESC LIMIT 1), 0) + 1, 32765) n) fresh
                    WHERE n <> ALL(theirs.numbers) AND (SELECT true FROM partitions
                        WHERE device_id = d.id AND number = n LIMIT 1) IS NULL LIMIT 1),
                (SELECT number FROM partitions WHERE device_id = d.id AND number <> ALL(theirs.numbers) GROUP BY number
                    HAVING every(retired_at IS NOT NULL AND unsettled_until IS NULL) ORDER BY max(retired_at) LIMIT 1),
                (SELECT n FROM (SELECT generate_series(1, 32765) n) forgotten
                    WHERE n <> ALL(theirs.numbers) AND (SELECT true FROM partitions
                        WHERE device_id = d.id AND number = n LIMIT 1) IS NULL LIMIT 1)
            ) AS number
        FROM devices d,
            LATERAL (SELECT count(*) AS partitions, coalesce(sum(multicast_limit), 0) AS multicast
                FROM partitions WHERE device_id = d.id AND retired_at IS NULL AND parked = '') ours,
            LATERAL (SELECT count(*) AS partitions, coalesce(sum(multicast_limit), 0) AS multicast,
                    coalesce(array_agg(id), '{}') AS numbers
                FROM jsonb_to_recordset(d.foreign_partitions) f(id int, multicast_limit int)) theirs
        WHERE d.id = ANY(:racks)""",
        racks=list(rack_ids),
    )
    return {row.id: row for row in rows}


async def pkey_of(db: Queries, tenant_id: int) -> PKey | None:
    return await db.first(PKey, "SELECT number, name FROM pkeys WHERE tenant_id = :tenant", tenant=tenant_id)


async def book_pkey(tx: Tx, tenant_id: int, name: str) -> PKey | None:
    """Book one number that suits every subnet. A deleted tenant's is reused only once its partitions have settled."""
    await locks.take(tx, locks.Lock.PKEYS)
    return await tx.first(
        PKey,
        f"""{_ALLOWED},
        choice AS (SELECT coalesce(
            (SELECT min(n) FROM (SELECT low FROM span UNION ALL SELECT number + 1 FROM pkeys
                    UNION ALL SELECT number + 1 FROM taken) after_a_used_one(n), span
                WHERE n BETWEEN low AND high
                    AND n NOT IN (SELECT number FROM pkeys UNION ALL SELECT number FROM taken)),
            (SELECT k.number FROM pkeys k JOIN tenants t ON t.id = k.tenant_id, span
                WHERE t.deleted_at IS NOT NULL AND k.number BETWEEN low AND high
                    AND k.number NOT IN (SELECT number FROM taken)
                    AND NOT EXISTS (SELECT FROM partitions
                        WHERE tenant_id = t.id AND (retired_at IS NULL OR unsettled_until IS NOT NULL))
                ORDER BY t.deleted_at LIMIT 1)) AS number)
        INSERT INTO pkeys (number, tenant_id, name) SELECT number, :tenant, :name FROM choice WHERE number IS NOT NULL
        ON CONFLICT (number) DO UPDATE SET tenant_id = excluded.tenant_id, name = excluded.name
        RETURNING number, name""",
        tenant=tenant_id,
        name=name,
    )


async def reclaim_pkey(tx: Tx, tenant_id: int, name: str, rest_s: float) -> PKey | None:
    """Take over the number that another tenant has left unused the longest. That one books anew when it needs to."""
    await locks.take(tx, locks.Lock.PKEYS)
    # A tenant takes its PKey up again under its own lock. We look again once we hold it, and never wait for it.
    owners = await tx.values(
        f"{_ALLOWED} SELECT t.id FROM {_RESTED} ORDER BY since NULLS FIRST LIMIT 3 FOR NO KEY UPDATE OF t SKIP LOCKED",
        rest_s=rest_s,
    )
    return await tx.first(
        PKey,
        f"""{_ALLOWED} UPDATE pkeys SET tenant_id = :tenant, name = :name
        WHERE number = (SELECT k.number FROM {_RESTED} AND t.id = ANY(:owners) ORDER BY since NULLS FIRST LIMIT 1)
        RETURNING number, name""",
        tenant=tenant_id,
        name=name,
        owners=owners,
        rest_s=rest_s,
    )
