"""Check our records of partitions against the GPUs that they were worked out from.

The devices are compared with those records, so a record that is wrong would make a wrong fabric look right.
"""

from fabricmgr.domain.audit import Finding
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.domain.planner import changed_partitions
from fabricmgr.store.database import Database, Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, tenants
from fabricmgr.store.site import devices


async def check(database: Database, tenant_id: int | None) -> list[Finding]:
    """Of one tenant, or of all."""
    async with database.transaction(by_index=True) as tx:
        await tx.as_of_one_moment()
        return [each for tenant in await tenants.living(tx, tenant_id) for each in await _check_tenant(tx, tenant)]


async def _check_tenant(tx: Tx, tenant: TenantRecord) -> list[Finding]:
    gpus = [gpu for gpu in await allocations.gpus_near(tx, tenant.id) if gpu.belongs_to(tenant.id)]
    policy = tenant.pkey_policy or (await tenants.policies(tx, tenant.id)).pkey_policy
    wrong = changed_partitions(gpus, policy, await partitions.of_tenant(tx, tenant.id))
    found = await devices.with_subnets(tx, wrong) if wrong else {}
    return [
        Finding.about(
            [tenant.ref],
            "record_differs",
            "unverified",
            device.name,
            f"Our record of the tenant's {device.partitions.noun} is not what its GPUs and PKey policy call for. "
            "Any allocation mends that, even of a GPU that it already has.",
        )
        for device in map(found.__getitem__, wrong)
    ]
