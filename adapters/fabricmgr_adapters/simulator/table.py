"""A device's partitions or PKeys, with enough history to answer a lagging read."""

import time
from collections import deque
from typing import Generic, TypeVar

Row = TypeVar("Row")


class Table(Generic[Row]):
    """A device's partitions. Rows are never changed in place."""

    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self._history: deque[tuple[float, int, Row | None]] = deque()

    def put(self, key: int, row: Row | None, *, remember_s: float = 0) -> None:
        now = time.monotonic()
        self._history.append((now, key, self.rows.get(key)))
        while self._history and self._history[0][0] <= now - remember_s:
            self._history.popleft()
        if row is None:
            del self.rows[key]
        else:
            self.rows[key] = row

    def as_of(self, ago_s: float) -> dict[int, Row]:
        then = time.monotonic() - ago_s
        earlier = {key: row for changed, key, row in reversed(self._history) if changed > then}
        if not earlier:
            return self.rows
        return {key: row for key, row in {**self.rows, **earlier}.items() if row is not None}
