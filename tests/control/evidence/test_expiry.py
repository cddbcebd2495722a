import pytest
from prometheus_client.parser import text_string_to_metric_families

from fabricmgr import certificates
from fabricmgr.control.evidence import expiry
from fabricmgr_adapters.simulator import Simulator
from tests.support.chains import Cert, day, write


@pytest.mark.slow
async def test_a_scrape_has_the_first_certificate_to_expire_until_it_is_seen_renewed(serve, tmp_path):
    root = Cert("root", ends=300)
    issuing, files = Cert("issuing", root, ends=20), {}
    for device, ends in (("nvlink", 100), ("ufm", 5)):
        pem = write(tmp_path / device, Cert("device", issuing, server=True, ends=ends), issuing, with_key=True)
        files |= {f"{device}_cert_file": pem, f"{device}_key_file": pem}
    ours = write(tmp_path / "ours", Cert("us", root, ends=3), with_key=True)
    trust = dict.fromkeys(("nvlink_ca_file", "ufm_ca_file"), write(tmp_path / "ca", root))

    async def days_left():
        async with api.plane.database.statements() as db:
            await db.run("UPDATE certificates SET checked_at = checked_at - interval '2 hours'")
        await expiry.check_due(api.plane.replica)
        families = text_string_to_metric_families((await api.get(f"{api.url}/metrics")).text)
        [samples] = (each.samples for each in families if each.name == "fabricmgr_certificate_expiry_timestamp_seconds")
        now = day(0).timestamp()
        return {s.labels["device"]: (s.labels["certificate"], round((s.value - now) / 86_400)) for s in samples}

    async with Simulator(racks=1, **files) as secure:
        api = await serve(reconcile=False, ufm_cert_file=ours, ufm_key_file=ours, **trust)
        assert (await api.put("/site", json=secure.site)).is_success
        rack = {"rack00": ("its intermediate certificate 'CN=issuing'", 20)}
        assert await days_left() == rack | {"compute": ("our client certificate in FABRICMGR_UFM_CERT_FILE", 3)}
        write(ours, Cert("us", root, ends=200), with_key=True)
        assert await days_left() == rack | {"compute": ("its TLS certificate", 5)}
    assert await days_left() == rack | {"compute": ("its TLS certificate", 5)}  # A device that is down is not renewed.


def test_the_servers_own_chain_ends_with_its_first_link(tmp_path):
    issuing = Cert("issuing", Cert("root"), ends=7)
    file = write(
        tmp_path / "server", Cert("server", issuing, server=True), issuing, Cert("unrelated", ends=1), with_key=True
    )
    assert certificates.chain_ends(file).date() == day(7).date()
