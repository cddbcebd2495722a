"""The helpers that other tests wait with can fail."""

from unittest.mock import AsyncMock

import pytest

from tests.support.api import eventually, until_passes


@pytest.mark.parametrize("nothing", [None, False, []])
async def test_eventually_waits_for_something_true(nothing):
    assert await eventually(AsyncMock(side_effect=[nothing, "found"])) == "found"
    with pytest.raises(AssertionError, match="still"):
        await eventually(AsyncMock(return_value=nothing), timeout_s=0)


async def test_until_passes_repeats_a_check_and_raises_its_last_failure():
    assert await until_passes(AsyncMock(side_effect=[AssertionError, "passed"])) == "passed"
    with pytest.raises(AssertionError, match="not yet"):
        await until_passes(AsyncMock(side_effect=AssertionError("not yet")), timeout_s=0)
