"""Slurm's topology.conf and topology.yaml. A file that slurmctld refuses can stop it, so none is ever written."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from fabricmgr.domain.errors import some
from fabricmgr.topology import blocks
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable, host_name, identifier

FIRST_WITH_BLOCKS = (24, 5)
FIRST_WITH_YAML = (25, 5)  # also the first that takes a block smaller than the base size
LARGEST_BLOCK_SIZE = 32768
HEADER = "# Written by fabricmgr. Changes made here will be lost."


def block_conf(topology: Topology, options: Options) -> str:
    version = _version(options, FIRST_WITH_BLOCKS, "block topology")
    if not topology.blocks:
        raise Unrenderable(
            f"{topology.name} has no NVLink partition, and Slurm refuses a file without blocks."
            " Allocate GPUs first or, for HGX nodes, use slurm-tree."
        )
    sizes = _block_sizes(topology, options, version)
    lines = _header(topology)
    if outside := [host for host in topology.ordered if not host.block]:
        lines.append(f"# In no NVLink partition, and so in no block: {hostlist(outside)}")
    if not options.block_sizes and sizes[0] < max(map(len, topology.blocks.values())):
        lines.append(
            f"# Before Slurm 25.05 the smallest block sets the base size, which limits --segment to {sizes[0]}."
        )
    for name, nodes in _blocks(topology, sizes, version):
        lines.append(f"BlockName={name} Nodes={nodes}" if nodes else f"BlockName={name}")
    return _text([*lines, f"BlockSizes={','.join(map(str, sizes))}"])


def tree_conf(topology: Topology, options: Options) -> str:
    _version(options, (0, 0), "tree topology")
    if not topology.hosts:
        raise Unrenderable(f"{topology.name} has no nodes, and Slurm refuses a file without switches.")
    keys = {"nodes": "Nodes", "children": "Switches"}
    switches = [f"SwitchName={name} {keys[kind]}={below}" for name, kind, below in _tree(topology)]
    return _text(_header(topology) + switches)


def yaml(topology: Topology, options: Options) -> str:
    """Three topologies for Slurm's partitions to choose from. The first one is the default.

    All three are always there, since slurmctld does not start if a partition names one that is missing.
    """
    version = _version(options, FIRST_WITH_YAML, "topology.yaml")
    if not topology.hosts:
        raise Unrenderable(f"{topology.name} has no nodes, and Slurm refuses a topology without blocks or switches.")
    flat = ["  flat: true"]
    entries = {}
    if topology.blocks:
        sizes = _block_sizes(topology, options, version)
        items = (_yaml_item(block=name, nodes=nodes) for name, nodes in _blocks(topology, sizes, version))
        entries["nvlink"] = ["  block:", f"    block_sizes: {list(sizes)}", "    blocks:", *items]
    switches = (_yaml_item(switch=name, **{kind: below}) for name, kind, below in _tree(topology))
    entries["infiniband"] = ["  tree:", "    switches:", *switches]
    entries.setdefault("nvlink", flat)
    entries["flat"] = flat
    lines = [*_header(topology), "---"]
    for position, (name, body) in enumerate(entries.items()):
        lines += [f"- topology: {name}", f"  cluster_default: {json.dumps(position == 0)}", *body]
    return _text(lines)


def best_file(topology: Topology, options: Options) -> tuple[str, str]:
    """The name and text of the richest file that this version of Slurm reads."""
    version = _version(options, (0, 0), "topology", default=FIRST_WITH_YAML)
    if version >= FIRST_WITH_YAML:
        return "topology.yaml", yaml(topology, options)
    render = block_conf if topology.blocks and version >= FIRST_WITH_BLOCKS else tree_conf
    return "topology.conf", render(topology, options)


def node_topologies(topology: Topology) -> dict[str, str]:
    """Each host's place in `yaml`'s file, as Slurm's `Topology=` takes it for a node that the file does not name."""
    leaves = {host: path[0] for host, path in _paths(topology)}
    blocks = {host: f"nvlink:{host.block}," for host in topology.hosts if host.block}
    return {host.name: f"{blocks.get(host, '')}infiniband:{leaf}" for host, leaf in leaves.items()}


def block_warnings(topology: Topology, options: Options) -> Iterator[str]:
    """Warn where an older Slurm, which takes no empty block, is made to join blocks that are far apart."""
    if _version(options, (0, 0), "topology", default=FIRST_WITH_BLOCKS) >= FIRST_WITH_YAML:
        return
    if far := blocks.joined_across_switches(topology, options.block_sizes):
        yield (
            f"Slurm will join {some(far)} into larger blocks across switches. Only 25.05 and later take the empty"
            " blocks that keep them apart: give that version, or a single block size."
        )


def best_file_warnings(topology: Topology, options: Options) -> Iterator[str]:
    if not FIRST_WITH_BLOCKS <= _version(options, (0, 0), "topology", default=FIRST_WITH_YAML) < FIRST_WITH_YAML:
        return
    if topology.blocks:
        yield from block_warnings(topology, options)
    else:
        yield f"{topology.name} has no NVLink partition, so this file is a tree: Slurm needs topology/tree to read it."


def hostlist(hosts: Iterable[Host]) -> str:
    """Fold only a name's last number, and only among numbers of one width: every Slurm reads that the same way."""
    parts = sorted(_split(host_name(host)) for host in hosts)
    items = []
    for (prefix, width), group in groupby(parts, key=lambda part: part[:2]):
        numbers = [digits for *_, digits in group]
        if len(numbers) == 1 or not width:
            items.append(prefix + numbers[0])
            continue
        runs = ([*run] for _, run in groupby(enumerate(numbers), key=lambda pair: int(pair[1]) - pair[0]))
        ranges = (run[0][1] if len(run) == 1 else f"{run[0][1]}-{run[-1][1]}" for run in runs)
        items.append(f"{prefix}[{','.join(ranges)}]")
    return ",".join(items)


def _split(name: str) -> tuple[str, int, str]:
    prefix = name.rstrip("0123456789")
    digits = name[len(prefix) :]
    if int(digits or 0) >= 2**64:
        raise Unrenderable(f"Slurm cannot hold the number that ends the name {name}. Rename the node.")
    return (prefix, len(digits), digits) if prefix and len(digits) <= 6 else (name, 0, "")


def _version(
    options: Options, first: tuple[int, int], feature: str, default: tuple[int, int] | None = None
) -> tuple[int, int]:
    if options.slurm_version is None:
        return default or first
    match = re.fullmatch(r"(?:slurm(?:-wlm)? )?([0-9]{2})\.([0-9]{1,2})(?:[.-][\w.-]+)?", options.slurm_version.strip())
    if not match:
        raise BadOption(f"{options.slurm_version!r} is not a Slurm version, such as 25.05 or 24.11.5.")
    version = int(match[1]), int(match[2])
    if version < first:
        raise BadOption(f"Slurm has {feature} only from {first[0]}.{first[1]:02}. Ask for an older format: slurm-tree.")
    return version


def _block_sizes(topology: Topology, options: Options, version: tuple[int, int]) -> Sequence[int]:
    counts = {name: len(hosts) for name, hosts in topology.blocks.items()}
    smallest = min(counts, key=counts.__getitem__)
    sizes = options.block_sizes
    if not sizes:
        return [max(counts.values()) if version >= FIRST_WITH_YAML else counts[smallest]]
    if not all(0 < size <= LARGEST_BLOCK_SIZE for size in sizes):
        raise BadOption(f"Block sizes run from 1 to {LARGEST_BLOCK_SIZE}.")
    for lower, upper in pairwise(sizes):
        if upper <= lower or upper % lower or (upper // lower).bit_count() != 1:
            raise BadOption(
                f"Slurm needs each block size to be the one before it times 2, 4, 8 and so on: not {upper}."
            )
    if version < FIRST_WITH_YAML and counts[smallest] < sizes[0]:
        raise Unrenderable(
            f"The block {smallest} has {counts[smallest]} nodes, and Slurm before 25.05 refuses one below the base size"
            f" of {sizes[0]}. Give a newer Slurm version or a smaller base size."
        )
    return sizes


def _blocks(topology: Topology, sizes: Sequence[int], version: tuple[int, int]) -> Iterator[tuple[str, str]]:
    """Each block's name and nodes, in the order of the file. Padding has no nodes."""
    order = blocks.padded(topology, sizes) if version >= FIRST_WITH_YAML else blocks.packed(topology, sizes)
    for position, name in enumerate(order):
        yield (name, hostlist(topology.blocks[name])) if name else (f"padding_{position}", "")


def _tree(topology: Topology) -> list[tuple[str, str, str]]:
    """Each switch, with whether nodes or children hang below it, and which."""
    leaves: dict[str, list[Host]] = {}
    parents: dict[str, str] = {}
    for host, path in _paths(topology):
        leaves.setdefault(path[0], []).append(host)
        for child, parent in pairwise(path):
            if parents.setdefault(child, parent) != parent:  # a host that is down keeps its path from before
                break
    children: dict[str, list[str]] = {}
    for child, parent in parents.items():
        children.setdefault(parent, []).append(child)
    tops = [name for name in (*leaves, *children) if name not in parents]
    if len(tops) > 1:  # no job can span two roots; the underscore keeps this name apart from any switch's
        children["fabric_root"] = tops
    return [(name, "nodes", hostlist(hosts)) for name, hosts in leaves.items()] + [
        (name, "children", ",".join(below)) for name, below in children.items()
    ]


def _paths(topology: Topology) -> Iterator[tuple[Host, list[str]]]:
    """Slurm's names for each host's switches, nearest first. Hosts not yet seen go by their racks."""
    tiers: dict[str, int] = {}
    for host in topology.ordered:
        path = [_switch(name, tier, tiers) for tier, name in enumerate(host.switches)]
        yield host, path or [f"rack_{_short_number(identifier(host.rack))[-58:]}"]


def _switch(name: str, tier: int, tiers: dict[str, int]) -> str:
    """Slurm's name for a switch group. It refuses one name in two tiers, so `tiers` remembers each name's first."""
    name = _short_number(identifier(name))
    return name if tiers.setdefault(name, tier) == tier else f"{name[-58:]}_t{tier}"


def _short_number(name: str) -> str:
    """Slurm reads the digits that end a name as one number, and loses a switch whose number overflows."""
    return f"{name}_" if re.search("[0-9]{19}$", name) else name


def _header(topology: Topology) -> list[str]:
    if not topology.nameless:
        return [HEADER]
    return [HEADER, f"# Warning: trays left out, since they have no host's name: {len(topology.nameless)}"]


def _yaml_item(**fields: str) -> str:
    return "      - " + "\n        ".join(f"{key}: {json.dumps(value)}" for key, value in fields.items() if value)


def _text(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"
