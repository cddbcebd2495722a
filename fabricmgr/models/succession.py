"""Which node or device of a new site document is the same hardware as one of the old, whatever it is now called."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from fabricmgr.models.site import Host, Node, Rack
from fabricmgr.models.sitediff import SiteDiff, address


class ReplacedPorts(NamedTuple):
    node: str
    lost: Set[str]
    gained: Set[str]


class Succession:
    """Names are in lower case. Only what the new document changes is mapped, from its old name to its new one."""

    def __init__(self, diff: SiteDiff) -> None:
        self._diff = diff
        self.devices = dict(self._devices())
        self.nodes = dict(self._nodes())

    def replaced_ports(self) -> Iterator[ReplacedPorts]:
        """Each node or host that is given ports in place of others."""
        diff, old, new = self._diff, self._diff.old, self._diff.new
        nodes = self.nodes | {name: name for name in diff.new_service_ports}
        pairs: list[tuple[Node | Host, Node | Host]] = [(old.nodes[a][1], new.nodes[b][1]) for a, b in nodes.items()]
        pairs += [(old.hosts[name], new.hosts[name]) for name in diff.put_hosts if name in old.hosts]
        for before, after in pairs:
            had, has = _all_ports(before), _all_ports(after)
            if had - has and has - had:
                yield ReplacedPorts(after.name, had - has, has - had)

    def _devices(self) -> Iterator[tuple[str, str]]:
        """A device is known by its address, and an HGX group by its nodes."""
        old, new = self._diff.old, self._diff.new
        at = {address(device): name for name, device in new.devices.items() if name in self._diff.put_devices}
        for name in self._diff.removed_devices:
            device = old.devices[name]
            if isinstance(device, Rack) and not device.controller:
                homes = (new.nodes[node.name.lower()][0] for node in device.nodes if node.name.lower() in new.nodes)
                found = next((home for home in homes if home not in self._diff.kept), None)
            else:
                found = at.get(address(device))
            if found:
                yield name, found

    def _nodes(self) -> Iterator[tuple[str, str]]:
        """A node that keeps its name and its slot is itself. Any other is known by its ports, its slot or its name."""
        old, new = self._diff.old.nodes, self._diff.new.nodes
        put = {name: new[name] for name in self._diff.put_nodes}
        by_port = {guid: name for name, (_, node) in put.items() for guid in ports_of(node)}
        by_slot = {(rack, node.chassis, node.tray): name for name, (rack, node) in put.items()}
        for name in (name for name in (*self._diff.removed_nodes, *put) if name in old):
            rack, node = old[name]
            slot = self.devices.get(rack, rack), node.chassis, node.tray
            in_slot = None if node.tray is None else by_slot.get(slot)  # An HGX node has no slot.
            with_ports = next((by_port[guid] for guid in sorted(ports_of(node)) if guid in by_port), None)
            if found := name if in_slot == name else with_ports or in_slot or (name if name in put else None):
                yield name, found


def _all_ports(node: Node | Host) -> set[str]:
    return {*(ports_of(node) if isinstance(node, Node) else node.ports), *node.service_ports}


def ports_of(node: Node) -> set[str]:
    return {guid for guids in node.hcas for guid in guids}
