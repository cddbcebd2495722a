"""The topology as plain JSON. `instances` has the shape of Topograph's graph engine."""

import json

from fabricmgr.domain.labels import DOMAIN_LABEL
from fabricmgr.domain.switches import TIERS
from fabricmgr.topology.kubernetes import domain
from fabricmgr.topology.view import Options, Topology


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
        {"name": name, "rack": hosts[0].rack, "partition": hosts[0].partition, "nodes": [host.name for host in hosts]}
        for name, hosts in topology.blocks.items()
    ]
    switches = [
        {"name": path[tier], "tier": name, "parent": path[tier + 1] if tier + 1 < len(path) else None}
        for tier, name in enumerate(TIERS)
        for path in {host.switches[tier]: host.switches for host in topology.ordered if host.switches[tier:]}.values()
    ]
    return json.dumps({"name": topology.name, "instances": instances, "blocks": blocks, "switches": switches}) + "\n"
