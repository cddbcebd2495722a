"""List the nodes without GPUs."""

from fabricmgr.domain import inventory, offerings
from fabricmgr.domain.access import Caller
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.fleet import Host
from fabricmgr.store.database import Database
from fabricmgr.store.operations import hosts
from fabricmgr.store.paging import Paging


async def page(database: Database, caller: Caller, paging: Paging, tenant: str | None = None) -> Page[Host]:
    """List the hosts by name. A tenant's token gets only its own."""
    async with database.statements() as db:
        found = await hosts.listed(db, paging.cursor or "", paging.fetch, caller.tenant_id, tenant)
    items = [_described(each) for each in found[: paging.limit]]
    cursor = items[-1].name if len(found) > len(items) else None
    return Page(items=[tenant_view.host(each) for each in items] if caller.tenant else items, next=cursor)


def _described(host: inventory.Host) -> Host:
    return Host(
        name=host.node,
        ports=[port.guid for port in host.ports],
        service_ports=[port.guid for port in host.service_ports],
        ports_down=[port.guid for port in (*host.ports, *host.service_ports) if port.up is False],
        tenant=host.holder if host.committed else None,
        state=offerings.host_state(host),
        obstacle=None if host.holder else offerings.host_obstacle(host),
        held_for=None if host.committed else host.holder,
        awaiting_wipe=host.awaiting_wipe,
    )
