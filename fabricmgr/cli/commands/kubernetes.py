"""Node labels, kept through kubectl, which already knows every way of signing in to a cluster."""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cyclopts import App

from fabricmgr.cli import output
from fabricmgr.cli.app import TENANTS, DryRun, Failed, app
from fabricmgr.cli.commands.topology import Interval
from fabricmgr.cli.delivery import keep_doing
from fabricmgr.client import Client
from fabricmgr.client.topology import TopologyFile
from fabricmgr.domain.errors import some
from fabricmgr.domain.labels import Labels, label_changes, match_nodes

RESYNC_S = 30  # nodes join the cluster, and people edit labels, without the topology changing
KUBECTL_S = 300  # kubectl's own limit is for each request, and does not cover a sign-in plugin that hangs

kubernetes = app.command(App(name="kubernetes", help="Tell a tenant's cluster its topology.", group=TENANTS))


@kubernetes.command
def sync(
    tenant: str,
    /,
    *,
    kubeconfig: Path | None = None,
    context: str | None = None,
    once: bool = False,
    dry_run: DryRun = False,
    interval: Interval = 2,
) -> None:
    """Keep the cluster's node labels current, and remove them from nodes that the tenant has released.

    Parameters
    ----------
    kubeconfig
        Passed to kubectl.
    context
        Passed to kubectl.
    once
        Make one pass and exit.
    """
    kubectl = ["kubectl", "--request-timeout=60s"]
    kubectl += [f"--{flag}={value}" for flag, value in (("kubeconfig", kubeconfig), ("context", context)) if value]
    applied: TopologyFile | None = None
    due = 0.0
    absent: list[str] = []
    said: Sequence[str] = ()

    def step() -> None:
        nonlocal applied, due, absent, said
        latest = client.topology(name, "k8s-labels", held=applied)
        for warning in (warning for warning in latest.warnings if warning not in said):
            output.warn(warning)
        said = latest.warnings
        if latest == applied and time.monotonic() < due:
            return
        wanted, found = _labels_in(latest.text), _labels_in(_run([*kubectl, "get", "nodes", "--output=json"]))
        matches = match_nodes(wanted, found)
        _relabel(kubectl, name, found, {node: wanted[ours] for ours, node in matches.items()}, dry_run=dry_run)
        before, absent = absent, sorted(wanted.keys() - matches.keys())
        if absent and absent != before:
            output.warn(f"The cluster has no node for {some(absent)}.")
        applied, due = latest, time.monotonic() + RESYNC_S

    with Client() as client:
        name = client.tenant(tenant).name  # as it is spelt in the labels
        _run([*kubectl, "version", "--client"])
        if not (once or dry_run):
            keep_doing(step, interval)
        step()


def _relabel(
    kubectl: Sequence[str], tenant: str, found: dict[str, Labels], wanted: dict[str, Labels], *, dry_run: bool
) -> None:
    """One call for each set of nodes that need the same change, which is usually a partition."""
    batches: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node, labels in found.items():
        if changes := label_changes(tenant, labels, wanted.get(node, {})):
            batches[tuple(f"{key}-" if value is None else f"{key}={value}" for key, value in changes.items())].append(
                node
            )
    for edits, nodes in batches.items():
        if not dry_run:
            _run([*kubectl, "label", "nodes", "--overwrite", *nodes, *edits])
        output.say(f"{some(nodes)}: {' '.join(edits)}")


def _labels_in(node_list: str) -> dict[str, Labels]:
    return {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in json.loads(node_list)["items"]}


def _run(command: Sequence[str]) -> str:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=KUBECTL_S)
    except subprocess.TimeoutExpired:
        raise Failed(f"kubectl timed out after {KUBECTL_S} s, and was stopped.") from None
    except OSError as error:
        raise Failed(f"kubectl cannot be run: {error.strerror}. Install it, or add it to PATH.") from None
    if result.returncode:
        raise Failed(f"kubectl failed: {result.stderr.strip().rpartition(chr(10))[2].rstrip('.')}.")
    return result.stdout
