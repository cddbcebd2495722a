import random
from itertools import combinations

import pytest

from fabricmgr.domain import consolidation
from fabricmgr.domain.placement import NoCapacity, RackSpace, as_whole_racks, choose_racks, choose_whole_racks
from fabricmgr.domain.reservations import CalendarTray, Holder


def test_eight_racks_come_from_under_one_spine_where_a_count_takes_nine():
    racks = [
        RackSpace(f"r{n:02}", 17 if n in (3, 12) else 18, switches=(f"leaf{n // 2}", f"spine{n // 8}"))
        for n in range(32)
    ]
    chosen = choose_whole_racks(racks, 8)
    assert (len({int(name[1:]) // 8 for name in chosen}), sum(chosen.values())) == (1, 576)
    assert (len(choose_racks(racks, 576)), as_whole_racks(racks, 576), as_whole_racks(racks, 580)) == (9, 8, None)


def test_whole_racks_are_of_one_size_and_never_hgx_groups():
    racks = [RackSpace("big", 18), RackSpace("half1", 9, 9), RackSpace("half2", 9, 9)]
    racks.append(RackSpace("hgx", 4, 4, 8, whole_nodes=True))
    assert (choose_whole_racks(racks, 1), choose_whole_racks(racks, 2)) == ({"big": 72}, {"half1": 36, "half2": 36})
    with pytest.raises(NoCapacity, match="most that would fit is 2"):
        choose_whole_racks(racks, 3)


@pytest.mark.parametrize("seed", range(5))
def test_no_plan_has_fewer_replacements(seed):
    rng, names, planned = random.Random(seed), [f"r{n}" for n in range(6)], 0
    for _ in range(40):
        trays = [
            CalendarTray(0, f"{rack}-{n}", rack, 4, (), rng.random() > 0.05, holders, ())
            for rack in names
            for n in range(4)
            for holders in [[Holder(1, rng.choice("ab"), 4, "has")] * (rng.random() < 0.4)]
        ]
        free = [tray for tray in trays if tray.sound and not tray.holders]
        racks = [RackSpace(name, sum(tray.rack == name for tray in free), 4) for name in names]
        number = rng.randint(1, 4)
        costs = [
            cost
            for chosen in combinations(names, number)
            if all(tray.sound for tray in trays if tray.rack in chosen)
            and (cost := sum(len(t.holders) for t in trays if t.rack in chosen))
            <= sum(t.rack not in chosen for t in free)
        ]
        if not costs:
            with pytest.raises(NoCapacity):
                consolidation.plan(racks, trays, number)
            continue
        whole, moves = consolidation.plan(racks, trays, number)
        assert (len(whole), len(moves)) == (number, min(costs))
        assert {move.node for move in moves} == {tray.node for tray in trays if tray.rack in whole and tray.holders}
        spares = {move.spare for move in moves}
        assert len(spares) == len(moves)
        assert spares <= {tray.node for tray in free if tray.rack not in whole}
        planned += 1
    assert planned > 10
