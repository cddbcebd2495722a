"""GPU-hours for any period: those that tenants had, those that were healthy, and what makes the difference."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.periods import Span
from fabricmgr.domain.sheets import write_sheet
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.evidence import TenantUsage, Usage
from fabricmgr.models.usage import Deduction, LabelUsage
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import usage
from fabricmgr.store.paging import Paging

MOST_MONTHS = 120


async def report(
    database: Database,
    caller: Caller,
    since: datetime | None = None,
    until: datetime | None = None,
    tenant: str | None = None,
    *,
    by: str | None = None,
    monthly: bool = False,
) -> Usage:
    """Sum usage over a period. `by` adds the sums over that label, and `monthly` cuts the rows at each month."""
    period, rows = _period(since, until), []
    parts: Sequence[tuple[str | None, Span]] = _months(period) if monthly else [(None, period)]
    async with database.statements() as db:
        for month, part in parts:
            found = await usage.between(db, *part, caller.tenant_id, tenant)
            rows += [each.model_copy(update={"month": month}) for each in found]
        warnings = [_lost(*each) for each in await usage.losses(db, *period)]
    if by and rows and not any(by in each.labels for each in rows):
        warnings.append(f"None of these tenants has the label {by!r}.")
    sums = _sums(rows, by) if by else []
    return Usage(since=period.since, until=period.until, tenants=rows, by=by or None, sums=sums, warnings=warnings)


async def deductions(
    database: Database,
    caller: Caller,
    paging: Paging,
    since: datetime | None = None,
    until: datetime | None = None,
    tenant: str | None = None,
) -> Page[Deduction]:
    async with database.statements() as db:
        found = await usage.deductions(db, paging, *_period(since, until), caller.tenant_id, tenant)
    return (
        Page(items=[tenant_view.deduction(each) for each in found.items], next=found.next) if caller.tenant else found
    )


def as_csv(found: Usage) -> str:
    """The tenants' rows or, if they were summed over a label, the sums."""
    whole = Span(found.since, found.until)
    months = dict(_months(whole)) if any(each.month for each in found.tenants) else {}

    def period(row: TenantUsage | LabelUsage) -> list[str]:
        return [moment.isoformat() for moment in (months[row.month] if row.month else whole)]

    def healthy(row: TenantUsage | LabelUsage) -> tuple[str, str]:
        return f"{row.healthy_gpu_hours:.6f}", f"{row.availability:.6f}"

    if found.by:
        header = "label value since until gpu_hours healthy_gpu_hours availability"
        sums = [(found.by, s.value or "", *period(s), f"{s.gpu_hours:.6f}", *healthy(s)) for s in found.sums]
        return write_sheet([header.split(), *sums])
    header = "tenant tenant_id since until gpu_hours peak_gpus deleted healthy_gpu_hours availability labels"
    rows = [
        (
            *(each.tenant, each.tenant_id, *period(each), f"{each.gpu_hours:.6f}", each.peak_gpus),
            *(str(each.deleted).lower(), *healthy(each), json.dumps(each.labels, ensure_ascii=False, sort_keys=True)),
        )
        for each in found.tenants
    ]
    return write_sheet([header.split(), *rows])


def _period(since: datetime | None, until: datetime | None) -> Span:
    """Fill in a period, which by default starts with `until`'s month. It never goes beyond now."""
    if since and until and since >= until:
        raise Rejected("invalid_request", ForAnyone("`since` must come before `until`."))
    now = datetime.now(UTC)
    until = min(until or now, now).astimezone(UTC)
    last_moment = until - datetime.resolution
    return Span(min(since or datetime(last_moment.year, last_moment.month, 1, tzinfo=UTC), until), until)


def _months(period: Span) -> list[tuple[str, Span]]:
    """Cut a period where each month begins in UTC."""
    months: list[tuple[str, Span]] = []
    start = period.since.astimezone(UTC)
    while start < period.until:
        if len(months) == MOST_MONTHS:
            raise Rejected("invalid_request", ForAnyone(f"Ask for at most {MOST_MONTHS} months at a time."))
        end = datetime(start.year + start.month // 12, start.month % 12 + 1, 1, tzinfo=UTC)
        months.append((f"{start:%Y-%m}", Span(start, min(end, period.until))))
        start = end
    return months


def _sums(rows: Sequence[TenantUsage], label: str) -> list[LabelUsage]:
    groups: dict[tuple[str | None, str | None], list[TenantUsage]] = defaultdict(list)
    for row in rows:
        groups[row.month, row.labels.get(label)].append(row)
    sums = []
    for (month, value), group in groups.items():
        seconds, healthy = sum(row.gpu_seconds for row in group), sum(row.healthy_gpu_seconds for row in group)
        sums.append(
            LabelUsage(
                value=value,
                month=month,
                tenants=[row.tenant for row in group],
                gpu_hours=round(seconds / 3600, 6),
                healthy_gpu_hours=round(healthy / 3600, 6),
                availability=healthy / seconds,
            )
        )
    return sorted(sums, key=lambda each: (each.month or "", each.value is None, each.value))


def _lost(since: datetime | None, until: datetime) -> str:
    start = f"from {since.astimezone(UTC):%Y-%m-%dT%H:%MZ} " if since else ""
    return (
        f"A restore or a failover may have lost the changes {start}until {until.astimezone(UTC):%Y-%m-%dT%H:%MZ}."
        " That time counts as the last records before it have it."
    )
