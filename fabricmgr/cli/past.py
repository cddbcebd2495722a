"""Print incidents, and the report for a past period."""

from collections.abc import Sequence

from fabricmgr.cli import output
from fabricmgr.client.hostlist import fold, fold_gpus
from fabricmgr.domain.errors import some
from fabricmgr.models.incidents import Incident, PeriodReport, ending


def show_incidents(incidents: Sequence[Incident], *, empty: str) -> None:
    output.table(
        ("id", "severity", "code", "device", "tenants", "gpus", "last clean", "seen", "ended", "how"),
        [
            (
                each.id,
                output.state(each.severity),
                each.code,
                each.device,
                some(each.tenants, 3),
                some(each.gpus or each.members, 3),
                each.last_clean_at,
                each.seen_at,
                each.ended_at,
                ending(each.ended_by),
            )
            for each in incidents
        ],
        empty=empty,
    )


def show_report(report: PeriodReport) -> None:
    verdict = output.state(report.verdict)
    output.say(
        f"{report.tenant} (tenant {report.tenant_id}), from ", report.since, " until ", report.until, ": ", verdict
    )
    output.say()
    held = [
        (each.since, each.until, each.gpu_count, fold_gpus(each.gpus), fold(each.hosts)) for each in report.holdings
    ]
    output.table(("held from", "until", "count", "gpus", "hosts"), held, empty="No holding is on record.")
    output.say()
    show_incidents(report.incidents, empty="No incident is on record.")
    if gaps := [(each.since, each.until, each.device or "all", each.detail) for each in report.unverified_periods]:
        output.say()
        output.table(("unverified from", "until", "device", "why"), gaps)
