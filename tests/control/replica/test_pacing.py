import time

import pytest

from fabricmgr.control.replica.pacing import in_step


def test_long_waits_end_together_and_never_late(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.2)
    assert [in_step(wait_s) for wait_s in (0.3, 59.4, 59.7, 59.9)] == pytest.approx([0.3, 59.3, 59.3, 59.8])
