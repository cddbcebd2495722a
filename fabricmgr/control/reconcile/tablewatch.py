"""Watch a subnet's port tables beside its reconciler, so that a slow or dead witness holds up no repair."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from fabricmgr.control.evidence import witnessing
from fabricmgr.control.evidence.witnessing import Testimony
from fabricmgr.control.fencing.claims import Fencing
from fabricmgr.control.fencing.drivers import is_own_witness
from fabricmgr.control.replica.pacing import backoff_s
from fabricmgr.control.replica.tasks import attempt
from fabricmgr.domain.audit import Comparison, Finding
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.incidents import SEEN_IN_TABLES, Ending
from fabricmgr.domain.inventory import DeviceRecord, TableFault
from fabricmgr.domain.witness import FabricFault
from fabricmgr.store.events import events, incidents
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import portfaults

log = structlog.get_logger()

_DUTY = 5  # The witness of a large subnet rests for this many times as long as a reading took.
_FIRST_READING_S = 2
_LOOK_AGAIN_S = 1
_FLEETING = ("standby_differs", "no_master_sm")  # One reading can catch a write between two files, or a failover.
_MENDED = (*SEEN_IN_TABLES, "partitions_file_damaged", "partitions_file_invalid")


@dataclass(frozen=True, slots=True)
class Watched:
    """What one pass makes of the latest testimony."""

    findings: Sequence[Finding] | None = ()  # None until the witness has answered or failed to
    port_faults: Mapping[Member, TableFault | None] = field(default_factory=dict)  # those that must change
    mendable: bool = False
    again_in_s: float = float("inf")
    earlier_at: float | None = None  # when the tables last read as they did at the verdict before this one


class TableWatch:
    def __init__(self, fencing: Fencing, subnet: DeviceRecord) -> None:
        self._fencing, self._replica, self._subnet = fencing, fencing.replica, subnet
        self._own = is_own_witness(subnet.address)
        self._latest: Testimony | None = None
        self._judged: Testimony | None = None  # the last one that got a verdict on every port, or a later like it
        self._answered = asyncio.Event()
        self._waited = False
        self._faults: Sequence[FabricFault] = ()  # all that the last reading had
        self._stale_since = float("inf")
        self._mending: asyncio.Task[None] | None = None
        self._mends, self._mend_at = 0, 0.0

    async def run(self, alarm: asyncio.Event) -> None:
        """Read the tables again and again, and wake the reconciler only when they differ from the last reading."""
        self._latest, self._waited = None, False
        self._answered.clear()
        while True:
            latest = self._steadied(await witnessing.ask(self._fencing.readers, self._subnet))
            if not _same(self._latest, latest):
                alarm.set()
            elif _same(self._judged, latest):
                self._judged = latest
            self._latest = latest
            self._answered.set()
            took_s = time.monotonic() - latest.asked_at if latest.reading else 0
            await asyncio.sleep(max(self._replica.settings.ufm_poll_s, _DUTY * took_s))

    async def testimony(self) -> Testimony | None:
        """The latest. The first pass waits a moment for it, so that a subnet is not ready before its ports are read."""
        if not self._waited:
            self._waited = True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), None if self._own else _FIRST_READING_S)
        return self._latest

    async def judge(self, testimony: Testimony | None, comparison: Comparison) -> Watched:
        if testimony is None:
            return Watched(None)
        found = await witnessing.judge(self._replica, testimony, comparison)
        async with self._replica.reading_slots, self._replica.database.statements() as db:
            before = await portfaults.on_subnet(db, self._subnet.id)
        after = found.withheld(before, must_be_read=self._own)
        port_faults = {
            port: after.get(port) for port in before.keys() | after.keys() if before.get(port) != after.get(port)
        }
        faults = {each.code for each in testimony.reading.faults if each.mendable} if testimony.reading else set()
        overdue = time.monotonic() - self._stale_since > self._replica.settings.sweep_lag_s
        differs = any(each.code == "port_table_differs" for each in found.findings)
        mendable = self._own and bool(faults - {"tables_stale"} or (faults and (differs or overdue)))
        earlier_at = self._judged.asked_at if self._judged else None
        if testimony.reading and not found.lagging and testimony.asked_at > (earlier_at or 0):
            self._judged = testimony
        again_in_s = _LOOK_AGAIN_S if found.lagging or faults else float("inf")
        return Watched(found.findings, port_faults, mendable, again_in_s, earlier_at)

    def mend_if_due(self, watched: Watched, subnet: DeviceRecord) -> None:
        """Have the driver mend our own entries. The findings must be on record by now, as this ends what they saw."""
        if not watched.mendable:
            self._mends = 0
        elif time.monotonic() >= self._mend_at and (self._mending is None or self._mending.done()):
            self._mending = self._replica.work.start(self._mend(subnet))

    async def _mend(self, subnet: DeviceRecord) -> None:
        await attempt(lambda: self._mend_once(subnet))
        self._mends += 1
        # The wait also lets a new reading replace the one that called for this.
        self._mend_at = time.monotonic() + 2 + backoff_s(self._mends, self._replica.settings.backoff_max_s)

    async def _mend_once(self, subnet: DeviceRecord) -> bool:
        started = time.monotonic()
        await self._credit("repair")  # A reading can show the tables mended before the call has returned.
        try:
            await self._fencing.mend(subnet)
        except DeviceError as error:
            log.warning("mending failed", error=str(error))
            await self._credit(None)
            return False
        detail = "Our entries in the partitions file were written again, and the ports' tables follow them."
        news = NewEvent("repair.tables", detail, device=subnet.name, data={"duration_s": time.monotonic() - started})
        async with self._replica.database.transaction(by_index=True) as tx:
            await events.append(tx, [news])
        return True

    async def _credit(self, by: Ending | None) -> None:
        async with self._replica.database.statements() as db:
            await incidents.credit(db, self._subnet.id, by, codes=_MENDED)

    def _steadied(self, testimony: Testimony) -> Testimony:
        """The testimony without the faults that count only once a second reading has them."""
        if not (reading := testimony.reading):
            return testimony
        before, self._faults = {each.code for each in self._faults}, reading.faults
        stale = any(each.code == "tables_stale" for each in reading.faults)
        self._stale_since = min(self._stale_since, testimony.asked_at) if stale else float("inf")
        faults = [each for each in reading.faults if each.code in before or each.code not in _FLEETING]
        return replace(testimony, reading=replace(reading, faults=faults))


def _same(one: Testimony | None, other: Testimony) -> bool:
    if one is None:
        return False
    if one.reading and other.reading:
        return replace(one.reading, read_at=other.reading.read_at) == other.reading
    return one.reading is other.reading and one.error == other.error
