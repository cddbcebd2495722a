"""GPU-hours for any period."""

from datetime import UTC, datetime

from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.sheets import write_sheet
from fabricmgr.models.evidence import Usage
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import usage


async def report(
    database: Database,
    caller: Caller,
    since: datetime | None = None,
    until: datetime | None = None,
    tenant: str | None = None,
) -> Usage:
    """Sum usage over a period, which by default starts with `until`'s month. It never goes beyond now."""
    if since and until and since >= until:
        raise Rejected("invalid_request", ForAnyone("`since` must come before `until`."))
    now = datetime.now(UTC)
    until = min(until or now, now).astimezone(UTC)
    last_moment = until - datetime.resolution
    since = min(since or datetime(last_moment.year, last_moment.month, 1, tzinfo=UTC), until)
    async with database.statements() as db:
        return Usage(since=since, until=until, tenants=await usage.between(db, since, until, caller.tenant_id, tenant))


def as_csv(found: Usage) -> str:
    period = found.since.isoformat(), found.until.isoformat()
    rows = [
        (each.tenant, each.tenant_id, *period, f"{each.gpu_hours:.6f}", each.peak_gpus, str(each.deleted).lower())
        for each in found.tenants
    ]
    return write_sheet([("tenant", "tenant_id", "since", "until", "gpu_hours", "peak_gpus", "deleted"), *rows])
