"""Set the partitions file beside the ports' tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set

from fabricmgr.domain.devices import DEFAULT_PKEY, DefaultPKey, Partition
from fabricmgr.domain.witness import FabricFault, PortTable
from fabricmgr_adapters.opensm.layout import Entries, Layout
from fabricmgr_adapters.opensm.syntax import EVERY_HOST, SELF


def differing(layout: Layout, tables: Mapping[str, PortTable], managers: Set[str]) -> set[str]:
    """The ports that lack what our entries give them, or hold more than the file gives them.

    A port that only lacks one of the administrator's keys is no concern of ours.
    """
    ports = set()
    for port, table in tables.items():
        allowed = layout.allowed(port, is_manager=port in managers)
        if (
            not (table.full <= allowed.full and table.limited <= allowed.keys)
            or not table.full.issuperset(layout.keys_of(port))
            or not table.keys.issuperset(layout.services_of(port))
            or allowed.index0 not in (None, table.index0)
        ):
            ports.add(port)
    return ports


def partitions(layout: Layout, tables: Mapping[str, PortTable], managers: Set[str], past: Entries) -> list[Partition]:
    """Every PKey but the default, as the file and the tables have it together.

    A port is a member if either says so, and misflagged unless both do. The control plane's ordinary repair therefore
    covers a damaged file and a wrong table too. `past` names the keys that are left only in tables.
    """
    members: dict[int, set[str]] = defaultdict(set)
    full: dict[int, set[str]] = defaultdict(set)
    listed = {port for each in layout.theirs for port, _ in each.members} - {EVERY_HOST, SELF}
    for port in listed.union(tables, *(entry.ports for entry in layout.entries.values())):
        for table in filter(None, (layout.allowed(port), tables.get(port))):
            for key in table.keys:
                members[key].add(port)
            for key in table.full:
                full[key].add(port)
    wrong, names = differing(layout, tables, managers), {each.key: each.name for each in reversed(layout.theirs)}
    found = []
    for key in sorted((members.keys() | layout.entries.keys() | names.keys()) - {DEFAULT_PKEY}):
        ours = layout.entries.get(key)
        entry = ours or (None if key in names else past.get(key))
        if entry and entry.limited:  # A service's PKey is the administrator's.
            ours = entry = None
        sound = ours.ports - wrong if ours and not layout.damage else frozenset()
        ports = frozenset(members[key])
        name, qos = (entry.name, entry.qos) if entry else (names.get(key) or None, None)
        found.append(Partition(key, name, ports, misflagged=ports - sound, limited=ports - full[key], qos=qos))
    return found


def default_pkey(layout: Layout, ports: Iterable[str]) -> DefaultPKey:
    """What the file makes of the default PKey at OpenSM's next sweep."""
    if layout.opens:
        return DefaultPKey("full")
    if layout.mistake:
        return DefaultPKey(None)
    if DEFAULT_PKEY in layout.allowed("").full:
        return DefaultPKey("full")
    return DefaultPKey("limited", frozenset(port for port in ports if DEFAULT_PKEY in layout.allowed(port).full))


def faults(layout: Layout, stale: Set[str]) -> Iterator[FabricFault]:
    effect = "OpenSM rejects it, and opens the fabric at its next sweep. " if layout.opens else ""
    if layout.mistake:
        detail = f"In OpenSM's partitions file, {layout.mistake}. {effect}Correct it; until then nothing is written."
        yield FabricFault("partitions_file_invalid", detail)
    if layout.damage:
        detail = f"OpenSM's partitions file is damaged: {layout.damage}. {effect}".rstrip()
        yield FabricFault("partitions_file_damaged", detail, mendable=not layout.mistake)
    if stale and not (layout.mistake or layout.damage):
        detail = f"The tables of {len(stale)} of the ports are not what OpenSM's partitions file says."
        yield FabricFault("tables_stale", detail, mendable=True)
