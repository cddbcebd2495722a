"""Pages of a list. A cursor is the sort key of the last row given, so a page costs the same however deep it is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.base import Page
from fabricmgr.store.database import Row

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Paging:
    limit: int = 1000
    cursor: str | None = None

    @property
    def fetch(self) -> int:
        """How many rows to fetch: one more than is shown, which tells whether there is a next page."""
        return self.limit + 1

    @property
    def position(self) -> int | None:
        if self.cursor is not None and not re.fullmatch("[0-9]{1,18}", self.cursor):
            raise Rejected("invalid_request", ForAnyone("cursor: pass back the `next` of the page before, unchanged."))
        return None if self.cursor is None else int(self.cursor)

    def page(self, rows: Sequence[Row], build: Callable[[Row], T], key: str) -> Page[T]:
        shown = rows[: self.limit]
        return Page(items=[build(row) for row in shown], next=str(shown[-1][key]) if len(rows) > len(shown) else None)
