"""One tenant's isolation report. Whoever asks for it, it is written for the tenant, and says nothing of any other."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from fabricmgr.control.evidence import audit, records, witnessing
from fabricmgr.control.fencing.drivers import has_witness
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audit import Comparison, Finding, verdict
from fabricmgr.domain.checks import visible
from fabricmgr.domain.devices import DeviceError
from fabricmgr.domain.inventory import DeviceRecord, Gpu, TenantRecord
from fabricmgr.models.evidence import IsolationReport, ReportedDevice, ReportedMember
from fabricmgr.store.evidence import evidence
from fabricmgr.store.operations import allocations, tenants

_ATTEMPTS = 3
_CHANGING = "The tenant was being changed while this was read. Ask for the report again."
_LIMITS = (
    "It describes the moment of the readings, and no time before or after.",
    "Ethernet, storage and the hosts' software are not examined.",
    "It assumes that only the operator can manage the controllers and the subnet manager.",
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
        concerned = await audit.devices_of(db, tenant.id, gpus)
        uids = await evidence.uids(db, [gpu.id for gpu in gpus])
        shared = await allocations.shared_nodes(db, tenant.id)
    results = await asyncio.gather(*(_read(readers, device, tenant, gpus, uids) for device in concerned))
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
        devices=[reported for reported, _ in results],
        findings=findings,
        limits=[*_LIMITS, *sorted(bases)],
    )


async def _read(
    readers: Readers, device: DeviceRecord, tenant: TenantRecord, gpus: Sequence[Gpu], uids: dict[int, str | None]
) -> tuple[ReportedDevice, list[Finding]]:
    own = {member: gpu for gpu in gpus for device_id, member in gpu.places() if device_id == device.id}
    members = [
        ReportedMember(gpu=str(gpu), uid=uids.get(gpu.id), member=member, present=False) for member, gpu in own.items()
    ]
    reported, findings, record = await _read_record(readers, device, tenant, members)
    if has_witness(device):
        seen = await witnessing.witnessed(readers, device, record)
        findings += [audit.for_tenant(each, tenant.ref) for each in seen.findings if tenant.id in each.tenant_ids]
        ports = await witnessing.audited_ports(readers.replica, seen, tenant.id, censor=True)
        tables = {each.port: each.table for each in ports}
        for member in members:
            member.table = tables.get(member.member)
        reported.rests_on, reported.members = "tables", members if tables else reported.members
    return reported, findings


async def _read_record(
    readers: Readers, device: DeviceRecord, tenant: TenantRecord, members: list[ReportedMember]
) -> tuple[ReportedDevice, list[Finding], Comparison | None]:
    """What the device itself says of the tenant's members."""
    own = {each.member for each in members}
    reported = ReportedDevice(
        device=device.name, kind=device.kind, read_at=None, partition=None, members=[], strangers=0, shared_pkeys=[]
    )
    try:
        inspection = await audit.reading(readers, device)
    except DeviceError:  # its words could name anyone
        return (
            reported,
            [Finding.about([tenant.ref], "unreadable", "unverified", device.name, "It cannot be read.")],
            None,
        )

    comparison = inspection.comparison
    findings = [audit.for_tenant(each, tenant.ref) for each in inspection.findings if tenant.id in each.tenant_ids]
    mine = [(fence, seen) for fence, seen in comparison.ours if fence.tenant_id == tenant.id]
    # Another tenant's partition that got no verdict matters only if it holds something of this one's.
    unjudged = (f.tenant_id == tenant.id or (seen and seen.members & own) for f, seen in comparison.changed)
    if any(unjudged) or any(fence.claimed for fence, _ in mine):
        findings.append(Finding.about([tenant.ref], "changing", "unverified", device.name, _CHANGING))
    fence, seen = next(((fence, seen) for fence, seen in mine if fence.members), (None, None))
    observed = seen.members if seen else frozenset()
    reported.read_at = datetime.now(UTC)
    reported.partition = device.partition_id(fence.number) if fence else None
    reported.members = members
    unknown = {port for each in inspection.findings if each.code == "port_unknown" for port in each.intended}
    for each in members:
        each.on_fabric = each.member not in unknown
        each.present = each.on_fabric and each.member in observed
    reported.strangers = len(observed - own)
    reported.shared_pkeys = [hex(each.number) for each in comparison.shared if each.members & own]
    return reported, findings, comparison
