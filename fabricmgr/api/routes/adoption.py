"""Make tenants of what the fabric holds."""

from litestar import get, post
from litestar.params import JSONBody

from fabricmgr.api.call import Call, needs
from fabricmgr.api.params import DryRun
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.site import adoption
from fabricmgr.domain.access import Right
from fabricmgr.models.adoption import Adoption, Candidates


@get("/adoption", opt=needs(Right.READ_ALL) | INSPECTS, tags=["onboarding"])
async def preview_adoption(request: Call) -> Candidates:
    """Read the devices now, and group their foreign partitions into possible tenants."""
    return await adoption.preview(request.plane.readers)


@post("/adoption", opt=needs(Right.OPERATE), tags=["onboarding"], status_code=200)
async def adopt(request: Call, data: JSONBody[Adoption], dry_run: DryRun = False) -> Candidates:
    """Turn partitions and PKeys into new tenants, all or nothing, with no write to any device."""
    return await adoption.adopt(request.plane.readers, request.caller, data, dry_run=dry_run)
