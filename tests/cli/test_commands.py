import asyncio
import io
import sys
from contextlib import closing

from fabricmgr.cli import output
from fabricmgr.client import Client
from fabricmgr.models import sitefile
from fabricmgr.models.site import Site
from fabricmgr.store.events import events
from fabricmgr.store.evidence import metrics
from tests.support.api import ok


class Keyboard(io.StringIO):
    """A terminal on which `meanwhile` happens before the answer is typed."""

    def __init__(self, answer, meanwhile=lambda: None):
        super().__init__(answer)
        self.meanwhile = meanwhile

    def isatty(self):
        return True

    def readline(self):
        self.meanwhile()
        return super().readline()


async def test_a_tenant_from_first_gpu_to_last(cli, sim):
    before = await sim.state()
    planned = await cli("allocate blue 'r00-n[01-02]' r01-n01:0-2 --dry-run")
    assert "+ r00-n[01-02]:0-3 r01-n01:0-2  (11 GPUs)" in planned.out
    assert " ".join(planned.row("compute")) == "compute create PKey 0x100 with 11 ports"
    assert await sim.state() == before

    done = (await cli("allocate blue 'r00-n[01-02]' r01-n01:0-2 --json")).json
    assert (done["state"], done["added"][2]) == ("succeeded", {"node": "r01-n01", "indices": [0, 1, 2]})
    assert (await cli("tenant list")).row("blue")[:6] == ["blue", "11", "-", "rack[00-01]", "0x100", "verified"]
    assert (await cli("tenant show blue")).row("GPUs") == ["GPUs", "11", "r00-n[01-02]:0-3", "r01-n01:0-2"]
    assert (await cli("racks")).row("rack01")[:6] == ["rack01", "ready", "manage", "healthy", "72", "69"]
    assert (await cli("racks rack01")).row("r01-n01")[3:7] == ["blue", "blue", "blue", "(free)"]
    assert (await cli("racks --map")).row("rack00")[:4] == ["rack00", "BBBB", "BBBB", "····"]
    assert (await cli("subnets")).row("compute")[:5] == ["compute", "ready", "manage", "216", "0"]
    assert len((await cli("gpus --tenant blue")).out.splitlines()) == 1 + 11
    assert (await cli(f"operations {done['id']}")).row("rack01")[-4] == "done"
    assert (await cli("operations --since 1h")).row(done["id"])[3:7] == ["blue", "allocate", "+11", "succeeded"]
    assert (await cli("operations --until 1h --json")).json == []

    etag = (await cli("tenant show blue")).row("ETag")[1]  # pasted into a shell, it loses its quotes
    assert "- r00-n02:0-3" in (await cli(f"release blue r00-n02 --if-match {etag}")).out
    assert (await cli(f"release blue r00-n01 --if-match {etag} --json", status=1)).json["code"] == "stale"
    assert "(8 GPUs)" in (await cli("allocate gold --count 8 --segment 2")).out
    assert "(4 GPUs)" in (await cli("release gold --count 4")).out
    for careless in ("set blue", "set blue ''", "set blue r00-n01 --none", "release blue", "tenant delete blue"):
        assert (await cli(careless, status=1)).error
    assert (await cli("tenant show blue --json")).json["gpu_count"] == 7
    await cli("set blue --none")
    assert "Deleted gold." in (await cli("tenant delete gold --force")).out
    assert "Deleted blue." in (await cli("tenant delete blue")).out
    assert await sim.state() == before


async def test_failures_reach_the_exit_status(cli, api, sim):
    fault = await sim.fault("compute", "refuse", count=2)
    failed = await cli("allocate blue r00-n01 r01-n01", status=1)
    assert "rolled_back" in failed.out and "failed" in failed.out
    assert "compute" in failed.error and "safe to try again" in failed.error
    problem = (await cli("allocate blue r00-n01 r01-n01 --json", status=1)).json
    assert (problem["code"], problem["operation"]["state"]) == ("device_failed", "rolled_back")
    assert await fault.fired() == 2

    await cli("allocate blue r00-n01")
    assert (await cli("audit")).row("isolated")
    await sim.down("rack00")
    await api.until_state("rack00", "unavailable")
    assert (await cli("audit --json", status=3)).json["verdict"] == "unverified"
    assert "next attempt" in " ".join((await cli("racks")).row("rack00"))
    assert "unavailable: rack00 is drawn as last read" in (await cli("racks --map")).out
    refusal = (await cli("release blue r00-n01 --json", status=1)).json
    assert refusal["code"] == "device_unavailable" and "abandon it" in refusal["detail"]
    assert "abandon" not in (await cli("allocate blue r00-n02", status=1)).error
    assert (await cli("release blue r00-n01 --abandon rack00")).row("rack00")[4] == "deferred"


async def test_a_stuck_rollback_says_why(cli, api, sim):
    await sim.fault("compute", "refuse")
    refusals = await sim.fault("rack00", "refuse", call="delete", count=None)
    operation = (await cli("allocate blue r00-n01 r01-n01 --json", status=1)).json["operation"]
    await api.until_operation(operation, "stuck")
    assert await refusals.fired() >= 3
    shown = await cli(f"operations {operation['id']}")
    assert "rack00 is not rolled back yet: the controller rejected" in shown.out + shown.err


async def test_a_database_that_was_put_back_is_checked_before_writes_resume(cli, api, sim):
    for flags in ("", "rack00 --restored", "--restored --reason why"):
        assert "--restored alone" in (await cli(f"pause {flags}", status=1)).error
    await cli("pause --restored")
    await sim.down("rack00")
    assert "bring the devices back" in (await cli("resume", status=1)).error


async def test_a_discovery_that_finds_no_tray_writes_no_sheet(cli, sim, tmp_path):
    await sim.down("rack00")
    failed = await cli(f"site discover {sim.site['racks'][0]['controller']} --sheet {tmp_path}/trays.csv", status=1)
    assert "cannot be read" in failed.error and not (tmp_path / "trays.csv").exists()


async def test_a_breach_has_its_own_exit_status(run, aim, api, serve, sim):
    ok(await api.allocate("blue", "r00-n01"))
    await api.stop()
    aim((await serve(reconcile=False)).url)
    (partition,) = (await sim.state())["racks"]["rack00"]["partitions"]
    await sim.call("edit_partition", rack="rack00", call="add", id=partition["id"], gpus=["r00-n02"])
    assert (await run("audit", status=4)).row("breach ")[:3] == ["breach", "rack00", "blue"]


async def test_slow_work_shows_each_device(run, aim, serve, sim, monkeypatch):
    aim((await (await serve(device_timeout_s=120)).set_up(sim.site)).url)
    screen = io.StringIO()
    monkeypatch.setattr(output, "err", type(output.err)(file=screen, force_terminal=True, force_interactive=True))
    gate = await sim.fault("rack01", "gate_before")
    command = asyncio.create_task(run("allocate blue r00-n01 r01-n01"))
    await gate.wait_held()
    async with asyncio.timeout(60):
        while "2 OF 3 DONE" not in screen.getvalue():
            await asyncio.sleep(0.02)
    await gate.release()
    assert "succeeded" in (await command).out


async def test_giving_up_default_partitions_needs_consent(run, aim, serve, sim, monkeypatch, tmp_path):
    api = await serve()
    aim(api.url)
    apply, loop = f"site apply {sim.site_file}", asyncio.get_running_loop()
    assert "add rack rack02 with 18 nodes" in (await run(f"{apply} --dry-run")).out
    assert "--yes" in (await run(apply, status=1)).error
    monkeypatch.setattr(sys, "stdin", Keyboard("\n"))
    assert "default partition of 3 racks? [y/N]" in (await run(apply, status=1)).err

    def someone_else_applies():
        ok(asyncio.run_coroutine_threadsafe(api.put("/site", json={"racks": [], "share_nodes": False}), loop).result())

    monkeypatch.setattr(sys, "stdin", Keyboard("y\n", someone_else_applies))
    assert (await run(f"{apply} --json", status=1)).json["code"] == "stale"
    assert (await api.items("/racks"), await sim.writes()) == ([], [])

    monkeypatch.setattr(sys, "stdin", Keyboard("y\n"))
    assert "Applied 5 changes." in (await run(apply)).out
    shown = tmp_path / "shown.yaml"
    shown.write_text((await run("site show")).out)
    assert sitefile.load(shown.read_bytes()) == Site.model_validate(sim.site)
    assert (await run("site apply", shown)).out == "Nothing differs.\n"
    assert (await run("trust rack00 --json")).json["name"] == "rack00"


async def test_tenant_settings_and_hostile_text(cli):
    hostile = "[bold]x[/oops] :smile: \x1b[2J\x9b\u202e\nnext"
    await cli("tenant create 010 --label team=a=b --label old=1 --gpu-limit 8 --description", hostile)
    for command in ("tenant list", "tenant show 010"):
        assert r"[bold]x[/oops] :smile: \x1b[2J\x9b\u202e\nnext" in (await cli(command)).out
    changed = (await cli("tenant update 010 --label new=2 --remove-label old --gpu-limit none --json")).json
    assert changed["labels"] == {"team": "a=b", "new": "2"}
    assert (changed["description"], changed["gpu_limit"]) == (hostile, None)
    for name in ("..", "blue/gpus", "blue?force=true", "blue#"):
        assert (await cli("tenant delete", name, status=1)).error
    assert [each["name"] for each in (await cli("tenant list --json")).json] == ["010", "blue", "gold"]


async def test_tokens(cli, api, monkeypatch, tmp_path):
    file = tmp_path / "token"
    file.write_text((await cli("token create ci --role tenant --tenant blue --expires 30d")).out)
    id, *listed = (await cli("token list")).out.splitlines()[-1].split()
    assert listed[:3] == ["ci", "tenant", "blue"]

    async def as_ci(line, status=0):
        with monkeypatch.context() as patch:
            patch.delenv("FABRICMGR_TOKEN")
            patch.setenv("FABRICMGR_TOKEN_FILE", str(file))
            return await cli(line, status=status)

    assert (await as_ci("whoami")).row("Tenant") == ["Tenant", "blue"]
    assert "needs the role" in (await as_ci("racks", 1)).error
    await cli("token revoke", id)
    assert (await as_ci("whoami --json", 1)).json["code"] == "unauthenticated"


async def test_events_are_listed_oldest_first(cli):
    first, second = (await cli("events --type tenant --json")).json
    assert (first["tenant"], second["tenant"]) == ("blue", "gold")
    assert (await cli(f"events --type tenant --after {first['id']} --json")).json == [second]
    assert (await cli("events --type tenant --limit 1")).out.split()[0] == str(second["id"])


async def test_following_what_has_yet_to_happen_works_after_old_events_have_gone(cli, api, monkeypatch):
    async with api.plane.database.statements() as tx:
        await metrics.tally(tx)
        await events.prune(tx, -1)
    loop, follow = asyncio.get_running_loop(), Client.follow_events

    def just_one(client, *arguments, **filters):
        ok(asyncio.run_coroutine_threadsafe(api.post("/pause", json={"reason": "firmware"}), loop).result())
        with closing(follow(client, *arguments, **filters)) as stream:
            yield next(stream)

    monkeypatch.setattr(Client, "follow_events", just_one)
    assert (await cli("events --follow --json --severity warning")).json["type"] == "maintenance.paused"


async def test_adopting_everything_fails_only_if_something_stands_in_the_way(cli, sim):
    assert (await cli("adopt --all")).out == "Nothing is left to adopt.\n"
    assert (await cli("recovery take fabric --all --json")).json["tenants"] == []
    await sim.create_pkey("compute", "0x20", ["r00-n01"], name="stray")
    for flags in ("--yes", "--dry-run", "--json"):
        assert "Nothing can be adopted" in (await cli(f"adopt --all {flags}", status=1)).error
    await sim.create_partition("rack01", "lab", ["r01-n01"])
    assert "Adopted 1 tenant. No device was written to. Left out: stray." in (await cli("adopt --all --yes")).out


async def test_a_misspelt_filter_is_not_an_empty_list(cli, aim, api):
    for flag in ("--rack", "--node", "--tenant"):
        assert "called 'nope'" in (await cli(f"gpus {flag} nope", status=1)).error
    assert (await cli("gpus --rack rack00 --node r00-n01 --tenant blue --json")).json == []
    aim(api.url, (await cli("token create theirs --role tenant --tenant blue")).out.strip())
    assert (await cli("gpus --rack rack00 --node r00-n01 --json")).json == []


async def test_a_refusal_names_each_tray_once(cli):
    await cli("allocate blue r00-n01 r00-n02:1")
    refusal = (await cli("allocate gold 'r00-n[01-03]'", status=1)).error
    assert "r00-n01:0,1,2,3 belongs to blue, r00-n02:1 belongs to blue." in refusal


async def test_doctor_says_when_there_is_nothing_to_check(cli, tmp_path):
    (tmp_path / "site.yaml").write_text("racks: []")
    assert "no devices to check" in (await cli("doctor", tmp_path / "site.yaml")).out
