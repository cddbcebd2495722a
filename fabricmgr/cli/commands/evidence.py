"""Isolation reports."""

import sys
from datetime import datetime
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import output, past, times
from fabricmgr.cli.app import TENANTS, Failed, Json, app
from fabricmgr.cli.commands.fleet import audit_status
from fabricmgr.cli.commands.history import TenantId
from fabricmgr.client import Client
from fabricmgr.models.words import gpus_and_hosts, spelt


@app.command(group=TENANTS)
def report(
    tenant: str,
    /,
    *,
    since: Annotated[str | None, Parameter(help="Report on a past period, from 2026-03-01 or 30d ago.")] = None,
    until: Annotated[str | None, Parameter(help="Its end, which is not included. Left out, now.")] = None,
    tenant_id: TenantId = None,
    html: Annotated[bool, Parameter(help="Print it as one page for a browser or a printer.")] = False,
    json: Json = False,
) -> int:
    """A tenant's isolation report, from fresh readings or of a past period. Unless --html, it exits as `audit` does."""
    if html and json:
        raise Failed("Give either --html or --json.")
    if (since, until, tenant_id) != (None, None, None):
        return _report_period(tenant, times.past(since), times.past(until), tenant_id, html=html, json=json)
    with Client() as client:
        if html:
            sys.stdout.write(client.isolation_page(tenant))
            return 0
        found = client.isolation_report(tenant)
    if json:
        output.print_json(found)
    else:
        has = gpus_and_hosts(found.gpu_count, len(found.hosts)) or "0 GPUs"
        output.say(f"{found.tenant}, with {has}: ", output.state(found.verdict))
        rows = [
            (
                each.device,
                spelt(each.partition, each.group or each.service),
                sum(m.present for m in each.members),
                each.strangers,
                each.read_at,
            )
            for each in found.devices
        ]
        output.table(("device", "fence", "own members", "others", "read at"), rows, empty="It is on no device.")
        if seen := [
            (m.gpu, m.member, str(m.table), m.table.read_at) for d in found.devices for m in d.members if m.table
        ]:
            output.say()
            output.table(("gpu", "port", "seen in its table", "read at"), seen)
        for name in sorted({d.device for d in found.devices if d.kind == "subnet" and d.rests_on == "record"}):
            output.note(f"On {name} this rests on UFM's record, and no port's own table was read.")
        for finding in found.findings:
            output.say(output.state(finding.severity), f" {finding.device}: ", finding.detail)
    return audit_status(found.verdict)


def _report_period(
    tenant: str, since: datetime | None, until: datetime | None, tenant_id: int | None, *, html: bool, json: bool
) -> int:
    with Client() as client:
        if html:
            sys.stdout.write(client.period_page(tenant, since, until, tenant_id))
            return 0
        found = client.period_report(tenant, since, until, tenant_id)
    if json:
        output.print_json(found)
    else:
        past.show_report(found)
    return audit_status(found.verdict)
