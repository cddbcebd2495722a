"""Read the past: incidents, what a tenant held, and the stretches that nothing vouches for."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from fabricmgr.domain import audience
from fabricmgr.domain.periods import HOST, GpuName, Move
from fabricmgr.models.base import Page
from fabricmgr.models.incidents import Incident, IncidentFilters
from fabricmgr.store.database import Queries, Row, matching
from fabricmgr.store.operations.tenants import LATEST_NAMED
from fabricmgr.store.paging import Paging

# `s` is the side that is shown: the incident itself for an operator, and a tenant's exposure for that tenant.
_SIDE = """s.members, s.gpus, s.last_clean_at, s.seen_at, s.ended_at,
    CASE WHEN s.ended_at IS NOT NULL THEN s.ended_by END AS ended_by"""
_EXPOSED = "FROM exposures JOIN tenants t ON t.id = tenant_id WHERE incident_id = i.id ORDER BY t.name, t.id"
_WHOLE = f"""SELECT i.id, i.code, i.severity, i.device, i.detail, {_SIDE},
    ARRAY(SELECT t.name {_EXPOSED}) AS tenants, ARRAY(SELECT t.id {_EXPOSED}) AS tenant_ids
    FROM incidents i, LATERAL (SELECT i.*) s"""
_OWN = f"""SELECT i.id, i.code, i.severity, i.device, {_SIDE}, ARRAY[t.name] AS tenants, ARRAY[t.id] AS tenant_ids
    FROM exposures s JOIN incidents i ON i.id = s.incident_id JOIN tenants t ON t.id = s.tenant_id"""
_FILTERS = {
    "before": "i.id < :before",
    "seen_by": "s.tenant_id = :seen_by",
    "tenant_id": "i.id IN (SELECT incident_id FROM exposures WHERE tenant_id = :tenant_id)",
    "tenant": f"i.id IN (SELECT incident_id FROM exposures WHERE tenant_id = {LATEST_NAMED})",
    "device": "lower(i.device) = lower(:device)",
    "severity": "i.severity = :severity",
    "open": "(s.ended_at IS NULL) = :open",
    "since": "(s.ended_at IS NULL OR s.ended_at > :since)",
    "until": "s.seen_at < :until",
}
# A tenant must not learn who else was in an incident by trying names.
_OWN_FILTERS = _FILTERS | {"tenant_id": "t.id = :tenant_id", "tenant": "lower(t.name) = lower(:tenant)"}


def _own(row: Row) -> Incident:
    return Incident(**row, detail=audience.finding(row["code"], row["severity"]))


async def incidents(db: Queries, paging: Paging, filters: IncidentFilters, seen_by: int | None) -> Page[Incident]:
    """Newest first. `seen_by` gives that tenant's own side of each."""
    values = asdict(filters) | {"before": paging.position, "seen_by": seen_by}
    select, conditions = (_OWN, _OWN_FILTERS) if seen_by else (_WHOLE, _FILTERS)
    sql = f"{select} WHERE {matching(conditions, **values)} ORDER BY i.id DESC LIMIT :limit"
    rows = await db.rows(sql, limit=paging.fetch, **values)
    return paging.page(rows, _own if seen_by else Incident.model_validate, "id")


async def exposures(db: Queries, tenant_id: int, since: datetime, until: datetime) -> list[Incident]:
    """A tenant's side of each incident that may have stood in a period, oldest first."""
    rows = await db.rows(
        f"""{_OWN} WHERE t.id = :tenant AND {_FILTERS["since"]} AND coalesce(s.last_clean_at < :until, true)
        ORDER BY s.seen_at, i.id""",
        tenant=tenant_id,
        since=since,
        until=until,
    )
    return [_own(row) for row in rows]


class PastTenant(NamedTuple):
    id: int
    name: str
    created_at: datetime
    deleted_at: datetime | None


async def tenant(db: Queries, name: str, tenant_id: int | None) -> PastTenant | None:
    """The tenant of that name and id, deleted or not. With no id, the one that had the name last."""
    return await db.first(
        PastTenant,
        f"""SELECT id, name, created_at, deleted_at FROM tenants
        WHERE lower(name) = lower(:tenant) AND id = coalesce(:id, {LATEST_NAMED})""",
        tenant=name,
        id=tenant_id,
    )


async def now(db: Queries) -> datetime:
    moment: datetime = await db.value("SELECT now()")
    return moment


async def moves(db: Queries, tenant_id: int, since: datetime, until: datetime) -> list[Move]:
    """The moves that decide what a tenant held in a period: those of hosts, and all since it last had no GPU.

    Each end is by the clock of the replica that ran it, so only `position` says which came first.
    """
    rows = await db.rows(
        """WITH ends AS (
            SELECT position, added, removed, hosts_added, hosts_removed, gpus_after,
                max(ended_at) OVER (ORDER BY position) AS at
            FROM operations WHERE tenant_id = :tenant AND state = 'succeeded')
        SELECT * FROM ends WHERE at < :until
            AND (hosts_added <> '{}' OR hosts_removed <> '{}'
                OR position >= (SELECT coalesce(max(position), 0) FROM ends WHERE gpus_after = 0 AND at <= :since))
        ORDER BY position""",
        tenant=tenant_id,
        since=since,
        until=until,
    )
    return [Move(row["at"], _moved(row, "added"), _moved(row, "removed"), row["gpus_after"]) for row in rows]


def _moved(operation: Row, way: str) -> set[GpuName]:
    gpus = {(node["node"], index) for node in operation[way] for index in node["indices"]}
    return gpus | {(host, HOST) for host in operation[f"hosts_{way}"]}


async def devices_of(db: Queries, nodes: Collection[str]) -> Mapping[str, set[str]]:
    """The rack and the subnets of each of these nodes that the site still has. All names are in lower case."""
    found: dict[str, set[str]] = defaultdict(set)
    for row in await db.rows(
        """SELECT DISTINCT lower(node) AS node, lower(d.name) AS device FROM (
            SELECT name AS node, rack_id AS device_id FROM nodes
            UNION ALL SELECT n.name, subnet_id FROM nodes n JOIN gpus g ON node_id = n.id JOIN ports ON gpu_id = g.id
            UNION ALL SELECT n.name, subnet_id FROM nodes n JOIN ports ON service_node_id = n.id
            UNION ALL SELECT h.name, subnet_id FROM hosts h JOIN ports ON host_id = h.id) m
        JOIN devices d ON d.id = device_id WHERE lower(node) = ANY(:nodes)""",
        nodes=[node.lower() for node in nodes],
    ):
        found[row["node"]].add(row["device"])
    return dict(found)


async def still_in_site(db: Queries, devices: Collection[str]) -> set[str]:
    sql = "SELECT lower(name) FROM devices WHERE lower(name) = ANY(:names)"
    return set(await db.values(sql, names=[name.lower() for name in devices]))


class Gap(NamedTuple):
    code: str
    device: str | None
    since: datetime | None
    until: datetime | None


async def unread_now(db: Queries, names: Collection[str], stale_after_s: float, lease_ttl_s: float) -> list[Gap]:
    """Those of these devices that nobody is reading now. With no server to record it, that is not yet an incident."""
    return await db.all(
        Gap,
        """SELECT * FROM (
            SELECT CASE WHEN d.state = 'unavailable' THEN 'unreadable' ELSE 'unwatched' END AS code, d.name AS device,
                least(
                    d.unwatched_since,
                    CASE WHEN r.expires_at < now() THEN r.expires_at - make_interval(secs => :ttl_s) END,
                    CASE WHEN d.state <> 'ready' OR d.observed_at < now() - make_interval(secs => :stale_after_s)
                        THEN coalesce(d.observed_at, 'epoch') END) AS since,
                CAST(NULL AS timestamptz) AS until
            FROM devices d LEFT JOIN replicas r ON r.id = d.replica_id
            WHERE d.address IS NOT NULL AND lower(d.name) = ANY(:names)) found
        WHERE since IS NOT NULL""",
        names=list(names),
        stale_after_s=stale_after_s,
        ttl_s=lease_ttl_s,
    )


async def unknown_history(db: Queries, tenant_id: int) -> list[Gap]:
    """The stretches without records in which a tenant may have existed. One that recovery made again did."""
    return await db.all(
        Gap,
        """SELECT g.code, CAST(NULL AS text) AS device, g.since, g.until FROM history_gaps g, tenants t
        WHERE t.id = :tenant AND coalesce(t.deleted_at > g.since, true) AND (t.created_at < g.until
            OR g.code = 'history_lost' AND (
                SELECT kind FROM operations WHERE tenant_id = t.id ORDER BY position LIMIT 1) = 'recover'
                AND NOT EXISTS (SELECT FROM history_gaps WHERE until > g.until AND until < t.created_at))""",
        tenant=tenant_id,
    )
