"""Onboarding from the GPU UIDs that nvidia-smi prints, with no tray number typed."""

import pytest

from fabricmgr.domain import onboarding
from fabricmgr.domain.sheets import SheetError
from fabricmgr.models.site import Site
from fabricmgr_adapters.simulator import Simulator
from tests.support.api import ok, problem

ONE, TWO = "0xfe00000000000001", "0x0a00000000000002"
BUSES = ["00000008:01:00.0", "00000009:01:00.0", "00000018:01:00.0", "00000019:01:00.0"]


def outline(site):
    return site | {"racks": [rack | {"nodes": []} for rack in site["racks"]]}


async def uids(sim, node):
    return [gpu["uid"] for gpu in (await sim.hardware(node))["gpus"]]


@pytest.mark.parametrize(
    "text",
    [
        f"host,uid\nn1,{ONE}\nN1,{TWO}\nn2,[N/A]\n",
        f"Hall 2;\r\nHost Name;GPU UIDs\r\nn1;{ONE} {TWO.upper()}\r\nn2;\r\n",
        f"host\tGPU1 UID\tGPU2 UID\nn1\t{ONE}\t{TWO}\nn2\t0x0000000000000000\tN/A\n",
        f"n1: {ONE}\t{BUSES[0]}\nn2: [N/A], {BUSES[0]}\nn1: {TWO};{BUSES[1]}\n",
        f"hostname, platform.gpu_fabric_guid\nn1, {ONE}\nn1, {TWO}\nn2, N/A\n",
        f"n1: platform.gpu_fabric_guid\nn1: {ONE}\nn2: ssh: connect to host n2 port 22: No route to host\n"
        f"pdsh@login: n2: ssh exited with exit code 255\nn1: {TWO}\n",
        f"n1:     GPU PDI : 0x1111111111111111\nn1:         GPU Fabric GUID     : {ONE}\n"
        f"n2:         GPU Fabric GUID     : N/A\nn1:         GPU Fabric GUID     : {TWO}\nclush: n3: exited with 1\n",
    ],
)
def test_every_way_of_collecting_them_reads_the_same(text):
    assert {host.name: list(host.uids) for host in onboarding.read(text).by_uid} == {"n1": [ONE, TWO], "n2": []}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("host,uid\nn1,GPU-8f7c2a10-5b1e-4c3d-9a6f-0123456789ab", "Line 2.*UUID.*gpu_fabric_guid"),
        ("n1: GPU 0: NVIDIA GB200 (UUID: GPU-8f7c2a10-5b1e-4c3d-9a6f-0123456789ab)", "Line 1.*UUID"),
        (f"---------------\nn1\n---------------\n{ONE}, {BUSES[0]}", "Line 4 does not say which host"),
        ("host,uid\nn1,1.83E+19", "Line 2.*turned into a number"),
        (f"host,uid\nn1,{ONE}\nn2,{ONE}", "Line 3 gives n2 .* which is n1's"),
    ],
)
def test_what_is_no_uid_is_refused_by_line(text, words):
    with pytest.raises(SheetError, match=words):
        onboarding.read(text)


def test_a_tray_sheet_may_have_inventory_tags_called_uid():
    assert [seat.tray for seat in onboarding.read("rack,tray,host,UID\nrack00,0,n1,A-1042").seats] == [0]


async def test_addresses_and_nvidia_smi_give_the_whole_document(serve):
    async with Simulator(racks=2, model="nvl36x2") as sim:
        api = await serve(ufm_token=sim.token)
        nodes = [node["name"] for rack in sim.site["racks"] for node in rack["nodes"]]
        lines = [f"{n}: {uid}, {bus}" for n in nodes for uid, bus in zip(await uids(sim, n), BUSES, strict=True)]
        sheet = "\n".join(sorted(lines, key=lambda line: line.split()[1]))
        filled = ok(await api.post("/site/import", json={"site": outline(sim.site), "sheet": sheet}))
        assert Site(**filled["site"]) == Site(**sim.site)
        assert await sim.writes() == []


async def test_ports_follow_the_gpus_order_on_the_bus_and_what_is_left_out_is_named(serve, sim):
    api, own = await serve(), await uids(sim, "r00-n03")
    rows = [f"r00-n03,{own[module]},{bus}" for module, bus in zip([1, 0, 3, 2], BUSES, strict=True)]
    rows += [f"r02-n01,{(await uids(sim, 'r02-n01'))[0]},", "asleep,N/A,"]
    await sim.down("rack02")
    sheet = "\n".join(["host,uid,pci.bus_id", *rows])
    filled = ok(await api.post("/site/import", json={"site": outline(sim.site), "sheet": sheet}))
    first, second, third, fourth = sim.site["racks"][0]["nodes"][2]["hcas"]
    assert filled["site"]["racks"][0]["nodes"][2]["hcas"] == [second, first, fourth, third]
    said = " ".join(filled["warnings"])
    assert "rack02 cannot be read" in said and "no GPU UID for asleep" in said and "the GPUs of r02-n01" in said


async def test_uids_that_contradict_the_racks_are_refused(serve, sim):
    api, one, other = await serve(), await uids(sim, "r00-n01"), await uids(sim, "r01-n02")
    for rows, words in {
        f"a,{one[0]}\na,{other[0]}": "has GPUs in tray 0 of rack00 (chassis 1) and in tray 1 of rack01",
        f"a,{one[0]}\nb,{one[1]}": "Line 3, host: 'b' has a GPU in tray 0 of rack00 (chassis 1), and so has a",
        f"a,{one[0]},rack01": "rack00 lists them",
        f"a,{one[0]},rack00,1": "they are in tray 0",
        f"a,{ONE}": "No host was found in a tray",
    }.items():
        reply = await api.post("/site/import", json={"site": outline(sim.site), "sheet": f"host,uid,rack,tray\n{rows}"})
        assert words in problem(reply, 400, "invalid_request")["detail"]
