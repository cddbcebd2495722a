"""Drafting a site document, and the doctor."""

import copy
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from fabricmgr.domain.devices import PortReading
from fabricmgr.domain.onboarding import Hosts, Unclear
from fabricmgr.models.site import Site
from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok, problem


def outline(site):
    return site | {"racks": [rack | {"nodes": []} for rack in site["racks"]]}


def sheet_of(site):
    nodes = [(rack["name"], node) for rack in site["racks"] for node in rack["nodes"]]
    rows = [f"{node['name']};{rack};{node.get('chassis', '')};{node.get('tray', '')}" for rack, node in nodes]
    return "\r\n".join(["Hall 2;;;", "Host Name;Rack;Cabinet;Tray No.", *rows])


async def test_addresses_and_a_sheet_give_the_whole_document(serve):
    async with Simulator(racks=2, model="nvl36x2", planes=2, subnets=2, hgx_nodes=2) as odd:
        api = await serve(ufm_token=odd.token)
        draft = ok(await api.post("/site/discover", json=outline(odd.site)))
        assert (draft["warnings"], draft["sheet"].splitlines()[10]) == ([], "rack00,2,0,,,,,")
        filled = ok(await api.post("/site/import", json={"site": draft["site"], "sheet": sheet_of(odd.site)}))
        assert Site(**filled["site"]) == Site(**odd.site)
        assert await odd.writes() == [] and await api.items("/racks") == []

        await odd.down()  # a sheet with GUIDs needs no device
        again = ok(await api.post("/site/import", json={"site": draft["site"], "sheet": filled["sheet"]}))
        assert (again["site"], again["warnings"]) == (filled["site"], [])


async def test_a_sheet_that_could_mislead_is_refused_by_line(serve, sim):
    api = await serve()
    await sim.down("rack02")
    draft = ok(await api.post("/site/discover", json=outline(sim.site)))
    assert "rack02 has no trays" in draft["warnings"][0]
    for rows, words in {
        "rack00,18,a": "Line 2, tray: '18' is not a tray of rack00, whose controller counts 0 to 17",
        "rack9,0,a": "Line 2, rack: 'rack9' is not in the site document",
        "rack00,,a": "Line 2, tray: '' must be given",
        "rack00,0,a\nrack00,0,b": "Line 3, tray: '0' is on line 2 too",
        "rack00,0,a\nrack01,0,A": "Line 3, host: 'A' is on line 2 too",
        "rack00,0,a b": "Line 2, name: 'a b' is not a name",
        "rack00,0,a,0x1,0x2": "has 4 GPUs, and the sheet gives ports for 2",
        "rack00,0,a,,0x2": "Line 2, gpu0: '' is empty",
        "rack00,0,a,9.46E+15": "turned into a number",
    }.items():
        reply = await api.post(
            "/site/import", json={"site": draft["site"], "sheet": f"rack,tray,host,gpu0,gpu1\n{rows}"}
        )
        assert words in problem(reply, 400, "invalid_request")["detail"]
    reply = await api.post("/site/import", json={"site": draft["site"], "sheet": "rack,tray,host\nrack00,0,stranger"})
    assert [warning.split(" for ")[0] for warning in ok(reply)["warnings"]] == ["The sheet names no host", "No ports"]


def test_ports_follow_adapter_order_and_are_not_guessed():
    def hosts(*descriptions):
        return Hosts([[PortReading(f"0x{i}", True, each) for i, each in enumerate(descriptions)]])

    assert hosts("n1 mlx5_10", "N1.example mlx5_2", "n2 mlx5_0").hcas("n1", 2) == [["0x1"], ["0x0"]]
    with pytest.raises(Unclear, match="another host"):
        hosts("n1 mlx5_0", "n1 mlx5_0").hcas("n1", 2)
    with pytest.raises(Unclear, match="do not divide"):
        hosts("n1 mlx5_0").hcas("n1", 2)


def troubles(diagnosis):
    found = [check for check in diagnosis["checks"] if check["status"] != "ok"]
    assert all(check["fix"] for check in found)
    return {(check["device"], check["check"], check["status"]) for check in found if "encrypted" not in check["detail"]}


async def test_the_doctor_finds_each_fault_and_says_how_to_fix_it(api, serve, sim):
    assert troubles(await api.read("/doctor")) == set()
    await sim.configure("compute", default_membership="full", sm_keys="factory", ufm_version="6.20.0-1")
    await sim.set_tray("r00-n03", present=False)
    await sim.down("rack01")
    await sim.set_domain_uuid("rack02")
    await sim.swap_tray("r02-n01")
    assert troubles(await api.read("/doctor")) - {("rack00", "ports", "warning")} == {
        ("compute", "default_membership", "error"),
        ("compute", "keys", "error"),
        ("compute", "version", "warning"),
        ("rack00", "trays", "warning"),
        ("rack01", "reachable", "error"),
        ("rack02", "identity", "error"),
        ("rack02", "ports", "error"),
    }
    stranger = await serve(ufm_token="not-the-token", reconcile=False)
    diagnosis = await stranger.get("/doctor")
    assert ("compute", "credentials", "error") in troubles(ok(diagnosis)) and "not-the-token" not in diagnosis.text


async def test_the_doctor_checks_a_draft_and_shows_no_key(serve, sim):
    api, draft = await serve(), copy.deepcopy(sim.site)
    del draft["racks"][1:]
    one, other = draft["racks"][0]["nodes"][:2]
    one["hcas"], other["hcas"] = other["hcas"], one["hcas"]
    reply = await api.post("/doctor", json=draft)
    assert troubles(ok(reply)) == {("rack00", "default_partition", "warning"), ("rack00", "ports", "warning")}
    assert "0x" not in reply.text
    problem(await api.post("/doctor", json=draft, headers=await api.headers_for("operator")), 403, "forbidden")


async def test_the_doctor_reads_certificates(serve, tmp_path):
    ca, soon = trustme.CA(), datetime.now(UTC) + timedelta(days=9)
    ca.cert_pem.write_to_path(tmp_path / "ca")
    ca.issue_cert("127.0.0.1", not_after=soon).private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = {f"{device}_{part}_file": tmp_path / "pem" for device in ("ufm", "nvlink") for part in ("cert", "key")}
    async with Simulator(racks=1, default_partition="none", **files) as secure:
        api = await serve(ufm_token=secure.token, nvlink_ca_file=tmp_path / "ca")
        diagnosis = ok(await api.post("/doctor", json=secure.site))
    assert troubles(diagnosis) == {
        ("rack00", "certificate", "warning"),
        ("compute", "certificate", "warning"),
        ("compute", "tls", "error"),
    }
    assert sum(f"expires on {soon:%Y-%m-%d}" in check["detail"] for check in diagnosis["checks"]) == 2
