import pytest

from fabricmgr.control.site import cabling
from tests.support.api import eventually, ok
from tests.support.captures import NODES, capture, plan


async def exports(api):
    responses = [await api.get("/topology", params={"format": name}) for name in ("slurm-tree", "k8s-labels")]
    assert [response.status_code for response in responses] == [200, 200]
    return [response.text for response in responses]


async def recablings(api):
    return await api.items("/events/history", type="subnet.recabled")


async def upload(api, name):
    return ok(await api.put("/subnets/compute/ibnetdiscover", content=capture(name)))


@pytest.fixture
async def small(serve, sim):
    """A server with the small fabric uploaded. It reads no UFM, whose links would replace the file's."""
    api = await serve(reconcile=False)
    nodes = [{"name": name, "hcas": [[guid] for guid in guids]} for name, guids in NODES.items()]
    ok(await api.put("/site", json={"subnets": sim.site["subnets"], "racks": [{"name": "row1", "nodes": nodes}]}))
    await upload(api, "small")
    return api


async def test_no_export_changes_as_a_spine_reboots_or_an_empty_leaf_is_added(small):
    before = await exports(small)
    assert "SwitchName=spine1 " in before[0]
    for name, switches in [("switch-reboot-renames-groups", 5), ("small", 6), ("empty-leaf-becomes-core", 6)]:
        assert len((await upload(small, name))["switches"]) == switches
        assert await exports(small) == before
    assert await recablings(small) == []


async def test_a_leaf_that_ufm_loses_renames_nothing(api, sim):
    before, links = await exports(api), (await api.read("/subnets/compute/switches"))["links"]
    assert "leaf-rack00-0" in before[0]
    for up, expected in ((False, links - 22), (True, links)):
        for port in range(1, 23):
            await sim.set_port(f"leaf-rack00-0:{port}", up=up)

        async def read(expected=expected):
            return (await api.read("/subnets/compute/switches"))["links"] == expected

        await eventually(read)
        assert await exports(api) == before
    assert await recablings(api) == []


async def test_an_xdr_fabric_has_whole_switches_and_cables(small):
    fabric = await upload(small, "xdr-four-chip-switch")
    assert [(each["name"], each["group"]) for each in fabric["switches"]] == [
        (name, name) for name in ("leaf1", "leaf2", "spine1")
    ]
    report = ok(await small.post("/subnets/compute/cabling/check", content=plan("xdr-four-chip-switch")))
    assert report == {"planned": 4, "found": 4, "faults": [], "counts": {}}


async def test_a_long_report_counts_the_faults_that_it_does_not_list(small, monkeypatch):
    monkeypatch.setattr(cabling, "MAX_FAULTS_LISTED", 3)
    await upload(small, "switch-reboot-renames-groups")
    report = ok(await small.post("/subnets/compute/cabling/check", content=plan("small")))
    assert ([fault["line"] for fault in report["faults"]], report["counts"]) == ([6, 8, 10], {"missing": 4})


async def test_an_upload_is_an_event_with_its_actor_even_if_no_node_moves(small):
    await upload(small, "small")
    assert [each["actor"] for each in await small.items("/events/history", type="site.applied", device="compute")] == [
        "admin"
    ] * 2
