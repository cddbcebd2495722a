"""An operation's account of its work on each device."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from datetime import UTC, datetime

from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import DeviceRecord, Fence
from fabricmgr.models.tenants import Phase, Step


def new_step(device: DeviceRecord, fence: Fence, phase: Phase, start: Set[Member], end: Set[Member]) -> Step:
    return Step(
        device=device.name,
        kind=device.kind,
        phase=phase,
        partition=device.partition_id(fence.number),
        effect="change" if fence.service or (start and end) else "create" if end else "delete",
        members=len(start ^ end),
        group=fence.group or None,
        service=fence.service or None,
        parked=fence.parked or None,
    )


@contextmanager
def timed(step: Step) -> Iterator[None]:
    step.state = "running"
    step.started_at = started = datetime.now(UTC)
    try:
        yield
        step.state = "done"
    except Exception as error:
        step.state, step.error = "failed", str(error)
        raise
    finally:
        step.ended_at = datetime.now(UTC)
        step.duration_ms = round((step.ended_at - started).total_seconds() * 1000, 1)
