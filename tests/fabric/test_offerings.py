"""Services and hosts on real OpenSM, judged by the ports' own tables as `smpquery` prints them."""

from itertools import combinations

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support.api import eventually, gpus, ok, until_passes
from tests.support.offerings import STORAGE, assert_clean, grouped, ports_of, with_offerings

pytestmark = pytest.mark.fabric

FREE = ["0x7fff"]


@pytest.fixture(params=["opensm", "ufm"])
def sim(request):
    with Simulator(fabric="sample", **{"subnet_manager": "ufm"} if request.param == "ufm" else {}) as simulator:
        yield simulator


async def operator_adds(sim, membership, ports):
    """Put ports in the storage PKey by hand: through UFM, or else in OpenSM's file."""
    if "witness" not in sim.site["subnets"][0]:
        members = ", ".join(f"{port}={membership}" for port in ports)
        await sim.write_partitions(f"storage={STORAGE} : {members} ;\n", append=True)
    elif STORAGE in await sim.pkeys():
        await sim.add_ports("compute", STORAGE, guids=ports, membership=membership)
    else:
        await sim.create_pkey("compute", STORAGE, guids=ports, name="storage", membership=membership)


async def test_two_tenants_reach_the_storage_server_and_not_each_other(serve, sim):
    site, servers = with_offerings(sim.site)
    await operator_adds(sim, "full", servers)
    api = await (await serve(agent_token=sim.token)).set_up(site, tenants=())
    names = "r00-n01", "r00-n02", "login1", "r00-n03", "login2", "r00-n04"
    port = {name: min(ports_of(site, name)) for name in names} | {"server": servers[0]}

    async def until_talking(*pairs):
        async def shown():
            talking = {pair for pair in combinations(port, 2) if await sim.can_talk(*map(port.get, pair))}
            assert talking == set(pairs)
            await assert_clean(api)

        await until_passes(shown)

    async def all_free():
        return {each["state"] for path in ("/gpus", "/hosts") for each in await api.items(path)} == {"free"}

    await eventually(all_free)
    for name in ("blue", "gold"):
        ok(await api.post("/tenants", json={"name": name, "services": ["storage"]}))
    ok(await api.put("/tenants/blue/gpus", json=grouped(a="r00-n01", b="r00-n02") | {"hosts": ["login1"]}))
    ok(await api.allocate("gold", "r00-n03"))
    within_blue = list(combinations(names[:3], 2))
    await until_talking(*within_blue, *((name, "server") for name in names[:4]))

    own = f"{0x8000 | int((await api.read('/tenants/blue'))['pkey'], 16):#06x}"
    tables = await sim.tables(list(port.values()))
    assert (tables[port["login1"]][0], set(tables[port["login1"]])) == (own, {own, STORAGE, *FREE})
    assert tables[port["r00-n03"]] == [*FREE, STORAGE]  # With no PKey of its own, storage does not take index 0.
    assert (tables[port["login2"]], "0xf000" in tables[port["server"]]) == (FREE, True)
    report = await api.read("/tenants/blue/report")
    seen = {(each["service"], m["gpu"]): m["table"] for each in report["devices"] for m in each["members"]}
    assert (report["verdict"], STORAGE in seen["storage", "login1"]["pkeys"]) == ("isolated", True)

    # A released tray loses its way into storage, and a host passes from one tenant to the other.
    ok(await api.post("/tenants/blue/release", json=gpus("r00-n02") | {"hosts": ["login1"]}))

    async def passed_on():
        ok(await api.post("/tenants/gold/allocate", json={"hosts": ["login1"]}))

    await until_passes(passed_on)
    await until_talking(("login1", "r00-n03"), *((name, "server") for name in ("r00-n01", "login1", "r00-n03")))
    assert await sim.tables([port["r00-n02"]]) == {port["r00-n02"]: FREE}

    # One full member is enough to join the tenants, and the audit reads that from the tables.
    ok(await api.post("/pause", json={"reason": "to look"}))
    await operator_adds(sim, "full", [port["r00-n01"]])
    await eventually(lambda: sim.can_talk(port["r00-n01"], port["r00-n03"]))
    findings = (await api.read("/audit"))["findings"]
    assert {name for each in findings if each["severity"] == "breach" for name in each["tenants"]} == {"blue", "gold"}
