"""What one running replica has of its own. Nothing here can reach a device."""

import asyncio
import time
from dataclasses import dataclass, field, replace

from fabricmgr.control.replica.lease import Lease
from fabricmgr.control.replica.signals import Signals
from fabricmgr.control.replica.tasks import Tasks
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.settings import Settings
from fabricmgr.store.database import Database


@dataclass(frozen=True)
class Replica:
    settings: Settings
    database: Database
    lease: Lease
    signals: Signals
    started_at: float = field(default_factory=time.monotonic)
    work: Tasks = field(default_factory=Tasks)  # operations and repairs, which a shutdown waits for
    upkeep: Tasks = field(default_factory=Tasks)  # loops that a shutdown cancels once the work has ended
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # set when a shutdown begins; streams end on it
    # However many devices are being read at once, requests still find a database connection.
    reading_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    def here(self, device: DeviceRecord) -> DeviceRecord:
        """The device as this process may treat it: paused, if the process is."""
        return replace(device, paused=self.settings.own_pause) if self.settings.paused else device
