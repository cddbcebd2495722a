"""A misspelt filter is an error, and not an empty list."""

import copy
import re
from pathlib import Path

import fabricmgr
from fabricmgr.domain.eventtypes import FAMILIES, why_unknown
from tests.support.api import ok, problem

BY_NAME = {
    "/gpus": "rack node tenant",
    "/operations": "node tenant",
    "/events": "device tenant",
    "/events/history": "device tenant",
    "/usage": "tenant",
    "/usage.csv": "tenant",
    "/tokens": "tenant",
}


async def test_unknown_values_are_named_and_history_stays_findable(api, sim):
    for path, names in BY_NAME.items():
        for name in names.split():
            refusal = (400, "unknown_node") if name == "node" else (404, "not_found")
            assert "'nope'" in problem(await api.get(path, params={name: "nope"}), *refusal)["detail"]
    for path in ("/events", "/events/history"):
        for query, way_out in {
            "type=operations": "operation, parking, partition",
            "type=operation.failed": "operation.rolled_back",
            "severity=warn": "severity",
        }.items():
            assert way_out in problem(await api.get(f"{path}?{query}"), 400, "invalid_request")["detail"]

    ok(await api.allocate("gold", "r02-n01"))
    ok(await api.delete("/tenants/gold?force=true"))
    site = copy.deepcopy(sim.site)
    del site["racks"][2]
    ok(await api.put("/site", json=site))
    assert len(await api.items("/operations", tenant="GOLD", node="R02-N01")) == 2
    assert await api.items("/events/history", device="RACK02", type="device.ready")
    assert await api.items("/gpus", tenant="blue", rack="rack00", node="r00-n01") == []

    blue = await api.headers_for("tenant", "blue")
    for query in ("tenant=gold", "tenant=nope", "node=r00-n01", "node=nope", "rack=rack00", "rack=nope"):
        assert ok(await api.get(f"/gpus?{query}", headers=blue))["items"] == []


def test_every_type_that_the_source_logs_can_be_asked_for():
    package = Path(fabricmgr.__file__).parent
    source = "".join(file.read_text() for layer in ("control", "store") for file in (package / layer).rglob("*.py"))
    types = re.findall(r'NewEvent\(\s*"([a-z_.]+)"', source)
    assert len(types) > len(FAMILIES) and [each for each in types if why_unknown(each)] == []

    judges = (package / "domain/audit.py").read_text() + (package / "control/evidence/readings.py").read_text()
    findings = re.findall(r'"(\w+)", "(breach|warning|unverified)", [a-z]', judges)
    types = [f"{'breach' if severity == 'breach' else 'drift'}.{code}" for code, severity in findings]
    assert len(types) > 5 and [each for each in types if why_unknown(each)] == []
