"""Find the port that a cabling plan means, however it is spelt, and the best name to write for a port."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from fabricmgr.domain.cablingplan import LIKE_A_GUID, Socket, read_device, read_port
from fabricmgr.domain.devices import LinkEnd
from fabricmgr.domain.errors import some
from fabricmgr.domain.ibnetdiscover import switch_name
from fabricmgr.domain.sheets import read_back
from fabricmgr.domain.sorting import natural_order

_NUMBER = re.compile(r"(?:(?:ib )?port|p)?[ _#-]*([0-9]{1,3})")
_CAGE = re.compile(r"(?:port |ib ?)?(?:1/)?([0-9]{1,3})/([12])|sw([0-9]{1,3})p([12])")
_ON_ONLY_CHIP = re.compile(r"(?:port |ib ?)?1/([0-9]{1,3})")
_BLADE = re.compile(r"(?:blade|l) ?([0-9]{1,2})[ _/]+(?:port |u)([0-9])/p?([0-9]{1,3})")
_CHIP = re.compile(r"(.+)/[ls][0-9]+(?:/u[0-9]+)?")


class UnclearPort(ValueError):
    """The message is for the plan's author."""


class _Index:
    """Ports by device and name. Few names have several ports, so the others are spared a list each."""

    def __init__(self) -> None:
        self._first: dict[str, dict[str, LinkEnd]] = {}
        self._others: dict[Socket, dict[LinkEnd, None]] = defaultdict(dict)

    def add(self, socket: Socket, end: LinkEnd) -> None:
        if self._first.setdefault(socket[0], {}).setdefault(socket[1], end) != end:
            self._others[socket][end] = None

    def only(self, socket: Socket) -> LinkEnd | None:
        return None if socket in self._others else self._first.get(socket[0], {}).get(socket[1])

    def all(self, socket: Socket) -> list[LinkEnd]:
        return [self._first[socket[0]][socket[1]], *self._others.get(socket, ())]

    def __contains__(self, socket: Socket) -> bool:
        return socket[1] in self._first.get(socket[0], ())


class PortNames:
    """The ports that have a cable up, under every name that a plan might use for them."""

    def __init__(self, ends: Iterable[LinkEnd], site_ports: Mapping[str, Socket]) -> None:
        self._site_ports = site_ports
        # A host's description is its tenant's to change, so it never hides a GUID, a switch or a name from the site.
        self._trusted, self._described = _Index(), _Index()
        self._switches: set[str] = set()
        self._twin_caged: set[str] = set()  # switches with two ports in each cage
        self._directors: set[str] = set()
        self._hosts: set[str] = set()
        self._spellings: dict[str, set[str]] = defaultdict(set)  # by device: its ports' names that are not numbers
        for node, port in site_ports.values():
            self._spellings[_fold(node)].add(port)
        for end in ends:
            (self._add_switch_port if end.is_switch else self._add_host_port)(end)
        self._by_short_name: dict[str, list[str]] = defaultdict(list)
        for device in self._switches | self._hosts:
            if "." in device:
                self._by_short_name[device.partition(".")[0]].append(device)

    def resolve(self, socket: Socket) -> LinkEnd | Socket:
        """The port that a plan means, or its name in one standard form if no cable is up there."""
        index, key = self._look_up(socket)
        if index is None:
            self._check_spelling(socket, key)
            return key
        if end := index.only(key):
            return end
        guids = sorted(end.guid for end in index.all(key))
        raise UnclearPort(f"{len(guids)} ports answer to {port_words(socket)}. Use a GUID: {', '.join(guids[:3])}")

    def name(self, end: LinkEnd) -> Socket:
        """The most readable name that leads back to this port alone, after a trip through a sheet."""
        for device, port in self._names(end):
            socket = read_back(device), read_back(port)
            with suppress(ValueError):
                index, key = self._look_up((read_device(socket[0]), read_port(socket[1])))
                if all(socket) and index and index.only(key) == end:
                    return socket
        return end.guid, str(end.port)

    def has_device(self, device: str) -> bool:
        return device in self._switches or device in self._hosts or device in self._directors

    def _names(self, end: LinkEnd) -> Iterator[Socket]:
        if end.guid in self._site_ports:
            yield self._site_ports[end.guid]
        yield end.name, str(end.port)

    def _add_switch_port(self, end: LinkEnd) -> None:
        name, number, label = _own_name(end.name), sys.intern(str(end.port)), _fold(end.label)
        for device in filter(None, (name, end.guid)):
            self._switches.add(device)
            self._trusted.add((device, number), end)
            if _in_twin_cage(label) == number:
                self._twin_caged.add(device)
            elif label and label != number:
                self._described.add((device, label), end)
                self._spellings[device].add(label)
        if chip := _CHIP.fullmatch(name):
            self._directors.add(chip[1])
            if name.endswith("/u1"):  # A blade with one chip needs no more than its slot.
                self._described.add((name.removesuffix("/u1"), number), end)

    def _add_host_port(self, end: LinkEnd) -> None:
        name, number = _own_name(end.name), str(end.port)
        trusted = [(end.guid, number)]
        if end.guid in self._site_ports:
            node, port = self._site_ports[end.guid]
            trusted.append((_fold(node), port))
        described = [(name, number)] if name else []
        if end.label:
            described += [(device, _fold(end.label)) for device in (name, end.guid) if device]
        host, _, adapter = name.partition(" ")
        if adapter:
            described += [(host, adapter), (host, f"{adapter}/{number}")]
        for index, sockets in ((self._trusted, trusted), (self._described, described)):
            for device, port in sockets:
                index.add((device, port), end)
                self._hosts.add(device)
        for device, port in described:
            if not port.isdigit():
                self._spellings[device].add(port)

    def _look_up(self, socket: Socket) -> tuple[_Index | None, Socket]:
        """The index that has the port, if any does, and the port's name there."""
        device, port = written = self._device(socket[0]), _fold(socket[1])
        if written in self._trusted:
            return self._trusted, written
        standard = self._standard(device, port.removeprefix(f"{_fold(socket[0])} "))
        for index, key in ((self._trusted, standard), (self._described, written), (self._described, standard)):
            if key in index:
                return index, key
        return None, standard

    def _device(self, written: str) -> str:
        """The fabric's name for a device, which may have a DNS domain that the plan lacks, or lack the plan's."""
        device = _fold(written)
        if self.has_device(device):
            return device
        device = _fold(switch_name(written)).removesuffix("/u1") if written.startswith("MF") else device
        if len(qualified := self._by_short_name.get(device, [])) == 1:
            return qualified[0]
        short = device.partition(".")[0]
        return short if self.has_device(short) and not self.has_device(device) else device

    def _standard(self, device: str, port: str) -> Socket:
        if number := _NUMBER.fullmatch(port):
            return device, str(int(number[1]))
        if device in self._twin_caged:
            return device, _in_twin_cage(port) or port
        if device in self._switches:
            number = _ON_ONLY_CHIP.fullmatch(port)
            return device, str(int(number[1])) if number else port
        if blade := _BLADE.fullmatch(port):
            return f"{device}/l{int(blade[1]):02}/u{blade[2]}", str(int(blade[3]))
        return device, port

    def _check_spelling(self, written: Socket, key: Socket) -> None:
        """Refuse a port that its device could not have under that name: calling it missing would blame the cable."""
        device, port = key
        if not self.has_device(device):
            return
        known = self._spellings.get(device, set())
        if _pattern(port) in map(_pattern, known):
            return
        if device in self._switches:
            if port.isdigit():
                return
            cure = "Give the port's number"
        elif device in self._directors:
            cure = "Give its blade, chip and number, as in Blade 03_Port 2/7"
        elif port.isdigit() and (" " in device or device.startswith("0x")):  # another port of one adapter
            return
        else:
            names = {name for name in known if "/" not in name}
            cure = f"Its ports are called {some(sorted(names, key=natural_order))}" if names else "Give its number"
        raise UnclearPort(f"{written[1][:80]!r} names no port of {written[0][:80]}. {cure}")


def port_words(socket: Socket) -> str:
    """A port as a message names it: `leaf1 port 33`."""
    return (" " if "port" in socket[1].casefold() else " port ").join(socket)


@lru_cache(maxsize=8192)
def _fold(name: str) -> str:
    return read_back(name).casefold()


@lru_cache(maxsize=1024)
def _own_name(description: str) -> str:
    """A device's description, unless it could be taken for another device's GUID."""
    name = _fold(description)
    return "" if LIKE_A_GUID.fullmatch(name) else name


@lru_cache(maxsize=1024)
def _in_twin_cage(port: str) -> str | None:
    """The number of a port given by cage, where each cage has two: `17/1`, `1/17/1` and `sw17p1` are 33."""
    match = _CAGE.fullmatch(port)
    if not match:
        return None
    cage, place = (int(digits) for digits in match.groups() if digits)
    return str(2 * (cage - 1) + place) if cage else None


def _pattern(port: str) -> str:
    """What the names of a device's ports have in common. Linux adds a PCI domain and function only where needed."""
    return "ib" if re.match(r"ib[pso][0-9]", port) else re.sub(r"[0-9]+", "0", port)
