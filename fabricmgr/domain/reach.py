"""Who can reach whom on an InfiniBand subnet, from the ports' PKey tables alone.

Two ports talk if they share a key that at least one of them holds as a full member. The default PKey is no exception.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import TenantRef
from fabricmgr.domain.witness import PortTable, TableReading


@dataclass(frozen=True, slots=True)
class Way:
    """A key through which each of these tenants can reach, or be reached by, another of them."""

    key: int
    tenants: frozenset[TenantRef]
    ports: frozenset[Member]  # the tenants' ports that hold it


def in_force(reading: TableReading) -> dict[Member, PortTable]:
    """All that each port may be able to use: its own table together with its switch port's copy.

    An adapter can lie about its table and a switch can fail to filter, so neither clears a key that the other holds.
    """
    tables = dict(reading.tables)
    for port, copy in reading.switch_tables.items():
        own = tables.get(port, copy)
        full = own.full | copy.full
        tables[port] = PortTable(full, (own.limited | copy.limited) - full, own.index0)
    return tables


def ways(tables: Mapping[Member, PortTable], owners: Mapping[Member, TenantRef]) -> list[Way]:
    """Every key that joins two tenants.

    A port that no tenant has joins nobody, since hosts do not forward InfiniBand. That covers free ports, a shared
    PKey's servers and the subnet manager, but not a subnet manager on a tenant's own port.
    """
    holders: dict[int, list[Member]] = defaultdict(list)
    opened: set[int] = set()
    for port in tables.keys() & owners.keys():
        opened |= tables[port].full
        for key in tables[port].keys:
            holders[key].append(port)
    found = (Way(key, frozenset(owners[port] for port in holders[key]), frozenset(holders[key])) for key in opened)
    return sorted((way for way in found if len(way.tenants) > 1), key=lambda way: way.key)
