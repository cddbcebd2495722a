"""The agent's view of the fabric: routes to its ports, which it remembers, and their tables, which it reads afresh."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from fabricmgr.domain.devices import Link, PortReading, Unreachable
from fabricmgr.domain.ibnetdiscover import DiscoveryError, read_ibnetdiscover
from fabricmgr.domain.witness import ManagerReading, PortTable, Unreadable
from fabricmgr_adapters.agent.child import Child
from fabricmgr_adapters.agent.mkeys import KeySource
from fabricmgr_adapters.agent.probe import Cable, Guard, Node, Sighting, Walk

T = TypeVar("T")
R = TypeVar("R")

_WALK_EVERY_S = 10
_WALK_DUTY = 20  # A large fabric rests for this many times as long as its walk took.
_FRESH_S = 1
_BATCH = 64  # A reading of every port lets other requests in after this many.


@dataclass(slots=True)
class Tables:
    own: dict[str, PortTable] = field(default_factory=dict)
    at_switch: dict[str, PortTable] = field(default_factory=dict)  # Where the switch enforces its copy.
    unreadable: dict[str, Unreadable] = field(default_factory=dict)


class Fabric:
    """Every method that asks the fabric raises `Unreachable` if the agent cannot see it."""

    def __init__(self, child: Child, keys: KeySource) -> None:
        self.last_seen: dict[str, PortTable] = {}  # What each port held when it last answered.
        self.manager_ports: set[str] = set()  # Those that run a subnet manager, and may be full in 0x7fff.
        self.hardware_changes = self.table_changes = 0
        self._child, self._keys = child, keys
        self._walk = Walk("", [], [], [])
        self._walking = asyncio.Lock()
        self._walked_at = self._walk_due = float("-inf")
        self._key_stamp: list[int] = []
        self._hosts: dict[str, list[Cable]] = {}  # An XDR port has a cable for each plane, and a lost port has none.
        self._descriptions: dict[str, str] = {}
        self._blind = False  # Part of the fabric did not answer, so a port that was not found may be up.

    async def walk(self, since: float = float("-inf")) -> Walk:
        """The latest walk. Another is made if that is due, or if the latest began before `since`."""
        async with self._walking:
            started = time.monotonic()
            try:
                stamp = self._keys.stamp()
                if self._walked_at >= since and started < self._walk_due and stamp == self._key_stamp:
                    return self._walk
                keys = await asyncio.to_thread(self._keys.read)
            except (OSError, ValueError) as error:
                raise Unreachable(f"the agent cannot read its M_Keys: {error}") from None
            self._walk_due = started  # It stays due if it fails.
            self._remember(await self._child.walk(keys))
            self._walked_at, self._key_stamp = started, stamp
            self._walk_due = started + max(_WALK_EVERY_S, _WALK_DUTY * (time.monotonic() - started))
            return self._walk

    async def tables(self, ports: Collection[str] | None = None, *, down_since: float | None = None) -> Tables:
        """Read these ports, or all. With `down_since`, a port is down only if a walk after that time missed it too."""
        started = time.monotonic()
        await self.walk(started - _FRESH_S if ports and not self._hosts.keys() >= set(ports) else float("-inf"))
        tables, moved = await self._read(self._hosts if ports is None else ports)
        if moved or (down_since is not None and self._walked_at < down_since and "down" in tables.unreadable.values()):
            await self.walk(started)
            tables, _ = await self._read(self._hosts if ports is None else ports)
        return tables

    async def guards(self) -> list[Guard]:
        walk = await self.walk()
        hosts = [cable.far for cables in self._hosts.values() for cable in cables[:1] if cable.state != "down"]
        guards = await self._in_batches(self._child.guards, [*walk.switches, *hosts])
        running = [guard.manager for guard in guards if guard.manager]
        if any(manager.state == "master" for manager in running):  # With none, the last one's table stays as it was.
            self.manager_ports.clear()
        self.manager_ports.update(manager.guid for manager in running)
        return guards

    async def managers(self) -> list[ManagerReading]:
        return [guard.manager for guard in await self.guards() if guard.manager]

    async def ports(self) -> list[PortReading]:
        """Hosts' ports, with those that have been seen before and are now down."""
        await self.walk(time.monotonic() - _FRESH_S)
        readings = []
        for guid, cables in sorted(self._hosts.items()):
            up = bool(cables) and all(cable.state == "active" for cable in cables)
            switch = next((cable.switch.guid for cable in cables if cable.state != "down"), None)
            readings.append(PortReading(guid, up, self._descriptions[guid], switch))
        return readings

    async def links(self) -> list[Link]:
        """Every cable, by way of ibnetdiscover's text, so that one reader names switches, planes and cages for both."""
        try:
            return await asyncio.to_thread(
                read_ibnetdiscover, _as_capture(await self.walk(time.monotonic() - _FRESH_S))
            )
        except DiscoveryError:
            raise Unreachable("the fabric changed while the agent walked it") from None

    async def close(self) -> None:
        await self._child.close()

    def _remember(self, walk: Walk) -> None:
        """Take in a walk. A port that it missed keeps its place, so that its return is seen by the next reading."""
        hosts: dict[str, list[Cable]] = {guid: [] for guid in self._hosts}
        for cable in walk.cables:
            if not cable.far.is_switch and not _inside_switch(cable):
                hosts.setdefault(cable.far.guid, []).append(cable)
                self._descriptions[cable.far.guid] = cable.far.description
        switches, unanswered = {switch.guid: switch for switch in walk.switches}, set(walk.unanswered)
        taken = {(cable.switch.guid, cable.port) for cable in walk.cables}
        for guid in [guid for guid, cables in hosts.items() if not cables]:
            for old in self._hosts[guid]:
                place = old.switch.guid, old.port
                if (switch := switches.get(old.switch.guid)) and place not in taken:
                    far = replace(old.far, route=f"{switch.route},{old.port}")
                    hosts[guid].append(
                        replace(old, switch=switch, far=far, state=old.state if place in unanswered else "down")
                    )
                    unanswered.discard(place)
        self.hardware_changes += walk != self._walk
        self._walk, self._hosts, self._blind = walk, hosts, bool(unanswered)

    async def _read(self, ports: Collection[str]) -> tuple[Tables, bool]:
        """Also says whether some route no longer leads to its port."""
        places = {guid: self._hosts.get(guid, []) for guid in ports}
        cables = [cable for each in places.values() for cable in each]
        sightings = await self._in_batches(self._child.read, cables)
        if any(cable.state != sighting.state for cable, sighting in zip(cables, sightings, strict=True)):
            self._walk_due = min(self._walk_due, self._walked_at + _FRESH_S)
        tables, results = Tables(), iter(sightings)
        for guid, each in places.items():
            live = [sighting for _ in each if (sighting := next(results)).state != "down"]
            if not live:
                tables.unreadable[guid] = "silent" if self._blind and not each else "down"
            else:
                self._note(tables, guid, live)
        return tables, any(sighting.state is None for sighting in sightings)

    def _note(self, tables: Tables, guid: str, planes: Sequence[Sighting]) -> None:
        if copy := _together([plane.switch_table for plane in planes]):
            tables.at_switch[guid] = copy
        if table := _together([plane.table for plane in planes]):
            self.table_changes += self.last_seen.get(guid) != table
            tables.own[guid] = self.last_seen[guid] = table
        else:
            tables.unreadable[guid] = "silent"

    async def _in_batches(self, ask: Callable[[Sequence[T]], Awaitable[list[R]]], things: Sequence[T]) -> list[R]:
        try:
            return [
                each for start in range(0, len(things), _BATCH) for each in await ask(things[start : start + _BATCH])
            ]
        except Unreachable:
            self._walk_due = float("-inf")
            raise


def _together(planes: Sequence[PortTable | None]) -> PortTable | None:
    """All that one GUID can do through any of its cables, or None if one of them was not read."""
    if len(planes) == 1:
        return planes[0]
    tables = [table for table in planes if table]
    if len(tables) < len(planes):
        return None
    full = frozenset().union(*(table.full for table in tables))
    limited = frozenset().union(*(table.limited for table in tables)) - full
    return PortTable(full, limited, tables[0].index0 if len({table.index0 for table in tables}) == 1 else None)


def _inside_switch(cable: Cable) -> bool:
    """Whether it leads to a SHARP aggregation node.

    A tenant with root can give its adapter that name to hide it, so the place counts too: a switch has an even number
    of sockets, and its aggregation node is on one more port after them.
    """
    return cable.port == cable.switch.ports and cable.port % 2 == 1 and "Aggregation Node" in cable.far.description


def _as_capture(walk: Walk) -> str:
    def name(node: Node) -> str:  # Adapters go by their routes, since several can claim one GUID.
        return f'"S-{node.guid[2:]}"' if node.is_switch else f'"H-{numbers.setdefault(node.route, len(numbers)):016x}"'

    numbers: dict[str, int] = {}
    records: dict[Node, list[str]] = {}
    for cable in walk.cables:
        ends = (cable.switch, cable.port), (cable.far, cable.far_port)
        for (near, port), (far, far_port) in (ends, ends[::-1]):
            records.setdefault(near, []).append(f"[{port}]({near.guid[2:]}) {name(far)}[{far_port}] # {cable.rate}")
    lines = []
    for node, ports in records.items():
        kind = "Switch" if node.is_switch else "Ca"
        lines += [f"sysimgguid={node.system}", f'{kind} {node.ports} {name(node)} # "{node.description}"', *ports]
    return "\n".join(lines)
