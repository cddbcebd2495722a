"""Work out which hosts a change gives to a tenant, and which it takes away."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabricmgr.control.operations.changes import Change
from fabricmgr.domain import offerings
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Host, TenantRecord
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import hosts


@dataclass(frozen=True, slots=True)
class HostChange:
    after: Sequence[Host] = ()
    joining: Sequence[Host] = ()
    leaving: Sequence[Host] = ()


async def plan(db: Queries, tenant: TenantRecord, change: Change, *, has_hosts: bool) -> HostChange:
    if not (has_hosts or change.add_hosts or change.remove_hosts):
        return HostChange()
    known = {host.node.lower(): host for host in await named(db, [*change.add_hosts, *change.remove_hosts], tenant.id)}
    before = {name for name, host in known.items() if host.belongs_to(tenant.id)}
    if change.only_if_empty and before:
        raise Rejected("tenant_not_empty", f"{tenant.name} has {some(sorted(before))}. Release, or force the deletion.")
    dropped = {name.lower() for name in change.remove_hosts}
    if others := [
        f"{known[name]} belongs to {known[name].holder}" for name in dropped - before if known[name].committed
    ]:
        raise Rejected("gpu_unavailable", f"{some(sorted(others))}, so {tenant.name} cannot release it.")
    after = {name.lower() for name in change.add_hosts} | (
        set() if change.only_hosts or change.delete else before - dropped
    )
    kept, joining, leaving = (
        [known[name] for name in sorted(each)] for each in (after, after - before, before - after)
    )
    offerings.check_hosts(tenant, joining)
    return HostChange(kept, joining, leaving)


async def named(db: Queries, names: Sequence[str], and_those_of: int | None = None) -> list[Host]:
    found = await hosts.near(db, and_those_of, names)
    known = {host.node.lower() for host in found}
    if unknown := [name for name in names if name.lower() not in known]:
        raise Rejected("unknown_node", f"The site document has no {some(unknown)} among its `hosts`.")
    return found
