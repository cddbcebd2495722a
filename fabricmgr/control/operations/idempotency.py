"""Recognise a request that is sent again under the same Idempotency-Key."""

import hashlib
from collections.abc import Sequence

from fabricmgr.control.operations.changes import Change
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.tenants import Operation, Selector
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import operations
from fabricmgr.store.operations.operations import Origin


async def earlier_run(db: Queries, origin: Origin, change: Change) -> Operation | None:
    """The operation that this key has already started. Raises `Rejected` if that was for another request."""
    if origin.idempotency_key is None or (earlier := await operations.with_key(db, origin)) is None:
        return None
    operation, fingerprint = earlier
    if fingerprint not in (origin.fingerprint, _as_first_released(change)):
        raise conflict()
    return operation


def conflict() -> Rejected:
    return Rejected(
        "idempotency_conflict", ForAnyone("This Idempotency-Key was used for a different request. Use a new key.")
    )


def _as_first_released(change: Change) -> str:
    """The fingerprint that version 0.1 stored, so that a retry across the upgrade is no conflict. Never change this."""

    def named(selectors: Sequence[Selector], empty: str) -> str:
        spelt = ", ".join(f"Selector(node={each.node!r}, indices={each.indices!r})" for each in selectors)
        return f"[{spelt}]" if selectors else empty

    chooser = "only if empty" if change.only_if_empty else "None"
    if change.grow:
        chooser = f"Grow(count={change.grow}, segment={change.segment})"
    elif change.shrink:
        chooser = f"Shrink(count={change.shrink})"
    elif asked := change.replacement:
        reason = asked.reason if "reason" in asked.model_fields_set else "failed, and replaced"
        chooser = f"_Spare(request=Replacement(node={asked.node!r}, spare={asked.spare!r}, reason={reason!r}))"
    text = (
        f"Change(kind={change.kind!r}, tenant={change.tenant.lower()!r}, "
        f"add={named(change.add, '[]' if change.kind == 'set' else '()')}, remove={named(change.remove, '()')}, "
        f"only={change.only}, choose={chooser}, patch={{}}, rewire={{}}, delete={change.delete}, "
        f"abandon={list(change.abandon) or ()})"
    )
    return hashlib.sha256(text.encode()).hexdigest()
