"""Turn one reconciler's readings into incidents: when each began, whom it concerns, and when it was seen to end."""

import time
from collections.abc import Sequence, Set
from datetime import datetime

from fabricmgr.control.events.incidents import Incidents
from fabricmgr.control.evidence.readings import Inspection
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import porttables
from fabricmgr.domain.audit import Finding
from fabricmgr.domain.incidents import UNREADABLE, UNWATCHED, Key, could_be_hidden, symptoms
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.store.database import Tx
from fabricmgr.store.events import gaps
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.events.gaps import Watch
from fabricmgr.store.events.incidents import OpenIncident

_OUTAGE = Key(UNREADABLE, "unverified", None)


class History:
    """It keeps the times of quiet readings in memory, so that they cost no write. Each is by the monotonic clock."""

    def __init__(self, replica: Replica, device: DeviceRecord, inherited: Sequence[Finding]) -> None:
        self.outage_is_news = True
        self._replica, self._device = replica, device
        self._inherited = {symptom.key for symptom in symptoms(inherited, ())}
        self._read_at: float | None = None
        self._judged_at: dict[int, float | None] = {}  # for the partitions that the last reading gave no verdict on
        self._handed_over_at: datetime | None = None  # the last reading by the reconciler before this one
        self._undecided = False  # whether an incident waits for a reading that can judge it

    async def is_due(self, inspection: Inspection) -> bool:
        """Whether this reading must be recorded, even though it finds what the one before did."""
        late = inspection.read_at - (self._read_at or 0) > self._replica.settings.stale_after_s
        if late or self._undecided:
            return True
        async with self._replica.reading_slots, self._replica.database.statements() as db:
            return await gaps.review_due(db, self._device.id)

    def remember(self, inspection: Inspection) -> None:
        changed = (fence.number for fence, _ in inspection.comparison.changed)
        self._judged_at = {number: self._judged_at.get(number, self._read_at) for number in changed}
        self._read_at, self._inherited, self.outage_is_news = inspection.read_at, set(), True

    def remember_outage(self) -> None:
        # A subnet that is down can still gain tenants: those that need no PKey.
        self.outage_is_news = self._device.kind == "subnet"

    async def record(
        self, tx: Tx, inspection: Inspection, findings: Sequence[Finding], busy: Set[int], tables_at: float | None
    ) -> list[NewEvent]:
        """Bring the incidents into line with a reading. `tables_at` is when the ports' tables last read otherwise."""
        comparison = inspection.comparison
        book = await Incidents.of(tx, self._device)
        watch = book.watch
        if self._read_at is None:
            self._handed_over_at = watch.observed_at
        await self._end_unwatched(tx, book)
        was_out = _OUTAGE in book.standing or comparison.device.state == "unavailable"
        if was_out and (outage := await self._note_outage(book, comparison.device.error or "")):
            await book.end(outage)

        fences = [fence for fence, _ in (*comparison.ours, *comparison.changed)]
        shown = {symptom.key: symptom for symptom in symptoms(findings, fences)}
        for key, symptom in shown.items():
            # A finding that a release without incidents left standing began at a time that nobody recorded.
            undated = key in self._inherited and key not in book.standing
            await book.note(symptom, None if undated else self._previous_reading(watch, key, tables_at))

        self._undecided = False
        for key, incident in book.standing.items():
            if key == _OUTAGE or could_be_hidden(key, set(incident.members), findings):
                continue
            if key in shown:
                if spared := set(incident.tenant_ids) - shown[key].tenant_ids:
                    await book.end_for(incident, spared)
            elif key.partition in busy or incident.seen_at > watch.at(inspection.read_at):
                self._undecided = True
            else:
                await book.end(incident)
        return book.news

    async def record_outage(self, tx: Tx, error: str) -> None:
        book = await Incidents.of(tx, self._device)
        await self._end_unwatched(tx, book)
        await self._note_outage(book, error)

    async def _note_outage(self, book: Incidents, error: str) -> OpenIncident | None:
        last_reading = self._last_reading(book.watch)
        return await book.note_no_reading(UNREADABLE, f"It cannot be read: {error}", last_reading, book.watch.now)

    async def _end_unwatched(self, tx: Tx, book: Incidents) -> None:
        last_reading = self._last_reading(book.watch)
        since = self._unwatched_since(book.watch, None if _OUTAGE in book.standing else last_reading)
        if since:
            clean_at = last_reading and min(last_reading, since)
            if incident := await book.note_no_reading(UNWATCHED, "No server was watching it.", clean_at, since):
                await book.end(incident)
        await gaps.set_reviewed(tx, self._device.id)

    def _unwatched_since(self, watch: Watch, last_reading: datetime | None) -> datetime | None:
        settings, stopped_at = self._replica.settings, watch.unwatched_since
        if last_reading and ((stopped_at or watch.now) - last_reading).total_seconds() > settings.stale_after_s:
            return last_reading
        # A server that was already running, and takes over within a lease, leaves no gap.
        handover_s = min(settings.lease_ttl_s, time.monotonic() - self._replica.started_at)
        return stopped_at if stopped_at and (watch.now - stopped_at).total_seconds() > handover_s else None

    def _last_reading(self, watch: Watch) -> datetime | None:
        return watch.at(self._read_at) if self._read_at else watch.observed_at

    def _previous_reading(self, watch: Watch, key: Key, tables_at: float | None) -> datetime | None:
        """The last reading that could have shown this finding, and did not."""
        if key.code in porttables.CODES:
            return watch.at(tables_at) if tables_at else self._handed_over_at
        if key.partition is not None and (judged_at := self._judged_at.get(key.partition)):
            return watch.at(judged_at)
        return self._last_reading(watch)
