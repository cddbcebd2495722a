"""The part of a site document that lists services, service ports and hosts without GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from fabricmgr.domain.errors import some
from fabricmgr.models.site import Node, Site
from fabricmgr.models.sitediff import SiteDiff
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.site import offerings


def new_guids(diff: SiteDiff) -> list[str]:
    """The service and host ports that the new document puts where they were not."""
    hosts = [diff.new.hosts[name] for name in diff.put_hosts]
    of_nodes = [guid for node in _nodes(diff) for guid in node.service_ports]
    return of_nodes + [guid for host in hosts for guid in (*host.ports, *host.service_ports)]


async def conflicts(db: Queries, diff: SiteDiff) -> list[str]:
    """What the new document would change under a tenant."""
    hosts = await offerings.hosts_in_use(db, [*diff.removed_hosts, *diff.put_hosts])
    faults = [f"host {each.name} is in use by {each.tenant}, or held for it" for each in hosts]
    nodes = await offerings.nodes_in_services(db, diff.new_service_ports)
    faults += [f"the service ports of {each.name} cannot change while {each.tenant} uses services" for each in nodes]
    before, after = _services(diff.old.site), _services(diff.new.site)
    if before != after:
        changed = (each for each in await offerings.services_in_use(db) if before[each.name] != after[each.name])
        faults += [f"{each.tenant} uses the service {each.name}, so that cannot change" for each in changed]
        numbers = {int(pkey, 16) for places in after.values() for _, pkey in places}
        faults += [f"PKey {each.name} is {each.tenant}'s own" for each in await offerings.booked_pkeys(db, numbers)]
    return faults


def warnings(diff: SiteDiff) -> Iterator[str]:
    def kept_by_us(site: Site) -> set[str]:
        return {
            each.name for subnet in site.subnets for each in subnet.services if each.pkey not in subnet.shared_pkeys
        }

    if diff.old.nodes and (names := sorted(kept_by_us(diff.new.site) - kept_by_us(diff.old.site))):
        yield (
            f"Ports that were put in {some(names)} by hand will be taken out, unless their tenant lists the service. "
            "To keep tenants in it meanwhile, list its PKey under `shared_pkeys` too."
        )


async def clear(tx: Tx, diff: SiteDiff) -> None:
    """Delete what is leaving, before anything is stored that may take its ports."""
    await offerings.delete_hosts(tx, diff.removed_hosts)
    await offerings.drop_ports(tx, _nodes(diff), [diff.new.hosts[name] for name in diff.put_hosts])


async def put(tx: Tx, diff: SiteDiff) -> None:
    await offerings.put(tx, _nodes(diff), [diff.new.hosts[name] for name in diff.put_hosts])


def _nodes(diff: SiteDiff) -> list[Node]:
    return [diff.new.nodes[name][1] for name in (*diff.put_nodes, *diff.new_service_ports)]


def _services(site: Site) -> Mapping[str, Set[tuple[str, str]]]:
    """Each service's subnets and PKeys, by its name."""
    places = defaultdict(set)
    for subnet in site.subnets:
        for service in subnet.services:
            places[service.name].add((subnet.name.lower(), service.pkey))
    return places
