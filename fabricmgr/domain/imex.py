"""The order of IMEX's node list. IMEX knows a node by its line, so a node that moves becomes another to its peers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.sorting import natural_order


def in_order(nodes: Iterable[str]) -> list[str]:
    """Order the nodes by name alone, so that recabling moves none of them."""
    return sorted(nodes, key=natural_order)


def renumbering(before: Sequence[str], after: Sequence[str]) -> str | None:
    """Warn if a node of both lists is on another line in the second."""
    return _warning(moved) if (moved := _moved(before, after)) else None


def warnings(before: Iterable[Gpu], after: Iterable[Gpu]) -> Iterator[str]:
    """Warn if a tenant's change of GPUs moves a node that stays to another line of its partition's list."""
    old, new = _by_partition(before), _by_partition(after)
    changed = (key for key in sorted(old.keys() & new.keys()) if old[key] != new[key])
    if moved := [node for key in changed for node in _moved(in_order(old[key]), in_order(new[key]))]:
        yield _warning(moved)


def _by_partition(gpus: Iterable[Gpu]) -> dict[tuple[int, str], set[str]]:
    nodes = defaultdict(set)
    for gpu in gpus:
        if not (gpu.hgx or gpu.nameless):
            nodes[gpu.rack_id, gpu.group].add(gpu.node)
    return nodes


def _moved(before: Sequence[str], after: Sequence[str]) -> list[str]:
    lines = {node: line for line, node in enumerate(before)}
    return [node for line, node in enumerate(after) if lines.get(node, line) != line]


def _warning(moved: Iterable[str]) -> str:
    return ForAnyone(
        f"The IMEX node list moves {some(moved)} to another line, which is a node's identity there. Unless"
        " NVIDIA's DRA driver runs IMEX, stop it on every node of the partition before any starts with the new list."
    )
