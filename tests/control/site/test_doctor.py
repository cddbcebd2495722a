"""What the doctor says of streams, certificate chains and settings."""

import asyncio
import copy
import socket
import ssl

import pytest

from fabricmgr import certificates
from fabricmgr.domain.devices import Credentials, Refused
from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.ufm import Ufm
from tests.support.api import ok
from tests.support.chains import Cert, day, write


async def examine(api, site):
    return ok(await api.post("/doctor", json=site))["checks"]


def said(checks, device, check, status):
    found = (each for each in checks if (each["device"], each["check"], each["status"]) == (device, check, status))
    return " ".join(each["detail"] for each in found)


async def test_it_tries_each_stream(serve, sim):
    await sim.configure("rack01", subscribe="unimplemented")
    await sim.configure("rack02", no_heartbeats=True)
    checks = await examine(await serve(), sim.site)
    assert said(checks, "rack00", "stream", "ok") and said(checks, "compute", "stream", "ok")
    assert "polled" in said(checks, "rack01", "stream", "warning")
    assert "no heartbeats" in said(checks, "rack02", "stream", "warning")


async def test_it_decides_by_an_errors_cause_and_not_by_its_words(serve, sim, monkeypatch):
    async def survey(_):
        raise Refused("the switch called TLS-TOKEN is rebooting")

    monkeypatch.setattr(Ufm, "survey", survey)
    checks = await examine(await serve(), sim.site | {"racks": []})
    assert "rebooting" in said(checks, "compute", "reachable", "error")


async def test_an_error_names_the_variable_that_its_device_reads(serve, sim, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("wrong")
    monkeypatch.setenv("FABRICMGR_CRED_ANNEX_UFM_TOKEN", "wrong")
    monkeypatch.setenv("FABRICMGR_CRED_HALL_2_UFM_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("FABRICMGR_CRED_ANNEX_NVLINK_CA_FILE", str(tmp_path / "gone"))
    api, site = await serve(ufm_token="wrong"), copy.deepcopy(sim.site)
    del site["racks"][1:]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site["racks"][0] |= {"credentials": "annex", "controller": f"grpcs://127.0.0.1:{closed.getsockname()[1]}"}
        for name, variable in {
            None: "FABRICMGR_UFM_TOKEN",
            "annex": "FABRICMGR_CRED_ANNEX_UFM_TOKEN",
            "hall-2": "FABRICMGR_CRED_HALL_2_UFM_TOKEN_FILE",
        }.items():
            site["subnets"][0]["credentials"] = name
            checks = await examine(api, site)
            assert said(checks, "compute", "credentials", "error").endswith(f"check {variable}")
    assert "cannot read FABRICMGR_CRED_ANNEX_NVLINK_CA_FILE" in said(checks, "rack00", "tls", "error")


async def test_it_names_the_link_of_a_chain_that_is_out_of_date(serve, tmp_path):
    root = Cert("root", ends=9)
    expired = Cert("issuing", root, ends=-2)
    soon = Cert("issuing", root, ends=20)
    files = {}
    for device, issuer in (("nvlink", expired), ("ufm", soon)):
        pem = write(tmp_path / device, Cert("device", issuer, server=True), issuer, with_key=True)
        files |= {f"{device}_cert_file": pem, f"{device}_key_file": pem}
    bundle = write(tmp_path / "ca", Cert("unrelated", ends=3000), root, Cert("retired", ends=-9))
    async with Simulator(racks=1, default_partition="none", **files) as secure:
        api = await serve(ufm_token=secure.token, nvlink_ca_file=bundle, ufm_ca_file=bundle)
        checks = await examine(api, secure.site)

    blame = f"intermediate certificate 'CN=issuing' has expired, on {day(-2):%Y-%m-%d}"
    assert said(checks, "rack00", "certificate", "error") == f"Its {blame}."
    assert said(checks, "rack00", "tls", "error") == f"It cannot be read: TLS failed: its {blame}"
    assert "Its TLS certificate is valid until" in said(checks, "rack00", "certificate", "ok")
    assert said(checks, "compute", "certificate", "warning") == (
        f"Its intermediate certificate 'CN=issuing' expires on {day(20):%Y-%m-%d}. "
        f"The CA certificate 'CN=root' in FABRICMGR_UFM_CA_FILE expires on {day(9):%Y-%m-%d}."
    )
    assert not said(checks, "compute", "certificate", "error")


@pytest.mark.parametrize(
    ("dates", "renewed", "fault"),
    [({"ends": -2}, False, "has expired"), ({"starts": 2}, False, "is not valid yet"), ({"ends": -2}, True, None)],
)
async def test_our_own_chain_is_judged_link_by_link(tmp_path, dates, renewed, fault):
    root = Cert("root")
    issuer = Cert("issuing", root, **dates)
    chain = [Cert("us", issuer), issuer, *[Cert("issuing", root, key=issuer.key)] * renewed]
    files = Credentials(cert_file=write(tmp_path / "ours", *chain, with_key=True))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ours, its_issuer = await certificates.relied_on(
            f"https://127.0.0.1:{closed.getsockname()[1]}", None, files, "UFM"
        )
    assert ours.fault is None
    assert its_issuer.what == "our intermediate certificate 'CN=issuing' in UFM_CERT_FILE"
    assert fault in its_issuer.fault if fault else its_issuer.fault is None


async def test_an_agents_chain_is_judged_with_its_own_ca(serve, tmp_path):
    root = Cert("root")
    expired, tls = Cert("issuing", root, ends=-2), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(write(tmp_path / "agent", Cert("agent", expired, server=True), expired, with_key=True))
    api = await serve(agent_token="the-agents-token", agent_ca_file=write(tmp_path / "ca", root))
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=tls) as server:
        url = f"opensm+https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        checks = await examine(api, {"subnets": [{"name": "compute", "url": url}], "racks": []})
    assert "intermediate certificate 'CN=issuing' has expired" in said(checks, "compute", "tls", "error")
    assert "'CN=root' in FABRICMGR_AGENT_CA_FILE" in said(checks, "compute", "certificate", "ok")


@pytest.mark.fabric
async def test_it_speaks_of_opensm_to_a_site_without_ufm(serve):
    async with Simulator(fabric="sample") as real:
        api = await (await serve(agent_token=real.token)).set_up(real.site)
        ok(await api.set("blue", "r00-n01", "r01-n01"))
        checks = await examine(api, real.site)
        assert "MTU 4 KiB, 200 Gb/s" in said(checks, "compute", "qos", "ok")
        assert said(checks, "compute", "tls", "warning") == "It is not encrypted."
        assert said(checks, "compute", "version", "ok") and said(checks, "compute", "stream", "ok")
        await api.stop()

        await real.write_partitions("management=0x7fff : ALL=full ;\n")
        checks = await examine(await serve(agent_token=real.token, reconcile=False), real.site)
    assert said(checks, "compute", "default_membership", "error")
    assert "UFM" not in str(checks)


async def test_a_slow_ufm_is_told_of_with_the_setting_that_cures_it(serve, sim):
    await sim.configure("compute", read_latency_s=0.3)
    site = sim.site | {"racks": []}
    checks = await examine(await serve(read_timeout_s=0.2), site)
    assert "0.2 s (FABRICMGR_READ_TIMEOUT_S)" in said(checks, "compute", "reachable", "error")
    assert said(await examine(await serve(read_timeout_s=30), site), "compute", "reachable", "ok")
