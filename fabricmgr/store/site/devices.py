"""Racks and subnets: their records, their health, and what their reconcilers last found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple
from uuid import UUID

from pydantic import TypeAdapter

from fabricmgr.domain.audit import Finding
from fabricmgr.domain.devices import Qos
from fabricmgr.domain.inventory import DeviceRecord, DeviceState, Service
from fabricmgr.models.fleet import DevicePartition
from fabricmgr.store.database import Queries, Row, Tx, as_json
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations.allocations import MEMBERS
from fabricmgr.store.recovery.doubt import why_paused

PAUSED = why_paused("d")
_DERIVED = {
    "paused": PAUSED,
    "parks": "d.kind = 'rack' AND d.mode = 'manage' AND (SELECT park_idle_trays FROM site)",
    "reading_age_s": "CAST(extract(epoch FROM clock_timestamp() - d.observed_at) AS float8)",
}
_COLUMNS = ", ".join(f"{_DERIVED.get(each.name, 'd.' + each.name)} AS {each.name}" for each in fields(DeviceRecord))
_RECORD = f"SELECT {_COLUMNS} FROM devices d"
_AS_OWNER = """SELECT state, polled FROM devices
    WHERE id = :id AND revision = :revision AND replica_id = :replica FOR NO KEY UPDATE"""
_FINDINGS = TypeAdapter(tuple[Finding, ...])


@dataclass(frozen=True, slots=True)
class Report:
    """What a reconciler concluded from one reading."""

    state: DeviceState
    findings: Sequence[Finding]
    foreign: Sequence[DevicePartition] | None  # None keeps what is stored of these and of `external`
    external: frozenset[str]
    polled: str | None = None  # why its event stream is of no use


def _record(row: Row) -> DeviceRecord:
    qos = Qos(**row["qos"] or {}) if row["kind"] == "subnet" else None
    services = tuple(Service(**each, subnet_id=row["id"]) for each in row["services"])
    return DeviceRecord(**{**row, "qos": qos, "services": services})


async def get(db: Queries, device_id: int) -> DeviceRecord | None:
    row = await db.row(f"{_RECORD} WHERE id = :id", id=device_id)
    return _record(row) if row else None


async def named(db: Queries, name: str) -> DeviceRecord | None:
    row = await db.row(f"{_RECORD} WHERE lower(name) = lower(:name)", name=name)
    return _record(row) if row else None


async def everything(db: Queries) -> list[DeviceRecord]:
    return [_record(row) for row in await db.rows(f"{_RECORD} ORDER BY kind, name")]


async def with_subnets(db: Queries, rack_ids: Collection[int]) -> dict[int, DeviceRecord]:
    """These racks, and every subnet."""
    sql = f"{_RECORD} WHERE id = ANY(:ids) AND kind = 'rack' UNION ALL {_RECORD} WHERE kind = 'subnet'"
    return {row["id"]: _record(row) for row in await db.rows(sql, ids=list(rack_ids))}


async def existing(db: Queries, ids: Collection[int]) -> Sequence[int]:
    return await db.values("SELECT id FROM devices WHERE id = ANY(:ids)", ids=list(ids))


class Stored(NamedTuple):
    state: DeviceState
    polled: str | None


async def lock_as_owner(tx: Tx, device: DeviceRecord, replica: UUID) -> Stored | None:
    """Lock a device's row. None if the device has gone to another replica, or has changed in the site document."""
    return await tx.first(Stored, _AS_OWNER, id=device.id, revision=device.revision, replica=replica)


async def last_report(db: Queries, device_id: int) -> tuple[Sequence[Finding], bool]:
    """The standing findings, and whether the device held foreign partitions."""
    rows = await db.rows("SELECT findings, foreign_partitions FROM devices WHERE id = :id", id=device_id)
    return (
        (_FINDINGS.validate_python(rows[0]["findings"]), bool(rows[0]["foreign_partitions"])) if rows else ((), False)
    )


async def set_report(tx: Tx, device: DeviceRecord, report: Report) -> None:
    await tx.run(
        """UPDATE devices SET state = :state, error = NULL, next_attempt_at = NULL, observed_at = now(),
            findings = :findings,
            foreign_partitions = coalesce(:foreign, foreign_partitions), polled = :polled, read_revision = revision
        WHERE id = :id""",
        id=device.id,
        state=report.state,
        polled=report.polled,
        findings=as_json(report.findings),
        foreign=None if report.foreign is None else as_json(report.foreign),
    )
    if report.foreign is None:
        return
    table, device_key, member, _ = MEMBERS[device.partitions]
    await tx.run(
        f"""WITH cleared AS (
            UPDATE {table} SET external = false WHERE {device_key} = :id AND external
                AND NOT EXISTS (SELECT FROM unnest(CAST(:members AS text[])) m WHERE m = {member}))
        UPDATE {table} SET external = true WHERE {device_key} = :id AND NOT external AND {member} = ANY(:members)""",
        id=device.id,
        members=list(report.external),
    )


async def set_unavailable(
    db: Queries, device: DeviceRecord, replica: UUID, error: str, retry_in_s: float, identity_changed: bool
) -> DeviceState | None:
    """Record an outage, and log it if it is new. Returns the state before, or None as `lock_as_owner` does.

    It is one statement, since half a fleet can be failing at once.
    """
    news = NewEvent("device.unavailable", f"{device.name}: {error}", "error", device=device.name)
    before: DeviceState | None = await db.value(
        f"""WITH was AS ({_AS_OWNER}), logged AS ({events.APPEND} WHERE (SELECT state FROM was) <> 'unavailable')
        UPDATE devices SET state = 'unavailable', error = :error, read_revision = revision,
            identity_changed = :identity_changed, next_attempt_at = now() + make_interval(secs => :retry_in_s)
        FROM was WHERE id = :id RETURNING was.state""",
        id=device.id,
        revision=device.revision,
        replica=replica,
        error=error,
        retry_in_s=retry_in_s,
        identity_changed=identity_changed,
        events=as_json([news]),
    )
    return before


async def set_observed(db: Queries, ages_s: Mapping[int, float]) -> None:
    """Record the time of readings that found nothing new, many in one statement."""
    await db.run(
        """UPDATE devices d SET observed_at = greatest(observed_at, now() - make_interval(secs => r.age_s))
        FROM unnest(CAST(:ids AS int[]), CAST(:ages AS float8[])) r(id, age_s)
        WHERE d.id = r.id AND d.id IN (SELECT id FROM devices WHERE id = ANY(:ids) FOR NO KEY UPDATE SKIP LOCKED)""",
        ids=list(ages_s),
        ages=list(ages_s.values()),
    )


async def unread_since_change(db: Queries) -> int:
    sql = (
        "SELECT count(*) FROM devices WHERE address IS NOT NULL AND (state = 'connecting' OR read_revision < revision)"
    )
    return int(await db.value(sql))
