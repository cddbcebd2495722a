"""Read a device's partitions and judge them against our records."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fabricmgr.control.plane import Plane
from fabricmgr.domain import audit
from fabricmgr.domain.audit import Comparison, Finding
from fabricmgr.domain.devices import AnotherRack, DefaultPKey
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.store import allocations, devices, hardware, partitions
from fabricmgr.store.database import Tx


@dataclass(frozen=True, slots=True)
class Inspection:
    comparison: Comparison  # its device record is newer than the reading
    findings: Sequence[Finding]
    trusted: bool
    read_at: float

    @property
    def doubtful(self) -> bool:
        """It lists nothing where we expect something, and has only just started."""
        return not self.trusted and any(fence.members for fence, _ in self.comparison.ours)


async def inspect(plane: Plane, device: DeviceRecord) -> Inspection:
    """Raises a `DeviceError` if it cannot be read."""
    connection = plane.drivers[device]
    default = await connection.subnet_manager.default_pkey() if device.kind == "subnet" else None
    started = time.monotonic()
    listing = await connection.driver.partitions()
    # The device first and the records second: whatever of ours is in the reading has its record by then.
    async with plane.reading_slots, plane.database.statements() as tx:
        device = plane.here(await devices.get(tx, device.id) or device)
        if listing.domain_uuid != device.domain_uuid:
            raise AnotherRack(f"the controller reports NVLink domain {listing.domain_uuid}, which is not this rack's")
        fences = await partitions.on_device(tx, device.id, [partition.number for partition in listing.partitions])
        comparison = audit.compare(device, fences, listing.partitions, time.monotonic() - started)
        suspects = comparison.suspects() | (default.full_members if default else frozenset())
        owners = await allocations.owners(tx, device, suspects)
        findings = list(comparison.findings(owners))
        if default:
            findings += await _judge_subnet(tx, device, default, owners)
    return Inspection(comparison, findings, listing.trusted, started)


async def _judge_subnet(tx: Tx, subnet: DeviceRecord, default: DefaultPKey, owners: audit.Owners) -> list[Finding]:
    findings: list[Finding] = []
    if default.membership != "limited" or default.full_members & owners.keys():
        findings += audit.judge_default_pkey(subnet.name, default, owners, await allocations.tenants_on(tx, subnet))
    if repeated := await hardware.repeated_ports(tx, subnet.id):
        tenants = tuple(sorted(set((await allocations.owners(tx, subnet, repeated)).values())))
        detail = f"Another UFM lists {len(repeated)} of its ports too. Check that the subnets' addresses differ."
        findings.append(Finding("port_conflict", "unverified", subnet.name, tenants, detail, observed=tuple(repeated)))
    return findings
