"""Keeping a tenant's Kubernetes cluster in step with its trays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fabricmgr.cli.app import TENANTS, DryRun, Failed, app
from fabricmgr.cli.cluster import RESOURCES, Addon, Cluster, Nodes
from fabricmgr.cli.commands.topology import Interval
from fabricmgr.cli.delivery import keep_doing
from fabricmgr.cli.following import Follower
from fabricmgr.client import Client
from fabricmgr.domain.errors import some
from fabricmgr.domain.labels import match_hosts
from fabricmgr.topology import slurm
from fabricmgr.topology.kubernetes import NAMESPACES, labels_of, namespace_of
from fabricmgr.topology.view import BadOption, Options, Topology, Unrenderable

kubernetes = app.command(App(name="kubernetes", help="Tell a tenant's cluster its topology.", group=TENANTS))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Where:
    kubeconfig: Annotated[Path | None, Parameter(help="Passed to kubectl.")] = None
    context: Annotated[str | None, Parameter(help="Passed to kubectl.")] = None
    addons: Annotated[tuple[Addon, ...], Parameter(name="--with", help="Its objects too. May be repeated.")] = ()
    nfd_namespace: Annotated[str, Parameter(help="Where NFD's master runs.")] = NAMESPACES["nfd"]
    slinky_namespace: Annotated[str, Parameter(help="Where Slinky's Slurm cluster runs.")] = NAMESPACES["slinky"]

    def cluster(self, tenant: str, *, dry_run: bool) -> Cluster:
        chosen = {"kubeconfig": self.kubeconfig, "context": self.context}
        cluster = Cluster(tenant, [f"--{flag}={value}" for flag, value in chosen.items() if value], dry_run)
        cluster.check_kubectl()
        return cluster

    def options(self, addon: Addon) -> Options:
        return Options(namespace=self.nfd_namespace if addon == "nfd" else self.slinky_namespace)

    def check(self) -> None:
        try:
            for addon in ("nfd", "slinky"):
                namespace_of(addon, self.options(addon))
        except BadOption as error:
            raise Failed(str(error)) from None


AS_CONFIGURED = Where()


@kubernetes.command
def sync(
    tenant: str,
    /,
    *,
    where: Where = AS_CONFIGURED,
    taint: bool = False,
    once: bool = False,
    dry_run: DryRun = False,
    interval: Interval = 2,
) -> None:
    """Keep the cluster's node labels and scheduler objects current, and remove those of trays that have left.

    Parameters
    ----------
    taint
        Keep new pods off a failed tray, until it is well again.
    once
        Make one pass and exit.
    """
    where.check()
    with Client() as client:
        name = client.tenant(tenant).name  # as it is spelt in the labels
        follower = Follower(client, name, partial(_sync, where.cluster(name, dry_run=dry_run), where, taint=taint))
        if not (once or dry_run):
            keep_doing(follower.step, interval)
        follower.step()


@kubernetes.command
def clean(tenant: str, /, *, where: Where = AS_CONFIGURED, dry_run: DryRun = False) -> None:
    """Remove a tenant's labels, annotations, taints and objects from the cluster.

    Parameters
    ----------
    tenant
        As the label fabricmgr/tenant spells it. The server is not asked, so it may have been deleted.
    """
    where.check()
    cluster = where.cluster(tenant, dry_run=dry_run)
    nodes = cluster.nodes()
    cluster.taint(nodes, failed=(), well=cluster.tainted(nodes))
    cluster.annotate(nodes, held=(), wanted={})
    cluster.label(nodes, {})
    for addon in where.addons:
        if RESOURCES[addon].deletable:
            cluster.remove(addon, where.options(addon))


def _sync(cluster: Cluster, where: Where, ours: Topology, *, taint: bool) -> Iterator[str]:
    """Make one pass, and yield what the user should be warned of."""
    nodes = cluster.nodes()
    names = match_hosts([*(host.name for host in ours.hosts), *ours.failed], nodes)
    if absent := [host.name for host in ours.ordered if host.name not in names]:
        yield f"The cluster has no node for {some(absent)}."
    present = [host for host in ours.hosts if host.name in names]
    failed = [names[name] for name in ours.failed if name in names]
    well = [names[host.name] for host in present if host.name not in ours.failed]
    if failed and not taint:
        yield f"Failed, and still open to pods: {some(failed)}. Add --taint."

    parts: list[Callable[[], None]] = [partial(cluster.taint, nodes, failed, well)] if taint else []
    registered = replace(ours, hosts=[replace(host, name=names[host.name]) for host in present])
    for addon in where.addons:
        # Slinky's file names Slurm's nodes and not the cluster's, and has a block ready before its first node joins.
        if addon != "slinky" or ours.hosts:
            parts.append(partial(cluster.keep, addon, ours if addon == "slinky" else registered, where.options(addon)))
    parts.append(partial(_mark, cluster, nodes, ours, names, slinky="slinky" in where.addons))
    _each(parts)


def _mark(cluster: Cluster, nodes: Nodes, ours: Topology, names: dict[str, str], *, slinky: bool) -> None:
    labels = {names[host.name]: labels_of(ours, host) for host in ours.hosts if host.name in names}
    places = slurm.node_topologies(ours) if slinky else {}
    cluster.annotate(nodes, labels.keys(), {names[name]: place for name, place in places.items() if name in names})
    cluster.label(nodes, labels)


def _each(parts: Sequence[Callable[[], None]]) -> None:
    """Do every part, so that a missing CRD holds up no label, and then report those that failed."""
    failures = []
    for part in parts:
        try:
            part()
        except (Failed, Unrenderable) as error:
            failures.append(str(error))
    if failures:
        raise Failed(" ".join(dict.fromkeys(failures)))
