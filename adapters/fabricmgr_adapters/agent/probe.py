"""Walk the fabric and read its ports. This blocks, and runs in the child process.

The offsets are those of the attributes in the InfiniBand Architecture Specification, volume 1, section 14.2.5.
"""

import struct
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

from msgspec import Struct

from fabricmgr.domain.witness import ManagerReading, PortTable
from fabricmgr_adapters.agent.mad import Attribute, Mad
from fabricmgr_adapters.agent.mkeys import Keys

LinkState: TypeAlias = Literal["down", "starting", "active"]

_SWITCH = 2
_KEYS_PER_BLOCK = 32
_MOST_KEYS = 1024  # An adapter states its own capacity, and must not be able to keep us reading.
_MOST_HOPS = 63
_WIDTHS = {1: "1x", 2: "4x", 4: "8x", 8: "12x", 16: "2x"}
_SPEEDS = {1: "FDR", 2: "EDR", 4: "HDR", 8: "NDR"}
_SM_STATES: dict[int, Literal["discovering", "standby", "master"]] = {1: "discovering", 2: "standby", 3: "master"}


class Node(Struct, frozen=True, array_like=True, gc=False):
    """A switch, or one port of an adapter."""

    guid: str
    description: str
    route: str
    is_switch: bool
    capacity: int  # The size of its PKey table; for a switch, that of each of its ports.
    ports: int
    system: str  # The system image GUID, which the chips of one switch share.


class Cable(Struct, frozen=True, array_like=True, gc=False):
    switch: Node
    port: int
    far: Node
    far_port: int
    state: LinkState
    rate: str  # As ibnetdiscover writes it: "4xNDR".


class Walk(Struct):
    local: str  # The GUID of the agent's own port.
    switches: list[Node]
    cables: list[Cable]
    unanswered: list[tuple[str, int]]  # Switch ports that may have a link, behind which nothing could be seen.


class Sighting(Struct, array_like=True, gc=False):
    """What one cable leads to now."""

    state: LinkState | None  # None if the route no longer leads to the same port.
    table: PortTable | None = None
    switch_table: PortTable | None = None  # Only where the switch enforces it: otherwise nothing keeps it up.


class Guard(Struct, array_like=True, gc=False):
    """How one node is protected, and whether it runs a subnet manager."""

    keyed: bool
    protection_level: int
    manager: ManagerReading | None


class ProbeError(Exception):
    pass


class Probe:
    def __init__(self, mad: Mad) -> None:
        self._mad = mad
        self._keys = Keys()

    def walk(self, keys: Keys) -> Walk:
        """Find every switch and adapter, nearest first. Later readings use these keys too."""
        self._keys = keys
        local = self._get("0", keys.of(self._mad.guid), Attribute.NODE_INFO)
        if local is None:
            raise ProbeError("its own port does not answer; check its M_Key")
        walk = Walk(self._mad.guid, [], [], [])
        first = self._meet(f"0,{local[36]}", keys.behind(walk.local, local[36]), {})
        if first is None or not first[0].is_switch:
            raise ProbeError("no switch answers beyond its own port; check the cable and the M_Key")
        switches, waiting = {first[0].guid: first[0]}, deque([first[0]])
        walked: set[tuple[str, int]] = set()
        while waiting:
            switch = waiting.popleft()
            m_key, ports = keys.of(switch.guid), switch.ports
            for port in range(1, ports + 1):
                if (switch.guid, port) in walked:
                    continue
                info = self._get(switch.route, m_key, Attribute.PORT_INFO, port)
                if info is None:  # Each further port would cost a timeout.
                    walk.unanswered += [(switch.guid, rest) for rest in range(port, ports + 1)]
                    break
                if (state := _link_state(info)) == "down":
                    continue
                met = self._meet(f"{switch.route},{port}", keys.behind(switch.guid, port), switches)
                if met is None:
                    walk.unanswered.append((switch.guid, port))
                    continue
                far, far_port = met
                walk.cables.append(Cable(switch, port, far, far_port, state, _rate(info)))
                if far.is_switch:
                    walked.add((far.guid, far_port))
                    if far.guid not in switches:
                        switches[far.guid] = far
                        waiting.append(far)
        walk.switches += switches.values()
        return walk

    def read(self, cables: Sequence[Cable]) -> list[Sighting]:
        """Read the table of the adapter at the end of each cable."""
        routes = {cable.switch.route: cable.switch for cable in cables}
        there = {route for route, switch in routes.items() if self._who(switch) == switch.guid}
        return [self._sight(cable) if cable.switch.route in there else Sighting(None) for cable in cables]

    def guards(self, nodes: Iterable[Node]) -> list[Guard]:
        """Ask the nodes themselves, since a subnet manager's list of its peers can be stale."""
        guards = []
        for node in nodes:
            if info := self._get(node.route, self._keys.of(node.guid), Attribute.PORT_INFO):
                level, is_sm = info[34] >> 6, info[23] & 0x02
                guards.append(Guard(any(info[:8]) or level > 0, level, self._manager(node) if is_sm else None))
        return guards

    def _meet(self, route: str, m_key: int | None, switches: dict[str, Node]) -> tuple[Node, int] | None:
        """The node at the end of a route, and the port by which the route enters it."""
        info = self._get(route, m_key, Attribute.NODE_INFO) if route.count(",") <= _MOST_HOPS else None
        if info is None:
            return None
        guid, is_switch = _guid(info), info[2] == _SWITCH
        node = switches.get(guid) if is_switch else None
        if node is None:
            text = self._get(route, m_key, Attribute.NODE_DESCRIPTION)
            sizes = self._get(route, m_key, Attribute.SWITCH_INFO) if is_switch else info
            if text is None or sizes is None:
                return None
            capacity = int.from_bytes(sizes[14:16] if is_switch else sizes[28:30])
            node = Node(guid, _printable(text), route, is_switch, capacity, info[3], f"0x{info[4:12].hex()}")
        return node, info[36]

    def _sight(self, cable: Cable) -> Sighting:
        # The switch is asked first: it tells a link that is down from a port that is silent, and costs no timeout.
        info = self._get(cable.switch.route, self._keys.of(cable.switch.guid), Attribute.PORT_INFO, cable.port)
        if info is None:
            return Sighting(None)
        if (state := _link_state(info)) == "down":
            return Sighting(state)
        answering = self._who(cable.far)
        if answering not in (None, cable.far.guid):
            return Sighting(None)
        enforced = info[43] & 0x0C == 0x0C
        table = self._table(cable.far) if answering else None
        return Sighting(state, table, self._table(cable.switch, cable.port) if enforced else None)

    def _who(self, node: Node) -> str | None:
        info = self._get(node.route, self._keys.of(node.guid), Attribute.NODE_INFO)
        return _guid(info) if info else None

    def _table(self, node: Node, port: int = 0) -> PortTable | None:
        """The whole table, since a subnet manager leaves holes in it."""
        if not 0 < node.capacity <= _MOST_KEYS:
            return None
        m_key, slots = self._keys.of(node.guid), b""
        for block in range(-(-node.capacity // _KEYS_PER_BLOCK)):
            if (reply := self._get(node.route, m_key, Attribute.PKEY_TABLE, port << 16 | block)) is None:
                return None
            slots += reply
        return _parse_table(slots[: 2 * node.capacity])

    def _manager(self, node: Node) -> ManagerReading:
        info = self._get(node.route, self._keys.of(node.guid), Attribute.SM_INFO)
        if info is None:
            return ManagerReading(node.guid, node.description, "silent")
        return ManagerReading(node.guid, node.description, _SM_STATES.get(info[20] & 0xF, "inactive"), info[20] >> 4)

    def _get(self, route: str, m_key: int | None, attribute: Attribute, modifier: int = 0) -> bytes | None:
        return None if m_key is None else self._mad.get(route, m_key, attribute, modifier)


@lru_cache(maxsize=4096)
def _parse_table(slots: bytes) -> PortTable:
    keys = struct.unpack(f">{len(slots) // 2}H", slots)
    full = frozenset(key & 0x7FFF for key in keys if key > 0x8000)
    return PortTable(full, frozenset(key for key in keys if 0 < key < 0x8000) - full, keys[0] & 0x7FFF or None)


def _link_state(port_info: bytes) -> LinkState:
    state = port_info[32] & 0xF
    return "down" if state <= 1 else "active" if state >= 4 else "starting"


def _rate(port_info: bytes) -> str:
    width = _WIDTHS.get(port_info[31])
    speed = "XDR" if port_info[56] >> 5 & 3 == 2 else _SPEEDS.get(port_info[62] >> 4, "")
    return width + speed if width else "??"


def _guid(node_info: bytes) -> str:
    return f"0x{node_info[20:28].hex()}"


def _printable(description: bytes) -> str:
    """A tenant with root chooses this text."""
    text = description.partition(b"\0")[0].decode(errors="replace")
    return (text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).strip()
