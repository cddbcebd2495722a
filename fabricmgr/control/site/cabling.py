"""Keep each subnet's cables, and each node's place under its switches, from UFM or from an ibnetdiscover file.

A large fabric has hundreds of thousands of links, so they are parsed and compared off the event loop.
"""

import asyncio
import hashlib
import io
import re
import time
from asyncio import to_thread
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import inf
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

import structlog
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.replica.tasks import Tasks, attempt
from fabricmgr.domain.cabling import check_cabling, write_plan
from fabricmgr.domain.cablingplan import Cable, Socket, read_plan
from fabricmgr.domain.devices import DeviceError, Link, LinkEnd
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.ibnetdiscover import DiscoveryError, read_ibnetdiscover
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.domain.sheets import SheetError, Text
from fabricmgr.domain.sorting import natural_order
from fabricmgr.domain.switches import TIERS, Group, SwitchTree, cables_down, port_switches, switch_tree
from fabricmgr.models.topology import CablingFault, CablingReport, Switch, SwitchFabric
from fabricmgr.store.database import Database
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.site import cabling, devices, topology
from fabricmgr.store.site.cabling import Cables, Stored
from fabricmgr.topology.view import identifier

log = structlog.get_logger()

MAX_FAULTS_LISTED = 50_000
MAX_LINKS_BYTES = 96 * 1024 * 1024  # as they are stored, with a name at each end of each
_SMALL_FABRIC_S = 0.5  # so that a small subnet is ready with its links
_READINGS_APART = 15  # without a sign of change: a UFM that lacks counters shows none for a cable between switches


class _Port(NamedTuple):
    guid: str
    gpu: int
    subnet_id: int | None
    last_switch: str | None


class _Node(NamedTuple):
    id: int
    name: str
    ports: list[_Port]


_NODES = TypeAdapter(list[_Node])
_GROUPS = TypeAdapter(list[Group])
_END_FIELDS = attrgetter(*(field.name for field in fields(LinkEnd)))


@dataclass(frozen=True)
class _Fabric:
    """One subnet's links beside the site's ports."""

    subnet: DeviceRecord
    cables: Cables
    links: Sequence[Link]
    nodes_json: str
    one_of_several: bool

    @cached_property
    def nodes(self) -> list[_Node]:
        return _NODES.validate_json(self.nodes_json)

    @cached_property
    def cabled(self) -> Mapping[str, str]:
        return port_switches(self.links)

    @cached_property
    def last_cabled(self) -> Mapping[str, str]:
        """The switch of each host port, whether its cable is up or went down lately."""
        return port_switches(self.links_down) | dict(self.cabled)

    @cached_property
    def links_down(self) -> Mapping[Link, float]:
        return {_link(*link): since_s for link, since_s in map(from_json, _lines(self.cables.links_down))}

    @cached_property
    def tree(self) -> SwitchTree:
        """What is down stays where it was last seen, so that a reboot does not rewrite anyone's topology."""
        leaves = {
            node.name: {leaf for port in node.ports if (leaf := self.last_cabled.get(port.guid, port.last_switch))}
            for node in self.nodes
        }
        earlier = _GROUPS.validate_json(self.cables.groups)
        return switch_tree([*self.links_down, *self.links], leaves, earlier, self._qualify)

    def _qualify(self, name: str) -> str:
        return identifier(f"{self.subnet.name}-{name}") if self.one_of_several else name

    def after(self, before: Stored) -> "_Fabric":
        """This reading with what the one before it adds: the cables that have gone down, and the groups' names."""
        now_s = before.read_at.timestamp()
        still_up = set(self.links)
        gone = {link: now_s for link in _parse(before.cables.links) if link not in still_up}
        down = cables_down(self.links, [*replace(self, cables=before.cables).links_down.items(), *gone.items()], now_s)
        links_down = _json_lines((_fields(link), since_s) for link, since_s in down.items())
        return replace(self, cables=Cables(self.cables.links, links_down, before.cables.groups))

    def reaches_subnet(self) -> bool:
        """Whether any of the site's ports that may be on this subnet has a cable here."""
        ports = (port for node in self.nodes for port in node.ports if port.subnet_id in (None, self.subnet.id))
        return any(port.guid in self.cabled for port in ports)

    def paths(self) -> dict[int, Sequence[str]]:
        """The groups above each node. A node on two subnets takes its place from that of its first port."""
        return {
            node.id: self.tree.paths[node.name]
            for node in self.nodes
            if node.ports[0].subnet_id == self.subnet.id or node.ports[0].guid in self.last_cabled
        }

    def port_cables(self, guids: Set[str]) -> list[tuple[str, str, str, str]]:
        """Each of these ports that has a cable, with its switch's GUID, name and port."""
        ends = (pair for link in self.links for pair in ((link.a, link.b), (link.b, link.a)))
        far = {own.guid: end for own, end in ends if own.guid in guids and end.is_switch}
        return [
            (guid, end.guid, _storable(end.name), _storable(end.label) or str(end.port)) for guid, end in far.items()
        ]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (str(self.one_of_several), self.cables.links, self.nodes_json):
            digest.update(part.encode())
        return digest.hexdigest()

    def site_ports(self) -> dict[str, Socket]:
        sockets = {}
        for node in self.nodes:
            planes = Counter[int]()
            for port in node.ports:
                planes[port.gpu] += 1
                sockets[port.guid] = (
                    node.name,
                    f"gpu{port.gpu}" + (f"-{planes[port.gpu]}" if planes[port.gpu] > 1 else ""),
                )
        return sockets

    def describe(self, stored: Stored) -> SwitchFabric:
        ports = defaultdict(list)
        for port, switch in sorted(self.cabled.items()):
            ports[switch].append(port)
        present = {end.guid for link in self.links for end in (link.a, link.b) if end.is_switch}
        switches = [switch for switch in self.tree.switches.values() if switch.guid in present]
        switches.sort(key=lambda switch: (switch.tier, natural_order(switch.name)))
        return SwitchFabric(
            subnet=self.subnet.name,
            source=stored.source,
            changed_at=stored.changed_at,
            links=len(self.links),
            nodes=sum(map(bool, self.tree.paths.values())),
            switches=[
                Switch(guid=s.guid, name=s.name, tier=TIERS[s.tier], group=s.group, ports=ports[s.guid])
                for s in switches
            ],
        )


class Mapper:
    """Reads one subnet's links beside its reconciler. A large fabric's take seconds, and no repair waits for them."""

    def __init__(self, readers: Readers, subnet: DeviceRecord) -> None:
        self.due_at = 0.0
        self._readers, self._subnet = readers, subnet
        self._running: asyncio.Task[None] | None = None
        self._tasks = Tasks()

    async def start_if_due(self) -> None:
        if time.monotonic() >= self.due_at and (self._running is None or self._running.done()):
            self._running = self._tasks.start(self._run())
            await asyncio.wait([self._running], timeout=_SMALL_FABRIC_S)

    async def stop(self) -> None:
        await self._tasks.cancel()

    async def _run(self) -> None:
        while time.monotonic() >= self.due_at:
            self.due_at = time.monotonic() + _READINGS_APART * self._readers.settings.resync_s
            if not await attempt(self._refresh):
                self.due_at = 0
                return

    async def _refresh(self) -> bool:
        """Read the links again.

        Fencing does not need the links, so a UFM that will not list them is still ready, and the last ones stand.
        """
        readers, subnet = self._readers, self._subnet
        try:
            links = await readers.subnet_manager(subnet).links()
        except DeviceError as error:
            log.warning("links not read", error=str(error))
            return False
        if not links:
            return False
        fabric = await _with_ports(readers.database, subnet, Cables(await to_thread(_serialise, links)), links)
        digest = await to_thread(fabric.digest)
        async with readers.database.statements() as db:
            known = await cabling.digest(db, subnet.id)
        if digest != known:
            await _store(readers.database, fabric, "ufm", digest)
        return True


async def upload(database: Database, subnet_name: str, text: Text, actor: str | None = None) -> SwitchFabric:
    """Take a subnet's links from a capture. They stand until UFM reports a change."""
    subnet = await _subnet(database, subnet_name)
    try:
        links = await to_thread(read_ibnetdiscover, text)
    except DiscoveryError as error:
        raise Rejected("invalid_request", str(error)) from None
    del text
    fabric = await _with_ports(database, subnet, Cables(await to_thread(_serialise, links, MAX_LINKS_BYTES)), links)
    if not await to_thread(fabric.reaches_subnet):
        raise Rejected("invalid_request", f"The file has none of {subnet.name}'s ports. Is it from another fabric?")
    await _store(database, fabric, "ibnetdiscover", None, actor)
    del fabric, links  # A large one is not kept in memory twice.
    return await describe(database, subnet.name)


async def describe(database: Database, subnet_name: str) -> SwitchFabric:
    fabric, stored = await _load(database, subnet_name)
    return await to_thread(fabric.describe, stored)


async def plan_of(database: Database, subnet_name: str) -> str:
    fabric, _ = await _load(database, subnet_name)
    return await to_thread(lambda: write_plan(fabric.links, fabric.site_ports()))


async def check(database: Database, subnet_name: str, plan_text: Text) -> CablingReport:
    fabric, _ = await _load(database, subnet_name)

    planned = 0

    def plan() -> Iterator[Cable]:
        nonlocal planned
        for cable in read_plan(plan_text):
            planned += 1
            yield cable

    def compare() -> CablingReport:
        faults = check_cabling(plan(), fabric.links, fabric.site_ports())
        return CablingReport(
            planned=planned,
            found=len(fabric.links),
            faults=[CablingFault.model_validate(fault, from_attributes=True) for fault in faults[:MAX_FAULTS_LISTED]],
            counts=Counter(fault.kind for fault in faults),
        )

    try:
        return await to_thread(compare)
    except SheetError as error:
        raise Rejected("invalid_request", str(error)) from None


def _storable(name: str) -> str:
    """A switch chooses its own name, which may be long or hold a NUL."""
    return name[:200] if name.isprintable() else "".join(filter(str.isprintable, name[:200]))


def _serialise(links: Iterable[Link], most_bytes: float = inf) -> str:
    return _json_lines(map(_fields, links), most_bytes)


def _parse(text: str) -> Iterator[Link]:
    return (_link(*from_json(line)) for line in _lines(text))


def _json_lines(rows: Iterable[object], most_bytes: float = inf) -> str:
    """A line of JSON for each. One call for them all would hold the interpreter, and so the event loop, for seconds."""
    out = io.BytesIO()
    for row in rows:
        # One character beyond Latin-1 would double or quadruple the whole text in memory.
        out.write((b"\n" if out.tell() else b"") + to_json(row, ensure_ascii=True))
        if out.tell() > most_bytes:
            raise Rejected("too_large", f"With their ends' names, the links take over {most_bytes // 2**20} MiB.")
    return str(out.getbuffer(), "ascii")


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]+", text))


def _fields(link: Link) -> tuple[object, ...]:
    return _END_FIELDS(link.a), _END_FIELDS(link.b), link.width, link.speed


def _link(a: list[Any], b: list[Any], width: str, speed: str) -> Link:
    return Link(_end(*a), _end(*b), intern(width), intern(speed))


def _end(guid: str, name: str, port: int, is_switch: bool, label: str) -> LinkEnd:
    """A switch's ports share its words, which are most of a fabric's memory otherwise."""
    if is_switch:
        guid, name, label = intern(guid), intern(name), intern(label)
    return LinkEnd(guid, name, port, is_switch, label)


async def _subnet(database: Database, name: str) -> DeviceRecord:
    async with database.statements() as db:
        subnet = await devices.named(db, name)
    if subnet is None or subnet.kind != "subnet":
        raise Rejected("not_found", f"The site has no subnet called {name}.")
    return subnet


async def _with_ports(database: Database, subnet: DeviceRecord, cables: Cables, links: Sequence[Link]) -> _Fabric:
    async with database.statements() as db:
        return _Fabric(
            subnet, cables, links, await topology.node_ports(db), len(await devices.with_subnets(db, ())) > 1
        )


async def _load(database: Database, subnet_name: str) -> tuple[_Fabric, Stored]:
    subnet = await _subnet(database, subnet_name)
    async with database.statements() as db:
        stored = await cabling.read(db, subnet.id)
    if stored is None:
        raise Rejected(
            "device_unavailable",
            f"No links of {subnet.name} are known. Wait for UFM, or upload ibnetdiscover's output.",
        )
    links = await to_thread(list[Link], _parse(stored.cables.links))
    stored = replace(stored, cables=replace(stored.cables, links=""))  # Its readers need only the links themselves.
    return await _with_ports(database, subnet, stored.cables, links), stored


async def _store(
    database: Database, fabric: _Fabric, source: str, digest: str | None, actor: str | None = None
) -> None:
    async with database.statements() as db:
        before, guids = await cabling.read(db, fabric.subnet.id), await cabling.port_guids(db)
    if before:
        fabric = await to_thread(fabric.after, before)
    del before
    paths, port_cables = await to_thread(fabric.paths), await to_thread(fabric.port_cables, guids)
    cables = replace(fabric.cables, groups=_GROUPS.dump_json(list(fabric.tree.groups)).decode())
    async with database.transaction() as tx:
        stored = await cabling.write(tx, fabric.subnet.id, source, cables, digest)
        await cabling.set_port_cables(tx, port_cables)
        if actor:
            detail = f"The site changed: the links of {fabric.subnet.name} were uploaded."
            await events.append(tx, [NewEvent("site.applied", detail, device=fabric.subnet.name, actor=actor)])
        if stored and (moved := await topology.set_paths(tx, paths)):
            detail = f"The switches above {moved} of its nodes have changed."
            await events.append(tx, [NewEvent("subnet.recabled", detail, device=fabric.subnet.name, actor=actor)])
