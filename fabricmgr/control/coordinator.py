"""Take a request for a change: recognise a repeat, reserve what it needs, and start its saga."""

import asyncio
import hashlib
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from uuid import uuid4

import structlog

from fabricmgr.control import booking, planning
from fabricmgr.control.checks import check_fresh, visible
from fabricmgr.control.lease import Claim
from fabricmgr.control.plane import Plane
from fabricmgr.control.planning import Change, Contended
from fabricmgr.control.retries import retried
from fabricmgr.control.saga import Saga
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.tenants import NodeGpus, Operation
from fabricmgr.store import operations, replicas, tenants
from fabricmgr.store.database import Tx
from fabricmgr.store.operations import Origin

log = structlog.get_logger()
_PATIENCE_S = 10


@dataclass(frozen=True, slots=True)
class Options:
    dry_run: bool = False
    wait: bool = True
    idempotency_key: str | None = None
    if_match: str | None = None


async def submit(plane: Plane, caller: Caller, change: Change, options: Options | None = None) -> Operation:
    """Raises `Rejected` if nothing was tried. The operation carries on whether or not anyone waits for it."""
    options = options or Options()
    with ExitStack() as claims:

        async def reserve() -> Saga | Operation:
            return await _reserve(plane, caller, change, options, claims.enter_context(plane.lease.claim()))

        reserved = await retried(reserve, Contended, until=time.monotonic() + _PATIENCE_S, longest_wait_s=0.25)
        if isinstance(reserved, Operation):
            return reserved
        accepted = None if options.wait else reserved.operation.model_copy(deep=True)
        running = plane.work.start(_run(reserved, claims.pop_all()))
    return accepted or await asyncio.shield(running)


async def _run(saga: Saga, claim: ExitStack) -> Operation:
    with claim, structlog.contextvars.bound_contextvars(operation=str(saga.operation.id), tenant=saga.operation.tenant):
        operation = await saga.run()
        log.info(
            "operation", kind=operation.kind, state=operation.state, error=operation.error and operation.error.detail
        )
        return operation


async def _reserve(plane: Plane, caller: Caller, change: Change, options: Options, claim: Claim) -> Saga | Operation:
    """One transaction. Returns a saga to run, or an operation that needs none: planned, repeated, or already done."""
    origin = _origin(caller, change, options)
    async with plane.database.transaction(by_index=not change.choose) as tx:
        found = await tenants.lock(tx, change.tenant)
        if earlier := await _repeat_of(tx, origin):
            return earlier
        tenant = visible(caller, change.tenant, found)
        check_fresh(options.if_match, tenant.etag, tenant.name)
        plan = await planning.plan(plane, tx, tenant, change)
        claim_id = claim.id if plan.targets.keys() - plan.deferred else None
        if claim_id and not (claim.term.good and await replicas.open_claim(tx, claim_id, claim.term.id)):
            raise Contended("database_unavailable", "This server is renewing its lease. Retry shortly.")
        marked_at = time.monotonic()
        fences = await booking.book(tx, plan, claim_id, plane.lands_in_s)
        operation = Operation(
            id=uuid4(),
            kind=change.kind,
            tenant=tenant.name,
            tenant_id=tenant.id,
            state="planned" if options.dry_run else "running",
            actor=caller.name,
            created_at=datetime.now(UTC),
            added=NodeGpus.of(plan.joining),
            removed=NodeGpus.of(plan.leaving),
            steps=[],
            warnings=list(plan.warnings),
        )
        saga = Saga(plane, plan, fences, operation, claim, marked_at)
        if options.dry_run:  # it has passed every check that the real thing must pass, the database's own included
            await tx.rollback()
            return operation
        claimed = [fence.id for fence in fences.values()]
        if not await operations.insert(tx, operation, origin, len(plan.after), claim_id, claimed):
            raise _key_conflict()
        return saga if claim_id else await saga.conclude(tx)


def _origin(caller: Caller, change: Change, options: Options) -> Origin:
    if options.idempotency_key is None or options.dry_run:
        return Origin(caller.key)
    request = repr(replace(change, tenant=change.tenant.lower()))
    return Origin(caller.key, options.idempotency_key, hashlib.sha256(request.encode()).hexdigest())


async def _repeat_of(tx: Tx, origin: Origin) -> Operation | None:
    if origin.idempotency_key is None or (earlier := await operations.with_key(tx, origin)) is None:
        return None
    operation, fingerprint = earlier
    if fingerprint != origin.fingerprint:
        raise _key_conflict()
    return operation


def _key_conflict() -> Rejected:
    return Rejected("idempotency_conflict", "This Idempotency-Key was used for a different request. Use a new key.")
