"""Read the cables of a fabric from the output of ibnetdiscover(8), or from a terminal's log that holds it."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fabricmgr.domain.devices import Link, LinkEnd
from fabricmgr.domain.sheets import TERMINAL_CODES, Text, lines_of

MAX_PORTS = 1_000_000
MAX_DEVICES = 120_000  # A subnet has 49,151 addresses, and 1,400 racks have 100,800 adapters.
PLANES = 4  # of an XDR port

_LINE = re.compile(r"(?=(?s:.))([^\r\n]{0,4096})(?:\r*\n|\r)?")
# A pager's prompt, a timestamp or a host's name may come first. A description cannot, since it follows a quote.
_MARGIN = r'[^"#]{0,200}?'
_NODE_ID = r'"([SHR]-[0-9a-fA-F]{16})"'
_PORT = r"\[([0-9]{1,3})\](?:\[ext [0-9]+\])?\s*(?:\(([0-9a-fA-F]{1,16})\)\s*)?"
_SYSTEM_LINE = re.compile(rf"{_MARGIN}sysimgguid=0x([0-9a-fA-F]{{1,16}})")
_HEADER_LINE = re.compile(rf'{_MARGIN}(?:Switch|Ca|Rt)\s+([0-9]{{1,3}})\s+{_NODE_ID}\s*(?:#\s*"(.*)")?')
_PORT_LINE = re.compile(rf"{_MARGIN}{_PORT}{_NODE_ID}{_PORT}")
_RATE = re.compile(r"\b([0-9]{1,2}x)([A-Z]+[0-9]*)?|\?\?")
_MANAGED_SWITCH = re.compile(r"MF[0-9]+;([^:]+):[^/]*/(\w+(?:/U[0-9]+)?)")
_SAVE_AGAIN = "Run ibnetdiscover again, straight into a file."


class DiscoveryError(ValueError):
    """The message is for whoever made the capture."""


@dataclass(slots=True)
class _Node:
    kind: str  # S for a switch, H for a host's adapter, R for a router
    guid: str
    description: str
    ports: int
    system: int  # the system image GUID, which the chips of one switch share
    is_plane: bool = False

    @property
    def is_built_in(self) -> bool:
        """Whether this is a switch's own SHARP node or router, to which no cable runs."""
        return "Aggregation Node" in self.description or (self.kind == "R" and self.description.endswith("/RT"))


class _Port(NamedTuple):
    line: int
    guid: str | None
    peer: tuple[str, int]
    rate: str  # "4x NDR"; " " if the program did not know it, and "" if the line does not say


def read_ibnetdiscover(text: Text) -> list[Link]:
    """Every cable once. Raises `DiscoveryError` rather than take part of a fabric for the whole."""
    nodes, ports = _parse(text)
    _check_whole(ports)
    _find_planes(nodes, ports)

    links = []
    planes = Counter[tuple[LinkEnd, LinkEnd, str]]()
    while ports:
        (here, number), port = ports.popitem()
        back = ports.pop(port.peer, None)  # None for a loopback plug
        near, far = nodes[here], nodes[port.peer[0]]
        if back is None or near.is_built_in or far.is_built_in:
            continue
        width, _, speed = max(port.rate, back.rate, key=len).partition(" ")
        is_plane = width == "1x" and (near.is_plane or far.is_plane)
        a, b = sorted((_end(near, number, port, is_plane), _end(far, port.peer[1], back, is_plane)))
        if near.is_plane and a.guid == b.guid and near is not far:
            continue  # The chips of one switch are wired to each other.
        if is_plane:
            planes[a, b, sys.intern(speed)] += 1
        else:
            links.append(Link(a, b, sys.intern(width), sys.intern(speed)))
    links += (Link(a, b, f"{lanes}x", speed) for (a, b, speed), lanes in planes.items())
    if not links:
        raise DiscoveryError(
            "No cables are listed. Run ibnetdiscover on a host whose port is up, without the options that print"
            " a list instead (-l, -p, -H, -S and -R), and save its output as UTF-8."
        )
    return sorted(links, key=lambda link: link.a)


def switch_name(description: str) -> str:
    """`MF0;leaf1:MQM9700/U1` is leaf1. The chips of a modular switch keep their places, as in `core1/L03/U2`."""
    match = _MANAGED_SWITCH.match(description)
    if not match:
        return description
    return match[1] if match[2] == "U1" else f"{match[1]}/{match[2]}"


def _parse(text: Text) -> tuple[dict[str, _Node], dict[tuple[str, int], _Port]]:
    nodes: dict[str, _Node] = {}
    ports: dict[tuple[str, int], _Port] = {}
    node, system = None, 0
    for number, line in _lines(text):
        if port := _PORT_LINE.match(line):
            if node is None:
                raise DiscoveryError(f"Line {number} is a port of no device: the start is cut off. {_SAVE_AGAIN}")
            rate = _RATE.search(line.rpartition('"')[2])  # past the description, which a tenant can choose
            if not rate and _breaks_off(line):
                raise DiscoveryError(f"Line {number} is cut short or wrapped, within a name. {_SAVE_AGAIN}")
            words = sys.intern(" ".join(rate.groups(""))) if rate else ""
            new = _Port(number, port[2], (sys.intern(port[3]), int(port[4])), words)
            if ports.setdefault((node, int(port[1])), new).peer != new.peer:  # A pager may draw a line twice.
                raise DiscoveryError(f"Line {number} lists port {port[1]} again: lines are lost above. {_SAVE_AGAIN}")
        elif header := _HEADER_LINE.match(line):
            node = sys.intern(header[2])
            if node in nodes:
                raise DiscoveryError(f"Line {number} lists {node} again. Give one run of ibnetdiscover at a time.")
            if header[3] is None and _breaks_off(line):
                raise DiscoveryError(f"Line {number} is cut short or wrapped, within a name. {_SAVE_AGAIN}")
            nodes[node] = _Node(node[0], f"0x{node[2:].lower()}", (header[3] or "").strip(), int(header[1]), system)
            system = 0
        elif image := _SYSTEM_LINE.match(line):
            system = int(image[1], 16)
        elif re.match(r"\[[0-9]{1,3}\](?!\+|-| [0-9]+$| +(Done|Exit))", line):  # The exceptions are a shell's jobs.
            raise DiscoveryError(
                f"Line {number} is not a port as ibnetdiscover writes it: {line[:80]!r}. Is the file cut short?"
            )
        if len(nodes) > MAX_DEVICES:
            raise DiscoveryError(f"The file lists over {MAX_DEVICES:,} devices, which is more than a subnet can have.")
        if len(ports) > MAX_PORTS:
            raise DiscoveryError(f"The file lists over {MAX_PORTS:,} ports, which is more than a subnet can have.")
    return nodes, ports


def _lines(text: Text) -> Iterator[tuple[int, str]]:
    """Each line with its number, and without the codes that colour it or move the cursor."""
    # A host can put any bytes in its description, and must not be able to spoil the file by it.
    for number, line in enumerate(lines_of(text, _LINE, "replace"), 1):
        if line:
            yield number, TERMINAL_CODES.sub("", line).strip()


def _breaks_off(line: str) -> bool:
    return line.endswith("#") or line.count('"') % 2 == 1


def _check_whole(ports: dict[tuple[str, int], _Port]) -> None:
    """Every cable is listed from both of its ends, so any loss of lines shows."""
    for here, port in ports.items():
        back = ports.get(port.peer)
        if back is None or back.peer != here:
            raise DiscoveryError(
                f"Line {port.line} has a cable to port {port.peer[1]} of {port.peer[0]}, which does not list it."
                " The file is cut short, or the fabric changed meanwhile: run ibnetdiscover again."
            )
    if any(port.rate for port in ports.values()):
        for port in ports.values():
            if not port.rate and not ports[port.peer].rate:
                raise DiscoveryError(f"Line {port.line} is cut short or wrapped, before its speed. {_SAVE_AGAIN}")


def _find_planes(nodes: dict[str, _Node], ports: dict[tuple[str, int], _Port]) -> None:
    """Make one switch of the chips of a Quantum-X800, each of which carries one lane of every port."""
    systems = {
        nodes[node].system for (node, _), port in ports.items() if port.rate == "1x XDR" and nodes[node].kind == "S"
    }
    for node in nodes.values():
        if node.kind == "S":
            node.description = switch_name(node.description)
            if node.system and node.system in systems:
                node.guid, node.is_plane = f"0x{node.system:016x}", True
                node.description = re.sub(r"/U[0-9]+$", "", node.description)


def _end(node: _Node, number: int, port: _Port, is_plane: bool) -> LinkEnd:
    if node.kind == "S":
        return LinkEnd(node.guid, node.description, number, is_switch=True, label=_label(node, number))
    if port.guid is None:
        raise DiscoveryError(f"Line {port.line} lacks the port's GUID.")
    number = (number - 1) // PLANES + 1 if is_plane else number
    return LinkEnd(f"0x{int(port.guid, 16):016x}", node.description, number, is_switch=False)


def _label(switch: _Node, number: int) -> str:
    """The port's cage and its place in the cage, as UFM writes them. The count of ports tells the model."""
    if switch.is_plane or switch.ports in (64, 65, 80, 81):  # Quantum-X800, Quantum-2, and a Quantum with split ports
        return sys.intern(f"1/{(number + 1) // 2}/{2 - number % 2}")
    return ""
