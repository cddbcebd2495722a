"""The judge of what we say, on histories that no sabotage brings about quickly."""

import math
from types import SimpleNamespace
from unittest.mock import patch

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


async def broken_rules(stay, *, statements=(), diary=()):
    async def items(path, **_):
        return [ROLLED_BACK] if path == "/operations" else []

    async def read(*_, **__):
        return {"verdict": "unverified"}

    ledger = Ledger()
    with patch("time.time", return_value=0):
        ledger.note("gold", frozenset({("n1", 1)}))
    listener = SimpleNamespace(reading_s=4, statements=statements, readings={"r1": ()})
    truth = await Truth(SITE, [stay], ledger, listener, TIMINGS).judge(SimpleNamespace(items=items, read=read), diary)
    return [finding.rule for finding in truth.findings]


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
    stay = Stay(GPU, "r1", "fm_blue_0123abcd", since, True, {"time": 10, "fault": None}, until)
    assert await broken_rules(stay, statements=[Statement("free", {GPU}, {None: 20}, 21, 22)]) == rules


@pytest.mark.parametrize(
    ("device", "down_at", "until", "rules"),
    [
        ("r1", 10.2, 15, []),
        ("r1", 10.2, math.inf, ["said rolled back"]),
        ("r1", 10.6, 15, ["said rolled back"]),
        ("r2", 10.2, 15, ["said rolled back"]),
    ],
)
async def test_only_a_write_whose_call_was_cut_off_gets_a_reading_to_be_undone(device, down_at, until, rules):
    stay = Stay(GPU, "r1", "fm_blue_0123abcd", 10.5, True, {"time": 10, "fault": None}, until)
    outage = {"fault": "controller: down", "where": device, "from": down_at, "until": down_at + 0.1}
    assert await broken_rules(stay, diary=[outage]) == rules


@pytest.mark.parametrize(
    ("call", "sent_at", "rules"),
    [("remove", 30.1, ["incident missing"]), ("delete", 30.1, []), ("delete", 35, ["incident missing"])],
)
async def test_a_breach_that_we_ended_needs_an_incident_if_we_must_have_read_it(call, sent_at, rules):
    stay = Stay(GPU, "r1", "fm_gold_0123abcd", 30, False, {"seq": 1}, sent_at, {"call": call, "time": sent_at})
    assert await broken_rules(stay) == rules
