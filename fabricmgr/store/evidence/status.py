"""Fetch what `domain.status` judges by: each device's last reading, and what each tenant has on it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from pydantic import TypeAdapter

from fabricmgr.domain import status
from fabricmgr.domain.devices import DEFAULT_PARTITION
from fabricmgr.domain.status import Reading, Share, Status
from fabricmgr.store.database import Queries, matching
from fabricmgr.store.recovery.doubt import uncompared

_READINGS = TypeAdapter(list[Reading])
_SHARES = """SELECT s.tenant_id, d.name AS device, p.number, p.claim_id IS NOT NULL AS claimed,
        p.error IS NOT NULL AS failed, p.verified_at AS read_back_at
    FROM ({pairs}) s(tenant_id, device_id) JOIN devices d ON d.id = s.device_id AND d.address IS NOT NULL
    LEFT JOIN partitions p ON (p.tenant_id, p.device_id) = (s.tenant_id, s.device_id)
        AND p.retired_at IS NULL AND p.members <> '{{}}'"""
# A port that no UFM has listed yet may be on any subnet.
_OF_TENANTS = """SELECT tenant_id, device_id FROM partitions
        WHERE tenant_id = ANY(:ids) AND retired_at IS NULL AND members <> '{}'
    UNION SELECT tenant_id, d.id FROM devices d, (
        SELECT tenant_id, subnet_id FROM allocations JOIN ports USING (gpu_id) WHERE tenant_id = ANY(:ids) AND committed
        UNION SELECT tenant_id, subnet_id FROM allocations JOIN gpus g ON g.id = gpu_id JOIN ports p
            ON service_node_id = g.node_id WHERE tenant_id = ANY(:ids) AND committed AND p.up IS NOT NULL) used
        WHERE d.kind = 'subnet' AND coalesce(used.subnet_id = d.id, true)"""
_ON_DEVICE = """SELECT DISTINCT tenant_id, device_id FROM partitions
    WHERE retired_at IS NULL AND parked = ''
        AND device_id = (SELECT id FROM devices WHERE lower(name) = lower(:device))"""


async def readings(db: Queries, stale_after_s: float, devices: Collection[str] | None = None) -> dict[str, Reading]:
    """The last readings of these devices, or of all, by name. An HGX group has no controller, and so has none."""
    names = None if devices is None else [name.lower() for name in devices]
    rows = await db.rows(
        f"""SELECT name AS device, kind, state, error, observed_at AS at, findings,
            {uncompared("devices")} AS uncompared,
            CAST(extract(epoch FROM now() - observed_at) AS float8) AS age_s,
            CASE WHEN mode = 'manage' AND foreign_partitions @> '[{{"id": {DEFAULT_PARTITION}}}]'
                THEN {DEFAULT_PARTITION} END AS unwanted_default
        FROM devices WHERE address IS NOT NULL AND {matching({"names": "lower(name) = ANY(:names)"}, names=names)}
        ORDER BY kind, name""",
        names=names,
    )
    found = _READINGS.validate_python([{**row, "stale_after_s": stale_after_s} for row in rows])
    return {reading.device: reading for reading in found}


async def shares_on(db: Queries, device: str) -> list[Share]:
    return await db.all(Share, _SHARES.format(pairs=_ON_DEVICE), device=device)


async def shares_of(
    db: Queries, stale_after_s: float, tenant_ids: Collection[int]
) -> Mapping[int, Sequence[tuple[Reading, Share]]]:
    """By tenant, what it has on each device that its isolation depends on, beside that device's last reading."""
    shares = await db.all(Share, _SHARES.format(pairs=_OF_TENANTS), ids=list(tenant_ids))
    last = await readings(db, stale_after_s, {share.device for share in shares})
    found = defaultdict(list)
    for share in shares:
        if share.device in last:  # It may have left the site between the two statements.
            found[share.tenant_id].append((last[share.device], share))
    return found


async def of_tenants(db: Queries, stale_after_s: float, tenant_ids: Collection[int]) -> dict[int, Status | None]:
    shares = await shares_of(db, stale_after_s, tenant_ids)
    return {tenant_id: status.of_tenant(shares[tenant_id]) for tenant_id in tenant_ids}
