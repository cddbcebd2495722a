from collections import Counter

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fabricmgr.domain.declarations import Goal, GpuName, Holdings, in_order, stand_ins

A, B, C, D = (GpuName(node, 0) for node in "abcd")
OWNERS = st.lists(st.sampled_from([*"wxyz", None]), min_size=8, max_size=8)


def holding(*gpus):
    return Holdings(dict.fromkeys(gpus, ""))


def steps(goals, **options):
    return [(goal.tenant, final) for goal, final in in_order(goals, **options)]


@seed(17)
@settings(max_examples=150, database=None, deadline=None)
@given(OWNERS, OWNERS, st.sets(st.sampled_from("wxyz")), st.booleans())
def test_any_reshuffle_ends_as_declared_and_no_step_takes_what_another_has(before, after, growing, at_once):
    def of(owners, tenant):
        return holding(*(GpuName("n", at) for at, owner in enumerate(owners) if owner == tenant))

    goals = [Goal(tenant, of(before, tenant), of(after, tenant), int(tenant in growing)) for tenant in "wxyz"]
    has, taken = {goal.tenant: goal.now for goal in goals}, list(in_order(goals, release_at_once=at_once))
    for step, _ in taken:
        assert step.now == has[step.tenant]
        assert of(before, step.tenant).things() & of(after, step.tenant).things() <= step.then.things()
        has[step.tenant] = step.then
        assert max(Counter(thing for each in has.values() for thing in each.things()).values(), default=1) == 1
    assert has == {goal.tenant: goal.then for goal in goals}
    finals = [step for step, final in taken if final]
    assert len(finals) == 4 and [step.grows for step in finals] == sorted(step.grows for step in finals)


def test_only_a_ring_splits_a_tenants_change():
    chain = [Goal("x", holding(), holding(A)), Goal("y", holding(A), holding(B)), Goal("z", holding(B), holding(C))]
    assert steps(chain) == [("z", True), ("y", True), ("x", True)]
    ring = [Goal("x", holding(), holding(A)), Goal("y", holding(A, D), holding(B)), Goal("z", holding(B), holding(D))]
    assert steps(ring) == [("y", False), ("x", True), ("z", True), ("y", True)]
    assert steps(ring, release_at_once=True)[:2] == [("y", False), ("z", False)]


def test_a_spare_that_failed_in_its_turn_is_followed():
    assert stand_ins([(A, B), (B, C)], {C}) == {A: C, B: C}
    assert stand_ins([(A, B), (B, A)], {A}) == {B: A}
    assert stand_ins([(A, B)], {D}) == stand_ins([(A, B)], {A, B}) == {}
