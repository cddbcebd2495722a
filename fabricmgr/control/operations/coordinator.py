"""Take a request for a change: recognise a repeat, reserve what it needs, and start its saga."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import structlog

from fabricmgr.control.fencing.claims import Claim, Fencing
from fabricmgr.control.operations import booking, idempotency, planning
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.placement import NoRoomForEver
from fabricmgr.control.operations.reserved import with_other_times
from fabricmgr.control.operations.saga import Saga
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.retries import retried
from fabricmgr.domain.access import Caller
from fabricmgr.domain.checks import check_fresh, visible
from fabricmgr.domain.errors import Contended
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.models import tenant_view
from fabricmgr.models.tenant_view import ForTenants, OperationRecord
from fabricmgr.models.tenants import NodeGpus, Operation
from fabricmgr.store.operations import operations, tenants
from fabricmgr.store.operations.operations import Origin

log = structlog.get_logger()
_PATIENCE_S = 10
_LONGEST_OUTAGE_S = 13


@dataclass(frozen=True, slots=True)
class Options:
    dry_run: bool = False
    wait: bool = True
    idempotency_key: str | None = None
    if_match: str | None = None


@dataclass
class _NoRoom(Exception):
    """A device is busy. The request waits with nothing reserved and no deadline running, and is then planned again."""

    devices: Mapping[int, DeviceRecord]


async def submit(fencing: Fencing, caller: Caller, change: Change, options: Options | None = None) -> Operation:
    """Run a change, whether or not anyone waits for it. Raises `Rejected` if nothing was tried."""
    options = options or Options()
    served_by = time.monotonic() + fencing.settings.device_timeout_s
    with ExitStack() as claims:

        async def reserve() -> Saga | Operation:
            claims.close()  # An attempt that was contended gives its turns back.
            claim = claims.enter_context(fencing.claim())
            while True:
                try:
                    return await _reserve(fencing.replica, caller, change, options, claim)
                except _NoRoom as full:
                    await claim.wait_for_turns(full.devices, served_by)
                except NoRoomForEver as refusal:  # Only an operator can reserve, or may know of others' reservations.
                    raise refusal if caller.tenant else await with_other_times(fencing.database, refusal) from None

        reserved = await retried(reserve, Contended, until=time.monotonic() + _PATIENCE_S, longest_wait_s=0.25)
        if isinstance(reserved, Operation):
            return tenant_view.operation(caller, reserved)
        accepted = None if options.wait else reserved.operation.model_copy(deep=True)
        running = fencing.replica.work.start(_run(reserved, claims.pop_all()))
    return tenant_view.operation(caller, accepted or await _outcome(fencing.replica, reserved, running))


async def _outcome(replica: Replica, saga: Saga, running: asyncio.Task[Operation]) -> Operation:
    """Wait for the saga, or say that it is still running if the database is away or a shutdown would cut us off."""
    leave_at = math.inf
    while not running.done():
        if replica.stopping.is_set():
            leave_at = min(leave_at, time.monotonic() + 3 * replica.settings.device_timeout_s)
        if replica.lease.unrenewed_s > _LONGEST_OUTAGE_S or time.monotonic() > leave_at:
            return saga.operation.model_copy(update={"state": "running", "ended_at": None}, deep=True)
        await asyncio.wait([running], timeout=1)
    return running.result()


async def _run(saga: Saga, claim: ExitStack) -> Operation:
    with claim, structlog.contextvars.bound_contextvars(operation=str(saga.operation.id), tenant=saga.operation.tenant):
        operation = await saga.run()
        log.info(
            "operation", kind=operation.kind, state=operation.state, error=operation.error and operation.error.detail
        )
        return operation


async def _reserve(
    replica: Replica, caller: Caller, change: Change, options: Options, claim: Claim
) -> Saga | Operation:
    """Plan and book in one transaction. Returns a saga, or an operation that needs none: a dry run or a repeat."""
    origin = _origin(caller, change, options)
    async with replica.database.transaction(by_index=not change.needs_placement) as tx:
        found = await tenants.lock(tx, change.tenant)
        # A person who signs in by OIDC keeps their keys when they move to another tenant.
        if (earlier := await idempotency.earlier_run(tx, origin, change)) and caller.sees(earlier.tenant_id):
            return earlier
        tenant = visible(caller, change.tenant, found)
        check_fresh(options.if_match, tenant.etag, tenant.name)
        plan = await planning.plan(replica, tx, tenant, change, caller.name)
        writes = {each: plan.devices[each] for each in {slot.device_id for slot in plan.targets} - plan.deferred}
        if not (options.dry_run or claim.take_turns(writes)):
            raise _NoRoom(writes)
        fences = await booking.book(
            tx, plan, claim if writes else None, rest_s=replica.settings.settle_s, read_ahead=not options.dry_run
        )
        operation = OperationRecord(
            id=uuid4(),
            kind=change.kind,
            tenant=tenant.name,
            tenant_id=tenant.id,
            state="planned" if options.dry_run else "running",
            actor=caller.name,
            created_at=datetime.now(UTC),
            added=NodeGpus.of(plan.joining),
            removed=NodeGpus.of(plan.leaving),
            moved=NodeGpus.of(plan.moved),
            hosts_added=[host.node for host in plan.hosts.joining],
            hosts_removed=[host.node for host in plan.hosts.leaving],
            steps=[],
            warnings=list(plan.warnings),
            for_tenants=ForTenants.of(caller, plan.warnings),
        )
        saga = Saga(replica, plan, fences, operation, claim)
        if options.dry_run:  # it has passed every check that the real thing must pass, the database's own included
            await tx.rollback()
            return operation
        claimed = [fence.id for fence in (*fences.values(), *plan.unparking)]
        if not await operations.insert(tx, operation, origin, len(plan.after), claim.id if writes else None, claimed):
            raise idempotency.conflict()
        return saga if writes else await saga.conclude(tx)


def _origin(caller: Caller, change: Change, options: Options) -> Origin:
    if options.idempotency_key is None or options.dry_run:
        return Origin(caller.key)
    return Origin(caller.key, options.idempotency_key, change.fingerprint())
