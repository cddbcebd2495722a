"""IMEX's nodes_config.cfg, which must be the same, byte for byte, on every node of one NVLink partition."""

from fabricmgr.domain.errors import some
from fabricmgr.domain.imex import in_order
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable, host_name


def nodes_config(topology: Topology, options: Options) -> str:
    domains = list(topology.blocks.values())
    if options.node:
        reader = _find(topology, options.node)
        domains = [hosts for hosts in domains if reader in hosts]
    if not domains:
        holding = f" that holds {options.node}" if options.node else ""
        raise Unrenderable(f"{topology.name} has no NVLink partition{holding}.")
    if len(domains) > 1:
        raise Unrenderable(
            f"{topology.name} has {len(domains)} NVLink partitions, and each needs its own file."
            f" Name the node that will read it, such as {domains[0][0].name}."
        )
    return "".join(f"{name}\n" for name in in_order(map(host_name, domains[0])))


def _find(topology: Topology, node: str) -> Host | None:
    """The host of that name, or else the one whose name differs only by having or lacking a DNS domain."""
    asked = node.strip().lower().removesuffix(".")
    hosts = {host.name.lower(): host for host in topology.ordered}
    if asked in hosts:
        return hosts[asked]
    alike = [host for name, host in hosts.items() if asked == name.partition(".")[0] or name == asked.partition(".")[0]]
    if len(alike) > 1:
        raise BadOption(f"{node} could be any of {some(host.name for host in alike)}. Give its full name.")
    return alike[0] if alike else None
