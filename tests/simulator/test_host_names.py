import pytest

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.fleet import Fleet
from fabricmgr_adapters.simulator.host_names import HostNamesError
from fabricmgr_adapters.simulator.options import Layout
from fabricmgr_adapters.simulator.ufm_inventory import ports


def fleet(tmp_path, content):
    (file := tmp_path / "hosts").write_bytes(content)
    return Fleet(Layout(racks=2, model="nvl36", host_names=file), Behaviour())


def test_nodes_take_the_names_in_order_and_ufm_lists_their_ports_under_them(tmp_path):
    site = fleet(tmp_path, "\ufeff# Hall 1\r\ndgx-c[01-07,09], -\r\n\r\nb1.example.net  # spare\r\n".encode())
    assert list(site.nodes)[6:11] == ["dgx-c07", "dgx-c09", "r00-n09", "b1.example.net", "r01-n02"]
    assert ports(site.subnets["compute"], {})[0]["node_description"] == "dgx-c01 mlx5_0"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nothing\n", "names no host"),
        (b"a\nb/c\n", "line 2: 'b/c' is not a host name"),
        (b"n[9-1]", "is not a host name"),
        (b"n[1-99999999999]", "is not a host name"),
        (b"n[1-19]", "more names than nodes"),
        (b"a A", "gives 2 nodes the name a"),
        (b"r00-n02", "gives 2 nodes the name r00-n02"),
        ("a".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(HostNamesError, match=cause):
        fleet(tmp_path, content)
