"""The tenants as they are, and the same as a declaration."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.declarations import GpuName, Holdings
from fabricmgr.domain.sorting import natural_order
from fabricmgr.models.declarations import Declaration, DeclaredTenant
from fabricmgr.models.tenants import NodeGpus, Selector, Tenant, TenantPatch
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import declarations, hosts, tenants
from fabricmgr.store.operations.declarations import Reserved, Tray
from fabricmgr.store.paging import Paging


@dataclass(frozen=True, slots=True)
class Present:
    """The first three are by name, in lower case."""

    tenants: Mapping[str, Tenant]
    trays: Mapping[str, Tray]
    hosts: Mapping[str, str]
    reserved: Mapping[tuple[int, str], Reserved]

    @classmethod
    async def read(cls, db: Queries, stale_after_s: float) -> Self:
        page = await tenants.page(db, Paging(), stale_after_s)
        found = page.items
        while page.next:
            page = await tenants.page(db, Paging(cursor=page.next), stale_after_s)
            found += page.items
        return cls(
            {tenant.name.lower(): tenant for tenant in found},
            await declarations.trays(db),
            {host.node.lower(): host.node for host in await hosts.listed(db)},
            await declarations.reserved(db),
        )

    def selectors(self, gpus: Mapping[GpuName, str]) -> list[Selector]:
        """One for each node and group. A whole tray gets no indices."""
        parts: dict[tuple[str, str], list[int]] = defaultdict(list)
        for gpu, group in gpus.items():
            parts[gpu.node, group].append(gpu.number)
        found = []
        for (node, group), indices in sorted(parts.items(), key=lambda part: natural_order(part[0][0])):
            whole = len(indices) == len(self.trays[node.lower()].indices)
            given: dict[str, Any] = ({} if whole else {"indices": sorted(indices)}) | (
                {"group": group} if group else {}
            )
            found.append(Selector(node=node, **given))
        return found


def names_of(gpus: Iterable[NodeGpus]) -> list[GpuName]:
    return [GpuName(each.node, index) for each in gpus for index in each.indices]


def holdings_of(tenant: Tenant | None) -> Holdings:
    if tenant is None:
        return Holdings()
    grouped = {gpu: group for group, gpus in tenant.groups.items() for gpu in names_of(gpus)}
    return Holdings({gpu: grouped.get(gpu, "") for gpu in names_of(tenant.gpus)}, frozenset(tenant.hosts))


def fields_of(tenant: Tenant | TenantPatch) -> dict[str, Any]:
    """Every field that a patch can set."""
    fields = tenant.model_dump(mode="json", include=set(TenantPatch.model_fields))
    return fields | {"qos": fields["qos"] or None}


async def export(replica: Replica) -> Declaration:
    """Declare the tenants as they are, without the trays that are due to leave: a later apply would bring them back."""
    async with replica.database.transaction() as tx:
        await tx.as_of_one_moment()
        present = await Present.read(tx, replica.settings.stale_after_s)
    lent = {place for place, booking in present.reserved.items() if booking.released_at_end}
    declared: list[DeclaredTenant] = []
    for tenant in present.tenants.values():
        leaving: Sequence[NodeGpus] = [*tenant.retiring, *(g for g in tenant.gpus if (tenant.id, g.node) in lent)]
        staying = holdings_of(tenant).without(set(names_of(leaving))).gpus
        gpus = present.selectors(dict.fromkeys(staying, ""))
        groups = {
            group: present.selectors({gpu: "" for gpu, its in staying.items() if its == group})
            for group in sorted(set(staying.values()) - {""})
        }
        hosts = tenant.hosts if present.hosts else None
        declared.append(DeclaredTenant(name=tenant.name, gpus=gpus, groups=groups, hosts=hosts, **fields_of(tenant)))
    return Declaration(tenants=declared)
