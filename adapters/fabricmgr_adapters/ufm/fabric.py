"""Ports and cables, from UFM's inventory lists."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import msgspec

from fabricmgr.domain.devices import Link, LinkEnd, PortReading
from fabricmgr_adapters.ufm.wire import guid, rows

_SHARP = "Aggregation Node"  # an adapter inside each switch, which is no host


class _Port(msgspec.Struct, gc=False):
    guid: str
    logical_state: str | None
    physical_state: str | None
    description: str | None = None
    node_description: str | None = None
    active_speed: str | None = None
    peer: str | None = None  # "GUID_PORT"
    peer_node_guid: str | None = None


class _System(msgspec.Struct, gc=False):
    guid: str
    system_name: str | None = None
    type: str = "switch"


class _Link(msgspec.Struct, gc=False):
    source_guid: str
    source_port: str | int
    destination_guid: str
    destination_port: str | int
    source_port_dname: str | None = None
    destination_port_dname: str | None = None
    source_port_node_description: str | None = None
    destination_port_node_description: str | None = None
    width: str | None = None


def ports(body: bytes) -> tuple[PortReading, ...]:
    found: dict[str, PortReading] = {}
    for port in _host_ports(body):
        if _SHARP in (port.node_description or ""):
            continue
        up = port.logical_state == "Active" and port.physical_state in ("Link Up", "LinkUp")
        reading = PortReading(guid(port.guid), up, port.node_description or "", _switch(port.peer_node_guid))
        if plane := found.get(reading.guid):  # XDR lists each plane of a port, and a job needs all of them.
            reading = replace(plane, up=plane.up and up, switch=plane.switch or reading.switch)
        found[reading.guid] = reading
    return tuple(found[key] for key in sorted(found))


def links(links_body: bytes, switches_body: bytes, ports_body: bytes) -> tuple[Link, ...]:
    switches = {guid(s.guid): s.system_name or "" for s in rows(switches_body, _System) if s.type.lower() == "switch"}
    # A link may give its host end the GUID of the whole system, so the port is found by what it is cabled to.
    cabled = {
        (switch, port.peer.rpartition("_")[2]): port
        for port in _host_ports(ports_body)
        if port.peer and (switch := _switch(port.peer_node_guid))
    }

    def end(node: str, number: int, label: str | None, description: str | None, host: _Port | None) -> LinkEnd:
        if node in switches:
            return LinkEnd(node, switches[node], number, True, label or "")
        if host:
            node, description = guid(host.guid), host.node_description or description
        return LinkEnd(node, description or "", number, False, label or "")

    found: dict[tuple[str, int, str, int], Link] = {}
    for row in rows(links_body, _Link):
        source = guid(row.source_guid), int(row.source_port)
        target = guid(row.destination_guid), int(row.destination_port)
        if source[0] not in switches and target[0] not in switches:
            if not switches:
                raise ValueError("it has links, but lists no switch")
            continue  # two adapters back to back, or one on a router or gateway
        host = cabled.get((source[0], str(source[1]))) or cabled.get((target[0], str(target[1])))
        a, b = sorted(
            (
                end(*source, row.source_port_dname, row.source_port_node_description, host),
                end(*target, row.destination_port_dname, row.destination_port_node_description, host),
            )
        )
        if _SHARP not in a.name and _SHARP not in b.name:
            width = (row.width or "").removeprefix("IB_")
            found[a.guid, a.port, b.guid, b.port] = Link(a, b, width, (host and host.active_speed) or "")
    return tuple(found[key] for key in sorted(found))


def _host_ports(body: bytes) -> Iterator[_Port]:
    return (port for port in rows(body, _Port) if not (port.description or "").startswith("Switch"))


@lru_cache(maxsize=8192)
def _switch(text: str | None) -> str | None:
    with suppress(ValueError):  # A port that is down has "N/A" for its peer.
        return guid(text or "")
    return None
