"""Repeat what failed for a passing reason."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential

T = TypeVar("T")
_FIRST_WAIT_S = 0.02


async def retried(
    work: Callable[[], Awaitable[T]],
    *passing: type[Exception],
    until: float | Callable[[], float],
    longest_wait_s: float,
    give_up: Callable[[], bool] = lambda: False,
) -> T:
    """Run `work` again after a passing failure, but not after the moment `until`."""
    # Nearly everything works at once, and setting tenacity up each time would be a tenth of an operation's CPU time.
    try:
        return await work()
    except passing as error:
        unreported = [error]

    async def attempt() -> T:
        if unreported:
            raise unreported.pop()
        return await work()

    return await AsyncRetrying(
        retry=retry_if_exception_type(passing),
        wait=wait_random_exponential(_FIRST_WAIT_S, min=_FIRST_WAIT_S, max=longest_wait_s),
        stop=lambda state: (
            give_up() or time.monotonic() + state.upcoming_sleep > (until() if callable(until) else until)
        ),
        reraise=True,
    )(attempt)
