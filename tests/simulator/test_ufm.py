import pytest

from fabricmgr_adapters.simulator import Simulator
from tests.simulator.wire import guid, ufm_client

PKEYS = "/resources/pkeys"


async def test_each_prefix_takes_only_its_own_credential(sim, ufm):
    root, login = sim.site["subnets"][0]["url"], (sim.username, sim.password)
    assert (await ufm.get("/app/ufm_version")).json()["ufm_release_version"] == "6.23.1-6"
    assert (await ufm.get(f"{root}/ufmRest/app/ufm_version", auth=login)).status_code == 200
    assert (await ufm.get(f"{root}/ufmRest/app/ufm_version")).status_code == 401
    assert (await ufm.get("/app/ufm_version", auth=login)).status_code == 401
    assert (await ufm.get(PKEYS, headers={"Authorization": f"Bearer {sim.token}"})).status_code == 401
    assert (await ufm.get(f"{root}/ufmRestV2/app/ufm_version")).text.startswith("<!DOCTYPE html>")


async def test_a_pkey_comes_with_its_first_guid_and_goes_with_its_last(sim, ufm):
    await ufm.post(f"{PKEYS}/", json={"pkey": "0x01AB", "guids": [guid(sim).upper()], "memberships": ["limited"]})
    assert (await ufm.get(PKEYS)).json() == ["0x7fff", "0x1ab"]
    assert (await ufm.get(f"{PKEYS}?guids_data=true")).json()["0x1ab"] == {
        "partition": "api_pkey_0x1ab",
        "ip_over_ib": True,
        "guids": [{"guid": guid(sim), "index0": False, "membership": "full"}],
    }
    assert "guids" not in (await ufm.get(f"{PKEYS}?guids_data=true&qos_conf=true")).json()["0x1ab"]
    assert (await ufm.get(f"{PKEYS}/last_updated")).json()["last_updated"]
    assert (await ufm.delete(f"{PKEYS}/0x1ab/guids/{guid(sim)}")).status_code == 200
    assert (await ufm.get(f"{PKEYS}/0x1ab")).json() == {}
    assert (await ufm.delete(f"{PKEYS}/0x1ab")).status_code == 404


async def test_put_replaces_the_members_of_a_pkey_created_empty(sim, ufm):
    await ufm.post(f"{PKEYS}/add", json={"pkey": "0x5", "mtu_limit": 4})
    assert (await sim.pkeys())["0x5"]["qos"]["mtu_limit"] == 4
    await ufm.post(PKEYS, json={"pkey": "0x5", "guids": [guid(sim)]})
    await ufm.put(PKEYS, json={"pkey": "0x5", "guids": [guid(sim, gpu=1)], "memberships": ["limited"]})
    assert (await sim.pkeys())["0x5"]["members"] == {
        "0x" + guid(sim, gpu=1): {"index0": False, "membership": "limited"}
    }


@pytest.mark.parametrize(
    "change",
    [
        {"pkey": "0x8101"},
        {"pkey": "0x7fff"},
        {"pkey": 257},
        {"guids": []},
        {"guids": ["21"]},
        {"index0": "true"},
        {"indx0": True},
        {"rate_limit": 3},
        {"partition_name": "a b"},
    ],
)
async def test_a_bad_body_is_refused(sim, ufm, change):
    assert (await ufm.post(PKEYS, json={"pkey": "0x101", "guids": [guid(sim)]} | change)).status_code == 400
    assert await sim.pkeys() == {}


async def test_the_request_line_is_limited(sim, ufm):
    assert (await ufm.delete(f"{PKEYS}/0x1/guids/{','.join([guid(sim)] * 500)}")).status_code == 414


@pytest.mark.parametrize(
    ("version", "name", "membership"),
    [("6.18.0-5", "api_pkey_0x1", None), ("6.19.0-5", "api_pkey_0x1", "limited"), ("6.22.0-1", "mine", "limited")],
)
async def test_versions_differ(sim, ufm, version, name, membership):
    await sim.configure(ufm_version=version)
    await ufm.post(PKEYS, json={"pkey": "0x1", "guids": [guid(sim)], "partition_name": "mine"})
    listed = (await ufm.get(f"{PKEYS}?guids_data=true")).json()
    assert (listed["0x1"]["partition"], listed["0x7fff"].get("membership")) == (name, membership)


async def test_the_unconfirmed_answers_can_be_switched(sim, ufm):
    async def statuses():
        return [
            (await ufm.get(f"{PKEYS}/0x2")).status_code,
            (await ufm.delete(f"{PKEYS}/0x2/guids/{guid(sim)}")).status_code,
            (await ufm.post(PKEYS, json={"pkey": "0x1", "guids": ["0" * 15 + "1"]})).status_code,
        ]

    assert await statuses() == [200, 200, 200]
    await sim.configure(absent_pkey="404", remove_non_member="400", unknown_guid="404")
    assert await statuses() == [404, 400, 404]
    await sim.configure(html_503=True)
    assert await statuses() == [503, 503, 503]


async def test_inventory_follows_the_cables(sim, ufm):
    async def host_ports():
        return {port["guid"]: port for port in (await ufm.get("/resources/ports?sys_type=Computer")).json()}

    first, second, third, fourth = (guid(sim, gpu=index) for index in range(4))
    original, version = await host_ports(), (await ufm.get("/app/versioning")).json()
    assert len({original[port]["peer_node_name"] for port in (first, second, third, fourth)}) == 4
    await sim.recable(first, second)
    await sim.set_port(third, up=False)
    await sim.degrade_link(fourth)
    new_guid = (await sim.swap_tray("r01-n01"))["hcas"][0][0][2:]
    ports = await host_ports()
    assert (ports[first]["peer"], ports[second]["peer"]) == (original[second]["peer"], original[first]["peer"])
    assert (ports[third]["logical_state"], ports[third]["peer"], ports[fourth]["active_width"]) == ("Down", "N/A", "2x")
    assert (new_guid in ports, guid(sim, rack=1) in ports) == (True, False)
    assert (await ufm.get("/app/versioning")).json()["links_version"] > version["links_version"]
    page = (await ufm.get("/resources/links?page_number=2&rpp=100")).json()
    assert (page["total_resources"], len(page["data"])) == (143 + 8 * 4, 75)
    await sim.configure(down_ports="missing")
    assert third not in await host_ports()
    await sim.reset()
    assert await host_ports() == original


async def test_two_ufms_can_list_one_port():
    async with Simulator(1, planes=2, subnets=2) as sim, ufm_client(sim) as ufm:
        port = sim.site["racks"][0]["nodes"][0]["hcas"][0][1]

        async def listed():
            return port[2:] in {each["guid"] for each in (await ufm.get("/resources/ports")).json()}

        assert not await listed()
        await sim.echo_port("compute", port)
        assert await listed()
        await sim.reset()
        assert not await listed()
