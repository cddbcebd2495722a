"""What every renderer starts from: some hosts, and what joins them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from fabricmgr.domain.sorting import natural_order

Key = TypeVar("Key")


class BadOption(ValueError):
    """An option is wrong, whatever the state of the fabric."""


class Unrenderable(Exception):
    """The consumer would refuse or misread any file for these hosts. The message says what to ask for instead."""


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    rack: str
    partition: int | None = None  # its NVLink partition, which is unique only within the rack
    domain_uuid: str | None = None
    switches: tuple[str, ...] = ()  # groups, nearest first

    @property
    def block(self) -> str | None:
        return None if self.partition is None else identifier(f"{self.rack}-p{self.partition}")


@dataclass(frozen=True)
class Topology:
    name: str  # the tenant's
    hosts: Sequence[Host]
    tiers: Sequence[int] = ()  # see `enclosing_tiers`
    nameless: Sequence[str] = ()  # the placeholders of trays that are left out, since no host is known for them
    # The hosts that must get no new job, each `failed`, `retiring` or `replaced`. The last are no longer in `hosts`.
    failed: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def ordered(self) -> list[Host]:
        """Sort hosts so that neighbours on the fabric are neighbours in the list."""
        places = {(host.switches, host.rack) for host in self.hosts}
        by_distance = sorted(places, key=lambda place: [natural_order(part) for part in (*place[0][::-1], place[1])])
        rank = {place: number for number, place in enumerate(by_distance)}
        return sorted(self.hosts, key=lambda host: (rank[host.switches, host.rack], natural_order(host.name)))

    @cached_property
    def blocks(self) -> dict[str, list[Host]]:
        return group_by(self.ordered, lambda host: host.block)


@dataclass(frozen=True, slots=True)
class Options:
    slurm_version: str | None = None  # None: write what every version that has the format accepts
    block_sizes: Sequence[int] = ()
    namespace: str | None = None
    node: str | None = None  # whose IMEX domain to list


def enclosing_tiers(places: Iterable[tuple[str | None, Sequence[str]]]) -> list[int]:
    """The switch tiers whose groups hold whole racks, given each NVLink rack (None for HGX) and path of the site.

    Kueue and KAI need levels that nest and never change, so these come from the site and not from one allocation.
    """
    groups: dict[int, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for rack, path in places:
        for tier, group in enumerate(path):
            groups[tier][rack].add(group)
    return [tier for tier in sorted(groups) if all(len(seen) == 1 for rack, seen in groups[tier].items() if rack)]


def group_by(hosts: Iterable[Host], key: Callable[[Host], Key | None]) -> dict[Key, list[Host]]:
    groups: dict[Key, list[Host]] = {}
    for host in hosts:
        if (value := key(host)) is not None:
            groups.setdefault(value, []).append(host)
    return groups


def identifier(text: str) -> str:
    """A name that Slurm, a label's value and a Kubernetes object all accept. Different texts stay different."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and 0 < len(text) <= 63:
        return text
    return f"{plain[:54]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")


def host_name(host: Host) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", host.name):
        raise Unrenderable(f"The node {host.name!r} does not have a host's name. Rename it in the site document.")
    return host.name
