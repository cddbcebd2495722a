"""Record partitions that we did not just make. The caller holds the site lock."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fabricmgr.domain.adoption import Sighting
from fabricmgr.domain.inventory import Fence, Gpu, Host, PKeyPolicy, TenantRecord
from fabricmgr.domain.planner import fence_name
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.operations import hosts as host_records
from fabricmgr.store.site import nodes

_OF_SUBNETS = "device_id IN (SELECT id FROM devices WHERE kind = 'subnet')"


async def gpus_touched(db: Queries, sightings: Sequence[Sighting], *, and_allocated: bool) -> list[Gpu]:
    """The GPUs of each node that has a member. One that only waits for a wipe has no holder: it has moved on."""
    places = [place for sighting in sightings for place in sighting.places()]
    names = await db.values(
        """WITH seen AS (SELECT * FROM unnest(CAST(:devices AS int[]), CAST(:members AS text[])) s(device_id, member))
        SELECT name FROM nodes WHERE id IN (
            SELECT node_id FROM gpus JOIN seen ON (rack_id, location) = (device_id, member)
            UNION SELECT node_id FROM gpus g JOIN ports p ON p.gpu_id = g.id JOIN seen ON guid = member
            UNION SELECT node_id FROM gpus g JOIN allocations a ON a.gpu_id = g.id WHERE :allocated)""",
        devices=[device_id for device_id, _ in places],
        members=[member for _, member in places],
        allocated=and_allocated,
    )
    idle = set(await db.values("SELECT gpu_id FROM allocations WHERE awaiting_wipe AND held_by = '{}'"))
    gpus = await nodes.gpus(db, names)
    return [replace(gpu, holder_id=None, holder=None) if gpu.id in idle else gpu for gpu in gpus]


async def every_host(db: Queries) -> list[Host]:
    """As with GPUs, one that only waits for a wipe has no holder."""
    idle = set(await db.values("SELECT id FROM hosts WHERE awaiting_wipe AND held_by = '{}'"))
    found = await host_records.listed(db)
    return [replace(host, holder_id=None, holder=None) if host.id in idle else host for host in found]


async def site_policy(db: Queries) -> PKeyPolicy:
    policy: PKeyPolicy = await db.value("SELECT pkey_policy FROM site")
    return policy


async def tenant_names(db: Queries) -> dict[int, str]:
    """Every tenant's name by its id, deleted tenants included."""
    return {row["id"]: row["name"] for row in await db.rows("SELECT id, name FROM tenants")}


async def numbers_in_use(db: Queries) -> dict[tuple[int | None, int], str]:
    """The tenant of each record that is live or unsettled, by rack and number. A PKey has no rack."""
    rows = await db.rows(
        """SELECT CASE d.kind WHEN 'rack' THEN d.id END AS rack_id, p.number, t.name AS tenant
        FROM partitions p JOIN devices d ON d.id = p.device_id JOIN tenants t ON t.id = p.tenant_id
        WHERE p.retired_at IS NULL OR p.unsettled_until > now()"""
    )
    return {(row["rack_id"], row["number"]): row["tenant"] for row in rows}


async def in_motion(db: Queries, tenant_ids: Collection[int]) -> Sequence[str]:
    """The names of those tenants with a partition that is being worked on, or on which a write may yet land."""
    return await db.values(
        """SELECT name FROM tenants WHERE id = ANY(:ids) AND id IN (
            SELECT tenant_id FROM partitions WHERE claim_id IS NOT NULL OR unsettled_until > clock_timestamp()
            UNION SELECT tenant_id FROM operations WHERE state = 'running') ORDER BY name""",
        ids=list(tenant_ids),
    )


async def clear(db: Queries, tenant_id: int) -> Sequence[int]:
    """Leave a tenant with nothing but the GPUs and hosts that wait for a wipe. Returns the ids of its partitions."""
    await db.run(
        """WITH kept AS (UPDATE allocations SET held_by = '{}' WHERE tenant_id = :tenant AND awaiting_wipe),
            left_hosts AS (UPDATE hosts SET held_by = '{}', committed = false,
                tenant_id = CASE WHEN awaiting_wipe THEN tenant_id END WHERE tenant_id = :tenant)
        DELETE FROM allocations WHERE tenant_id = :tenant AND NOT awaiting_wipe""",
        tenant=tenant_id,
    )
    return await db.values(
        """UPDATE partitions SET members = '{}', unsettled_until = NULL, error = NULL, changed_at = clock_timestamp(),
            retired_at = coalesce(retired_at, now())
        WHERE tenant_id = :tenant RETURNING id""",
        tenant=tenant_id,
    )


async def give(
    tx: Tx,
    tenant: TenantRecord,
    gpus: Sequence[Gpu],
    hosts: Sequence[Host],
    group: Sequence[Sighting],
    group_names: Mapping[Sighting, str],
) -> None:
    """Commit GPUs, hosts and partitions exactly as they were seen, so that a reconciler finds nothing to do."""
    if pkey := next((each for each in group if each.is_pkey), None):
        # A retired PKey is handed back to its tenant on demand, which must not bring up a second number.
        await tx.run(
            f"DELETE FROM partitions WHERE {_OF_SUBNETS} AND (tenant_id = :tenant OR number = :number)",
            tenant=tenant.id,
            number=pkey.partition.number,
        )
        await _book_pkey(tx, tenant.id, pkey.partition.number, _name(tenant.name, pkey))
    await _retire_parked(tx, group)
    await tx.run(
        """INSERT INTO partitions (device_id, tenant_id, number, name, unnamed, adopted, multicast_limit,
            by_uid, qos, sharp, group_name, service, members, footprint, verified_at)
        SELECT device_id, :tenant, number, name, unnamed, true, multicast_limit,
            by_uid, qos, sharp, group_name, service, members, members, now()
        FROM jsonb_populate_recordset(CAST(NULL AS partitions), :records)""",
        tenant=tenant.id,
        records=_records(tenant.name, group, group_names),
    )
    await tx.run(
        """WITH gpu AS (UPDATE gpus SET external = false WHERE id = ANY(:ids) AND external),
            port AS (UPDATE ports SET external = false
                WHERE (gpu_id = ANY(:ids) OR host_id = ANY(:hosts)) AND external AND NOT for_services),
            host AS (UPDATE hosts SET tenant_id = :tenant, committed = true, awaiting_wipe = false
                WHERE id = ANY(:hosts))
        INSERT INTO allocations (gpu_id, group_name, tenant_id, committed)
        SELECT *, :tenant, true FROM unnest(CAST(:ids AS int[]), CAST(:groups AS text[])) g
        ON CONFLICT (gpu_id) DO UPDATE
        SET tenant_id = :tenant, group_name = excluded.group_name, committed = true, awaiting_wipe = false""",
        tenant=tenant.id,
        ids=[gpu.id for gpu in gpus],
        groups=[gpu.group for gpu in gpus],
        hosts=[host.id for host in hosts],
    )


async def move_record(tx: Tx, fence: Fence, successor: Sighting) -> None:
    """Make a record that of the partition which has taken its place. The members that it calls for stay."""
    partition, name = successor.partition, successor.lasting_name or fence.name
    if successor.is_pkey and fence.tenant_id:
        await _book_pkey(tx, fence.tenant_id, partition.number, name)
    await _retire_parked(tx, [successor])
    await tx.run(
        """WITH gpu AS (UPDATE gpus SET external = false WHERE rack_id = :device AND location = ANY(:kept)),
            port AS (UPDATE ports SET external = false WHERE subnet_id = :device AND guid = ANY(:kept))
        UPDATE partitions SET number = :number, name = :name, unnamed = :unnamed, adopted = true,
            multicast_limit = :multicast_limit, by_uid = :by_uid, changed_at = clock_timestamp()
        WHERE id = :id""",
        id=fence.id,
        device=fence.device_id,
        kept=list(fence.members & partition.members),
        number=partition.number,
        name=name,
        unnamed=successor.lasting_name is None,
        multicast_limit=partition.multicast_limit,
        by_uid=partition.by_uid,
    )


async def open_shares(db: Queries, tenant: TenantRecord, shares: Sequence[Sighting]) -> Sequence[int]:
    """Record a tenant's ports as leftovers in services that it does not use, so that we may take them out."""
    return await db.values(
        """INSERT INTO partitions (device_id, tenant_id, number, name, service, footprint, unsettled_until)
        SELECT device_id, :tenant, number, name, service, members, now()
        FROM jsonb_populate_recordset(CAST(NULL AS partitions), :records) RETURNING id""",
        tenant=tenant.id,
        records=_records(tenant.name, shares, {}),
    )


async def condemn(db: Queries, name: str, strays: Sequence[Sighting]) -> tuple[int, Sequence[int]]:
    """Record partitions as a deleted tenant's, so that we may delete them. Returns its id, and theirs."""
    tenant_id = await db.value("INSERT INTO tenants (name, deleted_at) VALUES (:name, now()) RETURNING id", name=name)
    if pkey := next((each.partition for each in strays if each.is_pkey), None):
        await db.run(
            "INSERT INTO pkeys (number, tenant_id, name) VALUES (:number, :tenant, '') ON CONFLICT DO NOTHING",
            number=pkey.number,
            tenant=tenant_id,
        )
    return tenant_id, await db.values(
        """INSERT INTO partitions (device_id, tenant_id, number, name, unnamed, adopted, footprint, retired_at)
        SELECT device_id, :tenant, number, name, unnamed, true, members, now()
        FROM jsonb_populate_recordset(CAST(NULL AS partitions), :records) RETURNING id""",
        tenant=tenant_id,
        records=_records(name, strays, {}),
    )


async def hold_for_wipe(db: Queries, tenant_id: int, gpus: Collection[Gpu], hosts: Collection[Host]) -> None:
    """If the site asks for wipes, hold those of these GPUs and hosts that nobody has until they are wiped."""
    await db.run(
        """WITH host AS (UPDATE hosts SET tenant_id = :tenant, awaiting_wipe = true
            WHERE id = ANY(:hosts) AND tenant_id IS NULL AND (SELECT require_wipe FROM site))
        INSERT INTO allocations (gpu_id, tenant_id, awaiting_wipe)
        SELECT unnest(CAST(:ids AS int[])), :tenant, true FROM site WHERE require_wipe ON CONFLICT DO NOTHING""",
        tenant=tenant_id,
        ids=[gpu.id for gpu in gpus],
        hosts=[host.id for host in hosts],
    )


async def _book_pkey(tx: Tx, tenant_id: int, number: int, name: str) -> None:
    keys = {"tenant": tenant_id, "number": number}
    await tx.run("DELETE FROM pkeys WHERE tenant_id = :tenant OR number = :number", **keys)
    await tx.run("INSERT INTO pkeys (number, tenant_id, name) VALUES (:number, :tenant, :name)", **keys, name=name)


async def _retire_parked(tx: Tx, sightings: Sequence[Sighting]) -> None:
    """A parked tray's partition may have been deleted, and its number given to one of these."""
    await tx.run(
        """UPDATE partitions SET members = '{}', retired_at = now(), unsettled_until = now()
        WHERE parked <> '' AND retired_at IS NULL
            AND (device_id, number) IN (SELECT * FROM unnest(CAST(:devices AS int[]), CAST(:numbers AS int[])))""",
        devices=[each.device.id for each in sightings],
        numbers=[each.partition.number for each in sightings],
    )


def _name(tenant: str, sighting: Sighting) -> str:
    if sighting.service:
        return sighting.service.name
    return fence_name(tenant) if sighting.lasting_name is None else sighting.lasting_name


def _records(tenant: str, sightings: Sequence[Sighting], group_names: Mapping[Sighting, str]) -> str:
    return as_json(
        [
            {
                "device_id": each.device.id,
                "number": each.partition.number,
                "name": _name(tenant, each),
                "group_name": group_names.get(each, ""),
                "service": each.service.name if each.service else "",
                "qos": each.fence and each.fence.qos,
                "sharp": each.fence and each.fence.sharp,
                "unnamed": each.lasting_name is None,
                "multicast_limit": each.partition.multicast_limit,
                "by_uid": each.partition.by_uid,
                "members": sorted(each.partition.members),
            }
            for each in sightings
        ]
    )
