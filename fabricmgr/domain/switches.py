"""Turn a fat-tree's cables into the tree of switch groups that schedulers expect.

In a rail-optimised fabric each of a node's ports goes to a different leaf, so no single switch is "the node's leaf".
Leaves that share a node form one group. Likewise the spines above one leaf group form a group, and the cores above
those. Groups therefore nest, whatever the cabling, and every node has one path through them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fabricmgr.domain.devices import Link
from fabricmgr.domain.sorting import natural_order

TIERS = ("leaf", "spine", "core")


@dataclass(frozen=True, slots=True)
class Switch:
    guid: str
    name: str
    tier: int  # an index into TIERS
    group: str  # named after its first switch


@dataclass(frozen=True, slots=True)
class SwitchTree:
    switches: Mapping[str, Switch]  # by GUID
    paths: Mapping[str, tuple[str, ...]]  # by node: its groups, nearest first


def port_switches(links: Iterable[Link]) -> dict[str, str]:
    """The GUID of the switch that each host port is cabled to."""
    return {
        host.guid: switch.guid
        for link in links
        for host, switch in ((link.a, link.b), (link.b, link.a))
        if switch.is_switch and not host.is_switch
    }


def switch_tree(links: Iterable[Link], leaves_of: Mapping[str, Collection[str]]) -> SwitchTree:
    """`leaves_of` gives the switches of each compute node. Other hosts, such as storage, do not make a leaf."""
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
    names = _unique_names(descriptions)

    switches: dict[str, Switch] = {}
    parents: list[dict[str, str]] = []
    above = {node: {leaf for leaf in leaves if leaf in names} for node, leaves in leaves_of.items()}
    for tier in range(len(TIERS)):
        members: dict[str, set[str]] = {}
        for group in _merge_overlapping(above.values()):
            name = min((names[guid] for guid in group), key=natural_order)
            members[name] = group
            switches |= {guid: Switch(guid, descriptions[guid], tier, name) for guid in group}
        parents.append({child: switches[min(guids)].group for child, guids in above.items() if guids})
        # Two hops from our leaves lie the cores, but also the leaves of other hosts.
        passed = switches.keys() | (has_hosts if tier else set())
        above = {name: {up for guid in group for up in neighbours[guid]} - passed for name, group in members.items()}

    def path(child: str) -> tuple[str, ...]:
        groups = []
        for parent in parents:
            if child not in parent:
                break
            groups.append(child := parent[child])
        return tuple(groups)

    return SwitchTree(switches, {node: path(node) for node in leaves_of})


def _unique_names(descriptions: Mapping[str, str]) -> dict[str, str]:
    """Names that suit Slurm and Kubernetes alike. Switches that share a description go by their GUIDs."""
    names = {guid: re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") for guid, text in descriptions.items()}
    uses = Counter(names.values())
    return {
        guid: name if uses[name] == 1 and 0 < len(name) <= 48 else f"switch-{guid.removeprefix('0x')}"
        for guid, name in names.items()
    }


def _merge_overlapping(sets: Iterable[set[str]]) -> list[set[str]]:
    group_of: dict[str, set[str]] = {}
    for members in set(map(frozenset, sets)):
        merged = set(members).union(*(group_of.get(member, ()) for member in members))
        group_of |= dict.fromkeys(merged, merged)
    return list({id(group): group for group in group_of.values()}.values())
