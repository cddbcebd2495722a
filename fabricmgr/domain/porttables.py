"""Set a witness's reading of the ports' PKey tables beside our records. The reconcilers and the audit judge by this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from fabricmgr.domain import reach
from fabricmgr.domain.audit import Comparison, Finding, Owners, Severity
from fabricmgr.domain.devices import DEFAULT_PKEY, Member
from fabricmgr.domain.inventory import DeviceRecord, TableFault, TenantRef
from fabricmgr.domain.witness import FabricFault, FaultCode, PortTable, TableReading

# A bad file opens the fabric at any sweep. The other faults leave the tables as they were read.
FAULTS: Mapping[FaultCode, Severity] = {
    "partitions_file_damaged": "unverified",
    "partitions_file_invalid": "unverified",
    "no_master_sm": "warning",
    "unknown_sm": "warning",
    "standby_differs": "warning",
}
CODES = frozenset({"port_table_differs", "port_unread", "witness_unreachable", *FAULTS})
"""Those of the findings that only a witness's answer, or its failure, can end."""
_CHECK = "Check the subnet manager's partitions file and its log."


@dataclass(frozen=True, slots=True)
class SubnetPorts:
    """Our records of a subnet's ports. They must have been fetched after the reading."""

    known: Set[Member]  # those in the site document
    owners: Owners
    up: Set[Member]  # as the subnet manager says
    moving: Mapping[int, Set[Member]] = field(default_factory=dict)  # by PKey: a sweep may yet give it or take it


@dataclass(frozen=True, slots=True)
class Judgement:
    findings: Sequence[Finding]
    wrong: Set[Member] = frozenset()  # ports of the site that hold more than they should
    clean: Set[Member] = frozenset()  # those that were read, and hold no more
    unread: Set[Member] = frozenset()
    lagging: Set[Member] = frozenset()  # those that have yet to follow a recent change

    def withheld(self, before: Mapping[Member, TableFault], *, must_be_read: bool) -> dict[Member, TableFault]:
        """The ports that may not be sold. Each stays among them until it reads clean."""
        faults = {port: fault for port, fault in before.items() if port not in self.clean}
        for port in self.unread if must_be_read else ():
            faults.setdefault(port, "port_unread")
        faults.update((port, "port_table_differs") for port in self.wrong)
        return faults


def judge(reading: TableReading, comparison: Comparison, ports: SubnetPorts) -> Judgement:
    return _Judge(reading, comparison, ports).judgement()


def judge_faults(subnet: str, faults: Iterable[FabricFault], everyone: Iterable[TenantRef]) -> Iterator[Finding]:
    """Stale tables are left out: `judge` finds them, with allowance for the sweep."""
    for fault in faults:
        if severity := FAULTS.get(fault.code):
            yield Finding.about(
                everyone if severity == "unverified" else (), fault.code, severity, subnet, fault.detail
            )


def unwitnessed(subnet: DeviceRecord, everyone: Iterable[TenantRef], why: str) -> Finding:
    detail = f"The ports' tables cannot be read: {why}"
    return Finding.about(everyone, "witness_unreachable", "unverified", subnet.name, detail)


def pending(subnet: DeviceRecord) -> Finding:
    return Finding.about((), "witness_pending", "unverified", subnet.name, "Its witness has not answered yet.")


class _Judge:
    def __init__(self, reading: TableReading, comparison: Comparison, ports: SubnetPorts) -> None:
        self._reading, self._ports, self._subnet = reading, ports, comparison.device
        self._tables = reach.in_force(reading)
        live = [fence for fence, _ in (*comparison.ours, *comparison.changed) if not fence.retired]
        self._fences = {fence.number: fence for fence in live if not fence.service}
        self._shares = [fence for fence in live if fence.service]
        self._served = {(fence.number, port) for fence in self._shares for port in fence.tolerated}
        self._kept = {each.number for each in self._subnet.services if not each.joined_by_hand}
        self._others = {each.number: each for each in (*comparison.foreign, *comparison.shared)}
        self._everyone = set(ports.owners.values())
        # By PKey, the ports that hold it and should not: for good, and until a sweep that is due.
        self._surplus: dict[int, set[Member]] = defaultdict(set)
        self._leaving: dict[int, set[Member]] = defaultdict(set)
        for port, table in self._tables.items():
            for key in table.keys:
                if not self._may_hold(port, key, full=key in table.full):
                    leaving = port in ports.moving.get(key, ())
                    (self._leaving if leaving else self._surplus)[key].add(port)

    def judgement(self) -> Judgement:
        lacking, joining = self._lacking()
        findings = [*self._crossings(), *self._shortfall(lacking), *self._unserved(), *self._blind_spots()]
        known, read = self._ports.known, self._reading.tables.keys()
        wrong, leaving = set[Member]().union(*self._surplus.values()), set[Member]().union(*self._leaving.values())
        # A write that is under way may learn more of its ports than this reading did.
        busy = (fence.possible_members for fence in (*self._fences.values(), *self._shares) if fence.claimed)
        clean = (read & known).difference(wrong, leaving, *busy)
        return Judgement(findings, wrong & known, clean, known - read, leaving | joining)

    def _may_hold(self, port: Member, key: int, *, full: bool) -> bool:
        if fence := self._fences.get(key):
            owner = self._ports.owners.get(port)
            return port in fence.tolerated and (owner is None or owner.id == fence.tenant_id)
        if port not in self._ports.known:
            return True  # The subnet manager's port, storage and the like are the operator's business.
        anyones = key == DEFAULT_PKEY or (key in self._subnet.shared_pkeys and key not in self._kept)
        if not full and (anyones or (key, port) in self._served):
            return True
        if key == DEFAULT_PKEY:
            return False
        recorded = self._others.get(key)  # The record's own audit reports such a PKey.
        return recorded is not None and port in recorded.members and not (full and port in recorded.limited)

    def _crossings(self) -> Iterator[Finding]:
        """A finding for each key that joins tenants, or that some port should not hold."""
        owners = self._ports.owners
        ways = {way.key: way for way in reach.ways(self._tables, owners)}
        lasting = {way.key: way for way in reach.ways(self._after_the_sweep(), owners)} if ways else {}
        for key, way in ways.items():
            if key in lasting:
                yield self._breach(lasting[key])
            if waiting := way.tenants - (lasting[key].tenants if key in lasting else frozenset()):
                detail = "A port that changed hands still has its old PKey until the next sweep. Audit again."
                yield Finding.about(waiting, "changing", "unverified", self._subnet.name, detail)
        for key in sorted(self._surplus.keys() - lasting.keys()):
            yield from self._needless(key, self._surplus[key])

    def _after_the_sweep(self) -> dict[Member, PortTable]:
        tables = dict(self._tables)
        for key, ports in self._leaving.items():
            for port in ports:
                tables[port] = PortTable(tables[port].full - {key}, tables[port].limited - {key})
        return tables

    def _breach(self, way: reach.Way) -> Finding:
        through = "the default PKey" if way.key == DEFAULT_PKEY else "one PKey"
        detail = f"The ports' own tables let tenants reach each other through {through}. {_CHECK}"
        culprits = self._surplus.get(way.key, set()) & way.ports or way.ports
        return self._differs(way.tenants, "breach", detail, way.key, observed=culprits)

    def _needless(self, key: int, ports: Set[Member]) -> Iterator[Finding]:
        owners, name = self._ports.owners, self._subnet.name
        tenants = {owners[port] for port in ports & owners.keys()}
        if key == DEFAULT_PKEY and tenants:  # With one tenant there is nobody to reach yet, but the fabric is open.
            detail = f"A tenant's ports hold the default PKey as full members, and can reach every port. {_CHECK}"
            yield Finding.about(tenants, "default_pkey_full", "breach", name, detail, observed=ports)
        if fence := self._fences.get(key):
            tenants.update(fence.owners)
        what = "are full members of the default PKey" if key == DEFAULT_PKEY else "hold a PKey that they should not"
        detail = f"By their own tables, some ports {what}. That joins no two tenants, and they are not sold. {_CHECK}"
        yield self._differs(tenants, "warning", detail, key, observed=ports)

    def _lacking(self) -> tuple[set[Member], set[Member]]:
        """The ports that are not full members of their PKey at index 0: for good, and until a sweep that is due."""
        lacking: set[Member] = set()
        joining: set[Member] = set()
        for key, fence in self._fences.items():
            for port in fence.members & self._reading.tables.keys():
                own = self._reading.tables[port]
                if own.index0 != key or key not in own.full & self._reading.switch_tables.get(port, own).full:
                    (joining if port in self._ports.moving.get(key, ()) else lacking).add(port)
        return lacking, joining

    def _shortfall(self, lacking: Set[Member]) -> Iterator[Finding]:
        if lacking:
            tenants = (who for f in self._fences.values() if not f.members.isdisjoint(lacking) for who in f.owners)
            detail = f"By their own tables, some ports are not full members of their PKey at index 0. {_CHECK}"
            yield self._differs(tenants, "warning", detail, None, intended=lacking)

    def _unserved(self) -> Iterator[Finding]:
        tables = self._reading.tables
        for share in self._shares:
            settled = share.members.difference(self._ports.moving.get(share.number, ())) & tables.keys()
            if lacking := {port for port in settled if share.number not in tables[port].keys}:
                detail = f"By their own tables, some ports are not in the service {share.service}. {_CHECK}"
                yield self._differs(share.owners, "warning", detail, share.number, intended=lacking)

    def _blind_spots(self) -> Iterator[Finding]:
        """A tenant's port that has a link and was not read may hold any key. One that is down carries nothing."""
        reading, ports = self._reading, self._ports
        unread = ports.owners.keys() - reading.tables.keys()
        if blind := [p for p in unread if reading.unreadable.get(p, "silent" if p in ports.up else "down") == "silent"]:
            detail = "Some tenants' ports are up but gave no table. Check the witness's M_Keys, and its own cable."
            yield Finding.about(self._everyone, "port_unread", "unverified", self._subnet.name, detail, intended=blind)

    def _differs(
        self, tenants: Iterable[TenantRef], severity: Severity, detail: str, key: int | None, **ports: Set[Member]
    ) -> Finding:
        return Finding.about(tenants, "port_table_differs", severity, self._subnet.name, detail, key, **ports)
