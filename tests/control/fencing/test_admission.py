"""A slow device gets no more writes than it can serve in time, and a quick one gets them all."""

import asyncio
import math
import time
from itertools import count
from types import SimpleNamespace

import pytest

from fabricmgr.control.fencing.admission import Admission, Busy
from tests.support import fabric
from tests.support.api import ok, problem

UFM, RACK = 1, 2


def fill(admission, device, **options):
    turns = []
    while more := admission.take([device], **options):
        turns += more
    return turns


def answer(admission, turn, took_s):
    turn.sent_at = time.monotonic() - took_s
    admission.answered(turn)
    admission.give_back([turn])


def test_the_window_follows_the_speed_that_a_device_has_shown():
    admission = Admission(most_at_once=32, deadline_s=60)
    untried = fill(admission, UFM)
    assert len(untried) == 8
    answer(admission, untried.pop(), took_s=4.9)
    admission.give_back(untried)
    assert len(fill(admission, UFM)) == 3

    for turn in fill(admission, RACK):
        answer(admission, turn, took_s=0.05)
    assert len(fill(admission, RACK)) == 32


def test_a_write_without_an_answer_keeps_its_place_until_the_device_has_gone_past_it():
    admission = Admission(most_at_once=2, deadline_s=60)
    lost, later = fill(admission, UFM)
    lost.sent_at = time.monotonic() - 1
    admission.abandon(lost, lands_by=time.monotonic() + 60)
    admission.give_back([lost])
    assert admission.take([UFM]) is None
    answer(admission, later, took_s=0.01)
    assert len(fill(admission, UFM)) == 2


async def test_a_waiter_gets_a_turn_that_runs_out_while_it_is_being_looked_at(monkeypatch):
    for looks in range(1, 8):
        admission = Admission(most_at_once=1, deadline_s=0.1)
        [lost] = fill(admission, UFM)
        admission.abandon(lost, lands_by=looks)
        admission.give_back([lost])
        clock = SimpleNamespace(monotonic=count().__next__)  # Each look at it finds that a second has passed.
        monkeypatch.setattr("fabricmgr.control.fencing.admission.time", clock)
        assert len(await admission.wait([UFM], until=math.inf)) == 1


async def test_rollbacks_go_first_and_those_who_wait_hold_up_no_other_device():
    admission, until = Admission(most_at_once=1, deadline_s=60), time.monotonic() + 60
    running = fill(admission, UFM, urgent=True)
    request = asyncio.create_task(admission.wait([UFM, RACK], until))
    rollback = asyncio.create_task(admission.wait([UFM], until, urgent=True))
    await asyncio.sleep(0)
    admission.give_back(admission.take([RACK]))
    admission.give_back(running)
    turns = await rollback
    assert not request.done()
    admission.give_back(turns)
    assert len(await request) == 2


async def test_what_cannot_be_served_in_time_is_refused_at_once():
    admission = Admission(most_at_once=32, deadline_s=60)
    answer(admission, fill(admission, UFM).pop(), took_s=25)
    queue = [asyncio.create_task(admission.wait([UFM], time.monotonic() + 60)) for _ in range(3)]
    with pytest.raises(Busy) as refusal:
        await queue[2]
    assert refusal.value.retry_after_s == 30 and not queue[0].done() and not queue[1].done()
    for waiting in queue:
        waiting.cancel()


async def crowd(api, count):
    names = [f"t{number}" for number in range(count)]
    for name in names:
        ok(await api.post("/tenants", json={"name": name}))
    return {
        name: (f"r00-n{1 + at // 2:02}:{at % 2}", f"r01-n{1 + at // 2:02}:{at % 2}") for at, name in enumerate(names)
    }


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_crowd_on_a_serial_ufm_is_served_or_refused_before_any_write(serve, sim, replicas):
    apis = [await serve(device_timeout_s=5, settle_s=0) for _ in range(replicas)]
    wanted = await crowd(await apis[0].set_up(sim.site), 32)
    await sim.configure("compute", serial_writes=True, write_latency_s=0.5)
    since, refusals = await fabric.last_write(sim), []

    async def insist(api, tenant):
        while (reply := await api.allocate(tenant, *wanted[tenant])).status_code == 503:
            refusals.append(problem(reply, 503, "device_unavailable"))
            await asyncio.sleep(int(reply.headers["Retry-After"]))
        ok(reply)

    await asyncio.gather(*(insist(apis[at % replicas], tenant) for at, tenant in enumerate(wanted)))
    assert refusals and len(await sim.writes(since=since)) == 3 * len(wanted)
    await fabric.assert_true_to_database(apis[0], sim)


async def test_a_write_that_moves_up_a_devices_queue_is_waited_for(serve, sim):
    api = await (await serve(device_timeout_s=3)).set_up(sim.site)
    wanted = await crowd(api, 6)
    await sim.configure("compute", serial_writes=True, write_latency_s=1)
    replies = await asyncio.gather(*(api.allocate(tenant, *gpus) for tenant, gpus in wanted.items()))
    steps = [step for reply in replies for step in ok(reply)["steps"]]
    assert max(step["duration_ms"] for step in steps) > 3000, "no write waited past its first deadline"
    await fabric.assert_true_to_database(api, sim)
