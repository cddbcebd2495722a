"""Adapters go to GPUs in the order of the PCI bus, whichever way Linux names them."""

import pytest

from fabricmgr.domain.adapters import Hosts, Unclear
from fabricmgr.domain.devices import PortReading


def hosts(**adapters):
    """Each port's GUID is its adapter's name, and UFM lists them backwards."""
    ports = [PortReading(name, True, f"{host} {name}") for host, names in adapters.items() for name in names.split()]
    return Hosts([ports[::-1]])


@pytest.mark.parametrize(
    "names",
    [
        "mlx5_0 mlx5_1 mlx5_4 mlx5_5",
        "mlx5_0 mlx5_2 mlx5_10 mlx5_11",
        "mlx5_ib0 mlx5_ib1 mlx5_ib2 mlx5_ib3",
        "HCA-1 HCA-2 HCA-5 HCA-6",
        "ibp3s0 ibP2p3s0 ibP16p3s0 ibP18p3s0",
        "ibp24s0 ibp64s0f0 ibp64s0f1 ibp154s0",
    ],
)
def test_names_that_tell_the_order(names):
    found = hosts(n1=names)
    assert found.hcas("n1", 4) == [[name] for name in names.split()]
    assert found.doubt("n1", 4) is None


def test_two_ports_of_one_card_serve_one_gpu():
    found = hosts(n1="ibp3s0f0 ibp3s0f1 ibP2p3s0f0 ibP2p3s0f1")
    assert found.hcas("n1", 2) == [["ibp3s0f0", "ibp3s0f1"], ["ibP2p3s0f0", "ibP2p3s0f1"]]


def test_gpus_take_adapters_as_they_lie_on_the_bus():
    assert hosts(n1="ib0 ib1 ib2 ib3").hcas("n1", 4, [1, 2, 3, 0]) == [["ib3"], ["ib0"], ["ib1"], ["ib2"]]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("ibs1 ibs4", "do not tell where"),
        ("ibo1 ibp3s0", "do not tell where"),
        ("HCA-2 mlx5_0", "do not tell where"),
        ("HCA-3 HCA-12", "more than 10 adapters"),
        ("mlx5_0 mlx5_1 mlx5_2 mlx5_3", "which go together"),
    ],
)
def test_an_order_that_cannot_be_known_is_said_to_be_so(names, words):
    assert words in hosts(n1=names).doubt("n1", 2)


def test_a_host_that_lacks_an_adapter_is_not_guessed_at_and_one_with_another_is_named():
    found = hosts(a="HCA-1 HCA-5", b="HCA-1 HCA-5", c="HCA-1 HCA-3", d="mlx5_0 mlx5_4", e="HCA-5")
    assert found.unlike_the_rest("abcd") == ["c"]
    with pytest.raises(Unclear, match=r"\(HCA-5\), which do not divide"):
        found.hcas("e", 2)
