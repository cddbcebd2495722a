"""Keep the access log. Entries are gathered in memory and written in batches, so no reply waits for one.

A process that is killed loses its last second of entries. What those requests changed is still in the event log, which
is written in the same transaction as the change.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import structlog

from fabricmgr.control.identity.authentication import origin_of
from fabricmgr.control.replica.tasks import attempt
from fabricmgr.domain.access import Caller
from fabricmgr.models.access_log import AccessEntry, AccessFilters
from fabricmgr.models.base import Page
from fabricmgr.store.database import Database
from fabricmgr.store.identity import access_log
from fabricmgr.store.paging import Paging

log = structlog.get_logger()
WRITE_EVERY_S = 1
WINDOW_S = 600
FOR_EACH_SENDER = 100
FOR_ALL_ANONYMOUS = 300
MOST_UNWRITTEN = 20_000
_BATCH = 1000
_ANONYMOUS = "anonymous"
_MAY_DIFFER = ("actor", "role", "tenant", "address", "user_agent", "method", "path", "code", "action", "dry_run")
_MIXED = {"method": "*", "path": "*", "dry_run": False}


class FloodLimit:
    """Bounds the rows that refusals take. Past its share of a window, a sender gets one counting row for each status.

    Senders without a credential also have one share between them, since addresses are easy to come by. So they cannot
    crowd out the refusals of anyone who has signed in.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ends = clock() + WINDOW_S
        self._rows = Counter[str]()
        self._totals: dict[tuple[str, int], AccessEntry] = {}

    def row_for(self, entry: AccessEntry, caller: Caller | None) -> AccessEntry:
        """Return the entry itself, or the row that now counts it."""
        if (now := self._clock()) >= self._ends:
            self._ends, self._rows, self._totals = now + WINDOW_S, Counter(), {}
        sender = caller.key if caller else f"from {origin_of(entry.address or '')}"
        if not caller and (sender, entry.status) not in self._totals:
            if self._rows[_ANONYMOUS] >= FOR_ALL_ANONYMOUS:
                return self._counted(_ANONYMOUS, entry)
            self._rows[_ANONYMOUS] += 1
        self._rows[sender] += 1
        return entry if self._rows[sender] <= FOR_EACH_SENDER else self._counted(sender, entry)

    def _counted(self, sender: str, entry: AccessEntry) -> AccessEntry:
        if total := self._totals.get((sender, entry.status)):
            mixed = {name: _MIXED.get(name) for name in _MAY_DIFFER if getattr(total, name) != getattr(entry, name)}
            last_at = max(total.last_at, entry.at)
            entry = total.model_copy(update={**mixed, "count": total.count + 1, "last_at": last_at})
        self._totals[sender, entry.status] = entry
        return entry


class AccessLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._limit = FloodLimit()
        self._unwritten: dict[str, AccessEntry] = {}
        self._dropped = 0
        self._writing = asyncio.Lock()

    def note(self, entry: AccessEntry, caller: Caller | None) -> None:
        """Add an entry, without waiting. A change that was carried out, or tried on a device, always has its own."""
        if caller is None or (entry.status >= 400 and entry.code != "device_failed"):
            entry = self._limit.row_for(entry, caller)
        if len(self._unwritten) < MOST_UNWRITTEN or entry.request_id in self._unwritten:
            self._unwritten[entry.request_id] = entry
        else:
            self._dropped += 1

    async def write(self) -> None:
        """Write what has gathered. If the database is away, it is kept for the next time."""
        if self._dropped:
            log.error("access log entries dropped", count=self._dropped)
            self._dropped = 0
        async with self._writing:
            entries = iter(list(self._unwritten.values()))
            while batch := list(islice(entries, _BATCH)):
                async with self._database.statements() as db:
                    await access_log.write(db, batch)
                for entry in batch:
                    if self._unwritten[entry.request_id] is entry:  # A counting row may have moved on meanwhile.
                        del self._unwritten[entry.request_id]

    async def close(self) -> None:
        """Write the last entries, without letting a database that is away hold up the shutdown."""
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await attempt(self.write)
        if self._unwritten:
            log.error("access log entries dropped", count=len(self._unwritten))

    async def page(self, paging: Paging, filters: AccessFilters) -> Page[AccessEntry]:
        """List entries, newest first, with all that this process has answered so far."""
        await self.write()
        async with self._database.statements() as db:
            return await access_log.page(db, paging, filters)
