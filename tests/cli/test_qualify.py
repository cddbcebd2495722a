"""`fabricmgr qualify` touches only idle trays, and leaves the devices as it found them."""

import asyncio
import io
import os
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok, problem
from tests.support.fabric import last_write
from tests.support.qualify import Report, environment, site_file

pytestmark = pytest.mark.slow

DEFAULT = 32766
M_KEY = "51a7ed01"  # the simulator's
QUICK_TO_GIVE_UP = {"device_timeout_s": 5}


@pytest.fixture
def qualify(run, sim, tmp_path, monkeypatch):
    """Runs the command in this process. `site` has the arguments of `site_file`, and other keywords are settings."""

    async def qualify(line="r00-n01 --yes --json", status=0, site=None, **settings):
        for name, value in environment(sim, tmp_path, **settings).items():
            monkeypatch.setenv(name, value)
        return await run(f"qualify {site_file(sim, tmp_path, **site or {})} {line}", status=status)

    return qualify


@pytest.fixture
def program(sim, tmp_path):
    """Starts the command as a process of its own, to be sent signals."""

    @asynccontextmanager
    async def program(**settings):
        line = ["-m", "fabricmgr", "qualify", site_file(sim, tmp_path), "r00-n01", "--yes", "--json"]
        env = os.environ | environment(sim, tmp_path, **settings)
        process = await asyncio.create_subprocess_exec(sys.executable, *line, env=env, stdout=PIPE, stderr=PIPE)
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return program


def journals(folder):
    return list(folder.glob("qualify/*.json"))


async def test_a_factory_fresh_rack_lends_its_trays_and_gets_them_back(qualify, sim, tmp_path):
    await sim.create_pkey("compute", "0x7000", ["r00-n01"], membership="limited")
    await sim.create_pkey("compute", "0x7ffe", ["r00-n09"], name="storage")
    before = await sim.state()
    ran = await qualify("r00-n[01-02] --yes", site={"subnet": {"qos": {"rate_gbps": 100}}})
    assert await sim.state() == before
    assert not journals(tmp_path)
    assert "take 8 GPUs out of the factory default partition" in ran.err
    assert "It got MTU 4 KiB, 100 Gb/s" in ran.out
    assert "not tried     A partition gets the multicast groups" in ran.out
    assert "confirmed     GPUs can leave the factory default partition" in ran.out
    assert "Raise FABRICMGR_SETTLE_S from 0.2 to at least" in ran.out
    assert "seen          A free GPU has no partition id" in ran.out and ran.row("Passed")
    assert not [secret for secret in (sim.token, M_KEY) if secret in ran.out + ran.err]
    writes = await sim.writes()
    assert {node for write in writes for node, _ in write["gpus"]} == {"r00-n01", "r00-n02"}
    assert {write["call"] for write in writes if write["target"] == DEFAULT} == {"add", "remove"}
    assert not [write for write in writes if write["target"] in ("0x7000", "0x7ffe", "0x7fff")]


async def test_a_rack_that_takes_only_uids_passes_with_members_by_uid(qualify, sim):
    await sim.configure("rack00", locations="refuse", id_and_name="refuse")
    await sim.delete_partition("rack00", DEFAULT)
    before = await sim.state()
    report = Report((await qualify(site={"rack": {"members_by": "uid"}, "subnets": False})).out)
    assert (report.outcome, report.having("contradicted")) == ("passed", {("rack00", "other_members_by")})
    assert await sim.state() == before


async def test_a_default_partition_of_uids_and_hgx_nodes(run, tmp_path, monkeypatch):
    login = {"nvlink_username": "admin", "nvlink_password": "a password of the rack"}
    async with Simulator(racks=1, hgx_nodes=2, default_partition="uid", free_delay_s=0.2, **login) as sim:
        for name, value in environment(sim, tmp_path, **login).items():
            monkeypatch.setenv(name, value)
        before = await sim.state()
        report = Report((await run(f"qualify {sim.site_file} r00-n01 h00-n01 --yes --json")).out)
        assert report.says("rack00", "default_partition") == "uid"
        assert not [secret for secret in (sim.token, M_KEY, login["nvlink_password"]) if secret in report.printed]
        assert await sim.state() == before


async def test_a_read_that_times_out_gets_a_longer_timeout_advised(qualify, sim):
    await sim.configure("compute", read_latency_s=5)
    report = Report((await qualify(status=1, read_timeout_s=0.5)).out)
    assert report.says("compute", "ready") == "contradicted" and report.advised("READ_TIMEOUT_S") >= 2


async def test_trays_in_a_partition_or_a_pkey_are_refused(qualify, sim):
    await sim.remove_gpus("rack00", DEFAULT, ["r00-n01"])
    await sim.create_partition("rack00", "theirs", [("r00-n01", 3)], id=7)
    await sim.create_pkey("compute", "0x20", [("r00-n02", 0)])
    await sim.set_gpu_health("r00-n03", 1, "no_nvlink")
    await sim.set_tray("r00-n04", present=False)
    error = (await qualify("r00-n[01-04] --yes", 1)).err
    assert "r00-n01 is in use, in partition 7 of rack00 (theirs)" in error
    assert "r00-n02 is in use, in PKey 0x20 of compute" in error
    assert "r00-n03:1 is not healthy" in error and "lists no GPUs for r00-n04" in error
    assert await sim.writes() == []


async def test_a_controller_that_has_just_started_is_not_believed_to_be_empty(qualify, sim):
    await sim.delete_partition("rack00", DEFAULT)
    await sim.create_partition("rack00", "theirs", ["r00-n01"])
    await sim.restart("rack00", empty_s=1.5)
    assert "r00-n01 is in use" in (await qualify(status=1, warmup_s=60)).err
    assert await sim.writes() == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("r00-n01", "needs your consent"),
        ("r09-n01 --yes", "no node called r09-n01"),
        ("r00-n[01-09] --yes", "Name 1 to 8"),
        ("r00-n01:0 --yes", "whole trays"),
        ("--yes", "name a few idle trays"),
    ],
)
async def test_nothing_is_written_without_consent_and_sound_names(qualify, sim, line, words):
    assert words in (await qualify(line, 1)).err
    assert await sim.writes() == []


async def test_a_dry_run_only_shows_the_plan(qualify, sim, tmp_path):
    assert "compute: create, change and delete PKey 0x7" in (await qualify("r00-n01 --dry-run")).err
    assert (await sim.writes(), journals(tmp_path)) == ([], [])


async def test_a_tray_that_is_taken_while_the_operator_is_asked_is_refused(qualify, sim, monkeypatch, tmp_path):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            asyncio.run_coroutine_threadsafe(sim.create_pkey("compute", "0x20", ["r00-n01"]), loop).result()
            return "y\n"

    loop = asyncio.get_running_loop()
    monkeypatch.setattr("sys.stdin", Terminal())
    assert "r00-n01 is in use" in (await qualify("r00-n01", 1)).err
    assert (await sim.writes(), journals(tmp_path)) == ([], [])


async def test_what_someone_else_takes_meanwhile_stays_theirs(qualify, sim):
    gate = await sim.fault("rack00", "gate_after", call="create")
    running = asyncio.create_task(qualify(status=1, site={"subnets": False}))
    await gate.wait_held()
    await sim.create_partition("rack00", "theirs", [("r00-n01", 3)], id=7)
    await gate.release()
    report = Report((await running).out)
    assert (report.outcome, report.having("contradicted")) == ("incomplete", set())
    assert "partition 7 is someone else's and holds 1.1.1.4 of r00-n01" in report.whole["remarks"][0]
    assert {each["id"]: len(each["gpus"]) for each in await sim.partitions("rack00")} == {7: 1, DEFAULT: 71}


@pytest.mark.parametrize(
    "kind", ["apply_then_fail", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("refuse", "partial", "hang"))]
)
async def test_everything_is_put_back_after_a_write_fails(qualify, sim, kind):
    before = await sim.state()
    faults = [await sim.fault("rack00", kind, call="create"), await sim.fault("compute", kind, call="add")]
    report = Report((await qualify(status=1, **QUICK_TO_GIVE_UP)).out)
    assert [await fault.fired() for fault in faults] == [1, 1]
    assert (report.outcome, report.left) == ("failed", [])
    assert report.says("rack00", "create") == report.says("compute", "create") == "contradicted"
    assert report.says("compute", "delete") == "not_tried"
    assert await sim.state() == before


async def test_a_write_that_lands_after_its_failure_is_waited_for_and_undone(qualify, sim):
    before, late = await sim.state(), await sim.fault("compute", "late", call="add", delay_s=1)
    ran = await qualify(status=1, **QUICK_TO_GIVE_UP)
    assert await late.fired() == 1 and "compute: a write may still land" in ran.err
    assert [(w["call"], w["outcome"]) for w in await sim.writes("compute")] == [
        ("add", "applied"),
        ("delete", "applied"),
    ]
    assert await sim.state() == before


async def test_what_cannot_be_put_back_is_named_and_stays_cordoned_until_a_later_run(qualify, sim, api, aim, tmp_path):
    aim(api.url)
    before = await sim.state()
    await sim.fault("rack00", "refuse", call="delete", count=None)
    report = Report((await qualify(status=4)).out)
    assert report.outcome == "not_restored" and len(journals(tmp_path)) == 1
    stuck = await sim.partitions("rack00")
    assert len(stuck) == 2 and len(report.left) == 3
    for each in stuck:
        named = f"partition {each['id']} ({each['name']}) is still there with {' '.join(each['locations'])} of r00-n01"
        assert any(named in line for line in report.left)
    assert [gpu["cordon"][:17] for gpu in await api.items("/gpus", node="r00-n01")] == ["fabricmgr qualify"] * 4

    await sim.clear_faults()
    assert "needs your consent" in (await qualify("--clean-up", 1)).err
    await qualify("--clean-up --yes")
    assert (await sim.state(), journals(tmp_path), (await api.read("/maintenance"))["cordons"]) == (before, [], [])


async def test_a_server_neither_sells_the_trays_nor_sees_a_breach(qualify, sim, api, aim):
    aim(api.url)
    ok(await api.allocate("blue", "r00-n05", "r01-n05"))
    ok(await api.post("/cordon", json={"gpus": [{"node": "r00-n02", "indices": [1]}], "reason": "ticket 4411"}))
    before, cordons = await sim.state(), (await api.read("/maintenance"))["cordons"]
    gates = [await sim.fault("rack00", "gate_before", call="create"), await sim.fault("compute", "gate_after")]
    running = asyncio.create_task(qualify("r00-n[01-02] --yes --json"))
    await gates[0].wait_held()
    assert {gpu["cordon"][:17] for gpu in await api.items("/gpus", node="r00-n01")} == {"fabricmgr qualify"}
    problem(await api.allocate("gold", "r00-n01"), 409, "gpu_unavailable")
    gates.append(await sim.fault("rack00", "gate_after", call="add"))
    await gates[0].release()
    await gates[1].wait_held()
    await gates[2].wait_held()
    assert (await api.read("/audit"))["verdict"] == "isolated"
    obstacles = [each["obstacles"] for each in (await api.read("/adoption"))["tenants"]]
    assert obstacles and all("is a trial of" in each[0] for each in obstacles)
    await sim.release()
    assert "blue" not in (await running).out
    assert (await sim.state(), (await api.read("/maintenance"))["cordons"]) == (before, cordons)
    assert not [event for event in await api.items("/events/history") if event["type"].startswith("breach")]


async def test_a_servers_records_and_pauses_are_obeyed(qualify, sim, api, aim):
    ok(await api.put("/site", json=sim.site | {"require_wipe": True}))
    ok(await api.allocate("blue", "r00-n01", "r00-n05"))
    ok(await api.release("blue", "r00-n01"))
    since = await last_write(sim)
    assert "Set FABRICMGR_URL and FABRICMGR_TOKEN" in (await qualify(status=1)).err
    aim(api.url)
    assert "r00-n01 is held for a wipe" in (await qualify(status=1)).err
    ok(await api.post("/pause", json={"device": "compute", "reason": "upgrade"}))
    assert "Writes to compute are paused (upgrade)" in (await qualify("r00-n02 --yes", 1)).err
    assert await sim.writes(since=since) == []


@pytest.mark.parametrize(
    "number", [signal.SIGINT, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGTERM, signal.SIGHUP))]
)
async def test_a_signal_ends_the_trials_and_a_second_does_not_end_the_putting_back(program, qualify, sim, number):
    before = await sim.state()
    creating, deleting = [await sim.fault("rack00", "gate_before", call=call) for call in ("create", "delete")]
    async with program() as process:
        await creating.wait_held()
        assert "is running here" in (await qualify("--clean-up --yes", 1)).err
        process.send_signal(number)
        while b"Stopping" not in (line := await process.stderr.readline()):
            assert line
        await creating.release()
        await deleting.wait_held()
        process.send_signal(number)
        await deleting.release()
        report = Report((await process.communicate())[0])
    assert (process.returncode, report.outcome, report.says("rack00", "add")) == (
        128 + number,
        "incomplete",
        "not_tried",
    )
    assert await sim.state() == before


async def test_the_next_run_cleans_up_after_kill_9(program, qualify, sim, tmp_path):
    await sim.configure("compute", ufm_version="6.20.0")  # Its PKeys have no names to be known by.
    before = await sim.state()
    gates = [await sim.fault("rack00", "gate_after", call="create"), await sim.fault("compute", "gate_after")]
    async with program(device_timeout_s=5) as process:
        for gate in gates:
            await gate.wait_held()
        process.kill()
    await sim.clear_faults()
    assert len(await sim.partitions("rack00")) == 2 and len(await sim.pkeys()) == 1
    elsewhere = await qualify(status=1, data_dir=tmp_path / "another machine")
    assert "a trial whose journal is not here" in elsewhere.err
    assert "All that it left has been put back" in (await qualify()).err
    assert (await sim.state(), journals(tmp_path)) == (before, [])
