"""Every format by its name. Equal topologies give equal bytes, so a digest of the text serves as its ETag."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from fabricmgr.domain.errors import some
from fabricmgr.topology import graph, imex, kubernetes, slurm
from fabricmgr.topology.view import BadOption, Options, Topology


class Format(NamedTuple):
    render: Callable[[Topology, Options], str]
    media_type: str
    file_name: str
    has_levels: bool = False  # it needs `Topology.tiers`
    own_warnings: Callable[[Topology, Options], Iterable[str]] | None = None

    def warnings(self, topology: Topology, options: Options) -> list[str]:
        """What the reader of this file should know, and cannot tell from it."""
        found = list(self.own_warnings(topology, options)) if self.own_warnings else []
        return [left_out(topology), *found] if topology.nameless else found


FORMATS: Mapping[str, Format] = {
    "slurm-block": Format(slurm.block_conf, "text/plain", "topology.conf", own_warnings=slurm.block_warnings),
    "slurm-tree": Format(slurm.tree_conf, "text/plain", "topology.conf"),
    "slurm-yaml": Format(slurm.yaml, "application/yaml", "topology.yaml"),
    "slinky": Format(kubernetes.slinky, "application/json", "slinky.json", own_warnings=slurm.best_file_warnings),
    "k8s-labels": Format(kubernetes.node_labels, "application/json", "labels.json", has_levels=True),
    "nfd": Format(kubernetes.node_features, "application/json", "nfd.json"),
    "kueue": Format(kubernetes.kueue, "application/json", "kueue.json", has_levels=True),
    "kai": Format(kubernetes.kai, "application/json", "kai.json", has_levels=True),
    "volcano": Format(kubernetes.hyper_nodes, "application/json", "volcano.json", has_levels=True),
    "imex": Format(imex.nodes_config, "text/plain", "nodes_config.cfg"),
    "graph": Format(graph.graph, "application/json", "topology.json"),
}


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise BadOption(f"There is no format {name!r}. Choose one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def left_out(topology: Topology) -> str:
    return f"Left out, since the site document gives no host's name for the tray: {some(topology.nameless)}."
