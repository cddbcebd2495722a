"""Finds the racks and trays in a capture, which knows only adapters and cables.

A host with four or eight adapters is taken for a tray, and trays that share leaf switches for a rack.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabricmgr_adapters.simulator.fabric.capture import Capture, CaptureError, Socket, Unit
from fabricmgr_adapters.simulator.fabric.sample import TRAY_ADAPTERS

RACK_TRAYS = 18
TRAY_GPUS = 4
_NAMED = re.compile(r"(?!localhost\b)[A-Za-z0-9][A-Za-z0-9._-]* \S+")


@dataclass(frozen=True)
class Tray:
    host: str | None
    """None if its adapters still have the factory's description."""
    ports: dict[Socket, int]
    """The GPU that each port serves."""


def find_racks(capture: Capture) -> dict[str, dict[int, Tray]]:
    """Give each rack's trays, by their index."""
    hosts: dict[str, list[Socket]] = defaultdict(list)
    for port in capture.adapter_ports.values():
        if _is_named(port.unit) and port.peer.unit.is_switch and port.unit.host != capture.management_adapter.host:
            hosts[port.unit.host].append(port)
    trays = [tray for host in sorted(hosts, key=_natural) if (tray := _tray(host, hosts[host]))]
    if not trays:
        usual = Counter(map(len, hosts.values())).most_common(1)
        found = f"most of its named hosts have {usual[0][0]}" if usual else "none of its hosts has a name"
        raise CaptureError(f"The capture has no compute tray, which is a host with 4 or 8 adapters: {found}")
    racks = [rack for neighbours in _sharing_leaves(trays) for rack in _split(neighbours)]
    return dict(sorted(zip(_rack_names(racks), map(_seat, racks), strict=True)))


def _is_named(unit: Unit) -> bool:
    return bool(_NAMED.fullmatch(unit.description))


def _natural(text: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _tray(host: str, ports: list[Socket]) -> Tray | None:
    adapters = {port: port.unit.description.split()[1] for port in ports}
    if len({(adapter, port.number) for port, adapter in adapters.items()}) < len(ports):
        return None  # Several hosts go by this name.
    for names in ([f"mlx5_{n}" for n in TRAY_ADAPTERS], [f"HCA-{n + 1}" for n in TRAY_ADAPTERS]):
        if len(ports) >= TRAY_GPUS - 1 and set(adapters.values()) <= set(names):  # One cable may be out.
            return Tray(host, {port: names.index(adapter) for port, adapter in adapters.items()})
    if len(ports) not in (TRAY_GPUS, 2 * TRAY_GPUS):
        return None
    # Linux leaves PCI domain 0 out of a name such as ibP2p3s0.
    ordered = sorted(ports, key=lambda port: (_natural(adapters[port].replace("ibp", "ibP0p")), port.number))
    return Tray(host, {port: turn % TRAY_GPUS for turn, port in enumerate(ordered)})


def _leaves(trays: Sequence[Tray]) -> set[Unit]:
    return {port.peer.unit for tray in trays for port in tray.ports}


def _sharing_leaves(trays: list[Tray]) -> list[list[Tray]]:
    groups: list[tuple[set[Unit], list[Tray]]] = []
    for tray in trays:
        leaves, members = _leaves([tray]), [tray]
        for group in [group for group in groups if group[0] & leaves]:
            groups.remove(group)
            leaves, members = group[0] | leaves, group[1] + members
        groups.append((leaves, members))
    return [sorted(members, key=lambda tray: _natural(tray.host or "")) for _, members in groups]


def _split(trays: list[Tray]) -> Iterator[list[Tray]]:
    """Divide more trays than a rack holds by their names, which usually differ only in the last number."""
    if len(trays) <= RACK_TRAYS:
        yield trays + list(_nameless(trays))[: RACK_TRAYS - len(trays)]
        return
    stems: dict[str, list[Tray]] = defaultdict(list)
    for tray in trays:
        stems[_stem(tray)].append(tray)
    for alike in stems.values():
        yield from (alike[first : first + RACK_TRAYS] for first in range(0, len(alike), RACK_TRAYS))


def _stem(tray: Tray) -> str:
    return re.sub(r"\d+\D*$", "", (tray.host or "").partition(".")[0])


def _nameless(named: list[Tray]) -> Iterator[Tray]:
    """Make trays of the unnamed adapters on a rack's leaves: the first on each leaf, the second, and so on."""
    rails: dict[Unit, Counter[int]] = defaultdict(Counter)
    for tray in named:
        for port, gpu in tray.ports.items():
            rails[port.peer.unit][gpu] += 1
    unnamed = [
        [
            (port.peer, gpus.most_common(1)[0][0])
            for _, port in sorted(leaf.sockets.items())
            if port.peer.unit.is_host_adapter and not _is_named(port.peer.unit)
        ]
        for leaf, gpus in rails.items()
    ]
    if len(rails) >= TRAY_GPUS - 1:
        yield from (Tray(None, dict(ports)) for ports in zip(*unnamed, strict=False))


def _rack_names(racks: list[list[Tray]]) -> list[str]:
    """Number the racks as their hosts do (`dgx-03-c01` is in rack03), or else in order."""
    numbers = [int(found[-1]) for rack in racks if (found := re.findall(r"\d{1,4}", _stem(rack[0])))]
    return [f"rack{number:02}" for number in (numbers if len(set(numbers)) == len(racks) else range(len(racks)))]


def _seat(trays: list[Tray]) -> dict[int, Tray]:
    """Put the tray on port n of its leaves in place n, where that is free, since racks are usually cabled so."""
    seats: dict[int, Tray] = {}
    for tray in trays:
        wishes = Counter(port.peer.number - 1 for port in tray.ports if port.peer.number <= RACK_TRAYS)
        order = [*(seat for seat, _ in wishes.most_common()), *range(RACK_TRAYS)]
        seats[next(seat for seat in order if seat not in seats)] = tray
    return dict(sorted(seats.items()))
