"""Remember the servers that a ONES client has attached as shared, ahead of naming GPUs on them.

Aviz's Terraform provider reads a tenant's servers back after attaching them, and fails unless they are listed.
"""

from collections.abc import Mapping, Sequence

from fabricmgr.control.operations.selectors import check_nodes
from fabricmgr.models.tenants import Selector
from fabricmgr.store.database import Database
from fabricmgr.store.operations import attachments


async def check(database: Database, names: Sequence[str]) -> None:
    if names:
        async with database.statements() as db:
            await check_nodes(db, [Selector(node=name) for name in names])


async def update(database: Database, tenant_id: int, attach: Sequence[str], detach: Sequence[str]) -> None:
    if attach or detach:
        async with database.transaction() as tx:
            await attachments.add(tx, tenant_id, attach)
            await attachments.remove(tx, tenant_id, detach)


async def of_tenants(database: Database, tenant_ids: Sequence[int]) -> Mapping[int, Sequence[str]]:
    async with database.statements() as db:
        return await attachments.of_tenants(db, tenant_ids)
