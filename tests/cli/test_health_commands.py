import pytest

from tests.support.repairing import set_site, until_repair


@pytest.mark.slow
async def test_from_a_report_to_a_resumed_repair(cli, api):
    await set_site(api, spare_trays=1, repairs_per_hour=1)
    assert "auto, with a grace of 600 s" in (await cli("tenant update blue --repair auto --repair-grace 600")).out
    await cli("allocate blue r00-n01 r00-n02")
    assert "either" in (await cli("health report r00-n01", status=1)).error
    assert (
        await cli("health report r00-n01 --source dcgm --failed 'Xid 79'")
    ).out == "r00-n01 is unhealthy. dcgm: Xid 79\n"
    await until_repair(api, "r00-n01", state="retiring")
    await cli("health report r00-n02 --failed fan")
    await until_repair(api, "r00-n02", waiting_code="halted")

    assert (await cli("health")).row("r00-n02")[2] == "unhealthy"
    assert "a hot spare" in (await cli("health r01-n18")).out
    listed = await cli("repairs --open")
    assert {"retiring", "r00-n18"} <= set(listed.row("1 ")) and "have stopped" in listed.err
    assert "Hot spares, beside those: 3 trays." in (await cli("capacity")).out
    await cli("repairs resume")
    await until_repair(api, "r00-n02", state="retiring")
    assert "r00-n[01-02]" in " ".join((await cli("tenant show blue")).row("Failed"))

    await cli("health report r00-n01 --source dcgm --healthy")
    assert (await cli("health history r00-n01 --json")).json[0]["ended_at"]
