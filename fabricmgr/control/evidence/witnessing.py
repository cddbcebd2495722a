"""Ask a subnet's witness what the ports' own PKey tables hold, and judge that against our records."""

import asyncio
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import audit, porttables
from fabricmgr.domain.audit import Comparison, Finding
from fabricmgr.domain.devices import DEFAULT_PKEY, DeviceError, Member
from fabricmgr.domain.inventory import DeviceRecord, Slot
from fabricmgr.domain.porttables import Judgement
from fabricmgr.domain.witness import PortTable, TableReading
from fabricmgr.models.evidence import AuditedPort, SeenTable
from fabricmgr.store.evidence import porttables as records
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations

_SWEEP_PATIENCE_S = 3  # how long an audit waits for tables that lag, before it says `unverified`
_FULL = 0x8000


@dataclass(frozen=True, slots=True)
class Testimony:
    """What came of asking a witness."""

    reading: TableReading | None
    error: str = ""
    asked_at: float = 0  # by the monotonic clock


async def ask(readers: Readers, subnet: DeviceRecord) -> Testimony:
    asked_at = time.monotonic()
    try:
        return Testimony(await readers.witness(subnet).tables(), asked_at=asked_at)
    except DeviceError as error:
        return Testimony(None, str(error), asked_at)


async def judge(replica: Replica, testimony: Testimony, comparison: Comparison) -> Judgement:
    """Our records, those in the comparison too, must be newer than the testimony."""
    subnet, reading = comparison.device, testimony.reading
    async with replica.reading_slots, replica.database.statements() as db:
        if reading is None:
            return Judgement(
                [porttables.unwitnessed(subnet, await allocations.tenants_on(db, subnet), testimony.error)]
            )
        within_s = replica.settings.sweep_lag_s + time.monotonic() - testimony.asked_at
        ports = await records.subnet_ports(db, subnet.id, within_s)
    found = await asyncio.to_thread(porttables.judge, reading, comparison, ports)
    faults = porttables.judge_faults(subnet.name, reading.faults, set(ports.owners.values()))
    return replace(found, findings=[*found.findings, *faults])


@dataclass(frozen=True, slots=True)
class Witnessed:
    """A subnet's tables as an audit has just found them."""

    subnet: DeviceRecord
    reading: TableReading | None
    findings: Sequence[Finding]

    def table(self, port: Member, shown: Set[int] | None = None) -> SeenTable | None:
        """What one port held. Keys that are not among those `shown` are only counted."""
        if not (reading := self.reading):
            return None
        own, copy = reading.tables.get(port), reading.switch_tables.get(port)
        held = frozenset[int]().union(*(table.keys for table in (own, copy) if table))
        visible = held if shown is None else held & {*shown, *self.subnet.shared_pkeys, DEFAULT_PKEY}
        return SeenTable(
            state="read" if own else reading.unreadable.get(port, "absent"),
            pkeys=_spelt(own, visible) if own else [],
            switch_pkeys=_spelt(copy, visible) if copy else None,
            other_pkeys=len(held - visible),
            read_at=reading.read_at,
        )


async def witnessed(readers: Readers, subnet: DeviceRecord, record: Comparison | None) -> Witnessed:
    """Read every table now. `record` is the subnet manager's own account, or None if it cannot be read."""
    patient_until = time.monotonic() + _SWEEP_PATIENCE_S
    while True:
        async with readers.audit_slots(subnet):
            testimony = await ask(readers, subnet)
        async with readers.replica.reading_slots, readers.database.statements() as db:
            ours = audit.compare(subnet, await partitions.on_device(db, subnet.id, ()), (), 0)
        comparison = replace(ours, foreign=record.foreign, shared=record.shared) if record else ours
        findings = (await judge(readers.replica, testimony, comparison)).findings
        if record is None:  # Others' PKeys are not known, so a key that joins no tenants may well be right.
            findings = [each for each in findings if (each.code, each.severity) != ("port_table_differs", "warning")]
        settled = audit.verdict(findings) == "breached" or all(each.code != "changing" for each in findings)
        if settled or time.monotonic() >= patient_until:
            return Witnessed(subnet, testimony.reading, findings)
        await asyncio.sleep(0.25)


async def audited_ports(replica: Replica, seen: Witnessed, tenant_id: int | None, *, censor: bool) -> list[AuditedPort]:
    """The table of each of a tenant's ports, or of the site's. With `censor`, others' keys are only counted."""
    async with replica.reading_slots, replica.database.statements() as db:
        ports = await records.named_ports(db, seen.subnet.id, tenant_id)
        own = (await partitions.of_tenant(db, tenant_id)).get(Slot(seen.subnet.id)) if tenant_id else None
    shown = ({own.number} if own and not own.retired else set()) if censor else None
    return [
        AuditedPort(device=seen.subnet.name, port=port.guid, gpu=port.gpu, tenant=port.tenant, table=table)
        for port in ports
        if (table := seen.table(port.guid, shown))
    ]


def _spelt(table: PortTable, keys: Set[int]) -> list[str]:
    ordered = sorted(table.keys & keys, key=lambda key: (key != table.index0, key))
    return [f"{key | _FULL if key in table.full else key:#06x}" for key in ordered]
