"""The site's metrics. They come from the database, so every replica gives the same ones and a restart resets none."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from fabricmgr.control.events import receivers
from fabricmgr.control.evidence import audit, expiry
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import status
from fabricmgr.domain.audit import Verdict
from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER
from fabricmgr.domain.status import Reading, Status
from fabricmgr.store.database import DatabaseUnavailable, Queries
from fabricmgr.store.evidence import certificates, metrics, overview
from fabricmgr.store.evidence.status import of_tenants, readings
from fabricmgr.store.operations import repairs, reservations, spares
from fabricmgr.store.recovery import doubt
from fabricmgr.store.site import health as node_health
from fabricmgr.store.site import maintenance

_PATIENCE_S = 8  # within Prometheus's usual ten
_OUTCOMES = ("succeeded", "rolled_back")
# Their series start at zero: Prometheus sees no increase in one that is born at one.
_USUAL_KINDS = ("allocate", "release", "set", "delete")


async def collect(replica: Replica) -> list[Metric]:
    try:
        async with asyncio.timeout(_PATIENCE_S):
            found = await _read(replica)
    except (DatabaseUnavailable, TimeoutError):
        found = []
    return [_gauge("database_up", "Whether this replica can read the database.", "", {(): bool(found)}), *found]


def own_certificate(ends: datetime | None) -> Metric:
    meaning = "When the certificate that this process serves expires."
    return _gauge("server_certificate_expiry_timestamp_seconds", meaning, "", {(): ends.timestamp()} if ends else {})


async def _read(replica: Replica) -> list[Metric]:
    webhooks = await receivers.standing(replica)
    async with replica.database.statements() as db:
        await metrics.tally(db)
        totals, devices = await metrics.totals(db), await metrics.devices(db)
        holdings, health = await metrics.holdings(db), await metrics.gpu_health(db)
        unfinished, replicas = await metrics.unfinished(db), await metrics.replicas(db)
        last, ids = await readings(db, replica.settings.stale_after_s), await overview.tenant_ids(db)
        by_id = await of_tenants(db, replica.settings.stale_after_s, ids.values())
        withheld = await metrics.ports_withheld(db)
        overdue = await reservations.overdue(db)
        pause, uncompared = await maintenance.site_pause(db), await doubt.uncompared_names(db)
        of_repairs = await _repairs(db)
        expiries = await certificates.expiries(db, expiry.SCHEMES)
    findings = (await audit.standing(replica)).findings
    return [
        *_devices(devices, last),
        *_statuses(last.values(), {name: by_id[tenant_id] for name, tenant_id in ids.items()}),
        *_gpus(holdings, health),
        _gauge("ports_withheld", "Ports that their own PKey tables keep from being sold.", "device reason", withheld),
        _gauge("recovery_pending", "1 while the site is paused for a recovery.", "", {(): bool(pause.recovery)}),
        _gauge("devices_uncompared", "Devices yet to be compared with the database.", "", {(): len(uncompared)}),
        _gauge(
            "reservations_overdue",
            "Reservations whose start or end is due, and has been refused.",
            "to",
            {("start",): overdue["booked"], ("end",): overdue["active"]},
        ),
        *of_repairs,
        _gauge(
            "certificate_expiry_timestamp_seconds",
            "When the first expires of the certificates that a connection to a device relies on.",
            "device endpoint certificate",
            expiries,
        ),
        *_history(totals),
        _gauge(
            "operations_unfinished",
            "Operations that have not ended.",
            "state",
            {(state,): count for state, count in unfinished.items()},
        ),
        _gauge(
            "audit_findings",
            "Findings in the reconcilers' latest readings.",
            "severity code device",
            Counter((finding.severity, finding.code, finding.device) for finding in findings),
        ),
        _gauge(
            "replicas",
            "Processes with a live lease.",
            "reconciles",
            {("true",): replicas.count(True), ("false",): replicas.count(False)},
        ),
        _gauge(
            "webhook_delay_seconds",
            "Age of the oldest event that a receiver has yet to accept.",
            "receiver",
            {(each.receiver,): each.delay_s for each in webhooks},
        ),
        _gauge(
            "webhook_stopped",
            "1 from a receiver's answer of 410 Gone until it is resumed.",
            "receiver",
            {(each.receiver,): each.state == "stopped" for each in webhooks},
        ),
    ]


async def _repairs(db: Queries) -> list[Metric]:
    failed: Counter[tuple[str, ...]] = Counter()
    waiting = Counter({(reason,): 0 for reason in ("manual", "no_spare", "halted")})
    for row in await repairs.open_counts(db):
        if row.without_spare:
            failed[row.tenant,] += row.repairs
        if row.waiting_code:
            waiting[row.waiting_code,] += row.repairs
    halted, racks = bool((await repairs.status(db)).halted), await spares.by_rack(db)
    unhealthy, flapping = await node_health.counts(db)
    return [
        _gauge("nodes_unhealthy", "Nodes that some source calls unhealthy.", "", {(): unhealthy}),
        _gauge("nodes_flapping", "Nodes that are not sold until they have been steady.", "", {(): flapping}),
        _gauge("tenant_failed_trays", "A tenant's failed trays for which no spare has joined.", "tenant", failed),
        _gauge("repairs_waiting", "Repairs that cannot go on.", "reason", waiting),
        _gauge("repairs_halted", "1 while automatic repairs wait to be resumed.", "", {(): halted}),
        _gauge("spare_trays", "Hot spares that a rack has.", "rack", {(r.rack,): r.trays for r in racks}),
        _gauge("spare_trays_wanted", "Hot spares that it should have.", "rack", {(r.rack,): r.wanted for r in racks}),
    ]


def _statuses(last: Collection[Reading], tenants: Mapping[str, Status | None]) -> Iterator[Metric]:
    up = {(each.kind, each.device): each.fresh for each in last}
    yield _gauge("device_up", "Whether a device is ready and was read lately.", "kind device", up)
    devices = {(each.kind, each.device, status.of_device(each)): 1 for each in last}
    yield _gauge("device_status", "1 for the status that a device has.", "kind device status", devices)
    held = {(name, found): 1 for name, found in tenants.items() if found}
    yield _gauge("tenant_status", "1 for the status that a tenant has.", "tenant status", held)
    verdict = status.of_site(last)
    site = {(each,): each == verdict for each in get_args(Verdict)}
    yield _gauge("site_verdict", "1 for the verdict of the reconcilers' latest readings.", "verdict", site)


def _devices(rows: Sequence[metrics.DeviceStatus], last: Mapping[str, Reading]) -> Iterator[Metric]:
    states = Counter(dict.fromkeys(product(("rack", "subnet"), ("connecting", "ready", "unavailable")), 0))
    states.update((row.kind, row.state) for row in rows)
    yield _gauge("devices", "Devices by state.", "kind state", states)
    told = {
        row.name: status.hardware_health(last[row.name], row.health) for row in rows if row.health and row.name in last
    }
    healthy = {(name,): health not in UNHEALTHY_CONTROLLER for name, health in told.items() if health != "unknown"}
    yield _gauge("controller_healthy", "0 while a rack's controller reports itself unhealthy.", "device", healthy)
    paused = sum(row.paused for row in rows)
    yield _gauge("devices_paused", "Devices whose writes are paused.", "", {(): paused})


def _gpus(holdings: Sequence[metrics.Holding], health: Mapping[str, int]) -> Iterator[Metric]:
    allocated: Counter[tuple[str, ...]] = Counter()
    held: Counter[tuple[str, ...]] = Counter()
    for row in holdings:
        if row.committed:
            allocated[row.tenant,] += row.gpus
        else:
            held[row.tenant, "wipe" if row.awaiting_wipe else "change"] += row.gpus
    yield _gauge("gpus", "GPUs in the site.", "health", {(each,): gpus for each, gpus in health.items()})
    yield _gauge("gpus_allocated", "GPUs that a tenant has.", "tenant", allocated)
    yield _gauge("gpus_held", "GPUs kept out of the pool until a change settles or a wipe ends.", "tenant reason", held)


def _history(totals: Sequence[metrics.Total]) -> Iterator[Metric]:
    def of(event_type: str) -> list[metrics.Total]:
        return [row for row in totals if row.type == event_type]

    ended = CounterMetricFamily("fabricmgr_operations", "Operations that have ended.", labels=["kind", "outcome"])
    took = HistogramMetricFamily(
        "fabricmgr_operation_duration_seconds", "From request to end.", labels=["kind", "outcome"]
    )
    for outcome in _OUTCOMES:
        rows = of(f"operation.{outcome}")
        for kind in sorted({*_USUAL_KINDS, *(row.kind for row in rows)}):
            of_kind = [row for row in rows if row.kind == kind]
            ended.add_metric([kind, outcome], sum(row.events for row in of_kind))
            took.add_metric([kind, outcome], *_distribution(of_kind))
    mended = HistogramMetricFamily("fabricmgr_repair_duration_seconds", "From noticing a difference to mending it.")
    mended.add_metric([], *_distribution(of("repair.done")))
    yield from (ended, took, mended)

    for family, name, meaning in (("drift", "drift", "Drift found."), ("breach", "breaches", "Breaches found.")):
        count = sum(row.events for row in totals if row.type.startswith(f"{family}."))
        yield CounterMetricFamily(f"fabricmgr_{name}", meaning, count)
    logged = CounterMetricFamily("fabricmgr_events", "Events logged.", labels=["type"])
    for event_type in sorted({row.type for row in totals}):
        logged.add_metric([event_type], sum(row.events for row in of(event_type)))
    yield logged


def _distribution(rows: Sequence[metrics.Total]) -> tuple[list[tuple[str, float]], float]:
    buckets: list[tuple[str, float]] = [
        (floatToGoString(bound), sum(row.events for row in rows if row.within_s <= bound))  # type: ignore[no-untyped-call]
        for bound in metrics.BUCKETS_S
    ]
    return buckets, sum(row.total_s for row in rows)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"fabricmgr_{name}", meaning, labels=labels.split())
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
