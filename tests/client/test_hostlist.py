import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabricmgr.client import InvalidInput
from fabricmgr.client.hostlist import fold, fold_gpus, selectors
from fabricmgr.models.tenants import NodeGpus


def read(*texts):
    return {each.node: each.indices for each in selectors(texts)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n[08-10,007]", dict.fromkeys(["n08", "n09", "n10", "n007"])),
        ("n[9-10]", dict.fromkeys(["n9", "n10"])),
        ("r[0-1]-n[01-02].lab", dict.fromkeys(["r0-n01.lab", "r0-n02.lab", "r1-n01.lab", "r1-n02.lab"])),
        ("a, b\r\nc\t010,", dict.fromkeys(["a", "b", "c", "010"])),
        ("n[1-2]:0,2-3 m", {"n1": [0, 2, 3], "n2": [0, 2, 3], "m": None}),
        ("a:0,b:[1-2]", {"a": [0], "b": [1, 2]}),
        ("a:0 a:3", {"a": [0, 3]}),
    ],
)
def test_reading(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "not a hostlist") for text in ("n1:", "n[1-2", "n[]", "n*", "@all", "n[1-4]!n2", "n1:-1", "n1:0:1")),
        (" ", "empty"),
        ("n[4-1]", "backward"),
        ("n[001-10]", "padded differently"),
        ("a,b:0", "only some"),
        ("n1 N1:0", "named twice"),
        ("n1:0,0", "twice"),
        ("n1:0-999999999999", "more GPUs than a node has"),
        ("n[0-100000]", "100,000"),
        ("a[1-60000] b[1-60000]", "100,000"),
        ("n" + "[0-999999999999999999]" * 50, "100,000"),
    ],
)
def test_refusing(text, words):
    with pytest.raises(InvalidInput, match=words):
        read(text)


def test_what_is_printed_is_in_order():
    held = {"r10-n1": [0], "r2-n3": [0, 1], "r2-n1": [0], "r2-n2": [0], "r9": [0, 1], "a": [1]}
    gpus = [NodeGpus(node=node, indices=indices) for node, indices in held.items()]
    assert fold_gpus(gpus) == "a:1 r2-n[1-2]:0 r2-n3:0-1 r9:0-1 r10-n1:0"
    assert fold_gpus(gpus, dict.fromkeys(held, 2)) == "a:1 r2-n[1-2]:0 r2-n3 r9 r10-n1:0"
    assert fold(["r10", "r2-n1", "r9"]) == "r2-n1,r[9-10]"
    assert fold(["r1-n1", "r0-n2", "r0-n1", "r2-n1"]) == "r0-n[1-2],r[1-2]-n1"


names = st.tuples(
    st.sampled_from(["", "r0-", "r1-", "r00-", "r01-", "r10-", "r11-"]),
    st.sampled_from(["", "n"]),
    st.text("019", min_size=1, max_size=3),
).map("".join)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.dictionaries(names, st.sets(st.integers(0, 3), min_size=1, max_size=2).map(sorted), min_size=1))
def test_what_is_printed_reads_back(gpus):
    assert read(fold_gpus(NodeGpus(node=node, indices=indices) for node, indices in gpus.items())) == gpus
