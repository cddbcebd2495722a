"""The provider's acceptance tests, judged from the devices."""

import asyncio
import re

import pytest

from tests.support import fabric
from tests.support.api import Api, ok, problem
from tests.support.reserving import day, reserve, until_reservation
from tests.terraform.conftest import ROOT

pytestmark = pytest.mark.terraform


def red(amount, more=""):
    return f"""
resource "fabricmgr_tenant" "red" {{
  name      = "red"
  labels    = {{ team = "research" }}
  gpu_limit = 200
}}
resource "fabricmgr_allocation" "red" {{
  tenant = fabricmgr_tenant.red.name
  {amount}
}}
{more}"""


async def partitions(sim, tenant="red"):
    """The size of each of a tenant's NVLink partitions, by rack and name."""
    return {
        (rack, each["name"]): len(each["gpus"])
        for rack, found in (await sim.state())["racks"].items()
        for each in found["partitions"]
        if fabric.owner(each["name"]) == tenant
    }


async def test_apply_resize_in_place_and_destroy(tofu, api, sim):
    await tofu.apply(red("gpu_count = 8"))
    ((first, size),) = (await partitions(sim)).items()
    assert size == 8
    home = f"r{first[0][-2:]}"
    for amount, sizes in (
        ("gpu_count = 80", [72, 8]),
        ("racks = 2", [72, 72]),
        (f'gpus = ["{home}-n18", "{home.upper()}-N17:1,0"]', [6]),
        ("gpu_count = 4", [4]),
    ):
        assert "0 added, 1 changed, 0 destroyed" in await tofu.apply(red(amount))
        found = await partitions(sim)
        assert (first in found, sorted(found.values(), reverse=True)) == (True, sizes)
        assert len(await sim.pkeys()) == (len(sizes) > 1)
    await tofu.run("destroy", "-auto-approve")
    assert await partitions(sim) == {}
    problem(await api.get("/tenants/red"), 404, "not_found")


async def test_what_exists_is_imported_with_no_write_and_never_taken_over_unasked(tofu, api, sim):
    ok(await api.post("/tenants", json={"name": "red", "labels": {"team": "research"}, "gpu_limit": 200}))
    ok(await api.allocate("red", "r00-n01", "r01-n01:0,1"))
    since = await fabric.last_write(sim)
    tofu.write(red("gpu_count = 4"))
    await tofu.run("import", "fabricmgr_tenant.red", "red")
    assert 'import them with the id "red"' in await tofu.apply(status=1)
    await tofu.run("import", "fabricmgr_allocation.red", "red")
    for amount in ("gpu_count = 6", 'gpus = ["r00-n01", "r01-n01:0,1"]'):
        tofu.write(red(amount))
        await tofu.plan(changes=False)
    assert await sim.writes(since=since) == []


async def test_drift_shows_in_the_plan_and_is_mended(tofu, api, sim):
    await tofu.apply(red('gpus = ["r00-n01", "r00-n02"]'))
    ok(await api.set("red", "r00-n01", "r00-n05"))
    ok(await api.patch("/tenants/red", json={"gpu_limit": 9}))
    plan = await tofu.plan(changes=True)
    assert all(re.search(each, plan) for each in (r'\+ "r00-n02"', r'- "r00-n05"', r"gpu_limit += 9 -> 200"))
    await tofu.apply()
    assert [each["node"] for each in (await api.read("/tenants/red"))["gpus"]] == ["r00-n01", "r00-n02"]
    await fabric.assert_true_to_database(api, sim)


async def test_a_replacement_and_a_reservation_are_no_drift_for_a_count(tofu, api, sim):
    await tofu.apply(red("gpu_count = 8"))
    failed = (await api.read("/tenants/red"))["gpus"][0]["node"]
    ok(await api.post("/tenants/red/replace", json={"node": failed}))
    await until_reservation(api, ok(await reserve(api, "red", None, day(1), "r02-n18")), state="active")
    await tofu.plan(changes=False)
    await tofu.apply(red("gpu_count = 4"))
    assert (sum((await partitions(sim)).values()), await api.states("r02-n18")) == (8, ["allocated"] * 4)


async def test_an_automatic_repair_is_no_drift_for_a_count(tofu, api, sim):
    await tofu.apply(red("gpu_count = 8").replace("gpu_limit = 200", 'repair = "auto"'))
    failed = (await api.read("/tenants/red"))["gpus"][0]["node"]
    await sim.set_gpu_health(failed, 0, "no_nvlink")
    await api.until_event("tray.replaced")
    assert list((await partitions(sim)).values()) == [12]
    await tofu.plan(changes=False)
    ok(await api.release("red", failed))
    await tofu.plan(changes=False)
    assert list((await partitions(sim)).values()) == [8]


async def test_groups_are_allocations_of_their_own(tofu, sim):
    serving = """resource "fabricmgr_allocation" "serving" {
  tenant    = fabricmgr_tenant.red.name
  group     = "serving"
  gpu_count = 4
}"""
    await tofu.apply(red("gpu_count = 12", serving))
    before = await partitions(sim)
    assert sorted(before.values()) == [4, 12]
    await tofu.apply(red("gpu_count = 8", serving))
    await tofu.apply(red("gpu_count = 8"))
    assert await partitions(sim) == {key: 8 for key, size in before.items() if size == 12}


async def test_a_failure_rolls_back_and_leaves_the_state_true(tofu, sim):
    await tofu.apply(red('gpus = ["r00-n01"]'))
    before = await sim.state()
    await sim.fault("rack01", "refuse")
    assert "device_failed" in await tofu.apply(red('gpus = ["r00-n01", "r01-n01"]'), status=1)
    assert await sim.state() == before
    await tofu.apply()
    assert sorted((await partitions(sim)).values()) == [4, 4]


async def test_a_change_whose_answer_is_lost_is_made_once(tofu, api, sim):
    lost, host, port = [], *api.url.removeprefix("http://").split(":")

    async def relay(reader, writer):
        """Pass one request on, and answer the first of each POST as a proxy that has timed out."""
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        answer, server = await asyncio.open_connection(host, port)
        server.write(head.replace(b"\r\n", b"\r\nConnection: close\r\n", 1) + body)
        reply, line = await answer.read(), head.partition(b"\r\n")[0]
        if line.startswith(b"POST") and line not in lost:
            lost.append(line)
            reply = b"HTTP/1.1 504 Gateway Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        writer.write(reply)
        server.close(), writer.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        tofu.url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        await tofu.apply(red("gpu_count = 8"))
    assert (len(lost), list((await partitions(sim)).values())) == (2, [8])


async def test_the_documented_example_with_a_reservation_a_token_and_the_data_sources(tofu, api, sim):
    example = re.findall(r"```hcl\n(.*?)```", (ROOT / "docs/serve/terraform.md").read_text(), re.S)[1]
    example = example.replace("2027-03-01T00:00Z", day(1)).replace("2027-09-01T00:00Z", day(9))
    said = await tofu.apply(example)
    token = await tofu.output("token")
    assert token not in said + await tofu.run("show")
    async with Api(api.url, token) as theirs:
        assert (await theirs.read("/whoami"))["tenant"] == "acme"
    assert "BlockName=" in await tofu.output("slurm")
    assert list((await partitions(sim, "acme")).values()) == [72]
    (booked,) = await api.items("/reservations")

    assert "0 added, 1 changed, 0 destroyed" in await tofu.apply(example.replace(day(9), day(12)))
    await tofu.run("state", "rm", "fabricmgr_reservation.spring")
    await tofu.run("import", "fabricmgr_reservation.spring", str(booked["id"]))
    assert "0 added, 1 changed, 0 destroyed" in await tofu.apply()
    assert [(each["id"], each["ends_at"][:10]) for each in await api.items("/reservations")] == [
        (booked["id"], day(12)[:10])
    ]
    await tofu.run("destroy", "-auto-approve")
    assert (await partitions(sim, "acme"), await api.items("/reservations", state="booked")) == ({}, [])
    assert await api.items("/tokens") == []
