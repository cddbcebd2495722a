import base64
import json
import ssl
import subprocess
import sys
from collections import Counter

import grpc
import pytest
import trustme
from ruamel.yaml import YAML

from fabricmgr_adapters.simulator import Simulator, SimulatorError
from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.fleet import Fleet
from fabricmgr_adapters.simulator.options import Layout
from tests.simulator.wire import Nmx, ufm_client


def test_the_command_writes_the_same_site_each_time_and_ends_with_stdin(two_racks, tmp_path):
    files = ["--site-out", tmp_path / "site.yaml", "--info-out", tmp_path / "info.json"]
    command = [sys.executable, "-m", "fabricmgr_adapters.simulator", "--exit-with-stdin", *files]
    run = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    site = YAML(typ="safe").load(tmp_path / "site.yaml")
    assert [rack["nodes"] for rack in site["racks"]] == [rack["nodes"] for rack in two_racks.site["racks"]]
    assert f"export FABRICMGR_UFM_TOKEN={json.loads((tmp_path / 'info.json').read_text())['token']}" in run.stdout
    assert ((tmp_path / "info.json").stat().st_mode & 0o777, run.stderr) == (0o600, "")


def test_a_taken_port_is_named(two_racks):
    port = two_racks.url.rpartition(":")[2]
    with pytest.raises(SimulatorError, match=f"cannot listen on 127.0.0.1:{port}"):
        Simulator(1, ufm_port=port).start()


def test_a_bad_flag_is_named_without_repeating_a_secret():
    with pytest.raises(SimulatorError) as raised:
        Simulator(1, nvlink_password="hunter2").start()
    assert str(raised.value).endswith(": fabricmgr-sim: --nvlink-password needs --nvlink-username\n")


def test_the_hgx_preset_has_three_tiers():
    fleet = Fleet(Layout(preset="hgx500"), Behaviour())
    subnet = fleet.subnets["compute"]
    assert (len(fleet.racks), len(subnet.ports)) == (0, 4000)
    assert Counter(switch.tier for switch in subnet.switches) == {"leaf": 128, "spine": 16, "core": 2}


async def test_a_mixed_site_with_two_subnets_behind_mutual_tls_and_passwords(tmp_path):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.example")
    server.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    security = dict.fromkeys(["nvlink_cert_file", "nvlink_key_file", "ufm_cert_file", "ufm_key_file"], pem)
    security |= {"nvlink_client_ca_file": ca, "nvlink_username": "u", "nvlink_password": "p", "ufm_token": "given"}
    anonymous = grpc.ssl_channel_credentials(ca.read_bytes())
    known = grpc.ssl_channel_credentials(
        ca.read_bytes(), client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()
    )
    login = [("authorization", "Basic " + base64.b64encode(b"u:p").decode())]

    async with Simulator(1, model="nvl36x2", planes=2, subnets=2, hgx_nodes=3, **security) as sim:
        rack, hgx = sim.site["racks"]
        assert [(node["chassis"], node["tray"]) for node in rack["nodes"][8:10]] == [(1, 8), (2, 0)]
        assert ("controller" in hgx, "tray" in hgx["nodes"][0], len(hgx["nodes"][0]["hcas"])) == (False, False, 8)
        for credentials, metadata, status in ((anonymous, login, "UNAVAILABLE"), (known, None, "UNAUTHENTICATED")):
            async with Nmx(sim, credentials=credentials, metadata=metadata) as nmx:
                with pytest.raises(grpc.aio.AioRpcError, match=status):
                    await nmx.hello()
        async with Nmx(sim, credentials=known, metadata=login) as nmx:
            assert await nmx.hello() == "SUCCESS"
        async with ufm_client(sim, subnet=1, verify=ssl.create_default_context(cafile=ca)) as ufm:
            ports = (await ufm.get("/resources/ports?sys_type=Computer")).json()
        second_plane = {gpu[1] for node in rack["nodes"] + hgx["nodes"] for gpu in node["hcas"]}
        assert ({"0x" + port["guid"] for port in ports}, sim.token) == (second_plane, "given")
