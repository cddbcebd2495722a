"""What the ONES routes show and our own lists do not."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from fabricmgr.store.database import Database
from fabricmgr.store.evidence import ones

Shares: TypeAlias = Mapping[tuple[int, str], ones.RackShare]  # by tenant and rack


async def rack_count(database: Database) -> int:
    async with database.statements() as db:
        return await ones.rack_count(db)


async def free_nodes(database: Database) -> Sequence[str]:
    async with database.statements() as db:
        return await ones.free_nodes(db)


async def rack_shares(database: Database, tenant_ids: Sequence[int]) -> Shares:
    async with database.statements() as db:
        return await ones.rack_shares(db, tenant_ids)


async def tray_sizes(database: Database) -> Sequence[int]:
    async with database.statements() as db:
        return await ones.tray_sizes(db)
