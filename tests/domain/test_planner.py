from hypothesis import given, settings
from hypothesis import strategies as st

from fabricmgr.domain.devices import Partition
from fabricmgr.domain.inventory import Gpu, Port, Slot
from fabricmgr.domain.planner import Target, desired, diff, multicast_share

members = st.frozensets(st.sampled_from("abcdefgh"))


@settings(derandomize=True, database=None, deadline=None)
@given(members, members, st.none() | members, members, st.integers(1, 3))
def test_the_writes_reach_the_target_and_never_touch_a_member_that_is_right(wanted, never_add, held, misflagged, limit):
    observed = None if held is None else Partition(1, "x", held, misflagged & held)
    now = held
    for write in diff(Target(wanted, never_add), observed, limit):
        if write.verb in ("create", "add"):
            assert write.members and write.members <= wanted - never_add - ((held or set()) - misflagged)
            now = (now or frozenset()) | write.members
        else:
            assert write.members.isdisjoint(wanted) and (write.verb == "delete" or 0 < len(write.members) <= limit)
            now = None if write.verb == "delete" else now - write.members
    assert wanted - never_add <= (now or set()) <= wanted
    assert wanted or now is None


def gpu(node, rack, *, hgx=False):
    return Gpu(0, node, 0, rack, None if hgx else f"at-{node}", [Port(f"port-{node}", 9)], hgx)


def test_a_pkey_is_wanted_exactly_where_nvlink_ends():
    assert desired([gpu("a", 1), gpu("b", 1)], "spanning") == {Slot(1): {"at-a", "at-b"}}
    assert desired([gpu("a", 1), gpu("b", 2)], "spanning") == {
        Slot(1): {"at-a"},
        Slot(2): {"at-b"},
        Slot(9): {"port-a", "port-b"},
    }
    assert desired([gpu("a", 1)], "always") == {Slot(1): {"at-a"}, Slot(9): {"port-a"}}
    assert desired([], "always") == desired([gpu("a", 1, hgx=True)], "spanning") == {}
    assert desired([gpu("a", 1, hgx=True), gpu("b", 1, hgx=True)], "spanning") == {Slot(9): {"port-a", "port-b"}}


def test_multicast_shares_are_multiples_of_four_within_what_is_left():
    assert [multicast_share(gpus, 72, 1024, 1024) for gpus in (1, 4, 72)] == [12, 56, 1024]
    assert [multicast_share(4, 72, 1024, left) for left in (18, 0, -4)] == [16, 0, 0]
    assert [multicast_share(4, 72, 1024, 1024, fixed) for fixed in (0, 128)] == [0, 128]
