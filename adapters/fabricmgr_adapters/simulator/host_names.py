"""A site's own host names, for the simulator's nodes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ClusterShell.NodeSet import NodeSet, NodeSetException

from fabricmgr_adapters.simulator.hardware import Node

SKIP = "-"
_ENTRY = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_RANGES = re.compile(r"\[\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*\]")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


class HostNamesError(Exception):
    """The message is meant for the user."""


def rename(nodes: Sequence[Node], file: Path) -> None:
    """Give the nodes, in order, the names in a file. Those that it skips or does not reach keep their own."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise HostNamesError(f"{file} is not UTF-8 text; save it as that") from None
    names: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        for entry in _ENTRY.findall(line.partition("#")[0]):
            names += _expand(entry, len(nodes) - len(names), f"{file}, line {number}")
    if not names:
        raise HostNamesError(f"{file} names no host")
    for node, name in zip(nodes, names, strict=False):
        node.name = node.name if name == SKIP else name
    name, times = Counter(node.name.lower() for node in nodes).most_common(1)[0]
    if times > 1:
        raise HostNamesError(f"{file} gives {times} nodes the name {name}")


def _expand(entry: str, room: int, place: str) -> list[str]:
    try:
        if entry != SKIP and not _NAME.fullmatch(_RANGES.sub("0", entry)):
            raise NodeSetException(entry)
        names = NodeSet(entry) if "[" in entry else [entry]
    except NodeSetException:
        raise HostNamesError(f"{place}: {entry[:80]!r} is not a host name, or a range such as dgx[01-18]") from None
    if len(names) > room:
        raise HostNamesError(f"{place}: there are more names than nodes; raise --racks or --hgx-nodes")
    return list(names)
