"""The whole simulated site: its hardware, its devices, and the way back to how it started."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.device import Device
from fabricmgr_adapters.simulator.faults import Faults
from fabricmgr_adapters.simulator.hardware import Gpu, Mint, Node, Port, build_hgx_group, build_rack, wire_plane
from fabricmgr_adapters.simulator.host_names import rename
from fabricmgr_adapters.simulator.isolation import Isolation
from fabricmgr_adapters.simulator.journal import Journal
from fabricmgr_adapters.simulator.options import Layout
from fabricmgr_adapters.simulator.rack import Rack
from fabricmgr_adapters.simulator.subnet import Subnet

Found = TypeVar("Found")


def find(things: Mapping[Any, Found], key: object, what: str) -> Found:
    if key not in things:
        raise ValueError(f"there is no {what} {key!r}")
    return things[key]


class Fleet:
    def __init__(self, layout: Layout, behaviour: Behaviour) -> None:
        self.layout = layout
        self.journal = Journal()
        self.faults = Faults()
        self._isolation = Isolation(layout.owner_pattern, (int(pkey, 16) for pkey in layout.shared_pkeys))
        self._spares = Mint(layout.seed, batch=1)
        self._original: dict[tuple[object, str], object] = {}
        self._altered: set[Device] = set()
        self._shared = behaviour, self.journal, self.faults, self._isolation

        mint = Mint(layout.seed, batch=0)
        self.groups: dict[str, list[Node]] = {}
        self.racks: dict[str, Rack] = {}
        default_partition = None if layout.default_partition == "none" else layout.default_partition
        for nodes in self._build_groups(mint):
            self.groups[nodes[0].group] = nodes
            if nodes[0].tray is not None:
                rack = self.racks[nodes[0].group] = Rack(nodes[0].group, *self._shared)
                rack.install(nodes, mint.uuid(), default_partition)
        everyone = [node for nodes in self.groups.values() for node in nodes]
        if layout.host_names:
            rename(everyone, layout.host_names)
        self.nodes = {node.name: node for node in everyone}
        self.subnets = {subnet.name: subnet for subnet in self._build_subnets(mint)}
        self.devices: dict[str, Device] = {**self.racks, **self.subnets}

    def _build_groups(self, mint: Mint) -> Iterator[list[Node]]:
        layout = self.layout
        for number in range(layout.rack_count):
            yield build_rack(number, layout.model, mint)
        for number, first in enumerate(range(0, layout.hgx_count, layout.hgx_group_size)):
            yield build_hgx_group(number, min(layout.hgx_group_size, layout.hgx_count - first), mint)

    def _build_subnets(self, mint: Mint) -> Iterator[Subnet]:
        layout, groups = self.layout, list(self.groups.values())
        speed = "XDR" if layout.gpu == "gb300" and layout.planes == 1 else "NDR"
        prefixes = ("", "p2-")[: layout.planes]
        for index, name in enumerate(("compute", "compute2")[: layout.subnets]):
            planes = prefixes[index :: layout.subnets]
            switches = [switch for plane in planes for switch in wire_plane(groups, name, plane, speed, mint)]
            subnet = Subnet(name, *self._shared)
            subnet.install(list(self.nodes.values()), switches)
            yield subnet

    def reset(self) -> None:
        for (part, attribute), value in self._original.items():
            self._set(part, attribute, value)
        self._isolation.reset()
        for device in self.devices.values():
            device.reset()
        for device in self._altered:
            device.hardware_changed()
        self._original.clear()
        self._altered.clear()
        self._spares = Mint(self.layout.seed, batch=1)
        self.journal.clear()

    def site(self, urls: Mapping[str, str]) -> dict[str, Any]:
        shared = {"shared_pkeys": list(self.layout.shared_pkeys)} if self.layout.shared_pkeys else {}
        return {
            "subnets": [{"name": name, "url": urls[name], "mode": "manage", **shared} for name in self.subnets],
            "racks": [
                {
                    "name": name,
                    **({"controller": urls[name]} if name in self.racks else {}),
                    "mode": "manage",
                    "nodes": [self.document(node) for node in nodes],
                }
                for name, nodes in self.groups.items()
            ],
        }

    def document(self, node: Node) -> dict[str, Any]:
        return node.document(with_chassis=self.layout.model == "nvl36x2")

    def gpu(self, node: str, index: int) -> Gpu:
        return find(dict(enumerate(find(self.nodes, node, "node").gpus)), index, f"GPU on {node} with index")

    def port(self, name: str) -> Port:
        """A host port by its GUID, or a switch port as SWITCH:NUMBER."""
        switch_name, _, number = name.partition(":")
        with suppress(ValueError):
            for subnet in self.subnets.values():
                if number:
                    ports = (port for switch in subnet.switches if switch.name == switch_name for port in switch.ports)
                    found = next((port for port in ports if port.number == int(number)), None)
                else:
                    found = subnet.ports.get(int(name, 16))
                if found:
                    return found
        raise ValueError(f"there is no port {name!r}; give a host port's GUID, or SWITCH:NUMBER")

    def alter(self, part: Node | Gpu | Port, **changes: object) -> None:
        """Change hardware in a way that `reset` undoes, and tell the devices that would notice."""
        for attribute, value in changes.items():
            self._original.setdefault((part, attribute), getattr(part, attribute))
            self._set(part, attribute, value)
        if isinstance(part, Port):
            ports = [part]
        else:
            ports = [port for gpu in part.gpus for port in gpu.ports] if isinstance(part, Node) else []
            if rack := self.racks.get((part if isinstance(part, Node) else part.node).group):
                rack.hardware_changed()
        for port in ports:
            self.subnets[port.subnet].link_changed(port)
            self._altered.add(self.subnets[port.subnet])

    def swap_tray(self, node: Node) -> None:
        for gpu in node.gpus:
            self.alter(gpu, uid=self._spares.uid(), health="healthy")
            for port in gpu.ports:
                self.alter(port, guid=self._spares.guid(), up=True)
        self.alter(node, guid=self._spares.guid(), present=True)

    def _set(self, part: object, attribute: str, value: Any) -> None:
        if isinstance(part, Port) and attribute == "guid":
            ports = self.subnets[part.subnet].ports
            ports[value] = ports.pop(part.guid)
        setattr(part, attribute, value)
