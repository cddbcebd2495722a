"""IMEX's nodes_config.cfg, which must be the same, byte for byte, on every node of one NVLink partition."""

from fabricmgr.domain.sorting import natural_order
from fabricmgr.topology.view import Options, Topology, Unrenderable, host_name


def nodes_config(topology: Topology, options: Options) -> str:
    domains = list(topology.blocks.values())
    if options.node:
        domains = [hosts for hosts in domains if any(host.name.lower() == options.node.lower() for host in hosts)]
    if not domains:
        holding = f" that holds {options.node}" if options.node else ""
        raise Unrenderable(f"{topology.name} has no NVLink partition{holding}.")
    if len(domains) > 1:
        raise Unrenderable(
            f"{topology.name} has {len(domains)} NVLink partitions, and each needs its own file."
            f" Name the node that will read it, such as {domains[0][0].name}."
        )
    # By name alone: recabling must not reorder the file, since IMEX has to be restarted for every change.
    hosts = sorted(domains[0], key=lambda host: natural_order(host.name))
    return "".join(f"{host_name(host)}\n" for host in hosts)
