"""A site with groups, services and hosts, made of the simulator's hardware."""

import copy

import pytest

from tests.support.api import gpus, ok

STORAGE = "0x7000"


def with_offerings(site, *, storage_subnet=None):
    """The last rack's last three trays become the hosts login1 and login2, and the storage server.

    With `storage_subnet`, the first two GPUs' ports on that second subnet stand for each node's BlueField ports.
    Returns the site document, and the server's ports.
    """
    site = copy.deepcopy(site)
    for subnet in site["subnets"]:
        subnet.pop("shared_pkeys", None)
        if subnet["name"] == (storage_subnet or "compute"):
            subnet["services"] = [{"name": "storage", "pkey": STORAGE}]
    for node in (node for rack in site["racks"] for node in rack["nodes"] if storage_subnet):
        node["service_ports"] = [ports[1] for ports in node["hcas"][:2]]
        node["hcas"] = [ports[:1] for ports in node["hcas"]]
    *logins, server = site["racks"][-1]["nodes"][-3:]
    del site["racks"][-1]["nodes"][-3:]
    site["hosts"] = [
        {"name": f"login{number}", "ports": node["hcas"][0], "service_ports": node.get("service_ports", [])}
        for number, node in enumerate(logins, 1)
    ]
    return site, server.get("service_ports") or server["hcas"][0]


def ports_of(site, *names, service=False):
    """The GUIDs of these nodes and hosts. With `service`, those that a service uses."""
    everyone = [*(node for rack in site["racks"] for node in rack["nodes"]), *site["hosts"]]
    own = (
        (service and each.get("service_ports")) or each.get("ports") or [port for gpu in each["hcas"] for port in gpu]
        for each in everyone
        if each["name"] in names
    )
    return {port for ports in own for port in ports}


async def nvlink(sim, rack):
    """The nodes in each NVLink partition of a rack."""
    return sorted(sorted({node for node, _ in each["gpus"]}) for each in await sim.partitions(rack))


async def members(sim, pkey=STORAGE, subnet="compute"):
    """{GUID: "full" or "limited"}"""
    found = (await sim.pkeys(subnet)).get(pkey, {"members": {}})
    return {guid: flags["membership"] for guid, flags in found["members"].items()}


def grouped(**groups):
    """`grouped(a="n1 n2", b="n3")`. The name `none` is no group."""
    return {
        "gpus": [
            each | ({} if group == "none" else {"group": group})
            for group, nodes in groups.items()
            for each in gpus(*nodes.split())["gpus"]
        ]
    }


async def assert_clean(api):
    found = await api.read("/audit")
    assert (found["verdict"], found["findings"]) == ("isolated", [])


@pytest.fixture
async def cloud(serve, sim):
    """A server whose site has storage on the compute subnet and two hosts. Both tenants use the storage."""
    site, servers = with_offerings(sim.site)
    await sim.configure("compute", ufm_version="6.24.0-1")
    await sim.create_pkey("compute", STORAGE, guids=servers, name="storage", membership="full", ip_over_ib=False)
    api = await (await serve()).set_up(site, tenants=())
    for name in ("blue", "gold"):
        ok(await api.post("/tenants", json={"name": name, "services": ["storage"]}))
    api.site, api.servers = site, dict.fromkeys(servers, "full")
    return api
