"""The isolation audit."""

from litestar import Response, get
from pydantic import BaseModel

from fabricmgr.api.call import Call, needs
from fabricmgr.api.visits import INSPECTS
from fabricmgr.control.evidence import audit, fleet, overview
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.store.paging import Paging
from fabricmgr.ui import forms
from fabricmgr.ui.render import page

_MOST_FINDINGS = 100
_MOST_PORTS = 1000


class Scope(BaseModel):
    now: bool = False
    tenant: Text | None = None


@get("/audit", opt=needs(Right.READ_OWN) | INSPECTS)
async def show_audit(request: Call) -> Response[str]:
    scope = forms.query(request, Scope)
    # The standing audit is the whole site's, and names every tenant.
    fresh = scope.now or bool(scope.tenant) or not request.caller.may(Right.READ_ALL)
    found = await (
        audit.live(request.plane.readers, request.caller, scope.tenant)
        if fresh
        else audit.standing(request.plane.replica)
    )
    shown = found.findings[:_MOST_FINDINGS]
    names = await overview.member_names(request.plane.database, shown)
    subnets = {each.name for each in (await fleet.subnets(request.plane.replica, Paging())).items}
    ports = sorted(found.ports, key=lambda port: port.tenant is None)[:_MOST_PORTS]
    return await page(
        request,
        "audit.html",
        audit=found,
        findings=shown,
        ports=ports,
        names=names,
        subnets=subnets,
        fresh=fresh,
        scope=scope,
    )
