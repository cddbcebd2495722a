"""The report notices each of the simulator's behaviours. Oddities that can be told apart share one run."""

import asyncio
import io
from contextlib import redirect_stdout
from typing import NamedTuple

import pytest

from fabricmgr.cli.main import main
from fabricmgr_adapters.simulator.behaviour import Behaviour
from tests.support.qualify import Report, environment, site_file


class Oddity(NamedTuple):
    run: str
    device: str
    setting: str
    value: object
    entry: str  # the assumption or variant that shows it
    says: str
    words: str = ""


NO = "contradicted"
ODDITIES = [
    Oddity("older", "rack01", "silent", True, "stream", NO, "silent"),
    Oddity("versions", "rack00", "control_plane", "degraded", "control_plane", "degraded"),
    Oddity("versions", "rack00", "partition_health", "unhealthy", "healthy", NO, "unhealthy"),
    Oddity("versions", "rack00", "controller_health", "degraded", "sound", NO, "degraded"),
    Oddity("versions", "rack00", "max_partitions", 4, "room", NO, "takes 4"),
    Oddity("versions", "rack00", "conflict_codes", "new", "conflict_codes", "refused", "return code 25"),
    Oddity("versions", "rack00", "without_hello", "code", "without_hello", "code", "return code 10"),
    Oddity("versions", "rack00", "hello_scope", "gateway", "hello_scope", "gateway"),
    Oddity("versions", "rack00", "missing_partition", "empty", "missing_partition", "empty"),
    Oddity("versions", "rack00", "absent_gpus", "uid_zero", "absent_gpus", "uid_zero"),
    Oddity("versions", "rack00", "free_partition_id", "zero", "free_partition_id", "zero"),
    Oddity("versions", "rack01", "subscribe", "not_supported", "stream", NO, "return code 4"),
    Oddity("versions", "rack01", "locations", "refuse", "create", NO),
    Oddity("versions", "rack02", "no_heartbeats", True, "stream", NO, "no heartbeats"),
    Oddity("versions", "rack02", "id_and_name", "refuse", "add", NO),
    Oddity("versions", "compute", "ufm_version", "6.20.0", "keeps_name", NO),
    Oddity("versions", "compute", "early_partition_name", "400", "early_partition_name", "refused", "HTTP 400"),
    Oddity("versions", "compute", "default_membership", "full", "default_limited", NO, "full"),
    Oddity("versions", "compute", "absent_pkey", "404", "absent_pkey", "404"),
    Oddity("versions", "compute", "unknown_guid", "404", "unknown_guid", "refused", "HTTP 404"),
    Oddity("versions", "compute", "remove_non_member", "400", "remove_non_member", "refused", "HTTP 400"),
    Oddity("versions", "compute", "down_ports", "missing", "down_ports", "missing"),
    Oddity("versions", "compute", "link_width_prefix", "", "link_width_prefix", "none"),
    Oddity("older", "compute", "last_updated", "null", "announces", NO),
    Oddity("versions", "compute", "sm_keys", "factory", "keys", NO, "m_key"),
    Oddity("versions", "compute", "qos_on_add", "ignore", "qos_on_add", "ignore", "MTU 2 KiB"),
    Oddity("versions", "compute", "switchless_link", True, "switchless_link", "some"),
    Oddity("older", "rack00", "subscribe", "unimplemented", "stream", NO, "UNIMPLEMENTED"),
    Oddity("older", "rack00", "partition_health", "degraded_bandwidth", "healthy", NO, "degraded_bandwidth"),
    Oddity("older", "compute", "ufm_version", "6.18.0", "early_partition_name", "accepted"),
    Oddity("older", "compute", "default_membership", "unreported", "default_limited", NO, "does not report"),
    Oddity("older", "compute", "remove_non_member", "404", "remove_non_member", "refused", "HTTP 404"),
    Oddity("versions", "compute", "last_updated", "microseconds", "last_updated", "microseconds"),
    Oddity("stopped", "rack00", "control_plane", "standby", "ready", NO, "standby"),
    Oddity("stopped", "rack01", "control_plane", "unconfigured", "ready", NO, "unconfigured"),
    Oddity("stopped", "rack02", "control_plane", "offline", "ready", NO, "offline"),
    Oddity("stopped", "compute", "html_503", True, "ready", NO, "only its web server"),
    Oddity("misdirected", "rack00", "control_plane", "error", "ready", NO, "error"),
    Oddity("misdirected", "compute", "virtual_host", "ufm.example.net", "ready", NO, "421"),
]
DELAYS = {
    "read_lag_s": ("rack00", 1.5, "write_shows"),
    "free_delay_s": ("rack01", 2, "gpus_free"),
    "write_latency_s": ("rack02", 0.5, "write"),
    "read_latency_s": ("compute", 0.3, "read"),
}
ON_THEIR_OWN = {"serial_writes", "sweep_s"}  # The second needs a witness: see tests/fabric/test_qualify.py.


@pytest.fixture(scope="module")
def reports(three_racks, tmp_path_factory):
    """Gives each run's report, made once. Every run must leave the devices as it found them."""
    sim, made = three_racks, {}

    async def make(run):
        await sim.reset()
        for rack in ("rack00", "rack01", "rack02"):
            await sim.delete_partition(rack, 32766)
        await sim.set_tray("r00-n18", present=False)
        for each in (each for each in ODDITIES if each.run == run):
            await sim.configure(each.device, **{each.setting: each.value})
        for setting, (device, seconds, _) in DELAYS.items() if run == "delays" else ():
            await sim.configure(device, **{setting: seconds})
        if run == "queues":
            await sim.configure(write_latency_s=0.4)
            await sim.configure(["rack00", "compute"], serial_writes=True)
        before, folder = await sim.state(), tmp_path_factory.mktemp(run)
        line = ["qualify", str(site_file(sim, folder)), "r00-n01", "r01-n01", "r02-n01", "--yes", "--json"]
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
            for name, value in environment(sim, folder).items():
                patch.setenv(name, value)
            await asyncio.to_thread(main, line)
        assert (await sim.state(), await sim.violations()) == (before, [])
        made[run] = Report(printed.getvalue())
        made[run].writes = await sim.writes()

    async def report(run):
        if run not in made:
            await make(run)
        return made[run]

    return report


def test_every_behaviour_of_the_simulator_is_covered():
    assert {each.setting for each in ODDITIES} | DELAYS.keys() | ON_THEIR_OWN == Behaviour.model_fields.keys()


@pytest.mark.parametrize(
    "odd",
    # That run waits out two silences.
    [pytest.param(odd, marks=[pytest.mark.slow] * (odd.run == "older")) for odd in ODDITIES],
    ids=lambda odd: f"{odd.setting}={odd.value}",
)
async def test_an_oddity_is_noticed_where_it_is_and_nowhere_else(reports, odd):
    def shows(report):
        return (
            report.says(odd.device, odd.entry) == odd.says
            and odd.words in report.entry(odd.device, odd.entry)["detail"]
        )

    assert shows(found := await reports(odd.run)), found.device(odd.device)
    assert not shows(await reports("plain"))


async def test_a_plain_site_contradicts_nothing_and_says_what_was_not_tried(reports):
    report = await reports("plain")
    assert (report.outcome, report.having("contradicted")) == ("passed", set())
    untried = {"default_lends", "default_deleted", "tables_follow"}
    assert {id for _, id in report.having("not_tried")} == untried
    assert all(report.entry(device, id)["detail"] for device, id in report.having("not_tried"))
    assert [report.says(rack, "absent_gpus") for rack in ("rack00", "rack01")] == ["missing", None]
    assert report.says("compute", "down_ports") == "listed"


async def test_a_controller_that_refuses_our_way_of_naming_gpus_gets_the_other_advised(reports):
    report = await reports("versions")
    assert report.outcome == "failed"
    for rack in ("rack01", "rack02"):
        assert "set `members_by: uid`" in report.device(rack)["stopped"]
        assert report.says(rack, "exclusive") == "not_tried"
    assert report.says("compute", "qos") == "confirmed"
    assert report.entry("rack01", "stream")["needed"] is False


async def test_nothing_is_written_while_a_device_cannot_be_read(reports):
    report = await reports("misdirected")
    assert (report.outcome, report.writes) == ("failed", [])
    assert report.having("confirmed") == {("rack01", "ready"), ("rack02", "ready")}


@pytest.mark.slow
@pytest.mark.parametrize("setting", DELAYS)
async def test_a_delay_is_measured(reports, setting):
    device, seconds, measure = DELAYS[setting]
    report = await reports("delays")
    assert report.timing(device, measure)["longest_s"] >= 0.6 * seconds
    assert report.outcome == "passed"
    assert report.having("contradicted") == {("rack00", "shows_at_once"), ("rack01", "free_at_once")}
    assert report.advised("READ_TIMEOUT_S" if measure == "read" else "DEVICE_TIMEOUT_S") >= 2.4 * seconds


@pytest.mark.slow
async def test_writes_that_queue_are_told_from_writes_that_overlap(reports):
    report = await reports("queues")
    said = [report.says(device, "serial_writes") for device in ("rack00", "compute", "rack01")]
    assert said == ["serial", "serial", "overlapping"]
