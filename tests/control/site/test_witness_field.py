"""A subnet's `witness` in the site document, and what is said where there is none."""

import copy

import pytest

from tests.support.api import ok, problem


def with_subnet(sim, **fields):
    site = copy.deepcopy(sim.site)
    site["subnets"][0] |= fields
    return site


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"witness": "grpc://127.0.0.1:1"}, "subnets[0].witness: it must start with http:// or https://"),
        ({"witness": "opensm+https://127.0.0.1:1"}, "subnets[0].witness: it must start with http:// or https://"),
        ({"witness": "https://127.0.0.1:1", "url": "opensm+https://127.0.0.1:2"}, "its own witness"),
        ({"witness": "https://127.0.0.1:1", "url": "https://127.0.0.1:1"}, "appears twice"),
        ({"witness": "sm01"}, "scheme://host:port"),
    ],
)
async def test_a_witness_that_cannot_be_one_is_refused(serve, sim, fields, cause):
    refusal = await (await serve()).put("/site?dry_run=true", json=with_subnet(sim, **fields))
    assert cause in str(problem(refusal, 400, "invalid_request"))


async def test_only_a_witness_without_tls_gets_a_warning(serve, sim):
    api = await serve()
    for scheme, warned in (("http", True), ("https", False)):
        site = with_subnet(sim, witness=f"{scheme}://127.0.0.1:1") | {"racks": []}
        warnings = ok(await api.put("/site?dry_run=true", json=site))["warnings"]
        assert ("the witness of compute" in str(warnings)) is warned


async def test_without_a_witness_the_evidence_says_that_it_rests_on_the_record(api):
    ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    audit, report = await api.read("/audit"), await api.read("/tenants/blue/report")
    assert (audit["verdict"], audit["unwitnessed"], audit["ports"]) == ("isolated", ["compute"], [])
    assert {each["rests_on"] for each in report["devices"]} == {"record"}
    assert any("UFM's record" in limit for limit in report["limits"])
    assert "no port&#39;s own table was read" in (await api.get("/tenants/blue/report.html")).text
    assert "witness" not in (await api.read("/site"))["subnets"][0]
