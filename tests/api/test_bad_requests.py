"""Bad input is named, with its place, and changes nothing."""

import copy
import json

from tests.support import fabric
from tests.support.api import gpus, ok, problem

BAD_ALLOCATIONS = [
    (gpus("nowhere"), "unknown_node", "nowhere"),
    (gpus("r00-n01:4"), "unknown_gpu", "r00-n01:4"),
    (gpus("r00-n01:1,1"), "invalid_request", "twice"),
    (gpus("r00-n01", "R00-N01:2"), "invalid_request", "r00-n01:2"),
    (gpus("r00-n01:-1"), "invalid_request", "gpus[0].indices[0]"),
    ({"gpus": [{"node": "r00-n01", "indexes": [0]}]}, "invalid_request", "gpus[0].indexes: unknown field"),
    ({"gpus": [{"node": "r00-n01", "indices": []}]}, "invalid_request", "gpus[0].indices"),
    ({"gpus": [{"node": "r00-n01", "indices": None}]}, "invalid_request", "null"),
    ({"gpus": [{"node": "r00-n01", "indices": [True]}]}, "invalid_request", "gpus[0].indices[0]"),
    ({"gpus": [{"node": "r00\0n01"}]}, "invalid_request", "gpus[0].node"),
    ({"gpus": [{"node": "\ud800"}]}, "invalid_request", "gpus[0].node"),
    ({"gpus": [], "\ud800": 1}, "invalid_request", ""),
    ({"gpus": []}, "invalid_request", "gpus"),
    (gpus("r00-n01") | {"count": 4}, "invalid_request", "either"),
    ({}, "invalid_request", "either"),
    ([], "invalid_request", ""),
    (None, "invalid_request", ""),
]


async def test_bad_allocations(api, sim):
    since = await fabric.last_write(sim)
    for body, code, fragment in BAD_ALLOCATIONS:
        reply = await api.post("/tenants/blue/allocate", content=json.dumps(body))
        assert fragment in problem(reply, 400, code)["detail"], body
    for body in (b"", b"{", b"\xff\x00", b"[" * 100_000, b'{"gpus": [{"node": "r00-n01", "node": "r00-n02"}]}'):
        problem(await api.post("/tenants/blue/allocate", content=body), 400, "invalid_request")
    for query in ({"dryrun": "true"}, {"dry_run": "maybe"}, {"dry_run": ""}):
        problem(await api.allocate("blue", "r00-n01", params=query), 400, "invalid_request")
    problem(await api.post("/tenants/blue/allocate", content=b" " * (1024 * 1024 + 1)), 413, "too_large")
    problem(await api.allocate("nobody", "r00-n01"), 404, "not_found")
    assert await sim.writes(since=since) == await api.items("/operations") == []


async def test_a_body_as_windows_saves_it_gives_the_clean_result(api):
    body = b"\xef\xbb\xbf" + json.dumps(gpus("R00-N01:0"), indent=1).replace("\n", "\r\n").encode()
    assert ok(await api.post("/tenants/BLUE/allocate", content=body))["added"] == [{"node": "r00-n01", "indices": [0]}]


async def test_bad_names_and_queries(api):
    for name in ("", "-a", "a-", "a b", "a/b", "é", "a" * 64, "a\n"):
        assert "1 to 63" in problem(await api.post("/tenants", json={"name": name}), 400, "invalid_request")["detail"]
    problem(await api.post("/tenants", json={"name": "a", "description": "\0"}), 400, "invalid_request")
    for path in ("/gpus?limit=1001", "/gpus?cursor=x", "/gpus?state=gone", "/gpus?node=%00", "/operations?since=today"):
        problem(await api.get(path), 400, "invalid_request")
    problem(await api.get("/tenants/a%00b"), 400, "invalid_request")
    problem(await api.get("/racks/rack99"), 404, "not_found")


async def test_releasing_another_tenants_gpus_is_refused_and_a_shared_tray_gives_up_only_ones_own(api):
    ok(await api.allocate("blue", "r00-n01:0,1", "r00-n02"))
    ok(await api.allocate("gold", "r00-n01:2"))
    for wrong in ("r00-n02", "r00-n01:1"):
        assert "belongs to blue" in problem(await api.release("gold", wrong), 409, "gpu_unavailable")["detail"]
    assert [finding["code"] for finding in (await api.read("/audit"))["findings"]] == ["shared_node"]
    ok(await api.release("gold", "r00-n01"))
    assert await api.states("r00-n01") == ["allocated", "allocated", "free", "free"]


def edited(site, edit):
    site = copy.deepcopy(site)
    edit(site, site["racks"][0]["nodes"])
    return site


BAD_SITES = [
    (lambda site, nodes: nodes[1].update(name="R00-N01"), "node R00-N01 appears twice: at racks[0].nodes[0]"),
    (lambda site, nodes: nodes[1].update(tray=0), "tray 0 appears twice"),
    (lambda site, nodes: nodes[1].update(hcas=nodes[0]["hcas"]), "racks[0].nodes[1] (r00-n02) hcas[0]"),
    (lambda site, nodes: nodes[1].update(trey=1), "racks[0].nodes[1].trey: unknown field"),
    (lambda site, nodes: nodes[1].update(hcas=[[0x946DAE0300A10000]]), "racks[0].nodes[1].hcas[0][0]"),
    (lambda site, nodes: nodes[1].update(hcas=[["0xnothex"]]), "not a GUID"),
    (lambda site, nodes: nodes[1].pop("tray"), "r00-n02 needs `tray`"),
    (lambda site, nodes: site["racks"][0].pop("controller"), "no `controller`"),
    (lambda site, nodes: site["racks"][0].update(controller="10.0.0.5:9370"), "racks[0].controller"),
    (lambda site, nodes: site["racks"][0].update(controller="ftp://127.0.0.1:1"), "grpc:// or grpcs://"),
    (lambda site, nodes: site["racks"][0].update(controller="grpc://127.0.0.1:99999"), "racks[0].controller"),
    (lambda site, nodes: site["racks"][0].update(name="compute"), "device name compute appears twice"),
    (lambda site, nodes: site["subnets"][0].update(url="https://me:secret@127.0.0.1"), "credentials"),
    (lambda site, nodes: site["subnets"][0].update(pkey_range=["0x100", "0x7fff"]), "subnets[0].pkey_range[1]"),
    (lambda site, nodes: site.pop("racks"), "racks"),
]


async def test_bad_sites(api, sim):
    before = await api.read("/site")
    for edit, fragment in BAD_SITES:
        detail = problem(await api.put("/site", json=edited(sim.site, edit)), 400, "invalid_request")["detail"]
        assert fragment in detail and "secret" not in detail
    assert await api.read("/site") == before


async def test_guids_in_upper_case_or_without_0x_are_the_same_site(api, sim):
    def respell(site, nodes):
        nodes[0]["hcas"] = [[guid.upper()] for (guid,) in nodes[0]["hcas"]]
        nodes[1]["hcas"] = [[guid[2:]] for (guid,) in nodes[1]["hcas"]]

    assert ok(await api.put("/site", json=edited(sim.site, respell)))["changes"] == []
    assert ok(await api.put("/site", json=await api.read("/site")))["changes"] == []


async def test_a_time_at_the_edge_of_the_calendar_is_refused(serve, sim):
    api = await (await serve()).set_up(sim.site | {"require_wipe": True})
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.release("blue", "r00-n01"))
    token = {"name": "forever", "role": "viewer", "expires_at": "9999-12-31T23:59:59-08:00"}
    assert "expires_at" in problem(await api.post("/tokens", json=token), 400, "invalid_request")["detail"]
    wipe = {"gpus": [{"node": "r00-n01"}], "started_at": "0001-01-01T00:00:00+01:00"}
    assert "started_at" in problem(await api.post("/wiped", json=wipe), 400, "invalid_request")["detail"]
    ok(await api.post("/tokens", json=token | {"expires_at": "9999-12-31T23:59:59Z"}))
