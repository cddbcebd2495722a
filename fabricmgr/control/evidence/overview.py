"""What the console shows beyond the API's lists. Only `share` may be shown to a tenant, and only its own."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import status
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.overview import DeletedTenant, Fleet, Hit, Holder, RackSummary, TenantNode
from fabricmgr.domain.search import Terms
from fabricmgr.domain.status import Status
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import lookups, overview
from fabricmgr.store.evidence import search as stored_search
from fabricmgr.store.evidence.status import of_tenants, readings
from fabricmgr.store.site import devices
from fabricmgr.store.site import nodes as stored_nodes

HITS_OF_A_KIND = 8


async def fleet(replica: Replica) -> Fleet:
    async with replica.database.statements() as db:
        devices, tenants = await overview.devices(db), await overview.holders(db)
        last = await readings(db, replica.settings.stale_after_s)
    devices = [replace(d, status=status.of_device(last[d.name])) if d.name in last else d for d in devices]
    racks = [RackSummary.of(device) for device in devices if device.kind == "rack"]
    subnets = [device for device in devices if device.kind == "subnet"]
    return Fleet(racks, subnets, tenants, replica.settings.own_pause)


async def holders(database: Database) -> list[Holder]:
    async with database.statements() as db:
        return await overview.holders(db)


async def tenant_statuses(replica: Replica) -> dict[int, Status | None]:
    async with replica.database.statements() as db:
        return await of_tenants(db, replica.settings.stale_after_s, (await overview.tenant_ids(db)).values())


async def tenant_ids(database: Database) -> dict[str, int]:
    async with database.statements() as db:
        return await overview.tenant_ids(db)


async def service_names(database: Database) -> list[str]:
    async with database.statements() as db:
        subnets = await devices.with_subnets(db, ())
    return sorted({service.name for subnet in subnets.values() for service in subnet.services})


async def rack_names(
    database: Database, containing: str = "", *, tenant: str | None = None, with_room: bool = False
) -> Sequence[str]:
    async with database.statements() as db:
        return await overview.rack_names(db, containing, tenant, with_room)


async def racks_ready(database: Database) -> dict[str, bool]:
    async with database.statements() as db:
        return await lookups.racks_ready(db)


async def gpus(database: Database, nodes: Sequence[str]) -> Sequence[Gpu]:
    async with database.statements() as db:
        return await stored_nodes.gpus(db, nodes)


async def tenants_on(database: Database, devices: Collection[str] | None) -> Sequence[str]:
    """The tenants that have GPUs or a PKey on these devices, or on any."""
    async with database.statements() as db:
        return await lookups.tenants_on(db, devices)


async def deleted_tenant(database: Database, name: str, tenant_id: int | None) -> DeletedTenant | None:
    """The tenant of that id, or else the last to have the name, if it has been deleted."""
    async with database.statements() as db:
        return await lookups.deleted_tenant(db, name, tenant_id)


async def share(database: Database, tenant_id: int) -> Sequence[TenantNode]:
    async with database.statements() as db:
        return await overview.share(db, tenant_id)


async def node_sizes(database: Database, nodes: Collection[str]) -> dict[str, int]:
    async with database.statements() as db:
        return await overview.node_sizes(db, nodes)


async def member_names(database: Database, findings: Iterable[Finding]) -> dict[tuple[str, str], str]:
    members = {(each.device, member) for each in findings for member in (*each.intended, *each.observed)}
    async with database.statements() as db:
        return await overview.member_names(db, members)


async def search(database: Database, text: str) -> list[Hit]:
    terms = Terms.of(text)
    async with database.statements() as db:
        # The event log is long, so it is read only for a UID that no GPU has now.
        return await stored_search.present(db, terms, HITS_OF_A_KIND) or (
            await stored_search.replaced(db, terms.whole_ids, HITS_OF_A_KIND) if terms.whole_ids else []
        )
