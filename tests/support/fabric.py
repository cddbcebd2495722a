"""What the simulated devices hold, beside what they should. It uses none of the product's logic."""

from tests.support.api import until_passes


def owner(name):
    """The tenant in a fence's name, `fm_<tenant>_<suffix>`; None for a foreign one."""
    return name[3:].rpartition("_")[0] if name.startswith("fm_") else None


async def fences(sim):
    """{(device, tenant): {(node, index)}}, for our partitions and PKeys."""
    state = await sim.state()
    held = [(rack, each) for rack, found in state["racks"].items() for each in found["partitions"]]
    held += [(subnet, each) for subnet, found in state["subnets"].items() for each in found["pkeys"].values()]
    found = {}
    for device, each in held:
        if tenant := owner(each["name"]):
            assert (device, tenant) not in found, f"{tenant} has two partitions on {device}"
            found[device, tenant] = {tuple(gpu) for gpu in each["gpus"]}
            for flags in each.get("members", {}).values():
                assert flags == {"index0": True, "membership": "full"}
    return found


def expected(site, holdings, always=()):
    """The fences that {tenant: {(node, index)}} calls for, on NVL72 racks."""
    rack_of = {node["name"]: rack["name"] for rack in site["racks"] for node in rack["nodes"]}
    wanted = {}
    for tenant, gpus in holdings.items():
        for gpu in gpus:
            wanted.setdefault((rack_of[gpu[0]], tenant), set()).add(gpu)
        if len({rack_of[node] for node, _ in gpus}) > (0 if tenant in always else 1):
            wanted |= {(subnet["name"], tenant): set(gpus) for subnet in site["subnets"]}
    return wanted


async def holdings(api):
    return {
        tenant["name"]: {(each["node"], index) for each in tenant["gpus"] for index in each["indices"]}
        for tenant in await api.items("/tenants")
    }


async def assert_true_to_database(api, sim, always=()):
    assert await fences(sim) == expected(sim.site, await holdings(api), always)


async def until_true_to_database(api, sim, always=()):
    await until_passes(lambda: assert_true_to_database(api, sim, always))


async def until_state_is(sim, state):
    async def same():
        assert await sim.state() == state

    await until_passes(same)


async def last_write(sim):
    """Pass it as `since`, to list the writes that follow."""
    return max((write["seq"] for write in await sim.writes(outside=True)), default=0)
