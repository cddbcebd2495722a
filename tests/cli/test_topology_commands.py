import fcntl
import os

import pytest

from fabricmgr.cli.app import Failed
from fabricmgr.cli.delivery import Delivery, deliver
from tests.support.api import eventually, ok
from tests.support.command import running

pytestmark = pytest.mark.slow


async def test_a_watch_keeps_the_file_current_and_retries_its_command(api, tmp_path):
    token = ok(await api.post("/tokens", json={"name": "slurm", "role": "tenant", "tenant": "blue"}))
    file, loaded, attempts, gate = (tmp_path / name for name in ("topology.conf", "loaded", "attempts", "gate"))
    file.write_text("old")
    file.chmod(0o640)
    command = f"echo >> {attempts}; test -e {gate} && cp {file} {loaded}"
    arguments = ["topology", "blue", "--format", "slurm-block", "--output", file, "--on-change", command]

    async def until_loaded(nodes):
        async def has_them():
            return loaded.exists() and f"Nodes={nodes}\n" in loaded.read_text()

        await eventually(has_them)

    async def failed_twice():
        return attempts.exists() and len(attempts.read_text()) >= 2

    async with running(api, *arguments, "--watch", "--interval", "0.2", token=token["token"]) as watch:
        assert b"has no NVLink partition" in await watch.stderr.readline()
        assert file.read_text() == "old"
        ok(await api.allocate("blue", "r00-n01"))
        await eventually(failed_twice)
        gate.touch()
        await until_loaded("r00-n01")
        ok(await api.allocate("blue", "r00-n02"))
        await until_loaded("r00-n[01-02]")
        ok(await api.delete(f"/tokens/{token['id']}"))
        assert await watch.wait() == 1
    assert file.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["attempts", "gate", "loaded", "topology.conf"]


async def test_a_command_that_hangs_holds_up_no_change_and_ends_with_the_watch(api, tmp_path):
    file, lock = tmp_path / "nodes_config.cfg", tmp_path / "lock"
    arguments = ["topology", "blue", "--format", "imex", "--output", file, "--watch", "--interval", "0.1"]

    async def hanging():
        return lock.exists() and is_locked(lock)

    async def ended():
        return not is_locked(lock)

    async def current():
        return file.read_text() == "r00-n01\nr00-n02\n"

    ok(await api.allocate("blue", "r00-n02"))
    async with running(api, *arguments, "--on-change", f"flock {lock} sleep 300; true") as watch:
        await eventually(hanging)
        ok(await api.allocate("blue", "r00-n01"))
        await eventually(current)
        said = [await watch.stderr.readline() for _ in range(3)]
        assert b"moves r00-n02 to another line" in said[2]
        assert await hanging()
    await eventually(ended)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_command_past_its_limit_is_stopped_reported_and_still_owed(tmp_path, capsys):
    file = tmp_path / "topology.conf"
    with pytest.raises(Failed, match="timed out"):
        deliver("new", file, "sleep 300", timeout_s=0.05)
    watch = Delivery(file, "sleep 300", timeout_s=0.05)
    while "timed out" not in capsys.readouterr().err:
        watch.wait(0.05)
    assert (tmp_path / ".topology.conf.pending").exists()


def test_a_change_while_the_command_runs_makes_it_run_again(tmp_path):
    file, gate, count = (tmp_path / name for name in ("topology.conf", "gate", "count"))
    delivery = Delivery(file, f"until test -e {gate}; do sleep 0.01; done; echo >> {count}")
    delivery.write("one")
    delivery.wait(0)
    delivery.write("two")
    gate.touch()
    for _ in range(3):
        delivery.finish()
    assert count.read_text() == "\n\n"


def test_a_command_is_owed_until_it_succeeds_and_no_longer(tmp_path):
    file, count = tmp_path / "topology.conf", tmp_path / "count"
    with pytest.raises(Failed, match="status 1"):
        deliver("new", file, "false")
    for _ in range(2):
        deliver("new", file, f"echo >> {count}")
    assert (file.read_text(), count.read_text()) == ("new", "\n")
    with pytest.raises(Failed, match="cannot be written"):
        deliver("new", tmp_path / "absent" / "file", None)


async def test_capacity_and_cabling(cli, tmp_path):
    assert "216 GPUs free" in (await cli("capacity")).out
    assert "spine-00-0" in (await cli("cabling show")).out
    plan = tmp_path / "plan.csv"
    plan.write_text((await cli("cabling export")).out)
    assert "as planned" in (await cli("cabling check", plan)).out
    plan.write_text(plan.read_text() + "r00-n01,gpu9,leaf9,1\n")
    faults = (await cli("cabling check", plan, status=1)).out
    assert [line.split()[0] for line in faults.splitlines()] == ["FAULT", "missing"]
