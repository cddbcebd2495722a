"""Groups, services, hosts, QoS and SHARP, from the command line and so through the client."""

import pytest

from tests.support.api import ok
from tests.support.offerings import cloud as cloud
from tests.support.offerings import members, nvlink, ports_of, with_offerings


async def test_groups_hosts_and_services_from_the_command_line(run, aim, cloud, sim):
    aim(cloud.url)
    ok(await cloud.put("/site", json=cloud.site | {"require_wipe": True}))
    await run("tenant create red --services storage --qos service_level=2,rate_gbps=2.5 --sharp off")
    given = await run("allocate red r00-n[01-02] --group train --hosts login[1-2]")
    assert "+ login[1-2]  (2 hosts)" in given.out and "(train)" in given.out and "(storage)" in given.out
    assert "~ r00-n02:0-3" in (await run("allocate red r00-n02 --group serve")).out
    await run("set red r00-n05 --group train=r00-n01 --group train=r00-n03 --group serve=r00-n02")
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n03"], ["r00-n02"], ["r00-n05"]]
    shown = await run("tenant show red")
    assert [shown.row(name)[-1] for name in ("Group serve", "Hosts", "Services", "QoS", "SHARP")] == [
        "r00-n02:0-3",
        "login[1-2]",
        "storage",
        "rate_gbps=2.5,service_level=2",
        "off",
    ]
    assert "only after they restart" in (await run("tenant update red --qos service_level=3")).err
    await run("release red --count 4 --group serve --hosts login2")
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n03"], ["r00-n05"]]
    listed = await run("hosts")
    assert (listed.row("login1")[1:3], listed.row("login2")[1]) == (["allocated", "red"], "held")
    own = await cloud.headers_for("tenant", "red")
    assert [each["name"] for each in ok(await cloud.get("/hosts", headers=own))["items"]] == ["login1"]
    assert (
        ok(await cloud.get("/hosts?tenant=red", headers=await cloud.headers_for("tenant_admin", "gold")))["items"] == []
    )
    first = await cloud.read("/hosts", limit=1)
    assert [each["name"] for each in (await cloud.read("/hosts", cursor=first["next"]))["items"]] == ["login2"]

    assert "has not been wiped" in (await run("allocate gold --hosts login2", status=1)).error
    assert (await run("maintenance")).row("login2")[1] == "held"
    assert "released after" in (await run("wiped --hosts login2 --started 1h", status=1)).error
    assert (await run("wiped --hosts login[1-2]")).out == "Wiped: login2\n"
    await run("allocate gold --hosts login2")
    await run("tenant update red --services none --qos subnet --sharp subnet")
    assert (await members(sim)).keys() == {*cloud.servers, *ports_of(cloud.site, "login2")}

    for line, words in {
        "allocate red --hosts login1:0": "has no GPUs",
        "allocate red --hosts login1 --group a": "a host has none",
        "allocate red login1": "login1: a host has no GPUs",
        "release red --count 12 --group train": "red has 8 GPUs in the group train",
        "set red --group r00-n01": "NAME=HOSTLIST",
        "set red --group a=": "empty",
        "set red r00-n01 --group a=r00-n01": "r00-n01",
        "tenant update red --services ''": "or `none`",
        "tenant update red --qos mtu=4": "mtu",
        "tenant update red --qos rate_gbps=fast": "takes numbers",
    }.items():
        assert words in (await run(line, status=1)).error, line


@pytest.mark.slow
async def test_partitions_are_adopted_as_the_groups_that_are_named(run, aim, serve, sim):
    site, _ = with_offerings(sim.site)
    for rack in site["racks"]:
        await sim.delete_partition(rack["name"], 32766)
    await sim.create_partition("rack00", "one", ["r00-n01"], id=1)
    await sim.create_partition("rack00", "two", ["r00-n02"], id=2)
    await sim.create_pkey("compute", "0x20", guids=sorted(ports_of(site, "r00-n01", "r00-n02", "login1")), name="acme")
    aim((await (await serve()).set_up(site, tenants=())).url)
    assert {"rack00:1=one", "rack00:2=two", "login1"} <= set((await run("adopt")).row("one"))
    assert "group" in (await run("adopt acme 'rack00:1=a b'", status=1)).error
    await run("adopt acme rack00:1=train rack00:2 compute:0x20")
    acme = (await run("tenant show acme --json")).json
    assert (list(acme["groups"]), acme["hosts"], await sim.writes()) == (["train", "two"], ["login1"], [])
