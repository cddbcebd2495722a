"""Order Slurm's blocks so that its larger block sizes follow the switches.

Slurm forms a larger block from neighbours in the file: the first and second, the third and fourth, and so on. One
rack too many under a spine would otherwise shift every later pair across the core.
"""

from collections.abc import Sequence
from itertools import chain
from typing import TypeAlias

from fabricmgr.topology.view import Topology

Layout: TypeAlias = list[str | None]  # blocks' names, with None for an empty block


def padded(topology: Topology, sizes: Sequence[int]) -> Layout:
    """The blocks, with empty ones wherever the next switch's blocks would otherwise start inside a larger block."""
    if len(sizes) < 2:
        return list(topology.blocks)
    paths = {name: max((host.switches for host in hosts), key=len) for name, hosts in topology.blocks.items()}
    depth = max(map(len, paths.values()))
    return _below(list(paths), paths, depth - 1, sizes[-1] // sizes[0])


def packed(topology: Topology, sizes: Sequence[int]) -> list[str]:
    """The blocks for a Slurm that takes no empty one: whole larger blocks first, and what is left over at the end."""
    layout = padded(topology, sizes)
    order: dict[str, None] = {}
    for span in _spans(sizes):
        for group in _groups(layout, span):
            if None not in group and len(group) == span:
                order |= dict.fromkeys(filter(None, group))
    return list(order | dict.fromkeys(filter(None, layout)))


def joined_across_switches(topology: Topology, sizes: Sequence[int]) -> list[str]:
    """The blocks that `packed` puts in one larger block, though `padded` keeps them apart."""
    layout, order = padded(topology, sizes), packed(topology, sizes)
    position = {name: at for at, name in enumerate(layout)}
    groups = ((span, group) for span in _spans(sizes) for group in _groups(order, span))
    mixed = (group for span, group in groups if len({position[name] // span for name in group}) > 1)
    return list(dict.fromkeys(filter(None, chain.from_iterable(mixed))))


def _below(names: list[str], paths: dict[str, tuple[str, ...]], tier: int, widest: int) -> Layout:
    """Lay out the blocks of each switch group of one tier, and start each group at a multiple of one step.

    The step is the power of two that holds the largest group. Groups of one block each thus stay together, since the
    switch above is then the nearest that any two share.
    """
    if tier < 0:
        return list(names)
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        groups.setdefault(paths[name][tier : tier + 1], []).append(name)
    parts = [_below(group, paths, tier - 1, widest) for group in groups.values()]
    step = min(widest, 1 << (max(map(len, parts)) - 1).bit_length())
    layout: Layout = []
    for part in parts:
        layout += [None] * (-len(layout) % step) + part
    return layout


def _spans(sizes: Sequence[int]) -> list[int]:
    """How many blocks each larger size joins, widest first."""
    return [size // sizes[0] for size in reversed(sizes[1:])]


def _groups(layout: Sequence[str | None], span: int) -> list[Sequence[str | None]]:
    return [layout[start : start + span] for start in range(0, len(layout), span)]
