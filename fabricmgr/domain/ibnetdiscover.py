"""Read the cables of a fabric from the output of ibnetdiscover(8)."""

import re
from dataclasses import dataclass

from fabricmgr.domain.devices import Link, LinkEnd

_NODE_ID = r'"([SHR]-[0-9a-fA-F]{16})"'
_PORT = r"\[([0-9]{1,3})\](?:\[ext [0-9]+\])?\s*(?:\(([0-9a-fA-F]{1,16})\))?"
_HEADER_LINE = re.compile(rf'(?:Switch|Ca|Rt)\s+[0-9]+\s+{_NODE_ID}\s*(?:#\s*"(.*)")?')
_PORT_LINE = re.compile(rf"{_PORT}\s*{_NODE_ID}{_PORT}")
_RATE = re.compile(r"\b([0-9]{1,2}x)([A-Z]+[0-9]*)")
_MANAGED_SWITCH = re.compile(r"MF[0-9]+;([^:]+):[^/]*/(\w+)")


class DiscoveryError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class _Port:
    line: int
    guid: str | None
    peer: tuple[str, int]
    width: str
    speed: str


def read_ibnetdiscover(text: str) -> list[Link]:
    """Every cable once. Raises `DiscoveryError` rather than take part of a fabric for the whole."""
    descriptions, ports = _parse(text)

    def end(node: str, number: int) -> LinkEnd:
        if node.startswith("S"):
            return LinkEnd(f"0x{node[2:].lower()}", switch_name(descriptions[node]), number, is_switch=True)
        port = ports[node, number]
        if port.guid is None:
            raise DiscoveryError(f"Line {port.line} lacks the port's GUID.")
        return LinkEnd(f"0x{int(port.guid, 16):016x}", descriptions[node], number, is_switch=False)

    links = []
    for here, port in ports.items():
        back = ports.get(port.peer)
        if back is None or back.peer != here:
            raise DiscoveryError(
                f"Line {port.line} has a cable to port {port.peer[1]} of {port.peer[0]}, which does not list it."
                " The file is cut short, or the fabric changed meanwhile: run ibnetdiscover again."
            )
        # A SHARP aggregation node is part of its switch: there is no cable.
        if here < port.peer and not any("Aggregation Node" in descriptions[node] for node, _ in (here, port.peer)):
            a, b = sorted((end(*here), end(*port.peer)))
            links.append(Link(a, b, port.width, port.speed))
    if not links:
        raise DiscoveryError("No cables are listed. Run ibnetdiscover, without options, on a host whose port is up.")
    return sorted(links, key=lambda link: link.a)


def switch_name(description: str) -> str:
    """`MF0;leaf1:MQM9700/U1` is leaf1. The chips of a modular switch keep their slots, as in `core1/L03`."""
    match = _MANAGED_SWITCH.match(description)
    if not match:
        return description
    return match[1] if match[2] == "U1" else f"{match[1]}/{match[2]}"


def _parse(text: str) -> tuple[dict[str, str], dict[tuple[str, int], _Port]]:
    descriptions: dict[str, str] = {}
    ports: dict[tuple[str, int], _Port] = {}
    node = None
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if header := _HEADER_LINE.match(line):
            node = header[1]
            if node in descriptions:
                raise DiscoveryError(f"Line {number} lists {node} again. Give one run of ibnetdiscover at a time.")
            descriptions[node] = (header[2] or "").strip()
        elif re.match(r"\[[0-9]", line):
            port = _PORT_LINE.match(line)
            if not port or node is None:
                raise DiscoveryError(f"Line {number} is not a port as ibnetdiscover writes it: {line[:80]!r}.")
            rate = _RATE.search(line.rpartition('"')[2])  # past the description, which a tenant can choose
            width, speed = rate.groups() if rate else ("", "")
            ports[node, int(port[1])] = _Port(number, port[2], (port[3], int(port[4])), width, speed)
    return descriptions, ports
