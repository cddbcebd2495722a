"""Create, read, change and delete tenants, and read their operations. GPUs change through the coordinator."""

from uuid import UUID

from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.operations import changes, coordinator, planning
from fabricmgr.control.operations.coordinator import Options
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.checks import check_fresh, visible
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.models import tenant_view
from fabricmgr.models.base import Page
from fabricmgr.models.filters import OperationFilters
from fabricmgr.models.tenants import NewTenant, Operation, Tenant, TenantPatch
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import operations, tenants
from fabricmgr.store.paging import Paging
from fabricmgr.store.site import site


async def create(replica: Replica, caller: Caller, tenant: NewTenant) -> Tenant:
    async with replica.database.transaction() as tx:
        created = await create_in(tx, caller, tenant)
        return (await tenants.page(tx, Paging(1), replica.settings.stale_after_s, tenant_id=created.id)).items[0]


async def create_in(tx: Tx, caller: Caller, tenant: NewTenant) -> TenantRecord:
    await site.keep(tx)  # so that none of its services is removed meanwhile
    if (tenant_id := await tenants.create(tx, tenant)) is None:
        raise Rejected("tenant_exists", f"There is already a tenant called {tenant.name}, whatever the case.")
    news = NewEvent("tenant.created", f"{tenant.name} was created.", tenant_id=tenant_id, actor=caller.name)
    await events.append(tx, [news])
    fields = tenant.model_dump(include={"name", "gpu_limit", *changes.ON_DEVICES})
    created = TenantRecord(tenant_id, revision=0, **fields)
    await planning.services_of(tx, created)
    return created


async def page(replica: Replica, caller: Caller, paging: Paging, name: str | None = None) -> Page[Tenant]:
    async with replica.database.statements() as db:
        found = await tenants.page(db, paging, replica.settings.stale_after_s, tenant_id=caller.tenant_id, name=name)
    if caller.tenant:
        found.items = [tenant_view.tenant(each) for each in found.items]
    return found


async def get(replica: Replica, caller: Caller, name: str) -> Tenant:
    if not (found := (await page(replica, caller, Paging(1), name)).items):
        visible(caller, name, None)
    return found[0]


async def update(
    fencing: Fencing, caller: Caller, name: str, patch: TenantPatch, if_match: str | None
) -> Operation | None:
    """Change a tenant's fields. A change that bears on its partitions runs as an operation."""
    fields = patch.model_dump(exclude_unset=True)
    async with fencing.database.transaction() as tx:
        tenant = visible(caller, name, await tenants.lock(tx, name))
        check_fresh(if_match, tenant.etag, tenant.name)
        if running := await tenants.running_patch(tx, tenant.id):
            raise Rejected("tenant_busy", f"Operation {running} is changing {tenant.name}. Retry when it has ended.")
        if all(fields[name] == getattr(tenant, name) for name in fields.keys() & changes.ON_DEVICES):
            await tenants.update(tx, tenant.id, fields)
            detail = f"{tenant.name}'s {', '.join(fields) or 'record'} changed."
            await events.append(tx, [NewEvent("tenant.updated", detail, tenant_id=tenant.id, actor=caller.name)])
            return None
    return await coordinator.submit(fencing, caller, changes.set_policy(name, patch), Options(if_match=if_match))


async def operation(database: Database, caller: Caller, operation_id: UUID) -> Operation:
    async with database.statements() as db:
        found = await operations.get(db, operation_id)
    if found is None or not caller.sees(found.tenant_id):
        raise Rejected("not_found", ForAnyone(f"There is no operation {operation_id}."))
    return tenant_view.operation(caller, found)


async def history(database: Database, caller: Caller, paging: Paging, filters: OperationFilters) -> Page[Operation]:
    async with database.statements() as db:
        found = await operations.page(db, paging, filters, caller.tenant_id)
    return Page(items=[tenant_view.operation(caller, each) for each in found.items], next=found.next)
