"""How one site document differs from another. Names match whatever their case."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from fabricmgr.domain.errors import some
from fabricmgr.models.site import Host, Node, Rack, Site, SiteEdit, Subnet

Device: TypeAlias = Rack | Subnet
Placed: TypeAlias = tuple[str, Node]  # a node, after its rack's lower-case name


def address(device: Device) -> str | None:
    return device.controller if isinstance(device, Rack) else device.url


@dataclass(frozen=True, slots=True)
class Index:
    site: Site
    devices: Mapping[str, Device]
    nodes: Mapping[str, Placed]
    hosts: Mapping[str, Host] = field(default_factory=dict)

    @classmethod
    def of(cls, site: Site) -> "Index":
        devices: list[Device] = [*site.subnets, *site.racks]
        nodes = {node.name.lower(): (rack.name.lower(), node) for rack in site.racks for node in rack.nodes}
        hosts = {host.name.lower(): host for host in site.hosts}
        return cls(site, {device.name.lower(): device for device in devices}, nodes, hosts)


class SiteDiff:
    def __init__(self, before: Site, after: Site) -> None:
        self.old, self.new = old, new = Index.of(before), Index.of(after)
        # A name that passes between a subnet, a rack and an HGX group is one device leaving and another arriving.
        self.kept = {
            name for name in old.devices.keys() & new.devices.keys() if _same_sort(old.devices[name], new.devices[name])
        }
        self.removed_devices = [name for name in old.devices if name not in self.kept]
        self.put_devices = [
            name for name in new.devices if name not in self.kept or old.devices[name] != new.devices[name]
        ]
        self.removed_nodes = [name for name in old.nodes if name not in new.nodes]
        changed = [
            name for name, placed in new.nodes.items() if placed != old.nodes.get(name) or placed[0] not in self.kept
        ]
        self.put_nodes = [name for name in changed if not self._keeps_its_gpus(name)]
        self.new_service_ports = [name for name in changed if self._keeps_its_gpus(name)]
        self.removed_hosts = [name for name in old.hosts if name not in new.hosts]
        self.put_hosts = [name for name, host in new.hosts.items() if host != old.hosts.get(name)]
        self.settings = [
            name
            for name in Site.model_fields
            if name not in ("racks", "subnets", "hosts") and getattr(before, name) != getattr(after, name)
        ]

    def _keeps_its_gpus(self, name: str) -> bool:
        """Whether a node is as it was, apart from its service ports."""
        rack, node = self.new.nodes[name]
        if rack not in self.kept or name not in self.old.nodes:
            return False
        old_rack, old = self.old.nodes[name]
        return old_rack == rack and node == old.model_copy(update={"service_ports": node.service_ports})

    def changed_fields(self, name: str) -> list[str]:
        before, after = self.old.devices[name], self.new.devices[name]
        return [field for field, value in after if field != "nodes" and value != getattr(before, field)]

    def newly_managed(self) -> list[str]:
        return [
            device.name
            for name, device in self.new.devices.items()
            if isinstance(device, Rack) and device.controller and device.mode == "manage"
            if name not in self.kept or {"mode", "controller"} & set(self.changed_fields(name))
        ]

    def describe(self) -> Iterator[str]:
        old, new = self.old, self.new
        yield from (f"set {name} to {str(getattr(new.site, name)).lower()}" for name in self.settings)
        yield from (f"remove {_title(old.devices[name])}" for name in self.removed_devices)
        for name in self.put_devices:
            device = new.devices[name]
            if name not in self.kept:
                yield f"add {_title(device)}" + (f" with {len(device.nodes)} nodes" if isinstance(device, Rack) else "")
            elif fields := self.changed_fields(name):
                yield f"change {some(fields)} of {_title(device)}"
        yield from (
            f"remove node {old.nodes[name][1].name}" for name in self.removed_nodes if old.nodes[name][0] in self.kept
        )
        for name in self.put_nodes:
            rack, node = new.nodes[name]
            if name in old.nodes:
                yield f"change node {node.name}"
            elif rack in self.kept:
                yield f"add node {node.name} to {new.devices[rack].name}"
        yield from (f"change service_ports of node {new.nodes[name][1].name}" for name in self.new_service_ports)
        yield from (f"remove host {old.hosts[name].name}" for name in self.removed_hosts)
        yield from (
            f"{'change' if name in old.hosts else 'add'} host {new.hosts[name].name}" for name in self.put_hosts
        )

    def edits(self) -> Iterator[SiteEdit]:
        old, new = self.old, self.new
        yield from _edits("site", old.site, new.site)
        for name in (name for name in self.put_devices if name in self.kept):
            yield from _edits(_title(new.devices[name]), old.devices[name], new.devices[name])
        for name in (name for name in (*self.put_nodes, *self.new_service_ports) if name in old.nodes):
            (old_rack, before), (rack, after) = old.nodes[name], new.nodes[name]
            if old_rack != rack:
                homes = {"old": old.devices[old_rack].name, "new": new.devices[rack].name}
                yield SiteEdit(subject=f"node {after.name}", field="rack", **homes)
            yield from _edits(f"node {after.name}", before, after)
        for name in (name for name in self.put_hosts if name in old.hosts):
            yield from _edits(f"host {new.hosts[name].name}", old.hosts[name], new.hosts[name])


def _edits(subject: str, before: BaseModel, after: BaseModel) -> Iterator[SiteEdit]:
    """Fields are read one by one, since a dump leaves out the newer ones while they have their defaults."""
    for name, new in after:
        if name not in ("racks", "subnets", "hosts", "nodes") and (old := getattr(before, name)) != new:
            yield SiteEdit(subject=subject, field=name, old=_spelt(old), new=_spelt(new))


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(to_jsonable_python(value)).replace('"', "")


def _same_sort(one: Device, other: Device) -> bool:
    return type(one) is type(other) and (address(one) is None) == (address(other) is None)


def _title(device: Device) -> str:
    return f"{'rack' if isinstance(device, Rack) else 'subnet'} {device.name}"
