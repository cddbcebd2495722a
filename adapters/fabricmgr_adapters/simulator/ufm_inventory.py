"""UFM's lists of ports, links and systems."""

from collections.abc import Iterator, Mapping
from typing import Any

from fabricmgr_adapters.simulator.hardware import Gpu, Node, Port, Switch
from fabricmgr_adapters.simulator.subnet import Subnet

Record = dict[str, Any]
Query = Mapping[str, str]

TRAY_ADAPTERS = (0, 1, 4, 5)
BACK_TO_BACK = {
    "name": "02000000ffff0010_1:02000000ffff0020_1",
    "source_guid": "02000000ffff0010",
    "source_port": "1",
    "destination_guid": "02000000ffff0020",
    "destination_port": "1",
}


def ports(subnet: Subnet, query: Query) -> list[Record]:
    only_active = query.get("active") == "true"
    return [
        _port(port)
        for system, listed in _systems(subnet)
        if query.get("sys_type") in (None, "Switch" if isinstance(system, Switch) else "Computer")
        and _is_named(system, query.get("system"))
        for port in listed
        if (port.active or not only_active) and ("name" not in query or port.name == query["name"])
    ]


def links(subnet: Subnet, query: Query) -> list[Record]:
    name = query.get("system")
    records = [
        _link(port, subnet.behaviour.link_width_prefix)
        for switch in subnet.switches
        for port in switch.ports
        if port.active
        and (isinstance(port.peer.owner, Gpu) or (port.guid, port.number) < (port.peer.guid, port.peer.number))
        and (_is_named(switch, name) or _is_named(_system_of(port.peer), name))
    ]
    return [BACK_TO_BACK, *records] if subnet.behaviour.switchless_link and name is None else records


def systems(subnet: Subnet, query: Query) -> list[Record]:
    records = []
    for system, listed in _systems(subnet):
        if not listed:
            continue
        record: Record = {"guid": f"{system.guid:016x}", "name": f"{system.guid:016x}", "system_name": system.name}
        if isinstance(system, Switch):
            model = "Q3400" if listed[0].speed == "XDR" else "MQM9700"
            record |= {"type": "switch", "role": "tor" if system.tier == "leaf" else "core", "model": model}
        else:
            record |= {"type": "host", "role": "endpoint", "model": "Computer"}
        if any(query.get(key, record[key]) != record[key] for key in ("type", "role", "model")):
            continue
        record |= {"technology": listed[0].speed, "ip": "0.0.0.0", "fw_version": "31.2014.2084"}
        if query.get("brief") != "true":
            record["ports"] = [_port(port) if query.get("ports") == "true" else port.name for port in listed]
        records.append(record)
    return records


def _systems(subnet: Subnet) -> Iterator[tuple[Node | Switch, list[Port]]]:
    lists_down = subnet.behaviour.down_ports == "listed"
    for node in subnet.nodes:
        yield node, [port for port in subnet.ports_of(node) if lists_down or port.active]
    for port in subnet.echoes:
        yield _system_of(port), [port]
    for switch in subnet.switches:
        yield switch, switch.ports


def _system_of(port: Port) -> Node | Switch:
    return port.owner.node if isinstance(port.owner, Gpu) else port.owner


def _is_named(system: Node | Switch, name: str | None) -> bool:
    return name is None or name in (system.name, f"{system.guid:016x}")


def _labels(port: Port) -> tuple[str, str]:
    """The port's dname and its node description."""
    if isinstance(port.owner, Switch):
        return f"1/{(port.number + 1) // 2}/{2 - port.number % 2}", f"{port.owner.name}:{port.number}"
    gpu = port.owner
    plane = gpu.ports.index(port)
    adapter = (gpu.index if gpu.node.tray is None else TRAY_ADAPTERS[gpu.index]) + 8 * plane
    return f"HCA-{gpu.index + 1 + len(gpu.node.gpus) * plane}/1", port.description or f"{gpu.node.name} mlx5_{adapter}"


def _port(port: Port) -> Record:
    system, peer, active = _system_of(port), port.peer, port.active
    dname, description = _labels(port)
    return {
        "guid": f"{port.guid:016x}",
        "name": port.name,
        "number": port.number,
        "dname": dname,
        "lid": port.guid // 2 % 0xBFFF + 1,
        "systemID": f"{system.guid:016x}",
        "system_name": system.name,
        "node_description": description,
        "description": "Switch IB Port" if isinstance(system, Switch) else "Computer IB Port",
        "logical_state": "Active" if active else "Down",
        "physical_state": "Link Up" if active else "Polling",
        "severity": "Warning" if port.degraded else "Info",
        "active_speed": port.speed if active else None,
        "active_width": port.width if active else None,
        "mtu": 4096,
        "high_ber_severity": "N/A",
        "peer": peer.name if active else "N/A",
        "peer_node_guid": f"{peer.guid:016x}" if active else "N/A",
        "peer_node_name": _system_of(peer).name if active else "N/A",
        "peer_port_dname": _labels(peer)[0] if active else "N/A",
    }


def _link(port: Port, width_prefix: str) -> Record:
    record = {
        "name": f"{port.peer.name}:{port.name}",
        "width": width_prefix + port.width,
        "severity": "Warning" if port.degraded else "Info",
    }
    for side, end in (("source", port), ("destination", port.peer)):
        record[f"{side}_guid"] = f"{_system_of(end).guid:016x}"  # A host's end carries the system's GUID.
        record[f"{side}_port"] = str(end.number)
        record[f"{side}_port_dname"], record[f"{side}_port_node_description"] = _labels(end)
    return record
