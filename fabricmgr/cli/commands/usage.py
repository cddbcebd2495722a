"""GPU-hours, for the bill."""

import sys
from collections.abc import Iterable
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import output, times
from fabricmgr.cli.app import TENANTS, Failed, Json, app
from fabricmgr.client import Client
from fabricmgr.domain.sheets import write_sheet
from fabricmgr.models.evidence import TenantUsage, Usage
from fabricmgr.models.usage import Deduction, LabelUsage
from fabricmgr.models.words import share


@app.command(group=TENANTS)
def usage(
    *,
    since: Annotated[str | None, Parameter(help="Such as 2026-03-01 or 30d. Left out, the month's start.")] = None,
    until: Annotated[str | None, Parameter(help="Not included. Left out, now.")] = None,
    tenant: Annotated[str | None, Parameter(help="Only tenants of this name, deleted ones too.")] = None,
    by: Annotated[str | None, Parameter(help="Sum over this label of the tenants.")] = None,
    monthly: Annotated[bool, Parameter(help="A row for each calendar month, in UTC.")] = False,
    deductions: Annotated[bool, Parameter(help="List what was deducted, and for which failure.")] = False,
    csv: Annotated[bool, Parameter(help="Print CSV, for a spreadsheet.")] = False,
    json: Json = False,
) -> None:
    """GPU-hours for each tenant, and how many of them were healthy."""
    if csv and json:
        raise Failed("Give either --csv or --json.")
    if deductions and (by or monthly):
        raise Failed("--deductions lists each by itself, so it takes neither --by nor --monthly.")
    period = times.past(since), times.past(until)
    with Client() as client:
        if deductions:
            _show_deductions(list(client.deductions(*period, tenant)), csv=csv, json=json)
            return
        found = client.usage(*period, tenant, by=by, monthly=monthly)
        for warning in found.warnings:
            output.warn(warning)
        if csv:
            sys.stdout.write(client.usage_csv(*period, tenant, by=by, monthly=monthly))
        elif json:
            output.print_json(found)
        else:
            _show(found, monthly=monthly)


def _show(found: Usage, *, monthly: bool) -> None:
    def row(each: TenantUsage | LabelUsage, name: str | None, size: int) -> list[object]:
        healthy = f"{each.healthy_gpu_hours:,.2f}" + (f" ({share(each.availability)})" if each.availability < 1 else "")
        return [*[each.month] * monthly, name, f"{each.gpu_hours:,.2f}", size, healthy]

    output.note("From ", found.since, " until ", found.until, ".")
    if found.by:
        name, size, rows = found.by, "tenants", [row(each, each.value, len(each.tenants)) for each in found.sums]
    else:
        name, size = "tenant", "peak gpus"
        rows = [row(each, each.tenant + " (deleted)" * each.deleted, each.peak_gpus) for each in found.tenants]
    columns = [*["month"] * monthly, output.text(name).plain, "gpu-hours", size, "healthy gpu-hours"]
    output.table(columns, rows, empty="No tenant had a GPU.")


def _show_deductions(found: Iterable[Deduction], *, csv: bool, json: bool) -> None:
    if json:
        output.print_json(found)
    elif csv:
        header = "tenant tenant_id node gpus kind since until gpu_hours failure_id source reason"
        lines = [
            (
                *(d.tenant, d.tenant_id, d.node, len(d.indices), d.kind, d.since.isoformat(), d.until.isoformat()),
                *(f"{d.gpu_hours:.6f}", d.failure_id, d.source or "", d.reason or ""),
            )
            for d in found
        ]
        sys.stdout.write(write_sheet([header.split(), *lines]))
    else:
        columns = ("tenant", "node", "gpus", "kind", "since", "until", "gpu-hours", "failure", "reason")
        rows = [
            (d.tenant, d.node, len(d.indices), d.kind, d.since, d.until, f"{d.gpu_hours:,.2f}", d.failure_id, d.reason)
            for d in found
        ]
        output.table(columns, rows, empty="Nothing was deducted.")
