"""Make tenants of what the fabric holds: at first, or after a restore."""

from litestar import get, post
from litestar.params import JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import DryRun
from fabricmgr.control import adoption, recovering
from fabricmgr.domain.access import Right
from fabricmgr.models.adoption import Adoption, Candidates, Decided, Decision, Differences


@get("/adoption", opt=needs(Right.READ_ALL), tags=["onboarding"])
async def preview_adoption(request: Call) -> Candidates:
    """Read the devices now, and group their foreign partitions into possible tenants."""
    return await adoption.preview(request.plane)


@post("/adoption", opt=needs(Right.OPERATE), tags=["onboarding"], status_code=200)
async def adopt(request: Call, data: JSONBody[Adoption], dry_run: DryRun = False) -> Candidates:
    """Turn partitions and PKeys into new tenants, all or nothing, with no write to any device."""
    return await adoption.adopt(request.plane, request.caller, data, dry_run=dry_run)


@get("/recovery", opt=needs(Right.READ_ALL), tags=["recovery"])
async def get_differences(request: Call) -> Differences:
    """Read the devices now, and say for each tenant how they differ from the database."""
    return await recovering.differences(request.plane)


@post("/recovery", opt=needs(Right.OPERATE), tags=["recovery"], status_code=200)
async def take_side(request: Call, data: JSONBody[Decision], dry_run: DryRun = False) -> Decided:
    """While the site is paused: make the database follow the fabric for these tenants, or the fabric the database."""
    return await recovering.decide(request.plane, request.caller, data, dry_run=dry_run)
