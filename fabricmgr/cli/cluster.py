"""What fabricmgr keeps in a tenant's Kubernetes cluster: marks on its Nodes, and its schedulers' objects.

Each pass reads the cluster and writes only what differs. The label `fabricmgr/tenant` says what is ours, so there is no
state to lose. Nodes are the kubelets' to create and delete.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from fabricmgr.cli import output, programs
from fabricmgr.cli.app import Failed
from fabricmgr.domain.errors import some
from fabricmgr.domain.labels import FAILED_TAINT, OWNER_LABEL, SLINKY_ANNOTATION, Labels, label_changes
from fabricmgr.topology.formats import FORMATS
from fabricmgr.topology.kubernetes import NAMESPACES, Object, namespace_of
from fabricmgr.topology.view import Options, Topology

KUBECTL_S = 300  # kubectl's own limit is for each request, and does not cover a sign-in plugin that hangs

Addon: TypeAlias = Literal["kueue", "kai", "volcano", "nfd", "slinky"]
Nodes: TypeAlias = Mapping[str, Object]


class Resources(NamedTuple):
    names: str
    # Other objects refer to a Topology or the ConfigMap by name, and re-creating one corrupts Kueue's accounts.
    deletable: bool


RESOURCES: Mapping[Addon, Resources] = {
    "kueue": Resources("topologies.v1beta2.kueue.x-k8s.io", deletable=False),
    "kai": Resources("topologies.v1alpha1.kai.scheduler", deletable=False),
    "volcano": Resources("hypernodes.topology.volcano.sh", deletable=True),
    "nfd": Resources("nodefeatures.nfd.k8s-sigs.io,nodefeaturegroups.nfd.k8s-sigs.io", deletable=True),
    "slinky": Resources("configmaps", deletable=False),
}


@dataclass(frozen=True)
class Cluster:
    tenant: str
    flags: Sequence[str]  # kubectl's, which choose the cluster
    dry_run: bool

    def check_kubectl(self) -> None:
        self._kubectl("version", "--client")

    def nodes(self) -> Nodes:
        return {node["metadata"]["name"]: node for node in self._get("nodes")}

    def label(self, nodes: Nodes, wanted: Mapping[str, Labels]) -> None:
        """Give these nodes their labels, and take ours off any other that was the tenant's."""
        self._edit("label", nodes, lambda name: label_changes(self.tenant, _labels(nodes[name]), wanted.get(name, {})))

    def annotate(self, nodes: Nodes, held: Collection[str], wanted: Mapping[str, str]) -> None:
        """Give these nodes Slinky's annotation, and take ours off those that have changed hands.

        It goes before `label`, since the labels say whose a node was.
        """

        def changes(name: str) -> Mapping[str, str | None]:
            have = nodes[name]["metadata"].get("annotations", {}).get(SLINKY_ANNOTATION, "")
            if name in wanted:
                return {} if have == wanted[name] else {SLINKY_ANNOTATION: wanted[name]}
            owner = _labels(nodes[name]).get(OWNER_LABEL)
            changed_hands = owner and (name in held) != (owner == self.tenant)
            ours = re.fullmatch(r"(nvlink:[^,]+,)?infiniband:[^,]+", have)
            return {SLINKY_ANNOTATION: None} if changed_hands and ours else {}

        self._edit("annotate", nodes, changes)

    def taint(self, nodes: Nodes, failed: Collection[str], well: Collection[str]) -> None:
        """Put our taint on the failed nodes and take it off the well ones. Every other taint stays."""
        ours = {"key": FAILED_TAINT, "value": self.tenant, "effect": "NoSchedule"}
        for name in (*failed, *well):
            taints = _taints(nodes[name])
            others = [taint for taint in taints if taint["key"] != FAILED_TAINT]
            if (others != taints) == (name in failed):
                continue
            # A patch replaces the whole list, so it must fail if another has changed the node since it was read.
            version = {"resourceVersion": nodes[name]["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "spec": {"taints": [*others, ours] if name in failed else others}}
            said = f"{name}: {'tainted' if name in failed else 'no longer tainted'} {FAILED_TAINT}"
            self._change(said, "patch", "node", name, "--type=merge", f"--patch={json.dumps(patch)}")

    def tainted(self, nodes: Nodes) -> list[str]:
        """The nodes that were tainted for this tenant."""
        ours = (FAILED_TAINT, self.tenant)
        return [name for name in nodes if any((t["key"], t.get("value")) == ours for t in _taints(nodes[name]))]

    def keep(self, addon: Addon, topology: Topology, options: Options) -> None:
        """Make the add-on's objects those of this topology."""
        rendered = json.loads(FORMATS[addon].render(topology, options))
        wanted, found = _by_name(rendered.get("items", [rendered])), self._objects(addon, options)
        both = {name: _updated(found[name], wanted[name]) for name in wanted if name in found}
        self._write("create", {name: wanted[name] for name in wanted if name not in found})
        self._write("replace", {name: both[name] for name in both if both[name] != found[name]})
        if RESOURCES[addon].deletable:
            self._write("delete", {name: found[name] for name in found if name not in wanted})

    def remove(self, addon: Addon, options: Options) -> None:
        self._write("delete", self._objects(addon, options))

    def _objects(self, addon: Addon, options: Options) -> dict[str, Object]:
        place = [f"--namespace={namespace_of(addon, options)}"] if addon in NAMESPACES else []
        try:
            return _by_name(self._get(RESOURCES[addon].names, f"--selector={OWNER_LABEL}={self.tenant}", *place))
        except Failed as error:
            raise Failed(f"{error} --with {addon} needs {FORMATS[addon].needs} or later.") from None

    def _write(self, verb: str, objects: Mapping[str, Object]) -> None:
        if objects:
            items = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects.values())})
            quick = ["--wait=false", "--ignore-not-found"] if verb == "delete" else []
            self._change(f"{some(objects)}: {verb}d", verb, *quick, "--filename=-", stdin=items)

    def _edit(self, verb: str, nodes: Nodes, changes: Callable[[str], Mapping[str, str | None]]) -> None:
        """Make one call for each set of nodes that need the same change, which is usually a partition."""
        batches: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in nodes:
            if edits := tuple(f"{k}-" if value is None else f"{k}={value}" for k, value in changes(name).items()):
                batches[edits].append(name)
        for edits, names in batches.items():
            self._change(f"{some(names)}: {' '.join(edits)}", verb, "nodes", "--overwrite", *names, *edits)

    def _change(self, said: str, *arguments: str, stdin: str = "") -> None:
        if not self.dry_run:
            self._kubectl(*arguments, stdin=stdin)
        output.say(said)

    def _get(self, *arguments: str) -> list[Object]:
        return list(json.loads(self._kubectl("get", *arguments, "--output=json"))["items"])

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        return programs.run(["kubectl", "--request-timeout=60s", *self.flags, *arguments], KUBECTL_S, stdin)


def _labels(node: Object) -> Labels:
    return dict(node["metadata"].get("labels", {}))


def _taints(node: Object) -> list[Object]:
    return list(node["spec"].get("taints", ()))


def _by_name(objects: Iterable[Object]) -> dict[str, Object]:
    return {f"{each['kind']} {each['metadata']['name']}": each for each in objects}


def _updated(found: Object, wanted: Object) -> Object:
    """The object with our fields set. Others' labels stay, and so do a ConfigMap's other files."""
    labels = found["metadata"]["labels"] | wanted["metadata"]["labels"]
    body = {part: found.get(part, {}) | wanted[part] for part in ("spec", "data") if part in wanted}
    return found | body | {"metadata": found["metadata"] | {"labels": labels}}
