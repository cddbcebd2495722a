"""Check our records of partitions against the GPUs that they were worked out from.

The devices are compared with those records, so a record that is wrong would make a wrong fabric look right.
"""

from fabricmgr.domain.audit import Finding
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.domain.planner import changed_partitions, desired
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, hosts, tenants
from fabricmgr.store.site import devices


async def check(database: Database, tenant_id: int | None) -> list[Finding]:
    """Of one tenant, or of all."""
    async with database.transaction(by_index=True) as tx:
        await tx.as_of_one_moment()
        return [each for tenant in await tenants.living(tx, tenant_id) for each in await _check_tenant(tx, tenant)]


async def _check_tenant(tx: Tx, tenant: TenantRecord) -> list[Finding]:
    gpus = [gpu for gpu in await allocations.gpus_near(tx, tenant.id) if gpu.belongs_to(tenant.id)]
    site, subnets = await tenants.policies(tx, tenant.id), await devices.with_subnets(tx, ()) if tenant.services else {}
    own_hosts = await hosts.of_tenant(tx, tenant.id) if site.has_hosts else ()
    services = [each for subnet in subnets.values() for each in subnet.services if each.name in tenant.services]
    layout = desired(gpus, tenant.pkey_policy or site.pkey_policy, own_hosts, services)
    wrong = changed_partitions(layout, await partitions.of_tenant(tx, tenant.id))
    found = await devices.with_subnets(tx, {slot.device_id for slot in wrong}) if wrong else {}
    return [
        Finding.about(
            [tenant.ref],
            "record_differs",
            "unverified",
            found[slot.device_id].name,
            f"Our record of the tenant's {found[slot.device_id].kind_of(slot).noun} is not what its holdings call for. "
            "Any allocation mends that, even of a GPU that it already has.",
        )
        for slot in wrong
    ]
