"""The topology as plain JSON. `instances` has the shape of Topograph's graph engine."""

import json

from fabricmgr.domain.labels import DOMAIN_LABEL
from fabricmgr.domain.switches import TIERS
from fabricmgr.topology.kubernetes import domain
from fabricmgr.topology.view import Host, Options, Topology


def graph(topology: Topology, options: Options) -> str:
    instances = [
        {
            "id": host.name,
            "rack": host.rack,
            "block": host.block,
            "network_layers": host.switches,
            "labels": {DOMAIN_LABEL: domain(host)},
        }
        for host in topology.ordered
    ]
    blocks = [
        {
            "name": name,
            "rack": hosts[0].rack,
            "partition": hosts[0].partition,
            "domain_uuid": hosts[0].domain_uuid,
            "nodes": [host.name for host in hosts],
        }
        for name, hosts in topology.blocks.items()
    ]
    switches = [
        {"name": path[tier], "tier": name, "parent": path[tier + 1] if tier + 1 < len(path) else None}
        for tier, name in enumerate(TIERS)
        for path in {host.switches[tier]: host.switches for host in topology.ordered if host.switches[tier:]}.values()
    ]
    failed = [{"node": node, "state": state} for node, state in sorted(topology.failed.items())]
    parts = {"instances": instances, "blocks": blocks, "switches": switches, "tiers": topology.tiers, "failed": failed}
    return json.dumps({"name": topology.name, **parts}) + "\n"


def read_graph(text: str) -> Topology:
    """Undo `graph`, so that a client can render any format with its own cluster's names for the hosts."""
    found = json.loads(text)
    blocks = {block["name"]: (block["partition"], block["domain_uuid"]) for block in found["blocks"]}
    hosts = []
    for each in found["instances"]:
        partition, domain_uuid = blocks.get(each["block"], (None, None))
        hosts.append(Host(each["id"], each["rack"], partition, domain_uuid, tuple(each["network_layers"])))
    failed = {each["node"]: each["state"] for each in found["failed"]}
    return Topology(found["name"], hosts, found["tiers"], failed=failed)
