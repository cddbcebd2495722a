"""Objects for Kubernetes and its schedulers, as JSON, in which no name can be misread as a number or a boolean."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from fabricmgr.domain.labels import DOMAIN_LABEL, OWNER_LABEL, TIER_LABEL
from fabricmgr.topology import slurm
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable, group_by, host_name, identifier

Object: TypeAlias = dict[str, Any]
NAMESPACES = {"nfd": "node-feature-discovery", "slinky": "slurm"}


def node_labels(topology: Topology, options: Options) -> str:
    nodes = ({"name": _node(host), "labels": labels_of(topology, host)} for host in topology.ordered)
    return _list([{"apiVersion": "v1", "kind": "Node", "metadata": metadata} for metadata in nodes])


def node_labels_warnings(topology: Topology, options: Options) -> Iterator[str]:
    yield (
        "Do not `kubectl apply` this list: that creates any Node that the cluster lacks, or has under another name."
        " Use `fabricmgr kubernetes sync`."
    )


def node_features(topology: Topology, options: Options) -> str:
    namespace = namespace_of("nfd", options)
    objects = []
    groups: dict[tuple[str, str], None] = {}
    for host in topology.ordered:
        if len(host.name) > 63:
            raise Unrenderable(f"NFD names a node in a label, and {host.name} is longer than a label may be.")
        elements = {"accelerator-domain": domain(host)}
        elements |= {f"fabric-tier-{tier}": group for tier, group in enumerate(host.switches)}
        groups |= dict.fromkeys(elements.items())
        attributes = {
            "system.name": {"elements": {"nodename": _node(host)}},
            "topograph.network": {"elements": elements},
        }
        feature = _object("nfd.k8s-sigs.io/v1alpha1", "NodeFeature", topology, _node(host), namespace)
        feature["metadata"]["labels"]["nfd.node.kubernetes.io/node-name"] = _node(host)
        objects.append(feature | {"spec": {"features": {"attributes": attributes}}})
    for key, value in groups:
        match = {"feature": "topograph.network", "matchExpressions": {key: {"op": "In", "value": [value]}}}
        group = _object("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureGroup", topology, f"{key}-{value}", namespace)
        objects.append(group | {"spec": {"featureGroupRules": [{"name": value, "matchFeatures": [match]}]}})
    return _list(objects)


def kueue(topology: Topology, options: Options) -> str:
    return _levels("kueue.x-k8s.io/v1beta2", topology)


def kai(topology: Topology, options: Options) -> str:
    return _levels("kai.scheduler/v1alpha1", topology)


def hyper_nodes(topology: Topology, options: Options) -> str:
    """Render Volcano's HyperNodes. Tier 1 is NVLink, and the switch tiers follow."""
    objects = []
    below = {host: ("Node", _node(host)) for host in topology.ordered}
    tier_of: dict[str, int] = {}
    levels = [("nvlink", topology.blocks)]
    levels += [(f"tier-{tier}", _switch_groups(topology, tier)) for tier in topology.tiers]
    for tier, (tier_name, groups) in enumerate(levels, 1):
        for name, hosts in groups.items():
            members = [
                {"type": kind, "selector": {"exactMatch": {"name": member}}}
                for kind, member in dict.fromkeys(below[host] for host in hosts)
            ]
            # A switch may have the name of a block, or of a switch in another tier.
            unique = name if tier_of.setdefault(name, tier) == tier else f"{name}-{tier_name}"
            node = _object("topology.volcano.sh/v1alpha1", "HyperNode", topology, unique)
            objects.append(node | {"spec": {"tier": tier, "tierName": tier_name, "members": members}})
            below |= dict.fromkeys(hosts, ("HyperNode", node["metadata"]["name"]))
    return _list(objects)


def slinky(topology: Topology, options: Options) -> str:
    name, text = slurm.best_file(topology, options)
    config_map = _object("v1", "ConfigMap", topology, "topology", namespace_of("slinky", options))
    return _json(config_map | {"data": {name: text}})


def domain(host: Host) -> str:
    """The same value as NVIDIA's `gpu.clique` label. A host in no partition is an NVLink domain by itself."""
    clique = f"{host.domain_uuid}.{host.partition}"
    if host.block and host.domain_uuid and re.fullmatch(r"[0-9a-fA-F][0-9a-fA-F-]{0,55}\.[0-9]+", clique):
        return clique
    return host.block or identifier(f"node-{host.name}")


def labels_of(topology: Topology, host: Host) -> dict[str, str]:
    # Kueue ignores a node that lacks the label of any level, so one not yet seen on the fabric goes by its rack.
    tiers = {tier: identifier(f"unknown-{host.rack}") for tier in topology.tiers if tier >= len(host.switches)}
    tiers |= enumerate(host.switches)
    labels = {OWNER_LABEL: topology.name, DOMAIN_LABEL: domain(host)}
    return labels | {f"{TIER_LABEL}{tier}": tiers[tier] for tier in sorted(tiers)}


def _switch_groups(topology: Topology, tier: int) -> dict[str, list[Host]]:
    """Find each host's switches.

    A partition has one parent, so a host not yet seen on the fabric follows the others of its block.
    """
    paths = {block: max((host.switches for host in hosts), key=len) for block, hosts in topology.blocks.items()}
    return group_by(topology.ordered, lambda host: next(iter(paths.get(host.block or "", host.switches)[tier:]), None))


def _levels(api_version: str, topology: Topology) -> str:
    keys = [*(f"{TIER_LABEL}{tier}" for tier in reversed(topology.tiers)), DOMAIN_LABEL, "kubernetes.io/hostname"]
    spec = {"levels": [{"nodeLabel": key} for key in keys]}
    return _json(_object(api_version, "Topology", topology) | {"spec": spec})


def _object(api_version: str, kind: str, topology: Topology, name: str = "", namespace: str = "") -> Object:
    metadata = {
        "name": identifier(f"{topology.name}-{name}" if name else topology.name),
        **({"namespace": namespace} if namespace else {}),
        "labels": {OWNER_LABEL: topology.name},
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _node(host: Host) -> str:
    """The kubelet registers a host under its name in lower case."""
    name = host_name(host).lower()
    if not re.fullmatch(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*", name):
        raise Unrenderable(f"Kubernetes cannot have a node called {name!r}. Rename it in the site document.")
    return name


def namespace_of(format_name: str, options: Options) -> str:
    namespace = options.namespace or NAMESPACES[format_name]
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise BadOption(f"{namespace!r} is not a namespace: use up to 63 lower-case letters, digits and hyphens.")
    return namespace


def _list(items: list[Object]) -> str:
    """Render a Kubernetes List. One item to a line, which keeps a large list quick to write and easy to compare."""
    return '{"apiVersion": "v1", "kind": "List", "items": [\n' + ",\n".join(map(json.dumps, items)) + "\n]}\n"


def _json(item: Object) -> str:
    return json.dumps(item, indent=2) + "\n"
