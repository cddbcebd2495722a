"""Admit writes to each device at the rate that it really serves them.

A UFM may take seconds over a write, one at a time, and carries out a queued write even if its caller has left.
Isolation rests on writes landing in time, so the queue must be here, where a request can still be refused.

By Little's law, a device that answers a write every `s` seconds keeps `n` writes waiting for `n * s`. Each replica
measures `s` from its own answers, and keeps `n * s` within a share of the deadline. Another replica's writes lengthen
`s`, so replicas share a device without speaking to each other.
"""

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

_FIRST_WINDOW = 8  # writes that a device is trusted with before it has shown its speed
_GROWTH = 4  # and for each write that it has answered lately
_LATELY_S = 2


class Busy(Exception):
    """A device has more writes ahead of it than it can serve in time."""

    def __init__(self, device_id: int, retry_after_s: float) -> None:
        self.device_id, self.retry_after_s = device_id, retry_after_s


@dataclass(slots=True, eq=False)
class Turn:
    """The right to have one write at a time on one device."""

    device_id: int
    sent_at: float | None = None  # of a write that has had no answer
    moved_up: bool = False  # A write that was sent before it has been answered since.
    expires_at: float = math.inf


@dataclass(slots=True)
class _Load:
    """One device's writes in flight, and how fast it has answered."""

    turns: set[Turn] = field(default_factory=set)
    answers: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=8))  # when, and the time served

    @property
    def service_s(self) -> float:
        return sum(served_s for _, served_s in self.answers) / len(self.answers) if self.answers else 0


@dataclass(slots=True)
class _Waiter:
    device_ids: Collection[int]
    urgent: bool
    until: float
    outcome: asyncio.Future[list[Turn]]


class Admission:
    def __init__(self, most_at_once: int, deadline_s: float) -> None:
        self._most, self._deadline_s = most_at_once, deadline_s
        self._loads: dict[int, _Load] = defaultdict(_Load)
        self._waiting: list[_Waiter] = []

    def take(self, device_ids: Collection[int], *, urgent: bool = False) -> list[Turn] | None:
        """A turn on each of these devices, if all have room now."""
        return self._grant(device_ids) if all(self._has_room(each, urgent) for each in device_ids) else None

    async def wait(self, device_ids: Collection[int], until: float, *, urgent: bool = False) -> list[Turn]:
        """Wait for a turn on all of these devices at once, holding none meanwhile, so that a slow one delays no other.

        Raises `Busy` as soon as it is clear that the turn will not come by the moment `until`.
        """
        waiter = _Waiter(device_ids, urgent, until, asyncio.get_running_loop().create_future())
        self._waiting.append(waiter)
        self._waiting.sort(key=lambda each: not each.urgent)
        try:
            while not waiter.outcome.done():  # A lost write's turn, or our patience, can run out with no other sign.
                self._hand_out()
                await asyncio.wait([waiter.outcome], timeout=min(1, self._deadline_s / 10))
        except asyncio.CancelledError:
            if not waiter.outcome.cancel() and not waiter.outcome.exception():
                self.give_back(waiter.outcome.result())
            raise
        return waiter.outcome.result()

    def answered(self, turn: Turn) -> None:
        """Note that the device has answered this turn's write, whatever it said."""
        load, now, sent_at = self._loads[turn.device_id], time.monotonic(), turn.sent_at
        assert sent_at is not None
        turn.sent_at = None
        load.answers.append((now, now - max(sent_at, load.answers[-1][0] if load.answers else 0)))
        for other in load.turns:
            if other.sent_at is not None and other.sent_at > sent_at:
                other.moved_up = True
            elif other.expires_at < math.inf:  # The device has gone past a write that we gave up on.
                other.expires_at = now
        self._hand_out()

    def abandon(self, turn: Turn, lands_by: float) -> None:
        """Give up on this turn's write. It counts against the device for as long as the device may still have it."""
        self._loads[turn.device_id].turns.add(Turn(turn.device_id, turn.sent_at, expires_at=lands_by))
        turn.sent_at = None

    def give_back(self, turns: Collection[Turn]) -> None:
        for turn in turns:
            self._loads[turn.device_id].turns.discard(turn)
        self._hand_out()

    def _grant(self, device_ids: Collection[int]) -> list[Turn]:
        turns = [Turn(each) for each in device_ids]
        for turn in turns:
            self._loads[turn.device_id].turns.add(turn)
        return turns

    def _has_room(self, device_id: int, urgent: bool) -> bool:
        load, now = self._loads[device_id], time.monotonic()
        load.turns -= {turn for turn in load.turns if turn.expires_at <= now}
        if not load.turns and load.answers and load.answers[-1][0] < now - _LATELY_S:
            load.answers.clear()  # It has been idle, and may have become slow since.
        proven = _FIRST_WINDOW + _GROWTH * sum(at > now - _LATELY_S for at, _ in load.answers)
        in_time = self._deadline_s / 4 / load.service_s if load.service_s else math.inf
        # With two, the device is kept busy while one of them reads back.
        window = max(2, min(math.inf if proven > 4 * _FIRST_WINDOW else proven, in_time))
        return len(load.turns) + 1 <= min(self._most, window) + urgent

    def _hand_out(self) -> None:
        ahead: Counter[int] = Counter()
        now = time.monotonic()
        for waiter in self._waiting:
            if waiter.outcome.done():
                continue
            # We ask once, since the answer depends on the clock.
            full = [each for each in waiter.device_ids if not self._has_room(each, waiter.urgent)]
            if not full:
                waiter.outcome.set_result(self._grant(waiter.device_ids))
                continue
            wait_s, slowest = max(((ahead[each] + 1) * self._loads[each].service_s, each) for each in full)
            if now + wait_s >= waiter.until:
                # A caller that comes back after half of the queue finds room in it, and the device is never idle.
                waiter.outcome.set_exception(Busy(slowest, min(wait_s, self._deadline_s) / 2))
            else:
                ahead[slowest] += 1
        self._waiting = [waiter for waiter in self._waiting if not waiter.outcome.done()]
