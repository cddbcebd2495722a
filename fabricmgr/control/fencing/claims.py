"""The claim protocol, which operations, repairs and recovery all follow to write to a partition.

take_turns  for an operation: first make sure that the devices can serve its writes in time
read_ahead  for an operation: begin its first readings, which need not wait for the commit
take        in the planning transaction: claim the partitions, and record until when a write to them may land
next_step   before each step: extend that time, and give the step its deadline
converger   write and read back
close       in the transaction that records the outcome, which must not be recorded if the claim has been lost
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar, cast
from uuid import uuid4

from fabricmgr.control.fencing.admission import Busy, Turn
from fabricmgr.control.fencing.calls import Calls
from fabricmgr.control.fencing.connections import Connections
from fabricmgr.control.fencing.converge import Converger
from fabricmgr.control.fencing.readahead import ReadAhead
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.replica.lease import Lapsed
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.replica.retries import retried
from fabricmgr.control.replica.signals import device_topic
from fabricmgr.domain.devices import Member, Refused, Temporary
from fabricmgr.domain.errors import Contended, Later
from fabricmgr.domain.inventory import DeviceRecord, Fence
from fabricmgr.domain.witness import Mender
from fabricmgr.models.tenants import Step
from fabricmgr.store.database import DatabaseUnavailable, Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.fencing import partitions, portfaults
from fabricmgr.store.fencing.partitions import Outcome
from fabricmgr.store.operations import allocations, operations, tenants
from fabricmgr.store.replica import replicas
from fabricmgr.store.site import devices, maintenance, site

T = TypeVar("T")


class Closed(Refused):
    """The device has been paused or made view-only since the caller read its record."""


class Claim:
    """The exclusive right to write to some partitions."""

    def __init__(self, replica: Replica, connections: Connections) -> None:
        self.id = uuid4()
        self._replica, self._connections, self.term = replica, connections, replica.lease.term
        self.turns: dict[int, Turn] = {}
        self.ahead = ReadAhead()
        self._taken_at: float | None = None  # until the first step has begun

    def take_turns(self, device_ids: Collection[int]) -> bool:
        """Take a turn to write on each of these devices, if all have room now."""
        turns = self._connections.admission.take([each for each in device_ids if each not in self.turns])
        self.turns |= {turn.device_id: turn for turn in turns or ()}
        return turns is not None

    async def wait_for_turns(self, devices: Mapping[int, DeviceRecord], until: float) -> None:
        """Wait, outside any transaction, for those turns. Raises `Later` if they will not come in time."""
        self.give_back_turns()
        try:
            self.turns = {turn.device_id: turn for turn in await self._connections.admission.wait(devices, until)}
        except Busy as busy:
            detail = f"{devices[busy.device_id].name} has more changes waiting than it can serve in time."
            raise Later("device_unavailable", f"{detail} Nothing was tried; retry.", busy.retry_after_s) from None

    def give_back_turns(self, keeping: Collection[int] = ()) -> None:
        self._connections.admission.give_back([self.turns.pop(each) for each in self.turns.keys() - keeping])

    def read_ahead(self, device: DeviceRecord, fence: Fence) -> None:
        """Begin to read a partition for the first step. The caller holds its tenant's lock, and it has no claim."""
        self._calls(device).read_ahead(fence.number, time.monotonic() + self._replica.settings.device_timeout_s)

    async def take(self, tx: Tx, fences: Collection[Fence]) -> None:
        """Claim partitions that nobody else has. The caller holds their tenants' locks, or the site's."""
        self._taken_at = time.monotonic()
        lands_in_s = self._replica.settings.lands_in_s
        if not (self.term.good and await partitions.claim(tx, self.id, fences, lands_in_s, self.term.id)):
            raise Contended("database_unavailable", "This server is renewing its lease. Retry shortly.")

    async def next_step(self) -> float:
        """Put on record that another step's writes may land, and return its deadline. Raises `Lapsed` if lost."""

        async def extend(tx: Tx) -> float:
            moment = time.monotonic()
            if not await partitions.extend(tx, self.id, self._replica.settings.lands_in_s):
                raise Lapsed
            return moment

        taken_at, self._taken_at = self._taken_at, None
        if not taken_at:  # An earlier step may have changed what they show.
            self.ahead.drop()
        try:
            return (taken_at or await self.persistently(extend)) + self._replica.settings.device_timeout_s
        except DatabaseUnavailable:  # It has been away for longer than the lease.
            raise Lapsed from None

    def converger(self, device: DeviceRecord, fence: Fence) -> Converger:
        return Converger(self._calls(device), fence, self._store_as_found, self._withhold)

    def _calls(self, device: DeviceRecord) -> Calls:
        return Calls(self._replica.settings, self._connections, self._replica.here(device), self)

    async def _withhold(self, ports: Collection[Member]) -> None:
        try:
            async with self._replica.database.transaction(by_index=True) as tx:
                await portfaults.change(tx, dict.fromkeys(ports, "port_unread"))
        except DatabaseUnavailable:
            raise Temporary("the database is unavailable") from None

    async def _store_as_found(self, fence: Fence) -> None:
        try:
            async with self._replica.database.statements() as db:
                await partitions.set_as_found(db, self.id, fence)
        except DatabaseUnavailable:
            raise Temporary("the database is unavailable") from None

    async def close(self, tx: Tx, tenant_id: int | None) -> bool:
        """Lock the tenant, if there is one, and give the claim up. False if it had been lost to a takeover."""
        if tenant_id is None:
            await site.keep(tx)
            return await replicas.close_claims(tx, [self.id]) == 1
        return await tenants.lock_and_close_claim(tx, tenant_id, self.id)

    async def persistently(self, work: Callable[[Tx], Awaitable[T]]) -> T:
        """Run a transaction, trying for as long as a restart of the database may take."""

        async def attempt() -> T:
            async with self._replica.database.transaction(by_index=True) as tx:
                return await work(tx)

        until = time.monotonic() + 2 * self._replica.settings.lease_ttl_s
        return await retried(attempt, DatabaseUnavailable, until=until, longest_wait_s=0.5)


class Fencing:
    """The only way to write to a device. A function that does not take this cannot."""

    def __init__(self, replica: Replica, connections: Connections) -> None:
        self.replica, self.database, self.settings = replica, replica.database, replica.settings
        self.readers = Readers(replica, connections)
        self._connections = connections

    @contextmanager
    def claim(self) -> Iterator[Claim]:
        """A claim that is left open in the database after this ends is cleared by the next takeover."""
        claim = Claim(self.replica, self._connections)
        self.replica.lease.claims.add(claim.id)
        try:
            yield claim
        finally:
            claim.give_back_turns()
            claim.ahead.drop()
            self.replica.lease.claims.discard(claim.id)

    @asynccontextmanager
    async def claim_on(self, device: DeviceRecord) -> AsyncIterator[Claim]:
        """Put on record a write that is to no tenant's partition, so that a pause waits for it. Raises `Closed`."""
        with self.claim() as claim:
            async with self.database.transaction(by_index=True) as tx:
                await maintenance.hold_off_pauses(tx)
                now = await devices.get(tx, device.id)
                if now is None or now.mode != "manage":
                    raise Closed("it is view-only")
                if self.replica.here(now).paused is not None:
                    raise Closed("writes to it are paused")
                if not await replicas.open_claim(tx, claim.id, claim.term.id, device.id):
                    raise Lapsed
            try:
                yield claim
            finally:
                async with self.database.statements() as db:
                    await replicas.close_claims(db, [claim.id])

    async def mend(self, subnet: DeviceRecord) -> None:
        """Have a subnet's driver rewrite our entries as they stand, which moves no port."""
        async with self.claim_on(subnet) as claim:
            claim.term.check()
            await cast(Mender, self._connections[subnet].driver).mend()


async def settle(
    tx: Tx,
    tenant_id: int | None,
    outcomes: Sequence[Outcome],
    *,
    rollback_waits: bool = True,
    steps: Sequence[Step] = (),
) -> list[NewEvent]:
    """Record how partitions were left. That ends holds, completes rollbacks and wakes reconcilers."""
    if outcomes:
        await partitions.record(tx, outcomes)
    if tenant_id is not None:  # A parked tray holds nothing.
        await allocations.let_go(tx, tenant_id, [outcome.id for outcome in outcomes if outcome.settled])
    await replicas.notify(tx, [device_topic(each.device_id) for each in outcomes if each.error or not each.settled])
    clean = [outcome.id for outcome in outcomes if outcome.clean]
    if not (rollback_waits and clean):
        return []
    return [events.about(operation) for operation in await operations.stop_waiting(tx, tenant_id, clean, steps)]
