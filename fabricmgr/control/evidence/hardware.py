"""The inventory of trays. It calls no device, so it is there when the tray or its rack is not."""

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.hardware import TrayInventory
from fabricmgr.store.evidence import hardware
from fabricmgr.store.paging import Paging


async def page(
    replica: Replica,
    caller: Caller,
    paging: Paging,
    *,
    node: str | None = None,
    rack: str | None = None,
    tenant: str | None = None,
) -> Page[TrayInventory]:
    own = caller.tenant_id
    if caller.tenant and tenant is not None and tenant.lower() != caller.tenant.lower():
        return Page(items=[], next=None)  # Trying names must not tell it who shares a tray.
    async with replica.database.statements() as db:
        found = await hardware.page(
            db, paging, replica.settings.stale_after_s, seen_by=own, node=node, rack=rack, tenant=tenant
        )
    return Page(items=[tenant_view.tray(each, own) for each in found.items], next=found.next) if own else found


async def get(replica: Replica, caller: Caller, node: str) -> TrayInventory:
    if found := (await page(replica, caller, Paging(1), node=node)).items:
        return found[0]
    raise Rejected("not_found", ForAnyone(f"{caller.tenant or 'The site'} has no node called {node[:80]!r}."))
