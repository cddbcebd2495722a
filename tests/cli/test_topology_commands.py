import os

import pytest

from fabricmgr.cli.app import Failed
from fabricmgr.cli.delivery import deliver
from tests.support.api import eventually, ok
from tests.support.command import running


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
