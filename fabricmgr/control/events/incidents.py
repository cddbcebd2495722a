"""Keep one device's incidents, and log each tenant's entry into one and its end."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from datetime import datetime

from fabricmgr.control.replica.signals import device_topic
from fabricmgr.domain.devices import Member
from fabricmgr.domain.incidents import BY_PRESENCE, WHOLE_DEVICE, Ending, Key, Symptom
from fabricmgr.domain.inventory import DeviceRecord, Fence
from fabricmgr.domain.status import OF_EVERYONE
from fabricmgr.models.incidents import ending
from fabricmgr.models.words import counted
from fabricmgr.store.database import Tx
from fabricmgr.store.events import gaps, incidents
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.events.gaps import Watch
from fabricmgr.store.events.incidents import OpenIncident, Side, Whose
from fabricmgr.store.operations import allocations
from fabricmgr.store.replica import replicas


class Incidents:
    """A device's incidents within one transaction. The caller logs `news` in it."""

    def __init__(self, tx: Tx, device: DeviceRecord, watch: Watch, standing: dict[Key, OpenIncident]) -> None:
        self.watch, self.standing = watch, standing
        self.news: list[NewEvent] = []
        self._tx, self._device = tx, device

    @classmethod
    async def of(cls, tx: Tx, device: DeviceRecord) -> "Incidents":
        watch = await gaps.watch_on(tx, device.id)
        return cls(tx, device, watch, await incidents.open_on(tx, device.id))

    async def note(
        self, symptom: Symptom, previous_reading: datetime | None, given_up: Sequence[Whose] = (), **data: object
    ) -> None:
        """Open the incident that a symptom shows, or add the members and tenants that are new to it."""
        tx, now, last_clean_at = self._tx, self.watch.now, self._last_clean(symptom, previous_reading)
        known = self.standing.get(symptom.key)
        incident = known or await incidents.begin(tx, self._device, symptom.key, symptom.detail, last_clean_at, now)
        named = [*await incidents.whose(tx, self._device, symptom.within_reach), *given_up]
        at_fault = _side(symptom.members, (each for each in named if each.member in symptom.members))
        if not symptom.members.issubset(incident.members):
            await incidents.add_members(tx, incident.id, at_fault)
        own: dict[int | None, list[Whose]] = defaultdict(list)
        for each in named:
            own[each.tenant_id].append(each)
        sides = {who: _side([each.member for each in own[who]], own[who]) for who in symptom.tenant_ids}
        times = (incident.last_clean_at, incident.seen_at) if incident.code in BY_PRESENCE else (last_clean_at, now)
        await incidents.expose(tx, incident.id, sides, *times)

        breach = symptom.key.severity == "breach"
        newly: Sequence[int | None] = sorted(symptom.tenant_ids.difference(incident.tenant_ids))
        self.news += [
            NewEvent(
                f"{'breach' if breach else 'drift'}.{symptom.key.code}",
                symptom.detail,
                "error" if breach else "warning",
                who,
                self._device.name,
                data={"incident": incident.id, **at_fault._asdict(), **data}
                | ({"own_members": sides[who].members} if who else {}),
            )
            for who in (newly if newly or known else [None])
        ]

    def _last_clean(self, symptom: Symptom, previous_reading: datetime | None) -> datetime | None:
        """A reading was not clean for tenants that were in another incident on this device at the time."""
        others = (each for each in self.standing.values() if not symptom.tenant_ids.isdisjoint(each.tenant_ids))
        times = [previous_reading, *(each.last_clean_at for each in others if each.key != symptom.key)]
        return None if None in times else min(filter(None, times))

    async def note_no_reading(
        self, code: str, detail: str, last_clean_at: datetime | None, seen_at: datetime
    ) -> OpenIncident | None:
        """Open an incident for all the device's tenants, or add those that have come since. None if it has none."""
        key = Key(code, "unverified", None)
        if incident := self.standing.get(key):
            last_clean_at, seen_at = incident.last_clean_at, incident.seen_at
        tenant_ids = await incidents.tenants_since(self._tx, self._device, last_clean_at or seen_at)
        if newly := tenant_ids.difference(incident.tenant_ids if incident else ()):
            incident = incident or await incidents.begin(self._tx, self._device, key, detail, last_clean_at, seen_at)
            await incidents.expose(self._tx, incident.id, dict.fromkeys(newly, Side()), last_clean_at, seen_at)
        return incident

    async def end(self, incident: OpenIncident) -> None:
        if incident.code in OF_EVERYONE:  # A tenant can come and go between two readings.
            visitors = await incidents.tenants_since(self._tx, self._device, incident.seen_at)
            unnamed = dict.fromkeys(visitors - await incidents.ever_exposed(self._tx, incident.id), Side())
            await incidents.expose(self._tx, incident.id, unnamed, incident.last_clean_at, incident.seen_at)
        await incidents.end(self._tx, incident.id, self.watch.now, _ending(incident))
        if incident.code not in WHOLE_DEVICE:  # A restart would otherwise log an event for every tenant on every rack.
            self._tell_of_end(incident, incident.tenant_ids or [None])

    async def end_for(self, incident: OpenIncident, tenant_ids: Collection[int]) -> None:
        """End it for some tenants, while it goes on for others."""
        await incidents.end_for(self._tx, incident.id, tenant_ids, self.watch.now, _ending(incident))
        self._tell_of_end(incident, sorted(tenant_ids))

    def _tell_of_end(self, incident: OpenIncident, tenant_ids: Iterable[int | None]) -> None:
        by, name = _ending(incident), self._device.name
        detail = f"Incident {incident.id} on {name}, {incident.code}, has ended: {ending(by)}."
        data = {
            "incident": incident.id,
            "code": incident.code,
            "ended_by": by,
            "members": incident.members,
            "duration_s": (self.watch.now - incident.seen_at).total_seconds(),
        }
        self.news += [NewEvent("incident.ended", detail, "info", who, name, data=data) for who in tenant_ids]


async def note_extra_members(
    tx: Tx, device: DeviceRecord, fence: Fence, extra: Set[Member], by: Ending | None, began: float, **data: object
) -> list[NewEvent]:
    """Record a breach that an operation or a repair came upon. It may be gone before a reconciler can read it.

    `by` is given if the extra members have been removed. The reconciler's next reading ends the incident.
    `device` is the record from when the work `began`, by the monotonic clock.
    """
    owners = {member: tenant.id for member, tenant in (await allocations.owners(tx, device, extra)).items()}
    # A GPU in another of its tenant's groups is no breach, nor is a free one beside a parked tray.
    if not (members := frozenset(each for each in extra if owners.get(each) != fence.tenant_id)):
        return []
    book = await Incidents.of(tx, device)
    last_clean_at, began_at = book.watch.observed_at, book.watch.at(began)
    if last_clean_at and last_clean_at > began_at:  # That reading may be from after the members were removed.
        last_clean_at = device.observed_at
    given_up = await incidents.given_up_since(tx, device, members, began_at)
    exposed = frozenset(filter(None, (fence.tenant_id, *owners.values(), *(each.tenant_id for each in given_up))))
    key = Key("extra_member", "breach", fence.number)
    detail = f"The {device.spell(fence.number)} had {counted(len(members), 'member')} too many."
    await book.note(Symptom(key, detail, exposed, members, members | fence.members), last_clean_at, given_up, **data)
    if standing := book.standing.get(key):  # It may be of a later breach, which a reconciler recorded first.
        await incidents.backdate(tx, standing.id, exposed, last_clean_at)
    await incidents.credit(tx, device.id, by, partition=fence.number)
    await gaps.set_review_due(tx, device.id)
    await replicas.notify(tx, [device_topic(device.id)])
    return book.news


def _ending(incident: OpenIncident) -> Ending:
    return incident.ended_by or ("cleared" if incident.severity == "breach" else "reading")


def _side(members: Iterable[Member], named: Iterable[Whose]) -> Side:
    return Side(sorted(members), sorted({each.gpu for each in named}))
