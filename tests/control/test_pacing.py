import asyncio
import time

import pytest

from fabricmgr.control.pacing import Turnstile, in_step


async def test_a_turnstile_keeps_the_order_and_nobody_waits_for_a_turn_that_is_stuck():
    turnstile, entered, all_in = Turnstile(abreast=2), [], asyncio.Barrier(5)

    async def enter(number):
        async with turnstile.turn():
            entered.append(number)
            await all_in.wait()

    for _ in range(2):  # The second time shows that each overdue turn gave back its place, and only once.
        burst = asyncio.gather(*map(enter, range(5)))
        await asyncio.sleep(0)
        assert entered == [0, 1]
        await burst
        assert entered == [0, 1, 2, 3, 4]
        entered.clear()


def test_long_waits_end_together_and_never_late(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.2)
    assert [in_step(wait_s) for wait_s in (0.3, 59.4, 59.7, 59.9)] == pytest.approx([0.3, 59.3, 59.3, 59.8])
