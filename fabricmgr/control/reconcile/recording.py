"""Store what a reconciler learns of its device, when it differs from what is stored, and log each change."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

import structlog

from fabricmgr.control.evidence.readings import Inspection
from fabricmgr.control.reconcile import surveys
from fabricmgr.control.reconcile.history import History
from fabricmgr.control.reconcile.tablewatch import Watched
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import porttables
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.devices import Member, RackSurvey, SubnetSurvey
from fabricmgr.domain.incidents import FLEETING, is_incident
from fabricmgr.domain.inventory import DeviceRecord, DeviceState
from fabricmgr.models.filters import Severity
from fabricmgr.models.fleet import DevicePartition
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.evidence import unknown_ports
from fabricmgr.store.fencing import partitions, portfaults
from fabricmgr.store.site import devices
from fabricmgr.store.site.devices import Report

log = structlog.get_logger()


class Superseded(Exception):
    """The device has changed in the site document, or has another reconciler now."""


class Reporter:
    def __init__(self, replica: Replica, device: DeviceRecord, findings: Sequence[Finding], had_foreign: bool) -> None:
        self.vanished: frozenset[Member] = frozenset()
        self.unknown_ports: Sequence[Member] = ()
        self.had_foreign = had_foreign
        self.polled: str | None = None  # why the device's event stream is of no use
        self._replica = replica
        self._device = device
        self._findings = findings
        self._survey: RackSurvey | SubnetSurvey | None = None
        self._report: Report | None = None
        self._history = History(replica, device, findings)

    async def hardware(self, survey: RackSurvey | SubnetSurvey) -> bool:
        """Store a survey of the hardware. Returns whether it differs from the last."""
        if survey is self._survey or survey == self._survey:
            return False
        self._survey = None
        async with self._as_owner() as (tx, _):
            if isinstance(survey, RackSurvey):
                rack = await devices.get(tx, self._device.id) or self._device
                self.vanished = await surveys.store_rack(tx, rack, survey, self._replica.settings.steady_s)
            else:
                self.vanished = await surveys.store_subnet(tx, self._device, survey, self._replica.settings.steady_s)
                self.unknown_ports = await unknown_ports.find(tx, self._device.id, survey)
        self._survey, self._report = survey, None  # GPUs that are new to us may be external
        return True

    async def partitions(self, inspection: Inspection, state: DeviceState, watched: Watched) -> None:
        comparison, device = inspection.comparison, self._device
        # A partition that is being worked on keeps its findings until it can be judged again.
        busy = {fence.number for fence, _ in comparison.changed} | {f.number for f, _ in comparison.ours if f.claimed}
        findings = [*inspection.findings, *self._of_tables(watched)]
        fresh = {(finding.code, finding.partition) for finding in findings}
        findings += [
            each for each in self._findings if each.partition in busy and (each.code, each.partition) not in fresh
        ]
        still_external = comparison.unclear & self._report.external if self._report else frozenset()
        foreign = [
            DevicePartition(
                id=device.partition_id(each.number),
                name=each.name,
                size=len(each.members),
                health=each.health,
                multicast_limit=each.multicast_limit,
            )
            for each in comparison.foreign
        ]
        report = Report(
            state,
            findings,
            None if comparison.device.unhealthy else foreign,
            comparison.external | still_external,
            self.polled,
        )
        health_changes = [
            (fence, seen.health) for fence, seen in comparison.ours if seen and seen.health != fence.health
        ]
        unchanged = report == self._report and not health_changes and not watched.port_faults
        if unchanged and not await self._history.is_due(inspection):
            self._history.remember(inspection)
            return
        self._report = None  # should the commit's answer be lost, we no longer know what is stored
        async with self._as_owner() as (tx, stored):
            if watched.port_faults:
                await portfaults.change(tx, watched.port_faults)
            news = await self._history.record(tx, inspection, findings, busy, watched.earlier_at)
            await devices.set_report(tx, device, report)
            news += self._events_for(findings)
            if state == "ready" and stored.state != "ready":
                log.info("device ready")
                news.append(NewEvent("device.ready", f"{device.name} is ready.", device=device.name))
            if report.polled and not stored.polled:
                log.warning("device polled", reason=report.polled)
                detail = f"{device.name} is polled, so changes are noticed later: {report.polled}."
                news.append(NewEvent("device.polled", detail, "warning", device=device.name))
            for fence, health in health_changes:
                await partitions.set_health(tx, fence.id, health)
                detail = f"The {device.spell(fence.number)} is {health.replace('_', ' ')}."
                severity: Severity = "info" if health == "healthy" else "warning"
                news.append(NewEvent("partition.health", detail, severity, fence.tenant_id, device.name))
            await events.append(tx, news)
        self._report, self._findings, self.had_foreign = report, findings, bool(foreign)
        self._history.remember(inspection)

    async def unavailable(self, error: str, retry_in_s: float, *, identity_changed: bool = False) -> None:
        self._report, term = None, self._replica.lease.term.id
        async with self._replica.reading_slots, self._replica.database.statements() as db:
            before = await devices.set_unavailable(db, self._device, term, error, retry_in_s, identity_changed)
        if before is None:
            raise Superseded
        if before != "unavailable":
            log.warning("device unavailable", error=error)
        if self._history.outage_is_news:
            async with self._as_owner() as (tx, _):
                await self._history.record_outage(tx, error)
            self._history.remember_outage()

    def _of_tables(self, watched: Watched) -> Sequence[Finding]:
        """What the witness last showed stands until it has answered again."""
        if watched.findings is not None:
            return watched.findings
        return [*(each for each in self._findings if each.code in porttables.CODES), porttables.pending(self._device)]

    def _events_for(self, findings: Sequence[Finding]) -> Iterator[NewEvent]:
        """Log what is new, with an event for each tenant that a finding newly concerns. Incidents have their own."""
        told = {(f.code, f.severity, f.partition, who) for f in self._findings for who in f.tenant_ids or (None,)}
        for finding in findings:
            for tenant_id in finding.tenant_ids or (None,):
                if finding.code in FLEETING or (finding.code, finding.severity, finding.partition, tenant_id) in told:
                    continue
                log.warning(
                    "finding",
                    code=finding.code,
                    tenants=finding.tenants,
                    detail=finding.detail,
                    observed=finding.observed[:20],
                )
                if not is_incident(finding):
                    yield NewEvent(f"drift.{finding.code}", finding.detail, "warning", tenant_id, finding.device)

    @asynccontextmanager
    async def _as_owner(self) -> AsyncIterator[tuple[Tx, devices.Stored]]:
        async with self._replica.reading_slots, self._replica.database.transaction() as tx:
            if (stored := await devices.lock_as_owner(tx, self._device, self._replica.lease.term.id)) is None:
                raise Superseded
            yield tx, stored
