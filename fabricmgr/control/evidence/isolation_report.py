"""One tenant's isolation report. Whoever asks for it, it is written for the tenant, and says nothing of any other."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeAlias

from fabricmgr.control.evidence import audit, records, witnessing
from fabricmgr.control.evidence.readings import Inspection
from fabricmgr.control.fencing.drivers import has_witness
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audit import Finding, verdict
from fabricmgr.domain.checks import visible
from fabricmgr.domain.devices import DeviceError, Member
from fabricmgr.domain.inventory import DeviceRecord, Gpu, Holding, Host, Slot, TenantRecord
from fabricmgr.domain.planner import on_whole_nodes
from fabricmgr.models.evidence import IsolationReport, ReportedDevice, ReportedMember
from fabricmgr.store.evidence import evidence
from fabricmgr.store.operations import allocations, hosts, tenants

Members: TypeAlias = Mapping[Slot, list[ReportedMember]]

_ATTEMPTS = 3
_CHANGING = "The tenant was being changed while this was read. Ask for the report again."
_LIMITS = (
    "It describes the moment of the readings, and no time before or after.",
    "Ethernet, storage and the hosts' software are not examined.",
    "It assumes that only the operator can manage the controllers and the subnet manager.",
)
_IN_SERVICES = (
    "A service's servers can reach every tenant that uses it, and what they pass on is not examined. "
    "Tenants are limited members of it, and two limited members cannot talk."
)
_BY_RECORD = (
    "InfiniBand is judged by UFM's record. Ports follow that after the subnet manager's next sweep, "
    "and no witness has read their own tables."
)
_BY_TABLES = (
    "A port whose link is down cannot be read. It carries no traffic until the subnet manager has set its table."
)


async def report(readers: Readers, caller: Caller, name: str) -> IsolationReport:
    for _ in range(_ATTEMPTS):
        found = await _report(readers, caller, name)
        if all(finding.code != "changing" for finding in found.findings):
            break
        await asyncio.sleep(0.2)
    return found


async def _report(readers: Readers, caller: Caller, name: str) -> IsolationReport:
    async with readers.database.statements() as db:
        tenant = visible(caller, name, await tenants.find(db, name))
        gpus = [gpu for gpu in await allocations.gpus_near(db, tenant.id) if gpu.belongs_to(tenant.id)]
        own_hosts = await hosts.of_tenant(db, tenant.id)
        concerned = await audit.devices_of(db, tenant.id, [*gpus, *own_hosts])
        uids = await evidence.uids(db, [gpu.id for gpu in gpus])
        shared = await allocations.shared_nodes(db, tenant.id)
    results = await asyncio.gather(
        *(_read(readers, each, tenant, _members(each, tenant, gpus, own_hosts, uids)) for each in concerned)
    )
    findings = [finding for _, each in results for finding in each]

    findings += await records.check(readers.database, tenant.id)
    for row in shared:
        detail = f"It shares {row.nodes} of its hosts with another tenant, and the fabric cannot divide a host."
        findings.append(Finding.about([tenant.ref], "shared_node", "warning", row.rack, detail))
    if unlisted := [gpu for gpu in gpus if not gpu.ports or any(port.subnet_id is None for port in gpu.ports)]:
        detail = f"No InfiniBand port is known for {len(unlisted)} of its GPUs, so none was examined for them."
        findings.append(Finding.about([tenant.ref], "ports_unknown", "warning", "", detail))
    async with readers.database.statements() as db:
        if await tenants.find(db, name) != tenant:
            findings.append(Finding.about([tenant.ref], "changing", "unverified", "", _CHANGING))
    bases = {_BY_TABLES if has_witness(device) else _BY_RECORD for device in concerned if device.kind == "subnet"}
    return IsolationReport(
        tenant=tenant.name,
        tenant_id=tenant.id,
        verdict=verdict(findings),
        created_at=datetime.now(UTC),
        requested_by=caller.name,
        gpu_count=len(gpus),
        hosts=sorted(host.node for host in own_hosts),
        devices=[each for reported, _ in results for each in reported],
        findings=findings,
        limits=[*_LIMITS, *([_IN_SERVICES] if tenant.services else []), *sorted(bases)],
    )


def _members(
    device: DeviceRecord,
    tenant: TenantRecord,
    gpus: Sequence[Gpu],
    own_hosts: Sequence[Host],
    uids: Mapping[int, str | None],
) -> Members:
    """Sort what the tenant has on a device by the partition that each member belongs in."""
    members: dict[Slot, dict[Member, ReportedMember]] = defaultdict(dict)

    def add(slot: Slot, holding: Holding) -> None:
        for each in device.kind_of(slot).members_of(holding, device.id):
            of_node = any(port.guid == each.member for port in holding.service_ports)
            uid = uids.get(holding.id) if isinstance(holding, Gpu) and not of_node else None
            name = holding.node if of_node else str(holding)
            members[slot][each.member] = ReportedMember(gpu=name, uid=uid, member=each.member, present=False)

    for gpu in gpus:
        add(Slot(device.id, gpu.group if device.kind == "rack" else ""), gpu)
    for host in own_hosts:
        add(Slot(device.id), host)
    served: list[Holding] = [*on_whole_nodes(gpus), *own_hosts]
    for service in (each for each in device.services if each.name in tenant.services):
        for holding in served:
            add(Slot(device.id, service=service.name), holding)
    return {slot: list(members[slot].values()) for slot in sorted(members)} or {Slot(device.id): []}


async def _read(
    readers: Readers, device: DeviceRecord, tenant: TenantRecord, members: Members
) -> tuple[list[ReportedDevice], list[Finding]]:
    """Read one device, and report on each partition that the tenant has there."""
    reported = {slot: _unread(device, slot) for slot in members}
    record = None
    try:
        inspection = await audit.reading(readers, device)
    except DeviceError:  # Its words could name anyone.
        findings = [Finding.about([tenant.ref], "unreadable", "unverified", device.name, "It cannot be read.")]
    else:
        record, findings = inspection.comparison, _findings(inspection, tenant, members)
        for slot, each in reported.items():
            _fill_in(each, inspection, tenant, slot, members[slot])
    if has_witness(device):
        seen = await witnessing.witnessed(readers, device, record)
        findings += [audit.for_tenant(each, tenant.ref) for each in seen.findings if tenant.id in each.tenant_ids]
        ports = await witnessing.audited_ports(readers.replica, seen, tenant.id, censor=True)
        tables = {port.port: port.table for port in ports}
        for slot, each in reported.items():
            for member in members[slot]:
                member.table = tables.get(member.member)
            each.rests_on, each.members = "tables", members[slot] if tables else each.members
    return list(reported.values()), findings


def _unread(device: DeviceRecord, slot: Slot) -> ReportedDevice:
    return ReportedDevice(
        device=device.name,
        kind=device.kind,
        read_at=None,
        partition=None,
        members=[],
        strangers=0,
        shared_pkeys=[],
        group=slot.group or None,
        service=slot.service or None,
    )


def _findings(inspection: Inspection, tenant: TenantRecord, members: Members) -> list[Finding]:
    comparison, own = inspection.comparison, {each.member for listed in members.values() for each in listed}
    findings = [audit.for_tenant(each, tenant.ref) for each in inspection.findings if tenant.id in each.tenant_ids]
    # Another tenant's partition that got no verdict matters only if it holds something of this one's.
    unjudged = (f.tenant_id == tenant.id or (seen and seen.members & own) for f, seen in comparison.changed)
    if any(unjudged) or any(fence.claimed for fence, _ in comparison.ours if fence.tenant_id == tenant.id):
        findings.append(Finding.about([tenant.ref], "changing", "unverified", comparison.device.name, _CHANGING))
    return findings


def _fill_in(
    reported: ReportedDevice, inspection: Inspection, tenant: TenantRecord, slot: Slot, members: list[ReportedMember]
) -> None:
    """Add what the device itself says of one partition's members."""
    comparison, own = inspection.comparison, {each.member for each in members}
    mine = ((f, seen) for f, seen in comparison.ours if f.tenant_id == tenant.id and f.slot == slot and f.members)
    fence, seen = next(mine, (None, None))
    observed = seen.members if seen else frozenset()
    reported.read_at = datetime.now(UTC)
    reported.partition = comparison.device.partition_id(fence.number) if fence else None
    reported.members = members
    unknown = {port for each in inspection.findings if each.code == "port_unknown" for port in each.intended}
    for each in members:
        each.on_fabric = each.member not in unknown
        each.present = each.on_fabric and each.member in observed
    reported.strangers = len(observed - own)
    reported.shared_pkeys = [hex(each.number) for each in comparison.shared if each.members & own and not slot.service]
