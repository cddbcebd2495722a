"""Tenants."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from fabricmgr.domain import status
from fabricmgr.domain.inventory import PKeyPolicy, TenantRecord
from fabricmgr.domain.status import Reading, Share
from fabricmgr.models.base import Page
from fabricmgr.models.tenants import NewTenant, Tenant, TenantPartition, TenantPatch
from fabricmgr.store.database import Queries, Row, Tx, as_json, matching
from fabricmgr.store.evidence.status import shares_of
from fabricmgr.store.locks import Lock
from fabricmgr.store.paging import Paging

_RECORD = "id, name, pkey_policy, gpu_limit, revision, services, qos, sharp"
_EDITABLE = ", ".join(TenantPatch.model_fields)
_NAMED = "lower(name) = lower(:name) AND deleted_at IS NULL"
# The tenant that has the name `:tenant`, or else had it last. So a new tenant inherits no history with its name.
LATEST_NAMED = "(SELECT id FROM tenants WHERE lower(name) = lower(:tenant) ORDER BY deleted_at DESC, id DESC LIMIT 1)"
EVER_NAMED = "ANY(ARRAY(SELECT id FROM tenants WHERE lower(name) = lower(:tenant)))"
_PATCHING = "state = 'running' AND kind IN ('policy', 'update')"
_SITE_LOCKED = f"(SELECT pg_advisory_xact_lock_shared({Lock.SITE}, 0)) IS NOT NULL"
_LOCK_ID = f"SELECT FROM tenants WHERE {_SITE_LOCKED} AND id = :id FOR NO KEY UPDATE"


async def create(db: Queries, tenant: NewTenant) -> int | None:
    """Create a tenant. None if the name is taken."""
    tenant_id: int | None = await db.value(
        f"""INSERT INTO tenants (name, {_EDITABLE})
        SELECT name, {_EDITABLE} FROM jsonb_populate_record(CAST(NULL AS tenants), :fields)
        ON CONFLICT DO NOTHING RETURNING id""",
        fields=as_json(tenant),
    )
    return tenant_id


async def find(db: Queries, name: str) -> TenantRecord | None:
    return await db.first(TenantRecord, f"SELECT {_RECORD} FROM tenants WHERE {_NAMED}", name=name)


async def living(db: Queries, tenant_id: int | None = None) -> list[TenantRecord]:
    """Every tenant that is not deleted, or just this one."""
    sql = f"SELECT {_RECORD} FROM tenants WHERE deleted_at IS NULL AND coalesce(id = :id, true)"
    return await db.all(TenantRecord, sql, id=tenant_id)


async def lock(tx: Tx, name: str) -> TenantRecord | None:
    """Keep the site as it is, and everyone else off this tenant, until the transaction ends."""
    return await tx.first(
        TenantRecord, f"SELECT {_RECORD} FROM tenants WHERE {_SITE_LOCKED} AND {_NAMED} FOR NO KEY UPDATE", name=name
    )


async def lock_id(tx: Tx, tenant_id: int) -> None:
    """As `lock`, for a tenant that may have been deleted."""
    await tx.run(_LOCK_ID, id=tenant_id)


async def lock_and_close_claim(tx: Tx, tenant_id: int, claim: UUID) -> bool:
    """Lock a tenant and delete a claim, in one statement. False if the claim had been lost."""
    return await tx.run(f"DELETE FROM claims WHERE EXISTS ({_LOCK_ID}) AND id = :claim", id=tenant_id, claim=claim) == 1


class Policies(NamedTuple):
    pkey_policy: PKeyPolicy
    share_nodes: bool
    require_wipe: bool
    running: UUID | None
    has_hosts: bool
    has_repairs: bool
    keeps_spares: bool
    has_windows: bool
    has_parking: bool


async def policies(db: Queries, tenant_id: int) -> Policies:
    """The site's policies and, to save statements, the tenant's running operation and which features are in use."""
    rows = await db.all(
        Policies,
        """SELECT pkey_policy, share_nodes, require_wipe,
            (SELECT id FROM operations WHERE tenant_id = :tenant AND state = 'running') AS running,
            EXISTS (SELECT FROM hosts WHERE tenant_id = :tenant) AS has_hosts,
            EXISTS (SELECT FROM repairs WHERE tenant_id = :tenant AND ended_at IS NULL) AS has_repairs,
            EXISTS (SELECT FROM devices WHERE spare_trays > 0) OR EXISTS (SELECT FROM spares) AS keeps_spares,
            EXISTS (SELECT FROM maintenance_windows WHERE state IN ('scheduled', 'active')) AS has_windows,
            park_idle_trays OR EXISTS (SELECT FROM partitions WHERE retired_at IS NULL AND parked <> '') AS has_parking
        FROM site""",
        tenant=tenant_id,
    )
    return rows[0]


async def running_patch(db: Queries, tenant_id: int) -> UUID | None:
    """The running operation that will set some of the tenant's fields as it commits, if there is one."""
    sql = f"SELECT id FROM operations WHERE tenant_id = :tenant AND {_PATCHING}"
    operation: UUID | None = await db.value(sql, tenant=tenant_id)
    return operation


async def update(db: Queries, tenant_id: int, fields: Mapping[str, Any]) -> None:
    """Set the fields given, and raise the revision behind the tenant's ETag."""
    await db.run(
        f"""UPDATE tenants t SET revision = revision + 1, updated_at = now(),
            ({_EDITABLE}) = (SELECT {_EDITABLE} FROM jsonb_populate_record(t, :fields))
        WHERE id = :id""",
        id=tenant_id,
        fields=as_json(fields),
    )


async def delete(db: Queries, tenant_id: int) -> None:
    await db.run(
        "WITH ended AS (DELETE FROM tokens WHERE tenant_id = :id) UPDATE tenants SET deleted_at = now() WHERE id = :id",
        id=tenant_id,
    )


async def following_site_policy(db: Queries) -> Sequence[TenantRecord]:
    """The tenants with GPUs whose PKey hangs on the site's policy, or may once a change of their own policy commits."""
    return await db.all(
        TenantRecord,
        f"""SELECT {_RECORD} FROM tenants t WHERE deleted_at IS NULL
            AND EXISTS (SELECT FROM allocations WHERE tenant_id = t.id)
            AND (pkey_policy IS NULL
                OR EXISTS (SELECT FROM operations WHERE tenant_id = t.id AND {_PATCHING}))
        ORDER BY id""",
    )


async def page(
    db: Queries, paging: Paging, stale_after_s: float, *, tenant_id: int | None = None, name: str | None = None
) -> Page[Tenant]:
    filters = {"id": tenant_id, "name": name, "cursor": paging.cursor}
    where = matching(
        {"id": "t.id = :id", "name": "lower(t.name) = lower(:name)", "cursor": "lower(t.name) > lower(:cursor)"},
        **filters,
    )
    rows = await db.rows(
        f"""SELECT t.*, g.*, p.*, format('"%s.%s"', t.id, t.revision) AS etag,
            ARRAY(SELECT name FROM hosts WHERE tenant_id = t.id AND committed ORDER BY name) AS hosts,
            (SELECT coalesce(json_object_agg(group_name, gpus ORDER BY group_name), '{{}}') FROM (
                SELECT group_name, json_agg(json_build_object('node', node, 'indices', indices) ORDER BY node) AS gpus
                FROM (SELECT group_name, (SELECT name FROM nodes WHERE id = g.node_id) COLLATE "C" AS node,
                        array_agg(g.index ORDER BY g.index) AS indices
                    FROM allocations a JOIN gpus g ON g.id = a.gpu_id WHERE a.tenant_id = t.id AND group_name <> ''
                    GROUP BY group_name, g.node_id) nodes GROUP BY group_name) named) AS groups
        FROM (SELECT * FROM tenants t WHERE deleted_at IS NULL AND {where} ORDER BY lower(name) LIMIT :fetch) t,
        LATERAL (
            SELECT coalesce(json_agg(json_build_object('node', node, 'indices', indices) ORDER BY node), '[]') AS gpus,
                coalesce(json_agg(json_build_object('node', node, 'indices', retiring) ORDER BY node)
                    FILTER (WHERE retiring IS NOT NULL), '[]') AS retiring,
                coalesce(sum(cardinality(indices)), 0) AS gpu_count,
                coalesce(array_agg(DISTINCT (SELECT name FROM devices WHERE id = rack_id)), '{{}}') AS racks
            FROM (SELECT (SELECT name FROM nodes WHERE id = g.node_id) COLLATE "C" AS node, g.rack_id,
                    array_agg(g.index ORDER BY g.index) AS indices,
                    array_agg(g.index ORDER BY g.index) FILTER (WHERE a.retiring) AS retiring
                FROM allocations a JOIN gpus g ON g.id = a.gpu_id WHERE a.tenant_id = t.id AND a.committed
                GROUP BY g.node_id, g.rack_id) nodes) g,
        LATERAL (
            SELECT coalesce(json_agg(p ORDER BY p.kind, p.device, p.service NULLS FIRST, p.number), '[]')
                AS partitions,
                min(p.id #>> '{{}}') FILTER (WHERE p.kind = 'subnet' AND p.service IS NULL) AS pkey
            FROM (SELECT d.name AS device, d.kind, p.name, cardinality(p.members) AS size, p.health, p.unsettled_until,
                    CASE d.kind WHEN 'rack' THEN to_json(p.number) ELSE to_json('0x' || to_hex(p.number)) END AS id,
                    p.number, coalesce(d.error, p.error) AS error,
                    nullif(p.group_name, '') AS "group", nullif(p.service, '') AS service
                FROM partitions p JOIN devices d ON d.id = p.device_id
                WHERE p.tenant_id = t.id AND p.retired_at IS NULL AND p.members <> '{{}}') p) p
        ORDER BY lower(t.name)""",
        fetch=paging.fetch,
        **filters,
    )
    shares = await shares_of(db, stale_after_s, [row["id"] for row in rows])
    return paging.page(rows, lambda row: _tenant(row, shares[row["id"]]), "name")


def _tenant(row: Row, shares: Sequence[tuple[Reading, Share]]) -> Tenant:
    judged = {(share.device, share.number): (reading, share) for reading, share in shares}
    partitions = [_partition(each, judged.get((each["device"], each["number"]))) for each in row["partitions"]]
    read_at = [reading.at for reading, _ in shares]
    observed_at = None if None in read_at else min(filter(None, read_at), default=None)
    return Tenant(**{**row, "partitions": partitions}, status=status.of_tenant(shares), observed_at=observed_at)


def _partition(row: Row, judged: tuple[Reading, Share] | None) -> TenantPartition:
    if judged is None:  # It was deleted between the two statements.
        return TenantPartition(**row, state="changing", status="changing", verified_at=None)
    found = status.of_partition(*judged)
    return TenantPartition(
        **{**row, "health": status.partition_health(judged[0], row["number"], found, row["health"])},
        status=found,
        state="drifted" if found == "breached" else found,
        verified_at=status.verified_at(*judged),
    )
