"""After a restore: what differs, and taking a side."""

from litestar import get, post
from litestar.params import JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import DryRun
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.recovery import decisions, differences
from fabricmgr.domain.access import Right
from fabricmgr.models.adoption import Decided, Decision, Differences


@get("/recovery", opt=needs(Right.READ_ALL) | INSPECTS, tags=["recovery"])
async def get_differences(request: Call) -> Differences:
    """Read the devices now, and say for each tenant how they differ from the database."""
    return await differences.find(request.plane.readers)


@post("/recovery", opt=needs(Right.OPERATE), tags=["recovery"], status_code=200)
async def take_side(request: Call, data: JSONBody[Decision], dry_run: DryRun = False) -> Decided:
    """While the site is paused: make the database follow the fabric for these tenants, or the fabric the database."""
    return await decisions.decide(request.plane.fencing, request.caller, data, dry_run=dry_run)
