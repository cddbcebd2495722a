"""Reading a capture for the simulator, and finding the racks in it. None of this needs ibsim."""

import re

import pytest

from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from fabricmgr_adapters.simulator.fabric import Capture, CaptureError, sample_capture
from fabricmgr_adapters.simulator.fabric.racks import find_racks

SAMPLE = sample_capture(racks=2, trays=4).text()
FACTORY = "MT4129 ConnectX7   Mellanox Technologies"


def seats(text):
    racks = find_racks(Capture.parse(text))
    return {rack: {index: tray.host for index, tray in trays.items()} for rack, trays in racks.items()}


def test_the_sample_is_a_capture_that_the_product_reads_too():
    assert len(read_ibnetdiscover(SAMPLE)) == 2 * 4 * 4 + 2 * 4 * 2 + 2
    assert Capture.parse(SAMPLE).text() == SAMPLE
    assert seats(SAMPLE) == {f"rack0{r}": {n: f"r0{r}-n0{n + 1}" for n in range(4)} for r in range(2)}


SAVED = {
    "with a byte order mark": "\ufeff" + SAMPLE,
    "on Windows": SAMPLE.replace("\n", "\r\n"),
    "in a terminal's log": "[root]# ibnetdiscover\n" + SAMPLE.replace("\n", "\n\x1b[0m[10:11:12] "),
    "with a router": SAMPLE.replace("\n[33]\t", '\n[40]\t"R-00000000000000aa"[1]\n[33]\t', 1)
    + '\nRt\t1 "R-00000000000000aa"\n[1](ab) \t"S-946dae0300100060"[40]\n',
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_capture_reads_the_same_however_it_was_saved(tmp_path, saved):
    (file := tmp_path / "capture").write_bytes(saved.encode())
    assert Capture.load(file).text() == SAMPLE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "lists no cabled switch"),
        (SAMPLE.encode("utf-16"), "not UTF-8"),
        (SAMPLE[: SAMPLE.index("caguid")].encode(), "is the file cut"),
        (SAMPLE.encode() * 2, "again"),
        (re.sub(r"\[1\]\(\w+\)", "[1](aa)", SAMPLE).encode(), "ibsim has no planes"),
    ],
    ids=["empty", "UTF-16", "cut", "twice", "planes"],
)
def test_a_broken_capture_is_refused_with_its_cause(tmp_path, content, cause):
    (file := tmp_path / "capture").write_bytes(content)
    with pytest.raises(CaptureError, match=f"{re.escape(str(file))}: .*{cause}"):
        Capture.load(file)


def test_racks_take_their_numbers_from_their_hosts_and_keep_their_nameless_trays():
    text = re.sub(r"r00-n02 mlx5_\d", FACTORY, SAMPLE).replace("r00-n", "a7-dgx-03-c").replace("r01-n", "b5-dgx-08-c")
    assert seats(text)["rack03"] == {0: "a7-dgx-03-c01", 1: None, 2: "a7-dgx-03-c03", 3: "a7-dgx-03-c04"}
    assert list(seats(text)) == ["rack03", "rack08"]


@pytest.mark.parametrize(
    "names", [("HCA-1", "HCA-2", "HCA-5", "HCA-6"), ("ibp3s0", "ibP2p3s0", "ibP16p3s0", "ibP18p3s0")], ids=str
)
def test_adapters_serve_the_gpus_in_order_whatever_they_are_called(names):
    text = SAMPLE
    for device, name in zip((0, 1, 4, 5), names, strict=True):
        text = text.replace(f"mlx5_{device}", name)
    ports = find_racks(Capture.parse(text))["rack00"][0].ports
    assert {port.unit.description.split()[1]: gpu for port, gpu in ports.items()} == dict(
        zip(names, range(4), strict=True)
    )


def test_the_subnet_manager_does_not_run_on_the_tray_where_the_capture_was_taken():
    capture = sample_capture()
    capture.origin = next(unit for unit in capture.units if unit.host == "r00-n01")
    assert capture.management_adapter.host == "sm01"


def test_a_capture_without_trays_is_refused():
    with pytest.raises(CaptureError, match=r"no compute tray.* named hosts have 2"):
        seats(re.sub(r"(r0\d-n0\d) (mlx5_[45])", r"\1b \2", SAMPLE))
