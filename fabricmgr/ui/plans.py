"""Dry runs for the console's previews. A refusal is put beside its field, with a way past it where there is one."""

from contextlib import suppress
from dataclasses import replace

from fabricmgr.api.call import Call
from fabricmgr.control.evidence import overview
from fabricmgr.control.operations import coordinator
from fabricmgr.control.operations.changes import Change
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.tenants import Operation, Tenant
from fabricmgr.ui.faults import Faulty, Offer


async def dry_run(request: Call, change: Change, tenant: Tenant) -> Operation:
    """Plan a change to the tenant as it was read. If only dead racks stand in the way, offer to abandon them."""
    racks = await overview.racks_ready(request.plane.database) if change.abandon else {}
    if unknown := [name for name in change.abandon if name.lower() not in map(str.lower, racks)]:
        raise Faulty({"abandon": f"The site has no rack called {some(unknown)}."})
    try:
        return await _submit(request, change, tenant)
    except Rejected as error:
        if error.code != "device_unavailable" or not (dead := await _in_the_way(request, change, tenant)):
            raise
        offer = Offer(f"See the plan with {some(dead, 3)} abandoned", {"abandon": " ".join(dead)})
        fault = f"{some(dead)} cannot be reached. Wait for that to end, or abandon {'them' if dead[1:] else 'it'}."
        raise Faulty({"abandon": fault}, error.code, offer) from None


async def _in_the_way(request: Call, change: Change, tenant: Tenant) -> list[str]:
    """The dead racks that the change would have to abandon, if that is all that it needs."""
    if change.kind in ("release", "replace", "delete") and request.caller.may(Right.OPERATE):
        ready = await overview.racks_ready(request.plane.database)
        with suppress(Rejected):
            dead = [rack for rack in tenant.racks if not ready.get(rack, True)]
            plan = await _submit(request, replace(change, abandon=dead), tenant)
            return sorted({step.device for step in plan.steps if step.state == "deferred"})
    return []


async def _submit(request: Call, change: Change, tenant: Tenant) -> Operation:
    options = Options(dry_run=True, if_match=tenant.etag)
    return await coordinator.submit(request.plane.fencing, request.caller, change, options)
