"""What the console shows beyond the API's lists. Only `share` may be shown to a tenant, and only its own."""

import re
from collections.abc import Collection, Iterable, Sequence

from fabricmgr.control.plane import Plane
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.overview import Fleet, Hit, Holder, RackSummary
from fabricmgr.store import overview
from fabricmgr.store.database import Row

HITS_OF_A_KIND = 8


async def fleet(plane: Plane) -> Fleet:
    async with plane.database.statements() as tx:
        devices, tenants = await overview.devices(tx), await overview.holders(tx)
    racks = [RackSummary.of(device) for device in devices if device.kind == "rack"]
    subnets = [device for device in devices if device.kind == "subnet"]
    return Fleet(racks, subnets, tenants, plane.own_pause)


async def holders(plane: Plane) -> list[Holder]:
    async with plane.database.statements() as tx:
        return await overview.holders(tx)


async def tenant_ids(plane: Plane) -> dict[str, int]:
    async with plane.database.statements() as tx:
        return await overview.tenant_ids(tx)


async def rack_names(
    plane: Plane, containing: str = "", *, tenant: str | None = None, with_room: bool = False
) -> Sequence[str]:
    async with plane.database.statements() as tx:
        return await overview.rack_names(tx, containing, tenant, with_room)


async def share(plane: Plane, tenant_id: int) -> Sequence[Row]:
    async with plane.database.statements() as tx:
        return await overview.share(tx, tenant_id)


async def node_sizes(plane: Plane, nodes: Collection[str]) -> dict[str, int]:
    async with plane.database.statements() as tx:
        return await overview.node_sizes(tx, nodes)


async def member_names(plane: Plane, findings: Iterable[Finding]) -> dict[tuple[str, str], str]:
    members = {(each.device, member) for each in findings for member in (*each.intended, *each.observed)}
    async with plane.database.statements() as tx:
        return await overview.member_names(tx, members)


async def search(plane: Plane, text: str) -> list[Hit]:
    """A UID or GUID is found however a tool printed it: with or without 0x, colons or capitals."""
    digits = text.lower().removeprefix("0x").replace(":", "")
    async with plane.database.statements() as tx:
        return await overview.search(tx, text, digits if re.fullmatch("[0-9a-f]{4,}", digits) else None, HITS_OF_A_KIND)
