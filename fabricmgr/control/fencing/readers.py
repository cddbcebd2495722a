"""Devices as everything outside `fencing` sees them: they can be read, and not written to."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fabricmgr.control.fencing.connections import WRITES, Connections, connect
from fabricmgr.control.fencing.drivers import DriverKind
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.sharing import Sharing
from fabricmgr.domain.devices import ControllerReader, Device, DeviceReader, SubnetReader
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.domain.witness import Witness
from fabricmgr.settings import Settings


class _ReadOnly:
    def __init__(self, driver: Device) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> Any:
        if name in WRITES:
            raise AttributeError(f"only fencing can {name} on a device")
        return getattr(self._driver, name)


class Readers:
    """Reads the site's devices, over the connections that the replica keeps to them."""

    def __init__(self, replica: Replica, connections: Connections) -> None:
        self.replica, self.database, self.settings = replica, replica.database, replica.settings
        self.shared = Sharing()  # Any token can ask for an audit.
        self._connections = connections

    def device(self, device: DeviceRecord) -> DeviceReader:
        return _ReadOnly(self._connections[device].driver)

    def controller(self, rack: DeviceRecord) -> ControllerReader:
        return _ReadOnly(self._connections[rack].driver)

    def subnet_manager(self, subnet: DeviceRecord) -> SubnetReader:
        return _ReadOnly(self._connections[subnet].driver)

    def witness(self, subnet: DeviceRecord) -> Witness:
        """Only for a subnet of which `drivers.has_witness` holds."""
        connection = self._connections[subnet]
        return _ReadOnly(connection.witness or connection.driver)

    def audit_slots(self, device: DeviceRecord) -> asyncio.Semaphore:
        return self._connections[device].audits

    def operated_at(self, device: DeviceRecord) -> float:
        """When a step of one of this process's operations last succeeded there."""
        return self._connections[device].operated_at

    def watch(self, devices: int) -> None:
        """Say how many devices this replica reconciles, which sets the heartbeat of new connections."""
        self._connections.watched = devices


@asynccontextmanager
async def dial(
    settings: Settings, kind: DriverKind, address: str, credentials: str | None, server_name: str | None
) -> AsyncIterator[Any]:
    """Read a device that need not be in the site, on a connection of its own."""
    driver = connect(settings, kind, address, credentials, server_name)
    try:
        yield _ReadOnly(driver)
    finally:
        await driver.close()
