"""What the console shows beyond the API's lists. Only `share` may be shown to a tenant, and only its own."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import status
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.overview import Fleet, Hit, Holder, RackSummary, TenantNode
from fabricmgr.domain.status import Status
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import overview
from fabricmgr.store.evidence.status import of_tenants, readings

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


async def rack_names(
    database: Database, containing: str = "", *, tenant: str | None = None, with_room: bool = False
) -> Sequence[str]:
    async with database.statements() as db:
        return await overview.rack_names(db, containing, tenant, with_room)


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
    """A UID or GUID is found however a tool printed it: with or without 0x, colons or capitals."""
    digits = text.lower().removeprefix("0x").replace(":", "")
    async with database.statements() as db:
        return await overview.search(db, text, digits if re.fullmatch("[0-9a-f]{4,}", digits) else None, HITS_OF_A_KIND)
