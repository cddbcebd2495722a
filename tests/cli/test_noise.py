"""A finding is said once, and in our own words."""

import json

from grpc import StatusCode
from grpc.aio import AioRpcError, Metadata

from fabricmgr.domain.devices import Credentials, OutcomeUnknown
from fabricmgr_adapters.nmxc.errors import from_status


async def test_doctor_and_adopt_say_what_every_rack_shares_once(run, aim, serve, sim, tmp_path):
    site = sim.site | {"racks": [rack | {"mode": "observe"} for rack in sim.site["racks"]]}
    aim((await (await serve()).set_up(site, tenants=())).url)
    (file := tmp_path / "site.json").write_text(json.dumps(site))
    doctor = (await run("doctor", file)).out
    assert doctor.count("factory default partition") == 1 and "rack00, rack01, rack02 default_partition" in doctor
    assert (await run("doctor --all", file)).out.count("factory default partition") == 3
    adopt = await run("adopt")
    assert adopt.err.count("factory default") == 1 and "rack00, rack01, rack02" in adopt.err


async def test_ethernet_is_named_with_a_clean_verdict_and_not_with_an_allocation(cli):
    allocated = await cli("allocate blue r00-n01")
    assert "Ethernet" not in allocated.out + allocated.err
    assert "Ethernet is not fenced" in (await cli("audit")).err


async def test_revoking_the_last_admin_token_warns(cli, api):
    for _ in range(2):
        await api.headers_for("admin")
    assert ["last admin token" in (await cli("token revoke", id)).err for id in (1, 2)] == [False, True]


def test_a_closed_connection_is_not_told_in_the_words_of_grpc():
    error = AioRpcError(StatusCode.UNAVAILABLE, Metadata(), Metadata(), "Cancelling all calls")
    told = from_status(error, Credentials(), write=True)
    assert isinstance(told, OutcomeUnknown) and str(told).endswith("it closed the connection")
