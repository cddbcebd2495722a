"""One run, in the order of its methods: inspect, plan, try, put back, report."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import cast

from fabricmgr.control.fencing import connections
from fabricmgr.control.fencing.qualify import inspection, racks, subnets
from fabricmgr.control.fencing.qualify.bench import Bench, Stopped
from fabricmgr.control.fencing.qualify.findings import Findings, advise, sentence
from fabricmgr.control.fencing.qualify.inspection import Subject
from fabricmgr.control.fencing.qualify.journal import Journal, Journals, Scope
from fabricmgr.control.fencing.qualify.listener import Listener
from fabricmgr.control.fencing.qualify.restore import Remains, restore
from fabricmgr.domain.devices import DEFAULT_PARTITION, Device, DeviceError
from fabricmgr.domain.dialects import Probes
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import DeviceKind
from fabricmgr.domain.witness import Witness
from fabricmgr.models.qualification import Outcome, Qualification
from fabricmgr.models.site import Rack, Site, Subnet
from fabricmgr.models.sitediff import address
from fabricmgr.settings import Settings


class Run:
    def __init__(self, site: Site, settings: Settings, journals: Journals, tell: Callable[[str], None]) -> None:
        """`tell` is given lines of progress, and must not raise."""
        self.interrupted = False  # Once this is set, a write in flight finishes and no other trial begins.
        self.subjects: list[Subject] = []
        self.journal = Journal(run=secrets.token_hex(4), nodes=[], server=None, scopes=[])
        self.remains = Remains()
        self._site = site
        self._settings = settings
        self._journals = journals
        self._tell = tell
        self._started_at = datetime.now(UTC)
        self._drivers = AsyncExitStack()

    async def close(self) -> None:
        await self._drivers.aclose()

    def is_of_this_site(self, journal: Journal) -> bool:
        """Only then are our credentials meant for its devices."""
        return all(self._device_of(scope) for scope in journal.scopes)

    async def inspect(self, names: Sequence[str]) -> bool:
        """Read the devices and return whether all could be read. Raise `Rejected` if a tray is in use."""
        nodes = inspection.choose(self._site, names)
        self.journal.nodes = [node.name for node in nodes]
        try:
            self.subjects = self.subjects or [self._subject(each) for each in inspection.devices_of(self._site, nodes)]
        except DeviceError as error:  # There is no driver for a witness's address.
            raise Rejected("invalid_request", sentence(error)) from None
        return await inspection.inspect(self.subjects, self._site, nodes, self._settings)

    @property
    def hardware(self) -> set[str]:
        """The UIDs and port GUIDs of the trays."""
        ports = inspection.ports_of(inspection.choose(self._site, self.journal.nodes))
        return set(ports).union(*(subject.uids for subject in self.subjects))

    def plan(self, booked_pkeys: Set[int] | None) -> None:
        for subject in self.subjects:
            inspection.plan(subject, self.journal.run, booked_pkeys)
        self.journal.scopes = [subject.scope for subject in self.subjects if subject.scope]

    async def look_again(self) -> bool:
        """Inspect once more, since any time may have passed while the operator was asked."""
        before = [dict(subject.members) for subject in self.subjects]
        if not await self.inspect(self.journal.nodes):
            return False
        for subject, members in zip(self.subjects, before, strict=True):
            if subject.members != members or (subject.scope and subject.scope.borrowed != subject.in_default):
                raise Rejected("stale", f"{subject.device.name} changed meanwhile. Nothing was tried. Run this again.")
        return True

    async def try_all(self) -> None:
        """Try every device at once, and put each back however its trials end."""
        await _all(*map(self._try, self.subjects))

    async def clean_up(self, journal: Journal) -> Remains:
        """Put back what an earlier run left."""
        remains = Remains()

        async def one(scope: Scope) -> None:
            driver = self._connect(cast(Rack | Subnet, self._device_of(scope)))
            await self._restore(journal, driver, scope, Findings(scope.device, scope.kind), remains)

        await _all(*map(one, journal.scopes))
        return remains

    def report(self) -> Qualification:
        devices = [subject.findings.report() for subject in self.subjects]
        assumptions = [each for device in devices for each in device.assumptions]
        outcome: Outcome = "passed"
        if self.remains.left:
            outcome = "not_restored"
        elif any(each.needed and each.verdict == "contradicted" for each in assumptions):
            outcome = "failed"
        elif any(device.stopped for device in devices):
            outcome = "incomplete"
        return Qualification(
            outcome=outcome,
            fabricmgr_version=version("fabricmgr"),
            started_at=self._started_at,
            nodes=self.journal.nodes,
            devices=devices,
            advice=list(advise(devices, self._settings)),
            left=self.remains.left,
            remarks=self.remains.remarks,
        )

    async def _try(self, subject: Subject) -> None:
        findings, scope, asked = subject.findings, subject.scope, False
        self._tell(f"{subject.device.name}: trying.")
        try:
            await (racks if isinstance(subject.device, Rack) else subnets).look(subject)
            if scope:
                await self._write(subject, scope)
            await self._ask_dialect(subject)  # Some questions need a GPU that is in no partition.
            asked = True
        except (DeviceError, Stopped) as error:
            findings.stopped = sentence(error)
        finally:
            if scope:
                self._tell(f"{subject.device.name}: putting everything back.")
                await self._restore(self.journal, subject.driver, scope, findings, self.remains)
        if not asked:
            with suppress(DeviceError):
                await self._ask_dialect(subject)

    async def _ask_dialect(self, subject: Subject) -> None:
        if hasattr(subject.driver, "dialect") and not self.interrupted:
            subject.findings.variants |= await cast(Probes, subject.driver).dialect(_unused_number(subject))

    async def _write(self, subject: Subject, scope: Scope) -> None:
        def journal() -> None:
            if self.interrupted:
                raise Stopped("it was interrupted")
            try:
                self._journals.save(self.journal)
            except OSError as error:
                raise Stopped(f"the journal cannot be written: {error.strerror}") from None

        settings, is_rack = self._settings, isinstance(subject.device, Rack)
        bench = Bench(subject.driver, scope, subject.findings, settings, journal, lambda: self.interrupted)
        interval_s = (settings.heartbeat_s or connections.heartbeat_s(0)) if is_rack else settings.ufm_poll_s
        listener = Listener(subject.findings, interval_s, connections.read_timeout_s(settings), bench.interrupted)
        async with listener.on(self._connect(subject.device)):
            await (racks if is_rack else subnets).write(subject, bench, listener)

    async def _restore(self, journal: Journal, driver: Device, scope: Scope, findings: Findings, into: Remains) -> None:
        def save() -> None:
            with suppress(OSError):  # A full disk is no reason to leave a device as it is.
                self._journals.save(journal)

        remains = await restore(Bench(driver, scope, findings, self._settings, save, lambda: False), self._tell)
        save()
        into.left += remains.left
        into.remarks += remains.remarks

    def _subject(self, device: Rack | Subnet) -> Subject:
        subject = Subject(device, self._connect(device), Findings(device.name, _kind(device)))
        if isinstance(device, Subnet) and device.witness:
            witness = connections.connect(self._settings, "witness", device.witness, device.credentials)
            self._drivers.push_async_callback(witness.close)
            subject.witness = cast(Witness, witness)
        elif hasattr(subject.driver, "tables"):
            subject.witness = cast(Witness, subject.driver)
        return subject

    def _connect(self, device: Rack | Subnet) -> Device:
        try:
            driver = connections.connect(
                self._settings, _kind(device), address(device) or "", device.credentials, device.server_name
            )
        except DeviceError as error:
            raise Rejected("invalid_request", f"{device.name}: {error}") from None
        self._drivers.push_async_callback(driver.close)
        return driver

    def _device_of(self, scope: Scope) -> Rack | Subnet | None:
        devices: list[Rack | Subnet] = [*self._site.racks, *self._site.subnets]
        return next((device for device in devices if address(device) == scope.address), None)


def _kind(device: Rack | Subnet) -> DeviceKind:
    return "rack" if isinstance(device, Rack) else "subnet"


def _unused_number(subject: Subject) -> int:
    used = {partition.number for partition in subject.listing.partitions} if subject.listing else set()
    tried = subject.scope.partitions if subject.scope else {}
    return max(set(range(1, DEFAULT_PARTITION)).difference(used, tried))


async def _all(*work: Awaitable[None]) -> None:
    """Let every piece of work end before a fault in one is raised, since each has a device to put back."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if result is not None:
            raise result
