"""An operator's life from a terminal."""

import pytest

from tests.support import fabric
from tests.support.waiting import stop_for_restore, until_site_is_read

pytestmark = pytest.mark.slow


async def test_from_addresses_to_an_adopted_tenant(run, aim, serve, sim, tmp_path):
    await sim.delete_partition("rack00", 32766)
    await sim.create_partition("rack00", "llm", ["r00-n01"], id=4)
    await sim.create_partition("rack00", "lab", ["r00-n02"], id=5)
    api = await serve()
    aim(api.url)
    draft, sheet, site = tmp_path / "draft.yaml", tmp_path / "trays.csv", tmp_path / "site.yaml"
    addresses = f"{sim.site['racks'][0]['controller']} --ufm {sim.site['subnets'][0]['url']}"
    draft.write_text((await run(f"site discover {addresses} --sheet", sheet)).out)
    assert "exists" in (await run(f"site discover {addresses} --sheet", sheet, status=1)).error

    header, *rows = sheet.read_text().splitlines()
    named = [f"rack00,,{row.split(',')[2]},r00-n{number:02}" for number, row in enumerate(rows, 1)]
    sheet.write_text("\n".join([header, *named]), encoding="utf-8-sig")
    site.write_text((await run("site import", sheet, "--into", draft)).out)
    assert "Fix: Turn TLS on" in (await run("doctor", site)).out
    await run("site apply", site)
    await until_site_is_read(api)

    assert "rack00:4" in (await run("adopt")).out
    await run("adopt blue rack00:5")
    await run("adopt other rack00:5 --dry-run", status=1)
    await run("adopt --all", status=1)
    assert "Adopted 1 tenant." in (await run("adopt --all --yes")).out
    assert [each["name"] for each in (await run("tenant list --json")).json] == ["blue", "llm"]
    assert await sim.writes() == []
    await sim.down("rack00")
    await run("doctor", status=1)


async def test_maintenance_and_evidence(cli, api, sim):
    await cli("allocate blue r00-n01 r01-n01")
    await cli("cordon r00-n02 r00-n03:1 --rack rack02 --reason fan")
    assert "r00-n04" in (await cli("replace blue r00-n01 --reason xid")).out
    await cli("uncordon r00-n02 --rack rack02")
    await cli("pause rack02 --reason firmware")
    assert [line.split() for line in (await cli("maintenance")).out.splitlines()[1:]] == [
        ["rack02", "paused", "firmware"],
        ["r00-n01", "cordoned", "xid"],
        ["r00-n03:1", "cordoned", "fan"],
    ]
    await cli("resume rack02")

    new = await sim.swap_tray("r01-n01")
    await cli("node set r01-n01 --from-ufm", status=1)
    assert "rewire blue: succeeded" in (await cli("node set r01-n01 --from-ufm --yes")).out
    assert "Nothing differs" in (await cli("node set r01-n01", *(guid for (guid,) in new["hcas"]))).out
    assert new["hcas"][3][0] in (await cli("node show r01-n01")).out
    await fabric.assert_true_to_database(api, sim)

    assert "None of those" in (await cli("wiped r00-n01 --started 5m")).out
    assert "blue, with 8 GPUs: isolated" in (await cli("report blue")).out
    assert (await cli("report blue --html")).out.lstrip().startswith("<!doctype html>")
    assert (await cli("usage --since 1h")).out.splitlines()[1].split()[:3:2] == ["blue", "8"]
    assert (await cli("usage --csv")).out.splitlines()[1].startswith("blue,1,")
    await sim.down("rack01")
    await cli("report blue", status=3)


async def test_backup_restore_and_taking_sides(cli, api, aim, serve, sim, database_url, monkeypatch, tmp_path):
    monkeypatch.setenv("FABRICMGR_DATABASE_URL", database_url)
    await cli("allocate blue r00-n01")
    await cli("backup", tmp_path / "dump")
    assert "Cannot write" in (await cli("backup", tmp_path / "nowhere" / "dump", status=1)).error
    await cli("allocate blue r00-n02")
    await cli("allocate gold r00-n03")
    await stop_for_restore(api, database_url)
    await cli("restore --replace", tmp_path / "dump")

    api = await serve()
    await api.ready()
    aim(api.url)
    shown = (await cli("recovery show")).out
    assert "only on the fabric: r00-n02" in shown and "it cuts off r00-n02:0,1,2,3" in shown
    forced = (await cli("resume --force --dry-run")).out
    assert all(words in forced for words in ("blue", "cuts off r00-n02", "gold", "cuts off r00-n03"))
    await cli("resume", status=1)
    await cli("recovery take fabric blue")
    assert "--yes" in (await cli("recovery take database --all", status=1)).err
    await cli("recovery take database --all --yes")
    await cli("resume")
    assert {key: len(gpus) for key, gpus in (await fabric.fences(sim)).items()} == {("rack00", "blue"): 8}
