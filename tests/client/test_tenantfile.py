import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fabricmgr.client import InvalidInput, tenantfile
from fabricmgr.client.tenantfile import TenantFile
from fabricmgr.models.declarations import Declaration, DeclaredTenant

SAMPLE = """\
tenants:
  - name: blue
    gpu_limit: 144
    labels: {Team: Vision, repair: Never}
    gpus: ["r00-n[01-02]", "r01-n01:0-2"]
    groups:
      Train: r00-n01
  - name: "010"
    count: 8
"""
WORDS = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1, max_size=12)
AWKWARD = WORDS | st.sampled_from(["<<", "null", "~", " a ", "no", "010", "a\n# end of tenants\n", "repair"])


def read(text, encoding="utf-8"):
    return TenantFile(text.encode(encoding)).declaration


def test_a_users_own_words_keep_their_case_and_ours_need_none():
    blue, other = read(SAMPLE).tenants
    assert (blue.labels, list(blue.groups), other.name) == ({"Team": "Vision", "repair": "Never"}, ["Train"], "010")
    assert [(each.node, each.indices) for each in blue.gpus] == [
        ("r00-n01", None),
        ("r00-n02", None),
        ("r01-n01", [0, 1, 2]),
    ]
    assert read(SAMPLE.replace("gpu_limit", "GPU_Limit").replace("\n", " \r\n"), "utf-16") == read(SAMPLE)
    assert read(tenantfile.dump(read(SAMPLE)), "utf-8-sig") == read(SAMPLE)


@seed(17)
@settings(max_examples=60, database=None, deadline=None)
@given(AWKWARD, st.dictionaries(AWKWARD, AWKWARD, max_size=3))
def test_any_description_and_labels_survive_an_export(description, labels):
    declaration = Declaration(tenants=[DeclaredTenant(name="null", description=description, labels=labels)])
    assert read(tenantfile.dump(declaration)) == declaration


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_export_that_is_cut_off_anywhere_is_refused(encoding):
    whole = tenantfile.dump(read(SAMPLE)).rstrip().encode(encoding).rstrip(b"\0")
    for length in range(len(whole)):
        with pytest.raises(InvalidInput):
            TenantFile(whole[:length])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SAMPLE, "", "not a tenant file"),
        (SAMPLE, "tenants:\n", "line 1: tenants: must be a list"),
        ("gpu_limit", "gpu_limt", r"line 3: tenants\[0\].gpu_limt: unknown field"),
        ("count: 8", "gpus:", "line 9: .* has no value"),
        ("count: 8", "count: 8\n    racks: 1", "line 8: give only one of"),
        ("count: 8", "count: 8\n    groups: {a: n1}", "line 8: `groups` goes with `gpus`"),
        ("count: 8", "hosts: login1:0", "line 9: login1 is given GPUs"),
        ("[01-02]", "[02-01]", "line 5: The range 02-01 runs backward"),
        ('"r00-n[01-02]"', "r00-n[01-02]", "line 5: a hostlist within .* needs quotes"),
        ("Train: r00-n01", "Train: r00-n[1-999999]", "line 7: A hostlist is limited"),
    ],
)
def test_a_fault_is_given_with_its_line(old, new, message):
    with pytest.raises(InvalidInput, match=message):
        read(SAMPLE.replace(old, new))
