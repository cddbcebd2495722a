"""Parked trays, as the simulated racks hold them."""

from tests.support.api import ok, until_passes

PREFIX = "fabricmgr_parked_"


async def set_parking(api, sim, on=True, **fields):
    ok(await api.put("/site", json=sim.site | {"park_idle_trays": on} | fields))


async def parked(sim):
    """The nodes that are whole and alone in a parking partition with no multicast groups."""
    found = set()
    for rack in (await sim.state())["racks"].values():
        for each in (each for each in rack["partitions"] if each["name"].startswith(PREFIX)):
            (node,) = {node for node, _ in each["gpus"]}
            assert (len(each["gpus"]), each["multicast_limit"]) == (4, 0)
            found.add(node)
    return found


def trays(sim, but=()):
    return {node["name"] for rack in sim.site["racks"] for node in rack["nodes"]}.difference(but)


async def until_parked(api, sim, nodes):
    """Until the racks hold exactly these parked, and the server has seen that."""

    async def agreed():
        assert await parked(sim) == nodes
        assert {gpu["node"] for gpu in await api.items("/gpus") if gpu["parked"]} == nodes

    await until_passes(agreed)
