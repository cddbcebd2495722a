"""Open, extend and end incidents. Whoever writes one holds its device's row. They are never pruned."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from fabricmgr.domain.audit import Severity
from fabricmgr.domain.devices import Member
from fabricmgr.domain.incidents import Ending, Key
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.operations import allocations


@dataclass(frozen=True, slots=True)
class OpenIncident:
    id: int
    code: str
    severity: Severity
    partition: int | None
    members: Sequence[Member]
    last_clean_at: datetime | None
    seen_at: datetime
    ended_by: Ending | None  # what will have ended it, if the next reading agrees
    tenant_ids: Sequence[int] = ()  # of those that are still exposed

    @property
    def key(self) -> Key:
        return Key(self.code, self.severity, self.partition)


_OPEN = "id, code, severity, partition, members, last_clean_at, seen_at, ended_by"


def _union(one: str, other: str) -> str:
    return f"ARRAY(SELECT DISTINCT unnest({one} || {other}) ORDER BY 1)"


async def open_on(db: Queries, device_id: int) -> dict[Key, OpenIncident]:
    found = await db.all(
        OpenIncident,
        f"""SELECT {_OPEN},
            ARRAY(SELECT tenant_id FROM exposures WHERE incident_id = i.id AND ended_at IS NULL) AS tenant_ids
        FROM incidents i WHERE device_id = :device AND ended_at IS NULL""",
        device=device_id,
    )
    return {each.key: each for each in found}


async def begin(
    tx: Tx, device: DeviceRecord, key: Key, detail: str, last_clean_at: datetime | None, seen_at: datetime
) -> OpenIncident:
    [incident] = await tx.all(
        OpenIncident,
        f"""INSERT INTO incidents (code, severity, partition, device_id, device, detail, last_clean_at, seen_at)
        VALUES (:code, :severity, :partition, :device_id, :device, :detail, :last_clean_at, :seen_at)
        RETURNING {_OPEN}""",
        **key._asdict(),
        device_id=device.id,
        device=device.name,
        detail=detail,
        last_clean_at=last_clean_at,
        seen_at=seen_at,
    )
    return incident


class Side(NamedTuple):
    """Some members, and the names that their GPUs have now."""

    members: Sequence[Member] = ()
    gpus: Sequence[str] = ()


async def add_members(tx: Tx, incident_id: int, side: Side) -> None:
    await tx.run(
        f"""UPDATE incidents SET members = {_union("members", "CAST(:members AS text[])")},
            gpus = {_union("gpus", "CAST(:gpus AS text[])")}
        WHERE id = :id""",
        id=incident_id,
        **side._asdict(),
    )


async def expose(
    tx: Tx, incident_id: int, sides: Mapping[int, Side], last_clean_at: datetime | None, seen_at: datetime
) -> None:
    """Add tenants to an incident, by id, or add to the sides of those that it has."""
    await tx.run(
        f"""INSERT INTO exposures AS e (incident_id, tenant_id, members, gpus, last_clean_at, seen_at)
        SELECT :id, tenant_id, members, gpus, :last_clean_at, :seen_at
        FROM jsonb_to_recordset(:sides) s(tenant_id int, members text[], gpus text[])
        ON CONFLICT (incident_id, tenant_id) DO UPDATE SET ended_at = NULL, ended_by = NULL,
            members = {_union("e.members", "excluded.members")}, gpus = {_union("e.gpus", "excluded.gpus")}
        WHERE e.ended_at IS NOT NULL OR NOT e.members @> excluded.members""",
        id=incident_id,
        sides=as_json([{"tenant_id": tenant_id, **side._asdict()} for tenant_id, side in sides.items()]),
        last_clean_at=last_clean_at,
        seen_at=seen_at,
    )


async def backdate(tx: Tx, incident_id: int, tenant_ids: Collection[int], last_clean_at: datetime | None) -> None:
    """Say that an incident may have begun this early, for these tenants. None is earlier than any time."""
    later = "last_clean_at > coalesce(CAST(:at AS timestamptz), '-infinity')"
    await tx.run(
        f"""WITH whole AS (UPDATE incidents SET last_clean_at = :at WHERE id = :id AND {later})
        UPDATE exposures SET last_clean_at = :at WHERE incident_id = :id AND tenant_id = ANY(:tenants) AND {later}""",
        id=incident_id,
        tenants=list(tenant_ids),
        at=last_clean_at,
    )


async def ever_exposed(db: Queries, incident_id: int) -> set[int]:
    return set(await db.values("SELECT tenant_id FROM exposures WHERE incident_id = :id", id=incident_id))


async def end_for(tx: Tx, incident_id: int, tenant_ids: Collection[int], at: datetime, by: Ending) -> None:
    await tx.run(
        """UPDATE exposures SET ended_at = :at, ended_by = :by
        WHERE incident_id = :id AND tenant_id = ANY(:tenants) AND ended_at IS NULL""",
        id=incident_id,
        tenants=list(tenant_ids),
        at=at,
        by=by,
    )


async def end(tx: Tx, incident_id: int, at: datetime, by: Ending) -> None:
    await _end(tx, "id = :id", id=incident_id, at=at, by=by)


async def end_on_removed(db: Queries, device_ids: Collection[int]) -> None:
    at = await db.value("SELECT clock_timestamp()")
    await _end(db, "device_id = ANY(:ids) AND ended_at IS NULL", ids=list(device_ids), at=at, by="device_removed")


async def _end(db: Queries, where: str, **values: object) -> None:
    await db.run(
        f"""WITH ended AS (UPDATE incidents SET ended_at = :at, ended_by = :by WHERE {where} RETURNING id)
        UPDATE exposures SET ended_at = :at, ended_by = :by
        WHERE incident_id IN (SELECT id FROM ended) AND ended_at IS NULL""",
        **values,
    )


async def credit(
    db: Queries, device_id: int, by: Ending | None, *, partition: int | None = None, codes: Collection[str] = ()
) -> None:
    """Note what has acted on a partition's open breaches, or on incidents with these codes. A reading ends them."""
    await db.run(
        """UPDATE incidents SET ended_by = :by WHERE device_id = :device AND ended_at IS NULL
            AND (severity = 'breach' AND partition = :partition OR code = ANY(:codes))""",
        device=device_id,
        by=by,
        partition=partition,
        codes=list(codes),
    )


# Each member of a device with its node, and the name of its GPU. A port that is no GPU's goes by its node's name.
_PLACES = """SELECT g.location AS member, n.name AS node, n.name || ':' || g.index AS gpu
    FROM gpus g JOIN nodes n ON n.id = g.node_id WHERE g.rack_id = :device
    UNION ALL SELECT p.guid, coalesce(n.name, h.name), coalesce(n.name || ':' || g.index, n.name, h.name)
    FROM ports p LEFT JOIN gpus g ON g.id = p.gpu_id LEFT JOIN nodes n ON n.id = coalesce(g.node_id, p.service_node_id)
    LEFT JOIN hosts h ON h.id = p.host_id WHERE p.subnet_id = :device"""


class Whose(NamedTuple):
    member: Member
    gpu: str
    tenant_id: int | None


async def whose(db: Queries, device: DeviceRecord, members: Collection[Member]) -> list[Whose]:
    """The GPU and the tenant of each of these members that the site has."""
    sql = f"SELECT member, gpu FROM ({_PLACES}) m WHERE member = ANY(:members)"
    rows = await db.rows(sql, device=device.id, members=list(members))
    owners = {member: tenant.id for member, tenant in (await allocations.owners(db, device, members)).items()}
    return [Whose(row["member"], row["gpu"], owners.get(row["member"])) for row in rows]


async def given_up_since(
    db: Queries, device: DeviceRecord, members: Collection[Member], since: datetime
) -> Sequence[Whose]:
    """Each of these members that a tenant has released since then, with that tenant."""
    return await db.all(
        Whose,
        f"""SELECT DISTINCT member, gpu, o.tenant_id FROM ({_PLACES}) m
        JOIN operations o ON o.nodes @> ARRAY[lower(m.node)] AND o.state = 'succeeded' AND o.ended_at > :since
        WHERE member = ANY(:members) AND (m.node = ANY(o.hosts_removed) OR EXISTS (
            SELECT FROM jsonb_to_recordset(o.removed) r(node text, indices int[]), unnest(r.indices) i
            WHERE m.gpu IN (r.node || ':' || i, r.node)))""",
        device=device.id,
        members=list(members),
        since=since,
    )


async def tenants_since(db: Queries, device: DeviceRecord, since: datetime) -> set[int]:
    """Whoever has something on a device now, or has given something there up since then."""
    earlier = await db.values(
        f"""SELECT DISTINCT tenant_id FROM operations
        WHERE state = 'succeeded' AND ended_at > :since
            AND created_at > CAST(:since AS timestamptz) - interval '1 hour'
            AND nodes && ARRAY(SELECT DISTINCT lower(node) FROM ({_PLACES}) m)""",
        device=device.id,
        since=since,
    )
    return {*earlier, *(tenant.id for tenant in await allocations.tenants_on(db, device))}
