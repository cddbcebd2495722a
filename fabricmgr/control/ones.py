"""What the ONES routes show and our own lists do not."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from fabricmgr.control.plane import Plane
from fabricmgr.store import ones
from fabricmgr.store.database import Row

Shares: TypeAlias = Mapping[tuple[int, str], Row]  # by tenant and rack


async def rack_count(plane: Plane) -> int:
    async with plane.database.statements() as tx:
        return await ones.rack_count(tx)


async def free_nodes(plane: Plane) -> Sequence[str]:
    async with plane.database.statements() as tx:
        return await ones.free_nodes(tx)


async def rack_shares(plane: Plane, tenant_ids: Sequence[int]) -> Shares:
    async with plane.database.statements() as tx:
        return await ones.rack_shares(tx, tenant_ids)
