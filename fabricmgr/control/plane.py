"""What every part of the control layer works with. `runtime.running` builds it and keeps it alive."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import cached_property

from fabricmgr.control.drivers import Drivers
from fabricmgr.control.lease import Lease
from fabricmgr.control.pacing import Pacer
from fabricmgr.control.signals import Signals
from fabricmgr.control.tasks import Tasks
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.settings import Settings
from fabricmgr.store.database import Database

PAUSED_BY_SETTING = "the server runs with FABRICMGR_PAUSED"


@dataclass(frozen=True)
class Plane:
    settings: Settings
    database: Database
    lease: Lease
    drivers: Drivers
    signals: Signals
    work: Tasks = field(default_factory=Tasks)  # operations and repairs, which a shutdown waits for
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # set when a shutdown begins; streams end on it
    # However many devices are being read at once, requests still find a database connection.
    reading_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer(self.reading_slots)

    @property
    def stale_after_s(self) -> float:
        """The age at which a reading no longer vouches for anything: nobody can be reconciling that device."""
        return 2 * self.settings.resync_s + self.settings.lease_ttl_s

    @property
    def lands_in_s(self) -> float:
        """How long from now a write of a step that starts now may still land."""
        return self.settings.device_timeout_s + self.settings.settle_s

    @property
    def own_pause(self) -> str | None:
        """Why this process writes nothing, whatever the database says."""
        return PAUSED_BY_SETTING if self.settings.paused else None

    def here(self, device: DeviceRecord) -> DeviceRecord:
        """The device as this process may treat it."""
        return replace(device, paused=self.own_pause) if self.own_pause else device
