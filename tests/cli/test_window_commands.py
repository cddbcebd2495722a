import pytest

from tests.support.api import ok


@pytest.mark.slow
async def test_a_window_from_planning_to_its_end(cli, api, aim):
    ok(await api.allocate("blue", "r00-n01"))
    work = "window create r00-n[01-02] r00-n03:1 --rack rack01 --starts 1h --ends 3h --reason Leak"
    assert "dry run" in (await cli(work, "--dry-run")).err
    assert (await cli(work, "--notice", "Stop your jobs.")).row("Tenants") == ["Tenants", "blue"]
    (planned,) = (await cli("window list --json")).json
    assert (await cli("window list")).row(f"{planned['id']} ")[1:5] == [
        "scheduled",
        "rack01",
        "r00-n[01-02]",
        "r00-n03:1",
    ]
    assert "--device" in (await cli("window create --ends 1h --reason Leak", status=1)).error

    now = (await cli("window create --device compute --ends 1h --reason Firmware --json")).json
    assert (await cli("maintenance")).row("compute")[1:] == [
        "paused",
        "maintenance",
        "window",
        f"{now['id']}:",
        "Firmware",
    ]
    assert f"window end {now['id']}" in (await cli("resume compute", status=1)).error
    assert "has ended" in (await cli(f"window end {now['id']}")).out
    assert (await cli("window create --device compute --no-pause --ends 1h --reason Look --json")).json[
        "pause"
    ] is False

    assert "Name a tenant" in (await cli("notices", status=1)).error
    aim(api.url, (await api.headers_for("tenant", "blue"))["Authorization"].split()[1])
    assert (await cli("notices")).row("maintenance")[-3:] == ["Stop", "your", "jobs."]
