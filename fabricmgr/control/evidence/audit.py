"""Is each tenant isolated? Asked of the devices now, or of the reconcilers' latest readings."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from fabricmgr.control.evidence import records, witnessing
from fabricmgr.control.evidence.readings import Inspection, inspect
from fabricmgr.control.evidence.witnessing import Witnessed
from fabricmgr.control.fencing.drivers import has_witness
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.replica.pacing import Pacer
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain import status
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audit import Comparison, Finding, verdict
from fabricmgr.domain.checks import visible
from fabricmgr.domain.devices import STARTING, DeviceError, Member, Temporary
from fabricmgr.domain.inventory import DeviceRecord, Holding, TenantRef
from fabricmgr.models.evidence import AuditedPort
from fabricmgr.models.fleet import Audit
from fabricmgr.store.database import Queries
from fabricmgr.store.evidence import unknown_ports
from fabricmgr.store.evidence.status import readings
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations, hosts, tenants
from fabricmgr.store.site import devices

_READINGS = 5  # of a device whose partitions keep changing while it is read


async def live(readers: Readers, caller: Caller, tenant_name: str | None = None) -> Audit:
    """Read every device that matters, all at once. Audits share readings, but none that began before they did."""
    if tenant_name or caller.tenant:
        return await _live(readers, caller, tenant_name)
    return await readers.shared.next("site", lambda: _live(readers, caller, None))


async def _live(readers: Readers, caller: Caller, tenant_name: str | None) -> Audit:
    started, tenant = datetime.now(UTC), None
    async with readers.database.statements() as db:
        if name := tenant_name or caller.tenant:
            tenant = visible(caller, name, await tenants.find(db, name))
            holdings: list[Holding] = [*await allocations.gpus_near(db, tenant.id), *await hosts.near(db, tenant.id)]
            concerned = await devices_of(db, tenant.id, holdings)
        else:
            concerned = await devices.everything(db)
        shared = await allocations.shared_nodes(db, tenant.id if tenant else None)
    readable = [device for device in concerned if device.address]
    pacer = Pacer(readers.replica.reading_slots)  # its own, so that no audit queues behind another
    judged = await asyncio.gather(*(_judge(readers, device, pacer) for device in readable))
    findings = [finding for each, _ in judged for finding in each]
    ports: list[AuditedPort] = []
    for seen in (seen for _, seen in judged if seen):
        findings += seen.findings
        tenant_id = tenant.id if tenant else None
        ports += await witnessing.audited_ports(readers.replica, seen, tenant_id, censor=bool(caller.tenant))
    findings += await records.check(readers.database, tenant.id if tenant else None)
    for row in shared:
        detail = "Tenants share a host, which the fabric cannot divide."
        findings.append(Finding.about(row.tenants, "shared_node", "warning", row.rack, detail))
    if tenant:
        findings = [finding for finding in findings if tenant.id in finding.tenant_ids]
    if tenant and caller.tenant:
        findings = [for_tenant(finding, tenant.ref) for finding in findings]
    return _audit(findings, started, [device.name for device in readable], _unwitnessed(readable), ports)


async def standing(replica: Replica) -> Audit:
    """The whole site as its reconcilers last saw it. It calls no device."""
    async with replica.database.statements() as db:
        last = (await readings(db, replica.settings.stale_after_s)).values()
        subnets = await devices.with_subnets(db, ())
    findings = [finding for each in last for finding in each.findings]
    findings += [_unreadable(e.device, (), e.error or "it has no recent reading") for e in last if not e.fresh]
    findings += [_uncompared(each.device) for each in last if each.fresh and each.uncompared]
    oldest = min((each.at for each in last if each.at), default=None)
    found = _audit(findings, oldest, [each.device for each in last], _unwitnessed(subnets.values()), [])
    found.verdict = status.of_site(last)
    return found


async def devices_of(db: Queries, tenant_id: int, holdings: Sequence[Holding]) -> list[DeviceRecord]:
    """The devices on which a tenant's isolation depends: those of its GPUs and ports, and of its partitions."""
    own = [each for each in holdings if each.holder_id == tenant_id]
    ids = {device_id for each in own for device_id, _ in each.places()}
    ids |= {port.subnet_id for each in own for port in each.service_ports if port.subnet_id}
    ids |= {fence.device_id for fence in (await partitions.of_tenant(db, tenant_id)).values() if not fence.retired}
    # A port that no UFM has listed yet may be on any subnet.
    astray = any(port.subnet_id is None for each in own if each.committed for port in each.ports)
    found = (device for device in (await devices.with_subnets(db, ids)).values() if astray or device.id in ids)
    return sorted(found, key=lambda device: (device.kind, device.name))


async def _judge(readers: Readers, device: DeviceRecord, pacer: Pacer) -> tuple[Sequence[Finding], Witnessed | None]:
    """The findings from the device's own account, and what its witness sees."""
    await pacer.turn()
    try:
        findings, record = await _findings(readers, device)
    except DeviceError as error:
        async with readers.replica.reading_slots, readers.database.statements() as db:
            findings, record = [_unreadable(device.name, await allocations.tenants_on(db, device), str(error))], None
    return findings, await witnessing.witnessed(readers, device, record) if has_witness(device) else None


async def _findings(readers: Readers, device: DeviceRecord) -> tuple[Sequence[Finding], Comparison]:
    """Judge a device. A partition whose record changed during the reading is judged by a later one."""
    inspection = await reading(readers, device)
    findings = list(inspection.findings)
    pending = {fence.number: fence for fence, _ in inspection.comparison.changed}
    for _ in range(_READINGS):
        if not pending:
            break
        inspection = await reading(readers, device)
        judged = pending.keys() - {fence.number for fence, _ in inspection.comparison.changed}
        findings += [finding for finding in inspection.findings if finding.partition in judged]
        pending = {number: fence for number, fence in pending.items() if number not in judged}
    for number, fence in pending.items():
        detail = f"The {device.spell(number)} kept changing while it was read. Audit again."
        findings.append(Finding.about(fence.owners, "changing", "unverified", device.name, detail, number))
    return findings, inspection.comparison


async def reading(readers: Readers, device: DeviceRecord) -> Inspection:
    """A reading that can be believed. Raises a `DeviceError` if there is none."""

    async def read() -> Inspection:
        unknown = await _unknown_ports(readers, device) if device.kind == "subnet" else ()
        return await inspect(readers, device, unknown)

    inspection = await readers.shared.next(("partitions", device.id), read)
    if inspection.doubtful:
        raise Temporary(STARTING)
    return inspection


async def _unknown_ports(readers: Readers, subnet: DeviceRecord) -> Sequence[Member]:
    survey = await readers.subnet_manager(subnet).survey()
    async with readers.replica.reading_slots, readers.database.statements() as db:
        return await unknown_ports.find(db, subnet.id, survey)


def _unreadable(device: str, concerned: Sequence[TenantRef], why: str) -> Finding:
    return Finding.about(concerned, "unreadable", "unverified", device, f"It cannot be read: {why}")


def _uncompared(device: str) -> Finding:
    detail = "The database may have lost changes, and has yet to be compared with it."
    return Finding.about((), "uncompared", "unverified", device, detail)


def for_tenant(finding: Finding, tenant: TenantRef) -> Finding:
    """A finding as one tenant may see it. Members and numbers can be another's, and an error can say anything."""
    return Finding.about([tenant], finding.code, finding.severity, finding.device, finding.detail_for_tenants)


def _unwitnessed(among: Iterable[DeviceRecord]) -> list[str]:
    return sorted(device.name for device in among if device.kind == "subnet" and not has_witness(device))


def _audit(
    findings: Sequence[Finding], at: datetime | None, names: list[str], unwitnessed: list[str], ports: list[AuditedPort]
) -> Audit:
    order = {"breach": 0, "unverified": 1, "warning": 2}
    ranked = sorted(findings, key=lambda finding: (order[finding.severity], finding.device, finding.code))
    return Audit(
        verdict=verdict(findings), findings=ranked, checked_at=at, devices=names, ports=ports, unwitnessed=unwitnessed
    )
