"""Keep one connection to each device."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self, cast
from urllib.parse import urlsplit

import structlog

from fabricmgr.control.fencing.admission import Admission
from fabricmgr.control.fencing.drivers import DriverKind, driver_class
from fabricmgr.control.replica.tasks import Tasks
from fabricmgr.domain.devices import (
    Device,
    DeviceError,
    Endpoint,
    OutcomeUnknown,
    Refused,
    Unreachable,
)
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.settings import Settings, SettingsError

log = structlog.get_logger()
WRITES = ("create", "create_named", "add", "remove", "delete", "set_qos", "mend")


def heartbeat_s(devices: int) -> float:
    """Choose the heartbeat: quick on a small site, and slower on a large one, where it would be most of our work."""
    return min(max(5, devices // 30), 45)


def read_timeout_s(settings: Settings) -> float:
    return settings.read_timeout_s or min(10, settings.device_timeout_s)


def connect(
    settings: Settings,
    kind: DriverKind,
    address: str,
    credentials: str | None = None,
    server_name: str | None = None,
    *,
    watched: int = 0,
    write_timeout_s: float | None = None,
) -> Device:
    """A driver of the caller's own, to close when done."""
    try:
        secrets = settings.secrets(credentials)
    except SettingsError as error:
        raise Refused(str(error)) from None
    endpoint = Endpoint(
        address,
        secrets.for_rack() if kind == "rack" else secrets.for_subnet(),
        server_name,
        read_timeout_s=read_timeout_s(settings),
        write_timeout_s=write_timeout_s or settings.device_timeout_s,
        heartbeat_s=(settings.heartbeat_s or heartbeat_s(watched)) if kind == "rack" else settings.ufm_poll_s,
        warmup_s=settings.warmup_s,
    )
    return cast(Device, _Contained(driver_class(kind, urlsplit(address).scheme)(endpoint)))


class _Contained:
    """A driver whose bugs fail only the call that meets them, as a fault of its device would."""

    def __init__(self, driver: Device) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> Any:
        async def call(*arguments: object, **keywords: object) -> object:
            try:
                return await method(*arguments, **keywords)
            except DeviceError:
                raise
            except Exception as error:
                log.exception("driver failed", call=name)
                kind = OutcomeUnknown if name in WRITES else Unreachable
                raise kind(f"its driver failed with {type(error).__name__}; see the server's log") from error

        method = getattr(self._driver, name)
        return method if name in ("changes", "removal_limit") else call


@dataclass(slots=True)
class Connection:
    driver: Device
    reads: asyncio.Semaphore  # bounds the reads in flight for operations and repairs
    dialled: tuple[str | None, ...]
    witness: Device | None = None  # the driver of an agent beside it
    audits: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))  # any token can ask for one
    operated_at: float = 0  # when a step of one of this process's operations last succeeded there

    async def close(self) -> None:
        await asyncio.gather(*(driver.close() for driver in (self.driver, self.witness) if driver))


class Connections:
    def __init__(self, settings: Settings) -> None:
        self.watched = 0  # how many devices this replica reconciles
        self.admission = Admission(settings.device_concurrency, settings.device_timeout_s)
        self._settings = settings
        self._connections: dict[int, Connection] = {}
        self._closing = Tasks()

    def __getitem__(self, device: DeviceRecord) -> Connection:
        assert device.address, "an HGX group has no device to call"
        dialled = device.address, device.credentials, device.server_name
        connection = self._connections.get(device.id)
        if connection is None or connection.dialled != (*dialled, device.witness):
            self.drop([device.id])
            # `calls` ends each write, later than usual if it is queued behind all the others that we may have sent.
            longest_s = (self._settings.device_concurrency + 1) * self._settings.device_timeout_s
            driver = connect(self._settings, device.kind, *dialled, watched=self.watched, write_timeout_s=longest_s)
            slots = asyncio.Semaphore(self._settings.device_concurrency)
            witness = connect(self._settings, "witness", device.witness, device.credentials) if device.witness else None
            connection = self._connections[device.id] = Connection(driver, slots, (*dialled, device.witness), witness)
        return connection

    def ids(self) -> set[int]:
        return set(self._connections)

    def drop(self, device_ids: Collection[int]) -> None:
        for device_id in self._connections.keys() & device_ids:
            self._closing.start(self._close_later(self._connections.pop(device_id)))

    async def _close_later(self, connection: Connection) -> None:
        try:
            await asyncio.sleep(self._settings.device_timeout_s)  # a write in flight is never cut off
        finally:
            await connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.cancel()
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))
