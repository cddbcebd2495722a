"""Store what a device says of its GPUs, trays and ports. Each statement writes only the rows that differ."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fabricmgr.domain.devices import RackSurvey, SubnetSurvey
from fabricmgr.domain.trays import SeenGpu, Tray
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.operations.allocations import PORT_OWNERS


async def trays(db: Queries, rack_id: int) -> list[Tray]:
    sql = "SELECT id AS node_id, name AS node, chassis, tray, health FROM nodes WHERE rack_id = :rack ORDER BY id"
    return await db.all(Tray, sql, rack=rack_id)


async def gpus(db: Queries, rack_id: int) -> tuple[list[SeenGpu], Mapping[tuple[int, int], int]]:
    """The rack's GPUs as last seen, and the tenant that has each."""
    rows = await db.rows(
        """SELECT node_id, index, location, uid, health, tenant_id
        FROM gpus LEFT JOIN allocations ON gpu_id = id AND committed WHERE rack_id = :rack""",
        rack=rack_id,
    )
    seen = [SeenGpu(row["node_id"], row["index"], row["location"], row["uid"], row["health"]) for row in rows]
    return seen, {(row["node_id"], row["index"]): row["tenant_id"] for row in rows if row["tenant_id"]}


async def rack_answering_to(db: Queries, rack_id: int, survey: RackSurvey) -> str | None:
    """Another rack that has this domain UUID, or most of these GPUs."""
    uids = [gpu.uid for gpu in survey.gpus if gpu.uid]
    name: str | None = await db.value(
        """SELECT name FROM devices WHERE id <> :rack AND domain_uuid = :domain
        UNION ALL
        SELECT d.name FROM gpus g JOIN devices d ON d.id = g.rack_id
        WHERE g.uid = ANY(:uids) AND g.rack_id <> :rack AND g.health <> 'missing'
        GROUP BY d.name HAVING count(*) > :half""",
        rack=rack_id,
        domain=survey.domain_uuid,
        uids=uids,
        half=len(uids) // 2,
    )
    return name


async def set_rack(db: Queries, rack_id: int, survey: RackSurvey, warnings: Sequence[str]) -> None:
    await db.run(
        """UPDATE devices SET domain_uuid = :domain, version = :version, health = :health, warnings = :warnings,
            multicast_groups = :groups, max_partitions = :most, chassis_serials = chassis_serials || :serials
        WHERE id = :rack""",
        rack=rack_id,
        domain=survey.domain_uuid,
        version=survey.version,
        health=survey.health,
        warnings=list(warnings),
        groups=survey.multicast_groups,
        most=survey.max_partitions,
        serials=as_json(survey.chassis_serials),
    )


async def set_controller_health(db: Queries, rack_id: int, health: str) -> None:
    await db.run("UPDATE devices SET health = :health WHERE id = :rack", rack=rack_id, health=health)


async def forget_identity(db: Queries, rack_ids: Collection[int]) -> None:
    """Forget these racks' domain UUIDs and GPU UIDs, so that whichever controller answers next is accepted."""
    await db.run(
        """WITH forgotten AS (UPDATE gpus SET uid = NULL WHERE rack_id = ANY(:racks))
        UPDATE devices SET domain_uuid = NULL, chassis_serials = '{}', revision = revision + 1
        WHERE id = ANY(:racks)""",
        racks=list(rack_ids),
    )


async def set_gpus(db: Queries, rack_id: int, changed: Sequence[SeenGpu]) -> None:
    await db.run(
        """INSERT INTO gpus (rack_id, node_id, index, location, uid, health)
        SELECT :rack, g.* FROM jsonb_to_recordset(:gpus) g(node_id int, index int, location text, uid text, health text)
        ON CONFLICT (node_id, index)
        DO UPDATE SET location = excluded.location, uid = excluded.uid, health = excluded.health""",
        rack=rack_id,
        gpus=as_json(changed),
    )


async def set_tray_health(db: Queries, health: Mapping[int, str]) -> None:
    await db.run(
        """UPDATE nodes n SET health = h.health FROM unnest(CAST(:ids AS int[]), CAST(:health AS text[])) h(id, health)
        WHERE n.id = h.id AND n.health <> h.health""",
        ids=list(health),
        health=list(health.values()),
    )


class PortChange(NamedTuple):
    node: str
    tenant_id: int | None
    up: bool
    guids: Sequence[str]


async def set_ports(tx: Tx, subnet_id: int, survey: SubnetSurvey) -> list[PortChange]:
    """Store the ports, each on the first subnet that listed it. Returns those that have gone down or come back."""
    await locks.take(tx, locks.Lock.PORTS)
    sql = "UPDATE devices SET version = :version, sets_sharp = :sets_sharp WHERE id = :id"
    await tx.run(sql, id=subnet_id, version=survey.version, sets_sharp=survey.sets_sharp)
    return await tx.all(
        PortChange,
        f"""WITH seen AS (
            SELECT p.guid, p.up AS was_up, coalesce(p.subnet_id, :subnet) AS subnet_id,
                CASE WHEN s.guid IS NULL THEN array_remove(p.listed_by, :subnet)
                    WHEN :subnet = ANY(p.listed_by) THEN p.listed_by
                    ELSE p.listed_by || CAST(:subnet AS int) END AS listed_by,
                CASE WHEN p.subnet_id <> :subnet THEN p.up ELSE coalesce(s.up, false) END AS up,
                CASE WHEN p.subnet_id <> :subnet THEN p.switch ELSE coalesce(s.switch, p.switch) END AS switch
            FROM ports p LEFT JOIN unnest(CAST(:guids AS text[]), CAST(:up AS bool[]), CAST(:switches AS text[]))
                s(guid, up, switch) USING (guid)
            WHERE s.guid IS NOT NULL OR :subnet = ANY(p.listed_by)),
        changed AS (
            UPDATE ports p SET subnet_id = s.subnet_id, listed_by = s.listed_by, up = s.up, switch = s.switch
            FROM seen s WHERE p.guid = s.guid
                AND (p.subnet_id, p.listed_by, p.up, p.switch)
                    IS DISTINCT FROM (s.subnet_id, s.listed_by, s.up, s.switch)
            RETURNING p.guid, p.gpu_id, p.service_node_id AS node_id, p.host_id, p.up, s.was_up)
        SELECT coalesce(n.name, h.name) AS node, (SELECT tenant_id FROM ({PORT_OWNERS}) o WHERE member = c.guid),
            c.up, array_agg(c.guid ORDER BY c.guid) AS guids
        FROM changed c LEFT JOIN gpus g ON g.id = c.gpu_id LEFT JOIN nodes n ON n.id = coalesce(g.node_id, c.node_id)
        LEFT JOIN hosts h ON h.id = c.host_id
        WHERE c.up <> coalesce(c.was_up, true) GROUP BY 1, 2, c.up""",
        subnet=subnet_id,
        guids=[port.guid for port in survey.ports],
        up=[port.up for port in survey.ports],
        switches=[port.switch for port in survey.ports],
    )


async def unlisted_ports(db: Queries, subnet_id: int) -> frozenset[str]:
    sql = "SELECT guid FROM ports WHERE subnet_id = :subnet AND listed_by = '{}'"
    return frozenset(await db.values(sql, subnet=subnet_id))


async def repeated_ports(db: Queries, subnet_id: int) -> Sequence[str]:
    sql = "SELECT guid FROM ports WHERE cardinality(listed_by) > 1 AND :subnet = ANY(listed_by) ORDER BY guid"
    return await db.values(sql, subnet=subnet_id)
