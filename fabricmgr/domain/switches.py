"""Turn a fat-tree's cables into the tree of switch groups that schedulers expect.

In a rail-optimised fabric each of a node's ports goes to a different leaf, so no single switch is "the node's leaf".
Leaves that share a node form one group. Likewise the spines above one leaf group form a group, and the cores above
those. Groups therefore nest, whatever the cabling, and every node has one path through them.

Schedulers' files and labels are made of the groups' names, so neither a group nor its name may follow an outage. The
tree is built from the cables that are down as well, and a group takes over the name that it had before.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fabricmgr.domain.devices import Link, LinkEnd
from fabricmgr.domain.sorting import natural_order

TIERS = ("leaf", "spine", "core")
REMEMBER_CABLES_S = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Switch:
    guid: str
    name: str
    tier: int  # an index into TIERS
    group: str


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    tier: int
    members: tuple[str, ...]  # GUIDs
    named_after: tuple[str, str]  # a switch's GUID, and what that switch was called at the time


@dataclass(frozen=True, slots=True)
class SwitchTree:
    switches: Mapping[str, Switch]  # by GUID
    paths: Mapping[str, tuple[str, ...]]  # by node: its groups, nearest first
    groups: Sequence[Group]


def port_switches(links: Iterable[Link]) -> dict[str, str]:
    """The GUID of the switch that each host port is cabled to."""
    return {
        host.guid: switch.guid
        for link in links
        for host, switch in ((link.a, link.b), (link.b, link.a))
        if switch.is_switch and not host.is_switch
    }


def cables_down(up: Sequence[Link], before: Iterable[tuple[Link, float]], now_s: float) -> dict[Link, float]:
    """The earlier cables that are probably still in place, though not up, each with the time when it went down.

    A cable is forgotten when either port has another, when its switch has been replaced, or after a week.
    """
    in_use = {_socket(end) for link in up for end in (link.a, link.b)}
    present = {end.guid: end.name for link in up for end in (link.a, link.b) if end.is_switch}
    names = set(filter(_is_chosen, present.values()))

    def superseded(end: LinkEnd) -> bool:
        return _socket(end) in in_use or (end.is_switch and end.guid not in present and end.name in names)

    down = {
        link: since_s
        for link, since_s in before
        if now_s - since_s < REMEMBER_CABLES_S and not superseded(link.a) and not superseded(link.b)
    }
    # Switches with no way to any that is present are another fabric's, or this one's under other GUIDs.
    islands = _merge_overlapping({end.guid for end in (link.a, link.b) if end.is_switch} for link in down)
    attached = {guid for island in islands if not island.isdisjoint(present) for guid in island}
    return {link: since_s for link, since_s in down.items() if link.a.guid in attached or link.b.guid in attached}


def switch_tree(
    links: Iterable[Link],
    leaves_of: Mapping[str, Collection[str]],
    earlier: Sequence[Group] = (),
    qualify: Callable[[str], str] = str,
) -> SwitchTree:
    """Group the switches above the nodes, keeping the names of `earlier` groups. `qualify` completes a new name.

    `leaves_of` gives the switches of each compute node. Other hosts, such as storage, do not make a leaf. Where links
    disagree on a switch's name, the last one holds.
    """
    descriptions: dict[str, str] = {}
    neighbours: dict[str, set[str]] = defaultdict(set)
    has_hosts = set()
    for link in links:
        for end, peer in ((link.a, link.b), (link.b, link.a)):
            if end.is_switch:
                descriptions[end.guid] = end.name
                if peer.is_switch:
                    neighbours[end.guid].add(peer.guid)
                else:
                    has_hosts.add(end.guid)
    namer = _Namer(descriptions, earlier, qualify)

    switches: dict[str, Switch] = {}
    groups: list[Group] = []
    parents: list[dict[str, str]] = []
    above = {node: {leaf for leaf in leaves if leaf in descriptions} for node, leaves in leaves_of.items()}
    for tier in range(len(TIERS)):
        named = namer.name(tier, _merge_overlapping(above.values()))
        groups += named
        switches |= {guid: Switch(guid, descriptions[guid], tier, each.name) for each in named for guid in each.members}
        parents.append({child: switches[min(guids)].group for child, guids in above.items() if guids})
        # Two hops from our leaves lie the cores, but also the leaves of other hosts and those that have none yet.
        passed = switches.keys() | (has_hosts | _empty_leaves(switches, neighbours) if tier else set())
        above = {each.name: {up for guid in each.members for up in neighbours[guid]} - passed for each in named}

    def path(child: str) -> tuple[str, ...]:
        names = []
        for parent in parents:
            if child not in parent:
                break
            names.append(child := parent[child])
        return tuple(names)

    return SwitchTree(switches, {node: path(node) for node in leaves_of}, groups)


def _empty_leaves(placed: Mapping[str, Switch], neighbours: Mapping[str, set[str]]) -> set[str]:
    """The switches whose cables all go to spines that leaves already join. A core joins spines that no leaf does."""
    leaves = {guid for guid, switch in placed.items() if switch.tier == 0}
    pods = _merge_overlapping(neighbours[leaf] - leaves for leaf in leaves)
    pod_of = {spine: pod for pod in pods for spine in pod}
    return {guid for guid, peers in neighbours.items() if peers and peers <= pod_of.get(min(peers), set())}


class _Namer:
    """Gives each group a name of its own that suits Slurm and Kubernetes alike."""

    def __init__(self, descriptions: Mapping[str, str], earlier: Sequence[Group], qualify: Callable[[str], str]):
        self._descriptions, self._qualify = descriptions, qualify
        self._earlier = {(group.tier, guid): group for group in earlier for guid in group.members}
        self._taken: set[str] = set()
        slugs = {guid: re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") for guid, text in descriptions.items()}
        uses = Counter(slugs.values())
        self._unique = {guid: slug for guid, slug in slugs.items() if uses[slug] == 1 and 0 < len(slug) <= 48}

    def name(self, tier: int, sets: Iterable[set[str]]) -> list[Group]:
        members = sorted(tuple(sorted(guids)) for guids in sets)
        named: dict[tuple[str, ...], Group] = {}
        # After a split or a merger, a name stays with the switch that it came from, or else with most of its group.
        claims = [
            (old.named_after[0] not in guids, -shared, natural_order(old.name), guids, old)
            for guids in members
            for old, shared in self._forerunners(tier, guids)
        ]
        for *_, guids, old in sorted(claims, key=lambda claim: claim[:4]):
            if guids not in named and old.name not in self._taken and not self._renamed(*old.named_after):
                named[guids] = replace(old, members=guids)
                self._taken.add(old.name)
        return [named.get(guids) or self._new(tier, guids) for guids in members]

    def _forerunners(self, tier: int, guids: Iterable[str]) -> Iterable[tuple[Group, int]]:
        """The earlier groups of these switches, each with how many of them it had."""
        groups = [self._earlier[tier, guid] for guid in guids if (tier, guid) in self._earlier]
        by_name = {group.name: group for group in groups}
        return [(by_name[name], count) for name, count in Counter(group.name for group in groups).items()]

    def _renamed(self, guid: str, was: str) -> bool:
        """Whether someone has given the switch a new name, which its group should follow."""
        return guid in self._unique and self._descriptions[guid] != was and _is_chosen(self._descriptions[guid])

    def _new(self, tier: int, guids: tuple[str, ...]) -> Group:
        """Name a group after its first switch. Switches that share a description go by their GUIDs."""
        names = {self._unique.get(guid) or f"switch-{guid.removeprefix('0x')}": guid for guid in guids}
        first = min(names, key=natural_order)
        name, guid = self._qualify(first), names[first]
        while name in self._taken:
            name = self._qualify(first := f"{first}-{TIERS[tier]}")
        self._taken.add(name)
        return Group(name, tier, guids, (guid, self._descriptions[guid]))


def _is_chosen(name: str) -> bool:
    """Whether a person chose a switch's name. An unmanaged switch has its chip's, and so may one that is starting."""
    return bool(name) and "Mellanox Technologies" not in name


def _socket(end: LinkEnd) -> tuple[str, int]:
    """What identifies a port. A host's has a GUID of its own."""
    return end.guid, end.port if end.is_switch else 0


def _merge_overlapping(sets: Iterable[set[str]]) -> list[set[str]]:
    group_of: dict[str, set[str]] = {}
    for members in sets:
        parts = list({id(part): part for part in (group_of.setdefault(each, {each}) for each in members)}.values())
        parts.sort(key=len)
        for part in parts[:-1]:  # Pouring the smaller into the largest keeps a large fabric from taking minutes.
            parts[-1] |= part
            group_of |= dict.fromkeys(part, parts[-1])
    return list({id(group): group for group in group_of.values()}.values())
