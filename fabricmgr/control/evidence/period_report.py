"""One tenant's report for a past period. Whoever asks for it, it is written for the tenant, and names no other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import audience, periods
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.incidents import BY_PRESENCE, UNWATCHED
from fabricmgr.domain.periods import EVER, FOREVER, HOST, GpuName, Span
from fabricmgr.models.incidents import Holding, Incident, PeriodReport, UnverifiedPeriod
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.store.database import Queries
from fabricmgr.store.evidence import history
from fabricmgr.store.evidence.history import Gap, PastTenant

_BEFORE_BREACH, _HISTORY_LOST = "before_breach", "history_lost"
_WHY = {
    _BEFORE_BREACH: "The next reading found a breach, which may have begun in this time.",
    "before_records": "Incidents were not yet recorded, so nothing is known of this time.",
    _HISTORY_LOST: "The database lost its records of this time, those of what the tenant held among them.",
}
_LIMITS = (
    "It rests on the readings that were taken at the time. A change that a device did not announce, and that was "
    "undone before the next reading, is not in it.",
    "Where no witness read the ports' own tables, InfiniBand was judged by UFM's record.",
    "Ethernet, storage, the hosts' software and hosts that tenants share are not examined.",
    "It assumes that only the operator can manage the controllers and the subnet manager.",
)


async def report(
    replica: Replica, caller: Caller, name: str, since: datetime | None, until: datetime | None, tenant_id: int | None
) -> PeriodReport:
    """From the tenant's creation unless told otherwise, and never beyond now. It calls no device."""
    settings = replica.settings
    async with replica.database.transaction() as tx:
        await tx.as_of_one_moment()
        tenant, now = await _find(tx, caller, name, tenant_id), await history.now(tx)
        period = _period(since, until, tenant.created_at, now)
        held = periods.holdings(await history.moves(tx, tenant.id, *period), period)
        places = await history.devices_of(tx, {node for gpus in held.values() for node, _ in gpus})
        exposures = await history.exposures(tx, tenant.id, *period)
        in_site = await history.still_in_site(tx, {each.device for each in exposures})
        devices = set[str]().union(*places.values())
        gaps = await history.unread_now(tx, devices, settings.stale_after_s, settings.lease_ttl_s)
        gaps += await history.unknown_history(tx, tenant.id)

    presence = _Presence(period, held, places, in_site | devices)
    incidents = [each for each in exposures if presence.within(_gap(each))]
    unverified = _unverified([*gaps, *_gaps(exposures, incidents)], presence)
    holdings = [_holding(span, gpus) for span, gpus in held.items()]
    breached = any(each.severity == "breach" for each in incidents)
    return PeriodReport(
        tenant=tenant.name,
        tenant_id=tenant.id,
        deleted_at=tenant.deleted_at,
        verdict="breached" if breached else "unverified" if unverified else "isolated",
        since=period.since,
        until=period.until,
        created_at=now,
        requested_by=caller.name,
        gpu_count=periods.most_at_once((Span(each.since, each.until), each.gpu_count) for each in holdings),
        holdings=holdings,
        incidents=incidents,
        unverified_periods=unverified,
        devices=[],
        findings=[],
        limits=list(_LIMITS),
    )


async def _find(db: Queries, caller: Caller, name: str, tenant_id: int | None) -> PastTenant:
    tenant = await history.tenant(db, name, tenant_id or caller.tenant_id)
    if tenant is None or not caller.sees(tenant.id):
        with_id = f" with the id {tenant_id}" if tenant_id else ""
        raise Rejected("not_found", ForAnyone(f"There is no tenant called {name[:80]!r}{with_id}."))
    return tenant


def _period(since: datetime | None, until: datetime | None, created_at: datetime, now: datetime) -> Span:
    """An empty period is refused, since it would pass for a clean one."""
    period = Span(since or created_at, min(until or now, now))
    if period.since < period.until:
        return period
    if since is None:
        raise Rejected("invalid_request", ForAnyone("`until` must come after the tenant was created."))
    raise Rejected("invalid_request", ForAnyone("`since` must come before `until`, and must be in the past."))


class _Presence:
    """When, within the period, the tenant had something on each device."""

    def __init__(
        self, period: Span, held: Mapping[Span, Set[GpuName]], places: Mapping[str, Set[str]], devices: Set[str]
    ) -> None:
        self._period, self._anywhere = period, periods.joined(held)
        spans: dict[str | None, list[Span]] = defaultdict(list)
        for span, gpus in held.items():
            for device in {each for node, _ in gpus for each in places.get(node.lower(), [None])}:
                spans[device].append(span)
        # A node that has left the site may have been on any device, and a device that has left may have had any node.
        self._on = {device: periods.joined([*spans[device], *spans[None]]) for device in devices}

    def within(self, gap: Gap) -> list[Span]:
        """The parts of a gap that concern the tenant."""
        span = Span(gap.since or EVER, gap.until or FOREVER)
        if gap.device and gap.code in (*BY_PRESENCE, _BEFORE_BREACH):
            return span.within(self._on.get(gap.device.lower(), self._anywhere))
        return span.within([self._period] if gap.device or gap.code == _HISTORY_LOST else self._anywhere)


def _gap(incident: Incident) -> Gap:
    """A fault may have begun at any time after the last clean reading. The end of a watch is known exactly.

    A breach counts from when it was seen, and the time before that as unverified.
    """
    exact = incident.code == UNWATCHED or incident.severity == "breach"
    since = incident.seen_at if exact else incident.last_clean_at or incident.seen_at
    return Gap(incident.code, incident.device, since, incident.ended_at)


def _gaps(exposures: Iterable[Incident], listed: Iterable[Incident]) -> Iterator[Gap]:
    """A breach that is listed gives its own last clean reading, and so needs no gap."""
    ids = {each.id for each in listed}
    for each in exposures:
        if each.severity != "breach":
            yield _gap(each)
        elif each.id not in ids and each.last_clean_at:
            yield Gap(_BEFORE_BREACH, each.device, each.last_clean_at, each.seen_at)


def _unverified(gaps: Sequence[Gap], presence: _Presence) -> list[UnverifiedPeriod]:
    spans: dict[tuple[str, str | None], list[Span]] = defaultdict(list)
    for gap in gaps:
        spans[gap.code, gap.device] += presence.within(gap)
    found = [
        UnverifiedPeriod(
            **span._asdict(), code=code, device=device, detail=_WHY.get(code) or audience.finding(code, "unverified")
        )
        for (code, device), each in spans.items()
        for span in periods.joined(each)
    ]
    return sorted(found, key=lambda each: (each.since, each.device or ""))


def _holding(span: Span, gpus: Set[GpuName]) -> Holding:
    indices: dict[str, list[int]] = defaultdict(list)
    for node, index in sorted(gpus):
        indices[node].append(index)
    nodes = [NodeGpus(node=node, indices=each) for node, each in indices.items() if each != [HOST]]
    hosts = [node for node, each in indices.items() if each == [HOST]]
    return Holding(**span._asdict(), gpu_count=len(gpus) - len(hosts), gpus=nodes, hosts=hosts)
