"""The judge of what we say, on histories that no sabotage brings about quickly."""

import math
from types import SimpleNamespace

import pytest

from tests.chaos.checker import Stay
from tests.chaos.ledger import Ledger
from tests.chaos.statements import Statement
from tests.chaos.truth import Truth

GPU = ("n1", 0)
SITE = {"racks": [{"name": "r1", "nodes": [{"name": "n1"}]}]}
TIMINGS = {"settle_s": 1, "resync_s": 5, "lease_ttl_s": 2}
ROLLED_BACK = {
    "id": 1,
    "tenant": "blue",
    "state": "rolled_back",
    "added": [{"node": "n1", "indices": [0]}],
    "created_at": "1970-01-01T00:00:09Z",
    "ended_at": "1970-01-01T00:00:12Z",
}


@pytest.mark.parametrize(
    ("since", "until", "rules"),
    [
        (10, 11, []),
        (10, 15, ["said rolled back"]),
        (10, math.inf, ["said free", "said rolled back"]),
        (11.5, 15, []),  # The write was queued for so long that its caller may have left.
        (11.5, math.inf, ["said free", "said rolled back"]),
    ],
)
async def test_a_partition_that_stays_contradicts_free_and_rolled_back(since, until, rules):
    async def items(path, **_):
        return [ROLLED_BACK] if path == "/operations" else []

    stay = Stay(GPU, "r1", "fm_blue_0123abcd", since, True, {"time": 10, "fault": None}, until)
    listener = SimpleNamespace(reading_s=4, statements=[Statement("free", {GPU}, {None: 20}, 21, 22)])
    truth = await Truth(SITE, [stay], Ledger(), listener, TIMINGS).judge(SimpleNamespace(items=items), [])
    assert [finding.rule for finding in truth.findings] == rules
