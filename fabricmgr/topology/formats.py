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
    needs: str | None = None  # the first release of the add-on that takes it
    has_failures: bool = False  # it needs `Topology.failed`

    def warnings(self, topology: Topology, options: Options) -> list[str]:
        """What the reader of this file should know, and cannot tell from it."""
        found = list(self.own_warnings(topology, options)) if self.own_warnings else []
        return [left_out(topology), *found] if topology.nameless else found


JSON = "application/json"
FORMATS: Mapping[str, Format] = {
    "slurm-block": Format(slurm.block_conf, "text/plain", "topology.conf", own_warnings=slurm.block_warnings),
    "slurm-tree": Format(slurm.tree_conf, "text/plain", "topology.conf"),
    "slurm-yaml": Format(slurm.yaml, "application/yaml", "topology.yaml"),
    "slinky": Format(kubernetes.slinky, JSON, "slinky.json", own_warnings=slurm.best_file_warnings, needs="Slinky 1.1"),
    "k8s-labels": Format(
        kubernetes.node_labels, JSON, "labels.json", has_levels=True, own_warnings=kubernetes.node_labels_warnings
    ),
    "nfd": Format(kubernetes.node_features, JSON, "nfd.json", needs="Node Feature Discovery 0.16"),
    "kueue": Format(kubernetes.kueue, JSON, "kueue.json", has_levels=True, needs="Kueue 0.15"),
    "kai": Format(kubernetes.kai, JSON, "kai.json", has_levels=True, needs="KAI Scheduler 0.12"),
    "volcano": Format(kubernetes.hyper_nodes, JSON, "volcano.json", has_levels=True, needs="Volcano 1.14"),
    "imex": Format(imex.nodes_config, "text/plain", "nodes_config.cfg"),
    "graph": Format(graph.graph, JSON, "topology.json", has_levels=True, has_failures=True),
}


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise BadOption(f"There is no format {name!r}. Choose one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def left_out(topology: Topology) -> str:
    return f"Left out, since the site document gives no host's name for the tray: {some(topology.nameless)}."
