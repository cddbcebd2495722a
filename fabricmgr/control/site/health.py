"""Make one health for each node from what its sources say, and open a repair for each tenant that a failure harms."""

from collections.abc import Collection, Sequence

import structlog

from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.signals import REPAIRS
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.health import ALERTMANAGER, MAX_STANDING, TENANT, Verdict, what_changes
from fabricmgr.models import tenant_view
from fabricmgr.models.alertmanager import Notification
from fabricmgr.models.base import Page
from fabricmgr.models.health import AlertsTaken, HealthReport, NodeFailure, NodeHealth
from fabricmgr.store import locks
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import allocations, repairs, space
from fabricmgr.store.paging import Paging
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import health, site
from fabricmgr.store.site.health import NodeRef

log = structlog.get_logger()


async def report(replica: Replica, caller: Caller, said: HealthReport) -> NodeHealth:
    """Take one source's word on one node. Saying the same again changes nothing."""
    async with replica.database.transaction() as tx:
        await site.keep(tx)
        await locks.take(tx, locks.Lock.HEALTH)
        node = (await health.nodes_named(tx, [said.node])).get(said.node.lower())
        if caller.tenant_id:
            node = await _check_own_report(tx, caller.tenant_id, said, node)
        elif node is None:
            raise Rejected("unknown_node", f"The site has no node with GPUs called {said.node}.")
        elif said.source == TENANT and not said.healthy:
            raise Rejected("invalid_request", "source: `tenant` is for a tenant's own report. Give another name.")
        elif not said.healthy:
            _check_room(node, said.source, await health.standing(tx, [node.id]))
        reason = None if said.healthy else (said.reason or "").strip() or "no reason given"
        verdict = Verdict(node.id, TENANT if caller.tenant else said.source, reason)
        await record(tx, [verdict], replica.settings.steady_s, caller)
        (now,) = (await health.page(tx, Paging(1), replica.settings.stale_after_s, node=node.name)).items
    return tenant_view.node_health(now) if caller.tenant else now


async def _check_own_report(tx: Tx, tenant_id: int, said: HealthReport, node: NodeRef | None) -> NodeRef:
    """A tenant speaks only for a tray that is wholly its own, or its word could cost a neighbour a job."""
    gpus = await allocations.gpus_near(tx, space.NOBODY, [said.node])
    if node is None or not any(gpu.belongs_to(tenant_id) for gpu in gpus):
        raise Rejected("unknown_node", ForAnyone(f"Your tenant has no tray called {said.node}."))
    if not all(gpu.belongs_to(tenant_id) for gpu in gpus):
        raise Rejected("forbidden", ForAnyone(f"Your tenant has only part of {node.name}. Ask your operator."))
    if not said.healthy and all(each.source != TENANT for each in await health.standing(tx, [node.id])):
        allowance = await health.tenant_allowance(tx, tenant_id)
        if allowance.used >= allowance.limit:
            detail = (
                f"Your tenant has reached its limit of reports, which is {allowance.limit}. A report counts for a day, "
                "and until your operator has dealt with the tray. Ask your operator about this one."
            )
            raise Rejected("quota_exceeded", ForAnyone(detail))
    return node


def _check_room(node: NodeRef, source: str, standing: Sequence[Verdict]) -> None:
    if len(standing) >= MAX_STANDING and all(each.source != source for each in standing):
        raise Rejected(
            "invalid_request", f"source: {len(standing)} sources call {node.name} unhealthy already. Keep to one name."
        )


async def take_alerts(replica: Replica, caller: Caller, notification: Notification) -> AlertsTaken:
    """An alert that names no node is passed over, since a refusal would make Alertmanager send its group for ever."""
    taken, verdicts = AlertsTaken(unhealthy=[], resolved=[], ignored=[]), []
    async with replica.database.transaction() as tx:
        await site.keep(tx)
        nodes = await health.nodes_named(tx, {name for alert in notification.alerts for name in alert.hosts()})
        for alert in notification.alerts:
            if node := next((nodes[name] for name in alert.hosts() if name in nodes), None):
                firing = alert.status == "firing"
                verdicts.append(Verdict(node.id, ALERTMANAGER, alert.reason() if firing else None, key=alert.key()))
                (taken.unhealthy if firing else taken.resolved).append(node.name)
            else:
                taken.ignored.append(alert.reason())
        await record(tx, verdicts, replica.settings.steady_s, caller)
    if taken.ignored:  # Alertmanager shows our answer to nobody.
        log.warning("alerts name no node", alerts=len(taken.ignored), first=taken.ignored[0])
    return taken


async def record(tx: Tx, verdicts: Sequence[Verdict], steady_s: float, caller: Caller | None = None) -> None:
    """Store what is new in these verdicts, with all that follows from it."""
    ids = {each.node_id for each in verdicts}
    if not verdicts or not what_changes(await health.standing(tx, ids), verdicts):
        return
    await locks.take(tx, locks.Lock.HEALTH)
    actor, tenant_id = (caller.name, caller.tenant_id) if caller else (None, None)
    before = await health.standing(tx, ids)
    await health.put(tx, what_changes(before, verdicts), actor, tenant_id)
    was, now = {each.node_id for each in before}, {each.node_id: each for each in await health.standing(tx, ids)}
    failed, recovered = now.keys() - was, was - now.keys()
    flapping = await health.note_flaps(tx, failed, recovered, steady_s)
    news = []
    for node in await health.nodes(tx, failed | recovered):
        if cause := now.get(node.id):
            detail = f"is unhealthy, says {cause.source}: {cause.reason}"
            news.append(node.news("unhealthy", detail, "warning", actor, source=cause.source))
        else:
            news.append(node.news("healthy", "is healthy again.", actor=actor))
        if node.id in flapping:
            news.append(node.news("flapping", "keeps failing, and is not sold until it has been steady.", "warning"))
    await events.append(tx, news)
    await review(tx)
    await replicas.notify(tx, [REPAIRS])


async def review(tx: Tx, vouched_for: Collection[int] = ()) -> None:
    """Bring the repairs, and the list of nodes that flap, into line with the failures as they stand."""
    await locks.take(tx, locks.Lock.HEALTH)
    steady = await health.end_flaps(tx, vouched_for)
    news: list[NewEvent] = [
        node.news("steady", "no longer counts as flapping.")
        for node in (await health.nodes(tx, steady) if steady else ())
    ]
    for ended in await repairs.end_needless(tx):
        news.append(
            ended.news("retired", "has left.") if ended.state == "done" else ended.news("kept", "has recovered.")
        )
    opened, woken = await repairs.open_new(tx), await repairs.wake_automatic(tx)
    await events.append(tx, [*news, *(each.news("failed", "has failed.", "error") for each in opened)])
    if opened or woken:
        await replicas.notify(tx, [REPAIRS])


async def take_back(tx: Tx, caller: Caller, names: Collection[str], steady_s: float) -> None:
    """A person vouches for these nodes, which ends a tenant's report and the wait of a node that flaps."""
    ids = [node.id for node in (await health.nodes_named(tx, names)).values()]
    await record(tx, [Verdict(each, TENANT, None) for each in ids], steady_s, caller)
    await review(tx, ids)


async def forget_departed(tx: Tx, steady_s: float) -> None:
    """End the failures of nodes that have left the site, and those that were read from subnets that have."""
    await health.end_of_lost_nodes(tx)
    await record(tx, await health.of_lost_subnets(tx), steady_s)


async def page(
    replica: Replica, paging: Paging, *, node: str | None = None, rack: str | None = None, troubled: bool | None = None
) -> Page[NodeHealth]:
    async with replica.database.statements() as db:
        return await health.page(db, paging, replica.settings.stale_after_s, node=node, rack=rack, troubled=troubled)


async def history(database: Database, paging: Paging, node: str | None = None) -> Page[NodeFailure]:
    async with database.statements() as db:
        return await health.history(db, paging, node)
