"""The audit, the report and the reconciler on real OpenSM: behind a UFM with a witness, and by itself."""

import asyncio
import copy
import re
import socket
from functools import partial
from pathlib import Path

import pytest

from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.simulator.fabric import CLOSED
from tests.support.agent import TOKEN, guids, overwrite_table, start_agent
from tests.support.api import eventually, ok, problem, until_passes
from tests.support.command import finished

pytestmark = pytest.mark.fabric

BLUE, GOLD, FREE = ("r00-n01", "r01-n01"), ("r00-n02", "r01-n02"), "r02-n06"


@pytest.fixture(scope="module")
def ufm_site():
    with Simulator(fabric="sample", subnet_manager="ufm") as simulator:
        yield simulator


@pytest.fixture(scope="module")
def opensm_site():
    with Simulator(fabric="sample") as simulator:
        yield simulator


@pytest.fixture
async def sim(request):
    simulator = request.getfixturevalue(f"{getattr(request, 'param', 'ufm')}_site")
    await simulator.reset()
    return simulator


under_opensm = pytest.mark.parametrize("sim", ["opensm"], indirect=True)


@pytest.fixture
def serve(serve, sim):
    return partial(serve, agent_token=sim.token)


@pytest.fixture
def start(serve, sim):
    """Starts a server on which blue and gold each span two racks, and waits until their tables show that."""

    async def start(**settings):
        api = await (await serve(**settings)).set_up(sim.site)
        for tenant, nodes in (("blue", BLUE), ("gold", GOLD)):
            await eventually(lambda nodes=nodes: are_free(api, *nodes))
            ok(await api.allocate(tenant, *nodes))
            await until_table(sim, port(sim, nodes[0]), [await key_of(api, tenant), "0x7fff"])
        return api

    return start


def port(sim, name):
    return next(node["hcas"][0][0] for rack in sim.site["racks"] for node in rack["nodes"] if node["name"] == name)


async def key_of(api, tenant):
    """Its PKey as a full member's table holds it."""
    partitions = (await api.read(f"/tenants/{tenant}/report"))["devices"]
    return hex(0x8000 | int(next(each["partition"] for each in partitions if each["kind"] == "subnet"), 16))


async def are_free(api, *nodes):
    return {state for node in nodes for state in await api.states(node)} == {"free"}


async def until_table(sim, guid, keys):
    async def shows():
        assert await sim.tables([guid]) == {guid: keys}

    await until_passes(shows)


async def until_verdict(api, verdict):
    async def reached():
        audit = await api.read("/audit")
        assert audit["verdict"] == verdict, audit["findings"]
        return audit

    return await until_passes(reached)


async def until_obstacle(api, node, obstacle):
    async def reached():
        assert (await api.items("/gpus", node=node))[0]["obstacle"] == obstacle

    await until_passes(reached)


async def partitions_file(sim):
    return await asyncio.to_thread(Path((await sim.fabric())["partitions_file"]).read_text)


def codes(audit, severity):
    return {each["code"] for each in audit["findings"] if each["severity"] == severity}


async def test_a_broken_file_is_a_breach_though_ufms_record_is_right(sim, start):
    api = await start()
    audit, blue = await api.read("/audit"), await key_of(api, "blue")
    assert (audit["verdict"], audit["findings"], audit["unwitnessed"]) == ("isolated", [], [])
    seen = {each["port"]: each["table"]["pkeys"] for each in audit["ports"]}
    assert len(seen) == 72
    assert seen == await sim.tables(list(seen))
    assert seen[port(sim, BLUE[0])] == [blue, "0x7fff"]
    record, sound = await sim.pkeys(), await partitions_file(sim)

    await sim.write_partitions(";\n", append=True)
    await until_table(sim, port(sim, BLUE[0]), ["0xffff"])
    assert codes(await until_verdict(api, "breached"), "breach") == {"port_table_differs"}
    assert await sim.pkeys() == record
    await api.until_event("breach.port_table_differs", tenant="gold")
    metrics = (await api.get(f"{api.url}/metrics")).text
    assert re.search(r'audit_findings\{code="port_table_differs",device="compute",severity="breach"\} 1', metrics)
    status, printed = await finished(api, "report", "blue")
    assert (status, "0xffff" in printed) == (4, True)

    await sim.write_partitions(sound)
    await until_verdict(api, "isolated")
    await until_obstacle(api, FREE, None)


@under_opensm
async def test_damage_in_our_entries_is_a_breach_and_the_driver_closes_the_fabric_again(sim, start):
    api = await start()
    one, other, blue = port(sim, BLUE[0]), port(sim, GOLD[0]), await key_of(api, "blue")
    sound = await partitions_file(sim)
    ok(await api.post("/pause", json={"reason": "so that the open fabric can be seen"}))
    await sim.write_partitions(sound.replace(one, f"{one} ;\n;\n", 1))
    await until_table(sim, one, ["0xffff"])
    audit = await until_verdict(api, "breached")
    assert ("port_table_differs" in codes(audit, "breach"), codes(audit, "unverified")) == (
        True,
        {"partitions_file_damaged"},
    )
    assert "gv.cfg" not in str(audit)
    await api.until_event("breach.port_table_differs", tenant="blue")
    assert await sim.can_talk(one, other)

    ok(await api.post("/resume", json={}))
    await until_verdict(api, "isolated")
    await until_table(sim, one, [blue, "0x7fff"])
    assert not await sim.can_talk(one, other)
    assert await partitions_file(sim) == sound


@under_opensm
async def test_damage_that_no_tenants_pkey_covers_is_mended(sim, start):
    api = await start()
    sound = await partitions_file(sim)
    for tenant, nodes in (("blue", BLUE), ("gold", GOLD)):
        ok(await api.release(tenant, *nodes))
    empty = await partitions_file(sim)
    begin, *_, end = sound.removeprefix(empty).strip().splitlines()
    await sim.write_partitions(f"{empty}{begin}\n;\n{end}\n")
    await api.until_event("repair.tables")
    await until_table(sim, port(sim, FREE), ["0x7fff"])
    assert await partitions_file(sim) == empty
    assert await api.items("/events/history", type="drift.partitions_file_damaged")


@under_opensm
async def test_a_mistake_in_the_administrators_lines_is_reported_and_left_alone(sim, start):
    api = await start()
    await sim.write_partitions(broken := ";\n" + await partitions_file(sim))
    await until_table(sim, port(sim, BLUE[0]), ["0xffff"])
    audit = await until_verdict(api, "breached")
    (advice,) = (each["detail"] for each in audit["findings"] if each["code"] == "partitions_file_invalid")
    assert "line 1" in advice
    await api.until_event("drift.partitions_file_invalid")
    headers = await api.headers_for("tenant", "blue")
    for path in ("/audit", "/tenants/blue/report", "/events/history"):
        assert "line 1" not in str(ok(await api.get(path, headers=headers)))
    assert await partitions_file(sim) == broken


async def test_a_tenant_is_shown_its_own_tables_and_nobody_elses_keys_or_ports(sim, start):
    api = await start()
    blue, gold, mine = await key_of(api, "blue"), await key_of(api, "gold"), port(sim, BLUE[0])
    await sim.write_partitions(f"stray={int(gold, 16) & 0x7FFF:#x} : {mine}=full ;\n", append=True)
    await until_table(sim, mine, [blue, "0x7fff", gold])
    await api.until_event("breach.port_table_differs", tenant="blue")
    headers = await api.headers_for("tenant", "blue")
    report = ok(await api.get("/tenants/blue/report", headers=headers))
    (subnet,) = (each for each in report["devices"] if each["kind"] == "subnet")
    table = subnet["members"][0]["table"]
    assert (report["verdict"], subnet["rests_on"]) == ("breached", "tables")
    assert (table["pkeys"], table["other_pkeys"]) == ([blue, "0x7fff"], 1)
    page = (await api.get("/tenants/blue/report.html", headers=headers)).text
    assert f"{blue} 0x7fff" in page
    audit = ok(await api.get("/audit", headers=headers))
    assert {each["tenant"] for each in audit["ports"]} == {"blue"}
    for shown in (report, page, audit, ok(await api.get("/events/history", headers=headers))):
        for secret in ("gold", gold, hex(int(gold, 16) & 0x7FFF), port(sim, GOLD[0])):
            assert not re.search(rf"\b{secret}\b", str(shown))
    assert gold in str(await api.read("/audit"))


async def test_a_tray_that_changes_hands_before_the_sweep_is_no_breach_and_not_isolated(sim, start):
    api = await start(sweep_lag_s=600)
    tray, blue, gold = "r02-n01", await key_of(api, "blue"), await key_of(api, "gold")
    ok(await api.allocate("blue", tray))
    await until_table(sim, port(sim, tray), [blue, "0x7fff"])
    await sim.set_opensm(up=False)
    ok(await api.release("blue", tray))
    ok(await api.allocate("gold", tray))
    audit = await api.read("/audit")
    assert await sim.can_talk(port(sim, tray), port(sim, BLUE[0]))
    assert (audit["verdict"], codes(audit, "unverified")) == ("unverified", {"changing"})
    await api.until_event("drift.no_master_sm")
    await sim.set_opensm(up=True)
    await until_table(sim, port(sim, tray), [gold, "0x7fff"])
    await until_verdict(api, "isolated")
    history = await api.items("/events/history")
    assert {each["type"] for each in history if each["type"].startswith(("breach", "drift"))} == {"drift.no_master_sm"}


async def test_a_sweep_that_never_comes_keeps_a_free_tray_unsold_and_makes_a_sold_one_a_breach(sim, serve, start):
    api = await start(sweep_lag_s=600)
    blue = await key_of(api, "blue")
    ok(await api.allocate("blue", "r02-n01", FREE))
    await until_table(sim, port(sim, FREE), [blue, "0x7fff"])
    await sim.set_opensm(up=False)
    ok(await api.release("blue", "r02-n01", FREE))
    ok(await api.allocate("gold", "r02-n01"))
    await api.stop()
    api = await serve(sweep_lag_s=0)
    assert codes(await until_verdict(api, "breached"), "breach") == {"port_table_differs"}
    await until_obstacle(api, FREE, "port_table_differs")
    assert "table" in problem(await api.allocate("gold", FREE), 409, "gpu_unavailable")["detail"]
    await sim.set_opensm(up=True)
    await until_obstacle(api, FREE, None)
    await until_verdict(api, "isolated")


async def test_a_witness_that_hangs_stops_neither_allocations_nor_repairs(sim, serve):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        site = copy.deepcopy(sim.site)
        site["subnets"][0]["witness"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        api = await serve(read_timeout_s=3600)
        await api.set_up(site)
        ok(await api.allocate("blue", *BLUE))
        (pkey,) = set(await sim.pkeys()) - {"0x7fff"}
        await sim.add_ports("compute", pkey, guids=[port(sim, FREE)])
        await api.until_event("repair.done")
        assert port(sim, FREE) not in str((await sim.pkeys())[pkey])


async def test_a_witness_that_is_down_makes_the_verdict_unverified(sim, start):
    api = await start()
    await sim.set_agent(up=False)
    await api.until_event("drift.witness_unreachable")
    ok(await api.allocate("blue", FREE))
    for found in (await api.read("/audit"), await api.read("/tenants/gold/report")):
        assert (found["verdict"], codes(found, "unverified")) == ("unverified", {"witness_unreachable"})
    assert "127.0.0.1" not in str(found)
    assert {"check": "witness", "status": "error"}.items() <= (await doctor(api, "witness")).items()
    await sim.set_agent(up=True)
    await until_verdict(api, "isolated")
    assert (await doctor(api, "witness"))["status"] == "ok"


async def doctor(api, check):
    return next(each for each in (await api.read("/doctor"))["checks"] if each["check"] == check)


@under_opensm
async def test_a_tenant_can_leave_a_port_that_is_down_and_it_is_not_sold_until_it_reads_clean(sim, start):
    api = await start(ufm_poll_s=2)
    ok(await api.allocate("blue", FREE))
    await sim.set_port(port(sim, FREE), up=False)
    ok(await api.release("blue", FREE))
    assert "table" in problem(await api.allocate("gold", FREE), 409, "gpu_unavailable")["detail"]
    left = 72 - 4 * len(BLUE + GOLD)
    assert (await api.post("/tenants/gold/allocate?dry_run=true", json={"count": left})).status_code == 409
    assert (await api.read("/audit"))["verdict"] == "isolated"
    await sim.set_port(port(sim, FREE), up=True)
    await until_obstacle(api, FREE, None)
    assert await sim.tables([port(sim, FREE)]) == {port(sim, FREE): ["0x7fff"]}
    await eventually(lambda: fits(api, left))


async def fits(api, count):
    return (await api.post("/tenants/gold/allocate?dry_run=true", json={"count": count})).is_success


@under_opensm
async def test_nothing_is_sold_under_an_agent_that_has_never_answered(sim, serve):
    await sim.set_agent(up=False)
    api = await serve()
    warnings = ok(await api.put("/site", json=sim.site))["warnings"]
    assert any(each.startswith("Not encrypted: compute") for each in warnings)
    await api.until_state("rack02", "ready")
    await until_obstacle(api, FREE, "port_unread")
    await sim.set_agent(up=True)
    await until_obstacle(api, FREE, None)


async def under_agent(serve, agent, nodes=()):
    """A server whose site is this agent's subnet, and these HGX nodes."""
    api = await serve(agent_token=TOKEN)
    racks = [{"name": "hgx", "mode": "manage", "nodes": nodes}] if nodes else []
    site = {"subnets": [{"name": "compute", "url": f"opensm+{agent.url}", "mode": "manage"}], "racks": racks}
    return await api.set_up(site)


@pytest.mark.parametrize(("code", "advice"), [("unknown_sm", "--peer"), ("standby_differs", "Make them the same")])
async def test_a_standby_that_would_apply_another_file_is_reported(serve, ib, code, advice):
    standby = await asyncio.to_thread(ib.add_standby, f"{CLOSED}old=0x200 : ALL=full ;\n")
    flags = ["--peer", (await asyncio.to_thread(start_agent, ib, sm=standby)).url] if code == "standby_differs" else []
    api = await under_agent(serve, await asyncio.to_thread(start_agent, ib, *flags, sm=ib.sm))
    assert advice in (await api.until_event(f"drift.{code}"))["detail"]
    assert codes(await api.read("/audit"), "warning") == {code}
    assert (await doctor(api, code))["status"] == "warning"


async def test_a_free_ports_table_that_was_changed_behind_opensms_back_is_written_again(serve, ib):
    (victim, *_) = ports = sorted(guids(ib, FREE))
    agent = await asyncio.to_thread(start_agent, ib, sm=ib.sm)
    api = await under_agent(serve, agent, [{"name": FREE, "hcas": [[each] for each in ports]}])
    ok(await api.post("/pause", json={"reason": "so that the table can be seen"}))
    await asyncio.to_thread(overwrite_table, ib, victim, [0xFFFF])
    await until_obstacle(api, FREE, "port_table_differs")
    metrics = (await api.get(f"{api.url}/metrics")).text
    assert 'fabricmgr_ports_withheld{device="compute",reason="port_table_differs"} 1' in metrics
    assert ib.table(victim) == [0xFFFF]
    ok(await api.post("/resume", json={}))
    await api.until_event("repair.tables")
    await until_obstacle(api, FREE, None)
    assert ib.table(victim) == [0x7FFF]
