"""The one place where a trial writes. A write is checked against a fresh reading, journalled and read back."""

import time
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import replace
from typing import Literal, TypeAlias, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type

from fabricmgr.control.fencing.qualify.findings import Findings, sentence
from fabricmgr.control.fencing.qualify.journal import Scope
from fabricmgr.domain.devices import (
    DEFAULT_PARTITION,
    STARTING,
    Device,
    DeviceError,
    Listing,
    Member,
    OutcomeUnknown,
    Partition,
    Refused,
    Temporary,
    Unreachable,
)
from fabricmgr.domain.planner import Write
from fabricmgr.settings import Settings

T = TypeVar("T")
Verb: TypeAlias = Literal["create", "add", "remove", "delete"]


class Stopped(Exception):
    """A trial cannot go on, through no fault of the device."""


async def patiently(
    attempt: Callable[[], Awaitable[T]],
    for_s: float,
    *passing: type[Exception],
    unless: Callable[[], bool] = lambda: False,
) -> T:
    """Repeat an attempt at a tenth of the time so far, which is then the error of a delay measured with it."""

    async def once() -> T:
        return await attempt()

    return await AsyncRetrying(
        retry=retry_if_exception_type(passing),
        wait=lambda state: min(max((state.seconds_since_start or 0) / 10, 0.02), 1),
        stop=lambda state: unless() or (state.seconds_since_start or 0) >= for_s,
        reraise=True,
    )(once)


async def trusted_listing(driver: Device, settings: Settings, findings: Findings) -> Listing:
    """Read every partition. An empty list from a controller that may be starting would make any tray look idle."""

    async def read() -> Listing:
        started = time.monotonic()
        listing = await driver.partitions()
        findings.samples["read"].append(time.monotonic() - started)
        if not listing.trusted:
            raise Temporary(STARTING)
        return listing

    return await patiently(read, settings.warmup_s + settings.device_timeout_s, Temporary)


class Bench:
    def __init__(
        self,
        driver: Device,
        scope: Scope,
        findings: Findings,
        settings: Settings,
        journal: Callable[[], None],
        interrupted: Callable[[], bool],
    ) -> None:
        """`journal` saves the scope. It is called before each write, and may forbid that by raising."""
        self.driver = driver
        self.scope = scope
        self.findings = findings
        self.settings = settings
        self.interrupted = interrupted
        self.answered_at = 0.0  # when the last write was accepted
        self._journal = journal
        self._released_at: dict[Member, float] = {}

    def blank(self, which: int) -> Partition:
        """One of the trial partitions, as yet without members."""
        return Partition(*sorted(self.scope.partitions.items())[which])

    async def read(self) -> Mapping[int, Partition]:
        listing = await trusted_listing(self.driver, self.settings, self.findings)
        if listing.domain_uuid != self.scope.domain_uuid:
            raise Stopped("the controller at its address serves another NVLink domain now")
        return {partition.number: partition for partition in listing.partitions}

    async def create(self, partition: Partition, members: Set[Member]) -> Partition:
        created = await self.change("create", partition, members)
        assert created
        return created

    async def change(self, verb: Verb, partition: Partition, members: Set[Member] = frozenset()) -> Partition | None:
        """Make a write, again for as long as the device says "not now", and return the partition once it shows."""
        released = [self._released_at[member] for member in members if member in self._released_at]
        refusal: Temporary | None = None
        sent_at = earlier = 0.0

        async def attempt() -> None:
            nonlocal refusal, sent_at, earlier
            self._check(verb, partition, members, await self.read())
            sent_at, earlier = time.monotonic(), self.scope.lands_until
            try:
                await self._send(verb, partition, members)
            except Temporary as error:
                refusal = error
                raise

        try:
            await patiently(attempt, self.settings.device_timeout_s, Temporary)
        finally:
            if released and refusal:
                self._note_wait(sent_at - max(released), refusal)
        if released and not refusal:
            self._note_wait(0, None)
        return await self._read_back(verb, partition, members, earlier)

    async def undo(self, verb: Verb, partition: Partition, members: Set[Member]) -> None:
        """Make one attempt at a write that the caller has just worked out from a reading."""
        earlier = self.scope.lands_until
        await self._send(verb, partition, members)
        await self._read_back(verb, partition, members, earlier)

    async def provoke(
        self,
        verb: Verb,
        partition: Partition,
        members: Set[Member],
        call: Callable[[], Awaitable[None]] | None = None,
    ) -> DeviceError | None:
        """Make a write that the device may well refuse. Return its refusal, or None once the write shows."""
        self._check(verb, partition, members, await self.read())
        earlier = self.scope.lands_until
        try:
            await self._send(verb, partition, members, call)
        except (Refused, Temporary) as refusal:
            return refusal
        await self._read_back(verb, partition, members, earlier)
        return None

    async def until(self, number: int, holds: Callable[[Partition | None], bool]) -> tuple[Partition | None, float]:
        """Read a partition until it is as expected. Also return how late that was: 0 if the first reading showed it."""
        started, missed = time.monotonic(), False

        async def look() -> tuple[Partition | None, float]:
            nonlocal missed
            late_s = time.monotonic() - started if missed else 0
            listing = await self.driver.partitions(number)
            seen = next((each for each in listing.partitions if each.number == number), None)
            if not (listing.trusted and holds(seen)):
                missed = True
                raise Temporary(f"it accepted a write that did not show within {self.settings.device_timeout_s:g} s")
            return seen, late_s

        return await patiently(look, self.settings.device_timeout_s, Temporary, Unreachable)

    def _check(self, verb: Verb, partition: Partition, members: Set[Member], found: Mapping[int, Partition]) -> None:
        """Refuse a write that would reach beyond the scope, or take what someone else has taken meanwhile."""
        scope, target = self.scope, found.get(partition.number)
        lender = DEFAULT_PARTITION if scope.borrowed else None
        if partition.number == lender:
            assert verb in ("add", "remove") and members <= scope.borrowed
        else:
            assert partition.number in scope.partitions and members <= scope.members.keys()
            if target and not (scope.owns(target) and target.members <= scope.members.keys()):
                raise Stopped(f"someone else has made or changed {scope.spell(partition.number)}")
        if target is None and verb != "create":
            raise Stopped(f"{scope.spell(partition.number)} has vanished")
        for other in found.values():
            expected = scope.owns(other) or other.number == lender or other.number in scope.shared_pkeys
            if not expected and (taken := other.members & scope.members.keys()):
                raise Stopped(f"someone else has put {scope.members[min(taken)]} in {scope.spell(other.number)}")

    async def _send(
        self, verb: Verb, partition: Partition, members: Set[Member], call: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """The write counts as one that may land from before it is sent, until it is refused or seen."""
        scope, earlier = self.scope, self.scope.lands_until
        scope.lands_until = time.time() + self.settings.device_timeout_s + self.settings.settle_s
        try:
            self._journal()
        except BaseException:
            scope.lands_until = earlier
            raise
        started = time.monotonic()
        try:
            if call:
                await call()
            elif verb == "create":
                await self.driver.create(replace(partition, members=frozenset(members)))
            elif verb == "delete":
                await self.driver.delete(partition)
            else:
                await (self.driver.add if verb == "add" else self.driver.remove)(partition, members)
        except (Refused, Temporary, Unreachable):
            scope.lands_until = earlier
            raise
        except OutcomeUnknown:
            self.findings.samples["write"].append(time.monotonic() - started)
            raise
        self.findings.samples["write"].append(time.monotonic() - started)

    async def _read_back(
        self, verb: Verb, partition: Partition, members: Set[Member], earlier: float
    ) -> Partition | None:
        answered_at = self.answered_at = time.monotonic()
        try:
            seen, late_s = await self.until(partition.number, Write(verb, frozenset(members)).shows_in)
        except Temporary as error:
            self.findings.samples["write_shows"].append(time.monotonic() - answered_at)
            self.findings.judge("shows_at_once", False, sentence(error))
            raise OutcomeUnknown(str(error)) from None
        self.scope.lands_until = earlier
        self.findings.samples["write_shows"].append(late_s)
        self.findings.judge("shows_at_once", not late_s, f"One showed {late_s:.2f} s after it was answered.")
        for member in members:
            self._released_at.pop(member, None)
        if self.scope.kind == "rack" and verb in ("remove", "delete"):
            self._released_at |= dict.fromkeys(members or partition.members, answered_at)
        return seen

    def _note_wait(self, waited_s: float, refusal: Temporary | None) -> None:
        self.findings.samples["gpus_free"].append(waited_s)
        self.findings.judge("free_at_once", refusal is None, f"For {waited_s:.2f} s, {refusal}.")
