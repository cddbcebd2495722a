"""The order of IMEX's node list. IMEX knows a node by its line, so a node that moves becomes another to its peers."""

from collections.abc import Iterable, Sequence

from fabricmgr.domain.errors import some
from fabricmgr.domain.sorting import natural_order


def in_order(nodes: Iterable[str]) -> list[str]:
    """Order the nodes by name alone, so that recabling moves none of them."""
    return sorted(nodes, key=natural_order)


def renumbering(before: Sequence[str], after: Sequence[str]) -> str | None:
    """Warn if a node of both lists is on another line in the second."""
    lines = {node: line for line, node in enumerate(before)}
    if moved := [node for line, node in enumerate(after) if lines.get(node, line) != line]:
        return (
            f"The IMEX node list moves {some(moved)} to another line, which is a node's identity there. Unless"
            " NVIDIA's DRA driver runs IMEX, stop it on every node of the partition before any starts with this list."
        )
    return None
