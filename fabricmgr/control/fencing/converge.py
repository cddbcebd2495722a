"""The one primitive that writes to devices: bring one partition to a set of members, and read it back.

Adding, removing, rolling back and repairing are all this, with different targets. A converger also keeps the account
that isolation rests on: which of its writes may still land.
"""

import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

import structlog

from fabricmgr.control.fencing.calls import Calls
from fabricmgr.control.fencing.drivers import is_own_witness
from fabricmgr.control.replica.retries import retried
from fabricmgr.domain.devices import (
    STARTING,
    Cause,
    Device,
    DeviceError,
    JoinsServices,
    Listing,
    Member,
    OutcomeUnknown,
    Partition,
    Refused,
    SetsQos,
    SetsSharp,
    Temporary,
    Unreachable,
)
from fabricmgr.domain.inventory import Fence, Tuning
from fabricmgr.domain.planner import Target, Write, diff
from fabricmgr.domain.witness import Witness
from fabricmgr.store.fencing.partitions import Outcome

T = TypeVar("T")
log = structlog.get_logger()


class Converger:
    def __init__(
        self,
        calls: Calls,
        fence: Fence,
        store_as_found: Callable[[Fence], Awaitable[None]],
        withhold: Callable[[Set[Member]], Awaitable[None]],
    ) -> None:
        """`fence` is the record from before the claim, with all that may be written among its possible members."""
        self.device = calls.device
        self.fence = fence
        self.kind = calls.device.kind_of(fence.slot)
        self.began = time.monotonic()
        self.tried = False  # a write may have reached the device
        self.written: list[Write] = []
        self.extra_members: set[Member] = set()
        self._calls, self._settings = calls, calls.settings
        self._store_as_found, self._withhold = store_as_found, withhold
        self._sent = Tuning()  # since the last write of members
        self._moved_unseen = set(fence.unseen)  # out of what is committed, by accepted writes that no reading has shown
        self._unseen: list[Write] = []  # accepted, and not yet shown by a reading
        self._unlisted_refused = False
        self._unseen_since = 0.0
        self._unseen_deadline = 0.0
        self._lost_deadline: float | None = None  # of the last write that may land whatever is read

    async def converge(
        self, target: Target, deadline: float, *, insist: bool, give_up: Callable[[], bool] = lambda: False
    ) -> None:
        """Write until a reading matches the target. Raises a `DeviceError` or `Lapsed` if none does in time.

        A write whose outcome is unknown ends the attempt, unless we `insist`, as on the way back to what is committed.
        """
        # Stop early enough that the last attempt fails for the device's reason and not for want of time.
        margin_s = min(1, self._settings.device_timeout_s / 5)
        with (
            structlog.contextvars.bound_contextvars(device=self.device.name, tenant=self.fence.tenant),
            self._calls.step(deadline),
        ):
            await retried(
                lambda: self._attempt(target, undoing=insist),
                *((Temporary, OutcomeUnknown) if insist else (Temporary,)),
                until=lambda: self._calls.deadline - margin_s,
                longest_wait_s=min(1, self._settings.device_timeout_s / 10),
                give_up=give_up,
            )

    def expect_echo(self) -> None:
        """Tell the device's reconciler that its next event is likely to be about what was just written."""
        self._calls.connection.operated_at = time.monotonic()

    def outcome(self, members: Set[Member], *, clean: bool, error: str | None = None) -> Outcome:
        """What to record, given the members that are now committed and whether the device was read back as that."""
        deadlines = [self._lost_deadline, self._unseen_deadline if self._unseen else None]
        latest = max(filter(None, deadlines), default=None)
        lands_in_s = latest and latest + self._settings.settle_s - time.monotonic()
        was_settled = self.fence.unsettled_until is None
        untouched = not self.tried and members == self.fence.members
        settled = latest is None and ((clean and (was_settled or self.fence.due)) or (untouched and was_settled))
        earlier = self.fence.unsettled_until
        return Outcome(
            self.fence.id,
            self.device.id,
            members,
            clean,
            settled,
            earlier,
            lands_in_s,
            error,
            frozenset(() if clean else self._moved_unseen),
        )

    async def _attempt(self, target: Target, *, undoing: bool) -> None:
        if self._unlisted_refused:
            target = replace(target, never_add=target.never_add | target.unlisted)
        listing, observed = await self._read()
        if self._unseen and time.monotonic() > self._unseen_since + self._settings.device_timeout_s / 2:
            self._may_land_until(self._unseen_deadline)  # write again; that settles nothing about the attempt before
            self._unseen.clear()
        if undoing and self._moved_unseen and not self._unseen:
            await self._undo_unseen(target, listing, observed)
            listing, observed = await self._read()
        if not self._unseen and (writes := self._diff(target, observed)):
            # Closing a breach, and finishing or undoing what has begun, go before new work.
            urgent = self.tried or self.fence.rollback_waits or writes[0].verb in ("remove", "delete")
            if await self._calls.wait_for_turn(urgent=urgent):
                return await self._attempt(target, undoing=undoing)
            await self._keep_as_found(target, observed)
            for write in writes:
                self._check_room(write, listing)
                try:
                    await self._write(write, observed)
                except Refused as refusal:
                    # Some UFMs refuse a whole call for one port that they do not know.
                    if write.verb in ("create", "add") and not write.members.isdisjoint(target.unlisted):
                        self._unlisted_refused = True
                        raise Temporary(str(refusal)) from None
                    raise
            listing, observed = await self._read()
        if self._unseen or (undoing and self._moved_unseen) or self._diff(target, observed):
            raise Temporary(f"it accepted a change to {self.device.spell(self.fence.number)} that does not show")
        if lacking := (target.members & target.must_return) - (observed.members if observed else frozenset()):
            raise Refused(f"{min(lacking)} cannot be put back while it is in another partition")
        if (self.tried or self.fence.retuning) and observed and target.members and not self.kind.shared:
            await self._keep_as_found(target, observed)
            await self._tune(target, observed)
        if is_own_witness(self.device.address):
            await self._withhold_unread(self.fence.possible_members - target.members)
        return None

    def _diff(self, target: Target, observed: Partition | None) -> list[Write]:
        return diff(target, observed, self._driver.removal_limit, shared=self.kind.shared)

    async def _undo_unseen(self, target: Target, listing: Listing, observed: Partition | None) -> None:
        """Undo accepted writes that no reading has shown. A list that lacks them may only be lagging."""
        fence = self.fence
        self._moved_unseen -= target.never_add
        if not observed and any(other.number == fence.number for other in listing.partitions):
            self._moved_unseen.clear()  # The number is someone else's, and we must not write to it.
        listed = observed or Partition(fence.number, fence.name, by_uid=fence.by_uid)
        members = listed.members ^ self._moved_unseen
        accepted = replace(listed, members=members) if members or self.kind.shared else None
        for write in self._diff(target, accepted):
            if write.members.isdisjoint(self._moved_unseen):
                continue
            self._check_room(write, listing)
            try:
                await self._write(write, accepted)
            except DeviceError as error:
                if error.cause is not Cause.ALREADY_SO:
                    raise
                self._moved_unseen -= write.members

    async def _withhold_unread(self, left: Set[Member]) -> None:
        """A port that left while it was down still has the key. It must be withheld before it is free to be sold."""
        if not (left and self.tried):
            return
        reading = await self._calls.read(lambda: cast(Witness, self._driver).tables(left))
        if unread := left - reading.tables.keys():
            await self._withhold(unread)

    async def _keep_as_found(self, target: Target, observed: Partition | None) -> None:
        """Record how a partition differs from its record before any write, so that a rollback can make it again."""
        fence = self.fence
        if self.tried or not (observed and fence.members) or self.kind.shared:
            return
        found = replace(fence, by_uid=observed.by_uid if observed.members else fence.by_uid)
        if target.tuning or not fence.retuning:  # Otherwise the settings may be those of a change that failed.
            found = replace(found, qos=observed.qos or fence.qos)
        if target.tuning and target.tuning.sharp is not None:
            found = replace(found, sharp=await self._sharp(observed))
        if found != fence:
            await self._store_as_found(found)
            self.fence = found

    async def _tune(self, target: Target, observed: Partition) -> None:
        """Set a PKey's QoS and SHARP, and read them back. Some UFMs ignore the QoS that a PKey is created with."""
        asked, name = target.tuning or Tuning(), self.device.spell(self.fence.number)
        qos, sharp = asked.qos or self.fence.qos, self.fence.sharp if asked.sharp is None else asked.sharp
        # A reading may lag, so it does not show that a setting which we sent earlier has not landed.
        if qos and observed.qos and (observed.qos != qos or self._sent.qos not in (None, qos)):
            if self._sent.qos != qos:
                await self._set("QoS", lambda: cast(SetsQos, self._driver).set_qos(observed, qos))
                self._sent = self._sent._replace(qos=qos)
            raise Temporary(f"{name} reads back with {observed.qos}, and not {qos}")
        if sharp is None or not self.device.sets_sharp:
            return
        if await self._sharp(observed) != sharp or self._sent.sharp not in (None, sharp):
            if self._sent.sharp != sharp:
                await self._set("SHARP", lambda: cast(SetsSharp, self._driver).set_sharp(observed, sharp))
                self._sent = self._sent._replace(sharp=sharp)
            raise Temporary(f"{name} reads back with SHARP {'off' if sharp else 'on'}")

    async def _sharp(self, observed: Partition) -> bool:
        return await self._calls.read(lambda: cast(SetsSharp, self._driver).sharp(observed))

    async def _set(self, setting: str, call: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def accounted() -> None:
            with self._writing():
                await call()

        log.info("device write", verb=f"set_{setting.lower()}", partition=self.fence.number)
        if self.fence.retuning:
            return await self._calls.write(accounted)
        try:
            return await self._calls.write(call)
        except OutcomeUnknown as error:  # It only repeats what is recorded, so repeating it again is safe.
            raise Temporary(f"its {setting} could not be set: {error}") from None

    async def _read(self) -> tuple[Listing, Partition | None]:
        listing = await self._calls.listing(self.fence.number)
        if listing.domain_uuid != self.device.domain_uuid:
            raise Refused(f"the controller at its address serves another NVLink domain, {listing.domain_uuid}")
        may_exist = self.written or self._lost_deadline or self.fence.members or self.fence.unsettled_until
        if may_exist and not listing.trusted:
            raise Temporary(STARTING)
        observed = self.fence.within(listing.partitions)
        self._unseen = [write for write in self._unseen if not write.shows_in(observed)]
        self._moved_unseen -= (observed.members if observed else frozenset()) ^ self.fence.members
        self.extra_members |= observed.members - self.fence.possible_members if observed else set()
        return listing, observed

    def _check_room(self, write: Write, listing: Listing) -> None:
        if write.verb in ("remove", "delete") or self.kind.shared:
            return
        for other in listing.partitions:
            if self.fence.owns(other):
                continue
            if other.number == self.fence.number:
                raise Refused(f"someone else has made a {self.device.spell(other.number)}, and that number is ours")
            if other.number not in self.device.shared_pkeys and (taken := write.members & other.members):
                raise Refused(f"{min(taken)} is in {self.device.spell(other.number)}")

    async def _write(self, write: Write, observed: Partition | None) -> None:
        await self._calls.write(lambda: self._send(write, observed))

    async def _send(self, write: Write, observed: Partition | None) -> None:
        log.info("device write", verb=write.verb, partition=self.fence.number, members=len(write.members))
        driver, fence, self._sent = self._driver, self.fence, Tuning()
        if observed and not observed.members:  # A controller reports no kind for an empty partition.
            observed = replace(observed, by_uid=fence.by_uid)
        with self._writing():
            if observed is None:
                new = Partition(fence.number, fence.name, write.members, multicast_limit=fence.multicast_limit)
                await driver.create(replace(new, by_uid=fence.by_uid, qos=fence.qos))
            elif write.verb == "delete":
                await driver.delete(observed)
            elif write.verb == "remove":
                await driver.remove(observed, write.members)
            elif not self.kind.shared:
                await driver.add(observed, write.members)
            elif isinstance(driver, JoinsServices):
                await driver.add_limited(observed, write.members)
            else:
                raise Refused("its driver cannot make ports limited members, which a service needs")
        self.written.append(write)
        self._unseen.append(write)
        away = write.members - fence.members if write.verb in ("create", "add") else write.members & fence.members
        self._moved_unseen = self._moved_unseen - write.members | away
        self._unseen_since, self._unseen_deadline = time.monotonic(), self._calls.deadline

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Keep the account of one call that writes: whether it may have reached the device, and may yet land."""
        tried_before, self.tried = self.tried, True
        try:
            yield
        except Unreachable:
            self.tried = tried_before
            raise
        except (Refused, Temporary):
            raise
        except BaseException:  # no answer, a deadline, or a fault in the driver
            self._may_land_until(self._calls.deadline)
            raise

    def _may_land_until(self, deadline: float) -> None:
        self._lost_deadline = max(deadline, self._lost_deadline or 0)

    @property
    def _driver(self) -> Device:
        return self._calls.connection.driver
